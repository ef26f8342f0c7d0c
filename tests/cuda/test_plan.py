"""The choice of kind, for cards that need not be present."""

import pytest
import torch
from cuda_host import forget_devices
from layers import every_cell

from pyopinion.nn.backends.cuda import plan
from pyopinion.nn.backends.cuda.shapes import (
    CLUSTER,
    CUDNN,
    FMA,
    STEPWISE,
    TENSOR_CORES,
    THIN,
    Format,
    Shape,
)
from pyopinion.nn.cells import CELL_BY_NAME

# Multiprocessors, shared bytes and the largest cluster.
H100, A100, CONSUMER = CARDS = [(132, 227 * 1024, 16), (108, 163 * 1024, 0), (46, 99 * 1024, 0)]
DEVICE = torch.device("cpu")


@pytest.fixture
def insert(emulator):
    def insert(card):
        emulator.multiprocessors, emulator.shared_bytes, emulator.largest_cluster = card
        forget_devices()

    return insert


@pytest.mark.parametrize(
    ("cell", "format", "hidden", "scans", "ragged", "expected"),
    [
        # The papers' layers.
        ("relu", Format.FLOAT32, 25, 160, True, [FMA] * 3),
        ("relu", Format.FLOAT32, 100, 160, True, [FMA] * 3),
        ("relu", Format.FLOAT32, 200, 160, True, [FMA] * 3),
        ("gated", Format.FLOAT32, 50, 128, True, [FMA] * 3),
        ("lstm", Format.FLOAT32, 50, 4000, True, [FMA, FMA, CUDNN]),
        # Tensor cores wait for enough sequences, and for an even size.
        ("relu", Format.TF32, 200, 160, True, [FMA] * 3),
        ("relu", Format.TF32, 200, 320, True, [TENSOR_CORES, TENSOR_CORES, FMA]),
        ("lstm", Format.BFLOAT16, 64, 16, False, [FMA] * 3),
        ("lstm", Format.BFLOAT16, 64, 256, False, [FMA, FMA, TENSOR_CORES]),
        ("lstm", Format.FLOAT16, 128, 1024, False, [TENSOR_CORES] * 3),
        ("gru", Format.BFLOAT16, 25, 4000, True, [FMA] * 3),
        # The widest layers keep some weights in shared memory.
        ("lstm", Format.FLOAT32, 128, 32, True, [FMA, FMA, STEPWISE]),
        ("lstm", Format.BFLOAT16, 128, 8, True, [FMA, FMA, TENSOR_CORES]),
        ("lstm", Format.TF32, 128, 400, True, [TENSOR_CORES, FMA, STEPWISE]),
        ("lstm", Format.FLOAT32, 128, 1024, False, [CUDNN] * 3),
        # Too wide to stay on a multiprocessor.
        ("lstm", Format.FLOAT32, 256, 32, True, [STEPWISE] * 3),
        ("lstm", Format.FLOAT32, 256, 32, False, [CUDNN] * 3),
        ("lstm", Format.FLOAT32, 1024, 32, True, [CUDNN] * 3),
        ("lstm", Format.BFLOAT16, 1024, 32, True, [STEPWISE, STEPWISE, CUDNN]),
        ("tanh", Format.FLOAT64, 8, 4, True, [STEPWISE] * 3),
        ("gated", Format.FLOAT32, 1024, 1024, False, [STEPWISE] * 3),
    ],
)
def test_estimates(insert, cell, format, hidden, scans, ragged, expected):
    choices = []
    for card in CARDS:
        insert(card)
        chosen = plan.choose(Shape(cell, format, hidden, scans, ragged), DEVICE)
        choices.append(CUDNN if chosen.cudnn else chosen.kind)
    assert choices == expected


@every_cell
@pytest.mark.parametrize("card", CARDS)
def test_every_problem_gets_kernels_and_no_estimate_picks_the_untried(insert, card, cell):
    insert(card)
    for format in Format:
        for hidden in [*range(1, 260), 512, 1000, 4096]:
            for scans in (0, 1, 300, 100_000):
                chosen = plan.choose(Shape(cell, format, hidden, scans, False), DEVICE)
                assert chosen.kind not in (THIN, CLUSTER)
                assert CELL_BY_NAME[cell].twin or not chosen.cudnn
                assert not (format == Format.FLOAT32 and chosen.kind == TENSOR_CORES)


@pytest.mark.parametrize(
    ("card", "format", "widest"),
    [
        (H100, Format.BFLOAT16, 512),
        (H100, Format.TF32, 512),
        (H100, Format.FLOAT32, 512),
        ((170, 99 * 1024, 8), Format.FLOAT16, 256),
        (A100, Format.FLOAT16, 0),
    ],
)
@pytest.mark.parametrize("cell", ["lstm", "gru", "gated"])
def test_the_range_of_clusters(insert, card, cell, format, widest):
    insert(card)
    found = [n for n in range(1, 600) if CLUSTER in plan.candidates(DEVICE, cell, format, n)]
    assert found == list(range(1, widest + 1))


def test_a_kind_cannot_be_forced_past_its_range(emulator):
    with pytest.raises(ValueError, match="no resident FMA kernel"):
        plan.choose(Shape("lstm", Format.FLOAT32, 129, 1, False), DEVICE, FMA)
