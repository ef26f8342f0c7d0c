"""The one record of each cell. Its equations are the struct of the same name in csrc/cells.h."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

State = tuple[Tensor, ...]


class Twin(NamedTuple):
    """A cell as torch has it."""

    mode: str  # RNNBase's; in lower case, the name of the operator
    layer: type[torch.nn.RNNBase]
    cell: type[torch.nn.RNNCellBase]


class OnnxNode(NamedTuple):
    name: str
    gates: tuple[int, ...]  # which of our gates it wants in each place
    attributes: dict[str, Any]  # a list is repeated for each direction


class Cell(NamedTuple):
    gates: int
    states: int  # h, or h and c
    # (input term, recurrent term, state) -> state; the terms are [batch, gates * hidden].
    step: Callable[[Tensor, Tensor, State], State]
    twin: Twin | None = None
    onnx: OnnxNode | None = None  # without one, the steps are exported as a Scan
    has_kink: bool = False  # its gradient jumps, so comparisons must allow for rounding there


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
    "relu": Cell(
        gates=1,
        states=1,
        step=_relu_step,
        twin=Twin("RNN_RELU", torch.nn.RNN, torch.nn.RNNCell),
        onnx=OnnxNode("RNN", (0,), {"activations": ["Relu"]}),
        has_kink=True,
    ),
    "tanh": Cell(
        gates=1,
        states=1,
        step=_tanh_step,
        twin=Twin("RNN_TANH", torch.nn.RNN, torch.nn.RNNCell),
        onnx=OnnxNode("RNN", (0,), {"activations": ["Tanh"]}),
    ),
    "gated": Cell(gates=3, states=1, step=_gated_step),
    "lstm": Cell(
        gates=4,
        states=2,
        step=_lstm_step,
        twin=Twin("LSTM", torch.nn.LSTM, torch.nn.LSTMCell),
        onnx=OnnxNode("LSTM", (0, 3, 1, 2), {}),
    ),
    "gru": Cell(
        gates=3,
        states=1,
        step=_gru_step,
        twin=Twin("GRU", torch.nn.GRU, torch.nn.GRUCell),
        onnx=OnnxNode("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    ),
}
CELL_OF_MODE = {cell.twin.mode: name for name, cell in CELL_BY_NAME.items() if cell.twin}
