"""The choice of kind, for cards that need not be present."""

import pytest
from layers import every_cell

from pyopinion.nn.backends.cuda import plan as cuda_plan
from pyopinion.nn.backends.cuda.shapes import (
    CUDNN,
    FMA,
    STEPWISE,
    TENSOR_CORES,
    Format,
    Shape,
)

pytestmark = pytest.mark.usefixtures("emulator")

H100 = Limits(132, 227 * 1024)
A100 = Limits(108, 163 * 1024)
CONSUMER = Limits(46, 99 * 1024)
CARDS = [H100, A100, CONSUMER]
CUDNN = "cuDNN"


def choice(card, cell, format, hidden, scans, ragged):
    plan = choose(Shape(cell, format, hidden, scans, ragged), card)
    return CUDNN if plan.cudnn else plan.kind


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
def test_choices(cell, format, hidden, scans, ragged, expected):
    choices = [choice(card, cell, format, hidden, scans, ragged) for card in CARDS]
    assert choices == expected


@every_cell
@pytest.mark.parametrize("card", CARDS)
def test_every_problem_gets_kernels_that_fit(card, cell):
    for format in Format:
        for hidden in [*range(1, 260), 1000, 4096]:
            for scans in (0, 1, 300, 100_000):
                plan = choose(Shape(cell, format, hidden, scans, False), card)
                assert all(kernel.shared_bytes <= card.shared_bytes for kernel in plan.kernels)
                assert not (cell == "gated" and plan.cudnn)
                assert not (format == Format.FLOAT32 and plan.kind == TENSOR_CORES)


def test_the_table_decides(monkeypatch):
    problem = (H100, "lstm", Format.FLOAT32, 512, 1, False)
    assert choice(*problem) == CUDNN
    monkeypatch.setitem(cuda_plan.THRESHOLDS, "stepwise to cuDNN, dense", 1e9)
    assert choice(*problem) == STEPWISE


def test_a_stepwiseannot_be_forced_past_its_range():
    with cuda_plan.forced(FMA), pytest.raises(ValueError, match="no resident FMA kernel"):
        choice(H100, "lstm", Format.FLOAT32, 129, 1, False)
