"""The choice of family, for cards that need not be present."""

import pytest
from layers import every_cell

from pyopinion.nn.backends.cuda import plan as cuda_plan
from pyopinion.nn.backends.cuda.plan import Format, Limits, Shape, choose

pytestmark = pytest.mark.usefixtures("emulator")

H100 = Limits(132, 227 * 1024)
A100 = Limits(108, 163 * 1024)
CONSUMER = Limits(46, 99 * 1024)
CARDS = [H100, A100, CONSUMER]


def choice(card, cell, format, hidden, scans, ragged):
    plan = choose(Shape(cell, format, hidden, scans, ragged), card)
    return "cuDNN" if plan.cudnn else plan.family


@pytest.mark.parametrize(
    ("cell", "format", "hidden", "scans", "ragged", "expected"),
    [
        # The papers' layers.
        ("relu", Format.FLOAT32, 25, 160, True, "A A A"),
        ("relu", Format.FLOAT32, 100, 160, True, "A A A"),
        ("relu", Format.FLOAT32, 200, 160, True, "A A A"),
        ("gated", Format.FLOAT32, 50, 128, True, "A A A"),
        ("lstm", Format.FLOAT32, 50, 4000, True, "A A cuDNN"),
        # Tensor cores wait for enough sequences, and for an even size.
        ("relu", Format.TF32, 200, 160, True, "A A A"),
        ("relu", Format.TF32, 200, 320, True, "B B A"),
        ("lstm", Format.BFLOAT16, 64, 16, False, "A A A"),
        ("lstm", Format.BFLOAT16, 64, 256, False, "A A B"),
        ("lstm", Format.FLOAT16, 128, 1024, False, "B B B"),
        ("gru", Format.BFLOAT16, 25, 4000, True, "A A A"),
        # The widest layers keep some weights in shared memory.
        ("lstm", Format.FLOAT32, 128, 32, True, "A A C"),
        ("lstm", Format.BFLOAT16, 128, 8, True, "A A B"),
        ("lstm", Format.TF32, 128, 400, True, "B A C"),
        ("lstm", Format.FLOAT32, 128, 1024, False, "cuDNN cuDNN cuDNN"),
        # Too wide to stay on a multiprocessor.
        ("lstm", Format.FLOAT32, 256, 32, True, "C C C"),
        ("lstm", Format.FLOAT32, 256, 32, False, "cuDNN cuDNN cuDNN"),
        ("lstm", Format.FLOAT32, 1024, 32, True, "cuDNN cuDNN cuDNN"),
        ("lstm", Format.BFLOAT16, 1024, 32, True, "C C cuDNN"),
        ("tanh", Format.FLOAT64, 8, 4, True, "C C C"),
        ("gated", Format.FLOAT32, 1024, 1024, False, "C C C"),
    ],
)
def test_choices(cell, format, hidden, scans, ragged, expected):
    choices = [choice(card, cell, format, hidden, scans, ragged) for card in CARDS]
    assert choices == expected.split()


@every_cell
@pytest.mark.parametrize("card", CARDS)
def test_every_problem_gets_kernels_that_fit(card, cell):
    for format in Format:
        for hidden in [*range(1, 260), 1000, 4096]:
            for scans in (0, 1, 300, 100_000):
                plan = choose(Shape(cell, format, hidden, scans, False), card)
                assert all(kernel.shared_bytes <= card.shared_bytes for kernel in plan.kernels)
                assert not (cell == "gated" and plan.cudnn)
                assert not (format == Format.FLOAT32 and plan.family == "B")


def test_the_table_decides(monkeypatch):
    problem = (H100, "lstm", Format.FLOAT32, 512, 1, False)
    assert choice(*problem) == "cuDNN"
    monkeypatch.setitem(cuda_plan.THRESHOLDS, "C to cuDNN, dense", 1e9)
    assert choice(*problem) == "C"


def test_a_family_cannot_be_forced_past_its_range():
    with cuda_plan.forced("A"), pytest.raises(ValueError, match="family A has no kernels"):
        choice(H100, "lstm", Format.FLOAT32, 129, 1, False)
