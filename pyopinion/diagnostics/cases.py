"""The one list of benchmark cases, and the layer and data of each."""

import math
import random
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from pyopinion import nn
from pyopinion.nn.cells import CELL_BY_NAME

_GAMMA_SHAPE = 3.5  # close to the spread of sentence lengths


@dataclass(frozen=True)
class Case:
    cell: str
    features: int
    hidden: int
    layers: int
    bidirectional: bool
    batch: int
    steps: int  # the mean length, unless the form is dense
    form: str = "packed"  # how our layer gets the batch: "dense", "packed" or "lengths"
    outlier: int = 0  # if set, the first sequence has this length

    def __str__(self) -> str:
        ways = " bi" if self.bidirectional else ""
        steps = self.steps if self.form == "dense" else f"~{self.steps} {self.form}"
        outlier = f" +{self.outlier}" if self.outlier else ""
        layer = f"{self.cell} {self.features}>{self.layers}x{self.hidden}{ways}"
        return f"{layer}, {self.batch} x {steps}{outlier}"

    @property
    def streaming(self) -> bool:
        return self.form == "dense" and self.steps == 1

    def lengths(self) -> Tensor:
        if self.form == "dense":
            return torch.full((self.batch,), self.steps)
        draw = random.Random(0)
        scale = self.steps / _GAMMA_SHAPE
        lengths = [max(1, round(draw.gammavariate(_GAMMA_SHAPE, scale))) for _ in range(self.batch)]
        return torch.tensor([self.outlier or lengths[0], *lengths[1:]])

    def operations(self, training: bool) -> float:
        """Floating-point operations in the matrix products, on real tokens."""
        directions = 1 + self.bidirectional
        inputs = self.features + (self.layers - 1) * directions * self.hidden
        tokens = int(self.lengths().sum())
        with_state = tokens if self.streaming else tokens - self.batch  # a zero state needs none
        depth = inputs * tokens + self.layers * self.hidden * with_state
        width = directions * CELL_BY_NAME[self.cell].gates * self.hidden
        return 2.0 * width * depth * (3 if training else 1)


@dataclass(frozen=True)
class Problem:
    """A case made concrete. Every contender gets these weights and this data."""

    case: Case
    layer: nn.Recurrent
    input: Tensor  # [longest, batch, features], zero at padding
    d_output: Tensor  # [longest, batch, directions * hidden], zero at padding
    lengths: Tensor  # on the host
    state: tuple[Tensor, ...]  # h0, and the LSTM's c0; given only to a single-step, streaming call


def make_problem(
    case: Case, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32
) -> Problem:
    lengths = case.lengths()
    real = (torch.arange(int(lengths.max()))[:, None] < lengths)[..., None]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        layer = nn.CELLS[case.cell](
            case.features, case.hidden, case.layers, bidirectional=case.bidirectional
        )
        widths = (case.features, (1 + case.bidirectional) * case.hidden)
        input, d_output = (torch.randn(*real.shape[:2], width) * real for width in widths)
        shape = (len(layer.all_weights), case.batch, case.hidden)
        state = [torch.randn(shape) for _ in range(CELL_BY_NAME[case.cell].states * case.streaming)]
    input, d_output, *state = (tensor.to(device, dtype) for tensor in (input, d_output, *state))
    return Problem(case, layer.to(device, dtype), input, d_output, lengths, tuple(state))


CASES = (
    Case("relu", 300, 100, 3, True, 80, 27),
    Case("relu", 300, 25, 3, True, 80, 27),
    Case("relu", 300, 200, 1, True, 80, 27),
    Case("relu", 300, 100, 3, True, 1, 27, "dense"),
    Case("gated", 50, 50, 1, True, 64, 9, "lengths"),
    Case("lstm", 200, 50, 1, False, 576, 17),
    Case("lstm", 256, 256, 1, False, 32, 128, "dense"),
    Case("gru", 128, 128, 2, True, 64, 40),
)
# What is most often deployed: dense LSTMs, wide ones and single steps.
DENSE_CASES = (
    CASES[6],
    Case("lstm", 512, 512, 2, False, 1, 150, "dense"),
    Case("lstm", 60, 128, 4, True, 32, 589, "dense"),
    Case("lstm", 100, 1024, 1, False, 16, 100, "dense"),
    Case("lstm", 400, 100, 2, True, 1, 25, "dense"),
    Case("lstm", 128, 128, 1, False, 1, 1, "dense"),
    Case("lstm", 640, 640, 1, False, 1, 1, "dense"),
)
QUICK_CASES = (CASES[0], CASES[4])  # the two papers' layers


def _log_uniform(draw: random.Random, least: int, most: int) -> int:
    return round(math.exp(draw.uniform(math.log(least), math.log(most))))


def fresh_dense_cases(count: int, seed: int, most_operations: float = 1e10) -> list[Case]:
    """LSTMs, for which every peer has its best kernels. Every fifth is a single step."""
    draw = random.Random(seed)
    size = partial(_log_uniform, draw)
    cases: list[Case] = []
    while len(cases) < count:
        streaming = len(cases) % 5 == 4
        batch, steps = (size(1, 16), 1) if streaming else (size(1, 64), size(8, 500))
        layers, bidirectional = draw.choice([1, 1, 2, 3]), not streaming and draw.random() < 0.4
        case = Case(
            "lstm", size(32, 1024), size(64, 1024), layers, bidirectional, batch, steps, "dense"
        )
        if case.operations(False) <= most_operations:
            cases.append(case)
    return cases


def fresh_cases(count: int, seed: int, most_operations: float = 1e10) -> list[Case]:
    """Random shapes, with sizes log-uniform. One whose forward pass is too large is redrawn."""
    draw = random.Random(seed)
    size = partial(_log_uniform, draw)
    cases: list[Case] = []
    while len(cases) < count:
        cell = list(CELL_BY_NAME)[len(cases) % len(CELL_BY_NAME)]
        kind = draw.choice(["dense"] * 3 + ["packed", "lengths"] * 2 + ["outlier", "streaming"])
        batch, steps, outlier = size(1, 1024), size(1, 2000), 0
        if kind == "streaming":
            kind, batch, steps = "dense", size(1, 16), 1
        elif kind == "outlier":
            kind, steps, outlier = draw.choice(["packed", "lengths"]), size(2, 20), size(200, 2000)
        layers, bidirectional = draw.choice([1, 1, 2, 3]), draw.random() < 0.5
        case = Case(
            cell, size(8, 512), size(8, 1024), layers, bidirectional, batch, steps, kind, outlier
        )
        # Peers hold, and the loops compute, the padding too.
        lengths = case.lengths()
        padding = int(lengths.max()) * batch / int(lengths.sum())
        values = int(lengths.max()) * batch * (case.features + 8 * case.hidden * layers)
        if case.operations(False) * math.sqrt(padding) <= most_operations and values <= 1e8:
            cases.append(case)
    return cases
