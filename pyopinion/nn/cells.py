"""The five cells: their sizes, and one step of each in plain torch."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

State = tuple[Tensor, ...]


class Cell(NamedTuple):
    kind: int  # CellKind in csrc/cells.h
    gates: int
    states: int
    # (input term, recurrent term, state) -> state; the terms are [batch, gates * hidden].
    step: Callable[[Tensor, Tensor, State], State]


def _relu_step(x: Tensor, r: Tensor, state: State) -> State:
    return (torch.relu(x + r),)


def _tanh_step(x: Tensor, r: Tensor, state: State) -> State:
    return (torch.tanh(x + r),)


def _gated_step(x: Tensor, r: Tensor, state: State) -> State:
    i, f, g = (x + r).chunk(3, -1)
    return (torch.tanh(i.sigmoid() * g.tanh() + f.sigmoid() * state[0]),)


def _lstm_step(x: Tensor, r: Tensor, state: State) -> State:
    i, f, g, o = (x + r).chunk(4, -1)
    c = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def _gru_step(x: Tensor, r: Tensor, state: State) -> State:
    x_reset, x_update, x_fresh = x.chunk(3, -1)
    r_reset, r_update, r_fresh = r.chunk(3, -1)
    fresh = torch.tanh(x_fresh + torch.sigmoid(x_reset + r_reset) * r_fresh)
    return (fresh + torch.sigmoid(x_update + r_update) * (state[0] - fresh),)


CELL_BY_NAME = {
    "relu": Cell(0, 1, 1, _relu_step),
    "tanh": Cell(1, 1, 1, _tanh_step),
    "gated": Cell(2, 3, 1, _gated_step),
    "lstm": Cell(3, 4, 2, _lstm_step),
    "gru": Cell(4, 3, 1, _gru_step),
}
