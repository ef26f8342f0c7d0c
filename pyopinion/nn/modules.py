"""The modules: torch.nn's constructors, input forms and results, over the fused stack."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from pyopinion.nn import internals, route
from pyopinion.nn.call import Call, Outputs
from pyopinion.nn.cells import CELL_BY_NAME, CELL_OF_MODE
from pyopinion.nn.linear import linear
from pyopinion.nn.validation import Sizes, check_order, count_sequences

Hidden = Tensor | tuple[Tensor, Tensor]
Lengths = Tensor | Sequence[int] | int


class Recurrent(torch.nn.RNNBase):
    """A stack of any cell of cells.py. After the cell's name come torch.nn.LSTM's arguments.

    It derives from RNNBase, not from torch's three classes, because Dynamo refuses to trace those.
    """

    recurrent_dropout: float = 0.0  # a class default, so that a converted torch module has one

    def __init__(
        self,
        cell: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        recurrent_dropout: float = 0.0,
    ) -> None:
        record = CELL_BY_NAME[cell]
        if proj_size and not (record.twin and record.states == 2):
            raise ValueError("proj_size argument is only supported for LSTM")
        options = (num_layers, bias, batch_first, dropout, bidirectional, proj_size)
        if record.twin:
            super().__init__(record.twin.mode, input_size, hidden_size, *options, device, dtype)
        else:  # RNNBase knows only torch's cells, so it lays out a single gate, which is widened
            super().__init__("RNN_TANH", input_size, hidden_size, *options, "meta")
            self.mode = cell
            for name, gate in list(self.named_parameters()):
                shape = (record.gates * hidden_size, *gate.shape[1:])
                weight = torch.empty(shape, device=device, dtype=dtype)
                setattr(self, name, torch.nn.Parameter(weight))
            self.reset_parameters()
        is_number = isinstance(recurrent_dropout, int | float) and not isinstance(
            recurrent_dropout, bool
        )
        if not is_number or not 0 <= recurrent_dropout <= 1:
            raise ValueError(f"recurrent_dropout must be from 0 to 1, but is {recurrent_dropout!r}")
        self.recurrent_dropout = float(recurrent_dropout)

    @property
    def cell(self) -> str:
        return CELL_OF_MODE.get(self.mode, self.mode)

    def flatten_parameters(self) -> None:
        if CELL_BY_NAME[self.cell].twin:  # cuDNN runs no other
            super().flatten_parameters()

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: Hidden | None = None,
        *,
        lengths: Lengths | None = None,
    ) -> tuple[Any, Any]:
        """As torch.nn's. With `lengths`, padding is never read and its output is zero."""
        output, h_n, c_n = self._run(self.describe_call(input, hx, lengths))
        result: Tensor | PackedSequence = output
        if isinstance(input, PackedSequence):
            result = PackedSequence(output, *input[1:])
            h_n = _reorder(h_n, input.unsorted_indices)
            c_n = None if c_n is None else _reorder(c_n, input.unsorted_indices)
        elif input.dim() == 2:
            result, h_n, c_n = (
                output.squeeze(1),
                h_n.squeeze(1),
                None if c_n is None else c_n.squeeze(1),
            )
        elif self.batch_first:
            result = output.transpose(0, 1)
        return result, h_n if c_n is None else (h_n, c_n)

    def concatenated(
        self, rows: Tensor, lengths: Lengths, hx: Hidden | None = None, *, projected: bool = False
    ) -> tuple[Tensor, Any]:
        """Runs sequences laid end to end in `rows`, [tokens, features], with no padding or packing.

        With `projected`, the rows come from `project`. Forward hooks are not called.
        """
        if rows.dim() != 2:
            raise ValueError(f"rows must be [tokens, features], but has shape {list(rows.shape)}")
        h0, c0 = self._states(hx, 3)
        output, h_n, c_n = self._run(
            self._call(rows, h0, c0, _as_lengths(lengths), None, projected)
        )
        return output, h_n if c_n is None else (h_n, c_n)

    def project(self, vectors: Tensor) -> Tensor:
        """The first layer's input product, [..., directions * gates * hidden], without biases."""
        scans = self.all_weights[: 1 + self.bidirectional]
        return linear(vectors, torch.cat([weights[0] for weights in scans]))

    def describe_call(
        self, input: Tensor | PackedSequence, hx: Hidden | None, lengths: Lengths | None
    ) -> Call:
        """Any form of `forward`'s arguments as a Call."""
        if isinstance(input, PackedSequence):
            return self._describe_packed(input, hx, lengths)
        if not isinstance(input, Tensor):
            raise TypeError(
                f"input must be a tensor or PackedSequence, but is {type(input).__name__}"
            )
        dimensions = input.dim()
        if dimensions != 2 and dimensions != 3:
            raise ValueError(f"Expected input to be 2D or 3D, got {dimensions}D instead")
        h0, c0 = self._states(hx, dimensions)
        if dimensions == 2:
            input = input.unsqueeze(1)
            h0, c0 = (None if state is None else state.unsqueeze(1) for state in (h0, c0))
        elif self.batch_first:
            input = input.transpose(0, 1)
        if lengths is None and input.shape[0] == 0:
            raise RuntimeError(
                "Expected sequence length to be larger than 0, or lengths to be given"
            )
        return self._call(
            input, h0, c0, None if lengths is None else _as_lengths(lengths), None, False
        )

    def _describe_packed(
        self, input: PackedSequence, hx: Hidden | None, lengths: Lengths | None
    ) -> Call:
        data, batch_sizes, order, inverse = input
        if lengths is not None:
            raise ValueError("lengths is for padded input; a PackedSequence carries its own")
        if data.dim() != 2:
            raise RuntimeError(f"a PackedSequence's data must have 2 dimensions, got {data.dim()}")
        if batch_sizes.dim() != 1 or batch_sizes.shape[0] == 0:
            raise ValueError(f"batch_sizes must list at least one step, but is {batch_sizes}")
        h0, c0 = self._states(hx, 3)
        if not internals.is_traced():
            batch = count_sequences(data, batch_sizes, packed=True)
            if not internals.is_transformed():
                check_order(order, inverse, batch)
        elif h0 is None:  # the op's shapes must follow from its arguments' shapes
            batch = _traced_batch(batch_sizes) if order is None else order.shape[0]
            scans = self.num_layers * (2 if self.bidirectional else 1)
            h0 = data.new_zeros((scans, batch, self.proj_size or self.hidden_size))
            return self._call(data, h0, None, None, batch_sizes, False)
        h0, c0 = (None if state is None else _reorder(state, order) for state in (h0, c0))
        return self._call(data, h0, c0, None, batch_sizes, False)

    def _states(self, hx: Hidden | None, dimensions: int) -> tuple[Tensor | None, Tensor | None]:
        if hx is None:
            return None, None
        states: Sequence[Any] = (hx,)
        if CELL_BY_NAME[self.cell].states == 2:
            if len(hx) != 2:
                raise RuntimeError(f"hx must be a pair (h_0, c_0), but has {len(hx)} parts")
            states = (hx[0], hx[1])
        for state in states:
            if not isinstance(state, Tensor):
                raise TypeError(f"hx must hold tensors, but holds {type(state).__name__}")
            if state.dim() != dimensions:
                raise RuntimeError(
                    f"hx should be {dimensions}-D for this input, but is {state.dim()}-D"
                )
        return states[0], states[1] if len(states) == 2 else None

    def _call(
        self,
        input: Tensor,
        h0: Tensor | None,
        c0: Tensor | None,
        lengths: Tensor | None,
        batch_sizes: Tensor | None,
        projected: bool,
    ) -> Call:
        weights, w_hr = internals.weights_of(self), []
        if self.proj_size:
            count = 5 if self.bias else 3
            w_hr = weights[count - 1 :: count]
            weights = [weight for index, weight in enumerate(weights) if index % count != count - 1]
        return Call(
            input,
            weights,
            h0,
            c0,
            lengths,
            batch_sizes,
            mask=None,
            cell=self.cell,
            directions=2 if self.bidirectional else 1,
            bias=bool(self.bias),
            projected=projected,
            w_hr=w_hr,
            dropout=self.dropout if self.training and self.num_layers > 1 else 0.0,
        )

    def declared_sizes(self) -> Sizes:
        return Sizes(self.input_size, self.hidden_size, self.proj_size)

    def with_mask(self, call: Call) -> Call:
        """Draws the recurrent dropout of one call."""
        if not (self.training and self.recurrent_dropout):
            return call
        ones = call.input.new_ones((call.scans(), call.batch(), self.hidden_size))
        return call._replace(mask=torch.nn.functional.dropout(ones, self.recurrent_dropout))

    def _run(self, call: Call) -> Outputs:
        return route.run(self.with_mask(call), self.declared_sizes())

    def __prepare_scriptable__(self) -> torch.nn.Module:
        """TorchScript compiles torch's own layer, on the same parameters."""
        twin = CELL_BY_NAME[self.cell].twin
        if twin is None or self.recurrent_dropout:
            raise RuntimeError(f"torch has no layer like {self} to script; use torch.export")
        layer: torch.nn.Module = copy.copy(self)
        layer.__class__ = twin.layer
        return layer

    def extra_repr(self) -> str:
        extra = f", recurrent_dropout={self.recurrent_dropout}" if self.recurrent_dropout else ""
        return super().extra_repr() + extra


def _as_lengths(lengths: Lengths) -> Tensor:
    if not isinstance(lengths, Tensor):
        lengths = torch.tensor(lengths, device="cpu")
    if lengths.dtype != torch.int64:
        integers = (torch.int32, torch.int16, torch.int8, torch.uint8)
        if lengths.dtype not in integers and lengths.numel():
            raise TypeError(f"lengths must be integers, but has dtype {lengths.dtype}")
        lengths = lengths.long()
    return lengths if lengths.dim() else lengths[None]


def _traced_batch(batch_sizes: Tensor) -> Any:
    batch = batch_sizes[0].item()
    internals.assume(batch > 0)
    return batch


def _reorder(state: Tensor, order: Tensor | None) -> Tensor:
    if order is None:
        return state
    if state.shape[1] != order.shape[0]:
        raise RuntimeError(
            f"Expected a hidden state for {order.shape[0]} sequences, got one for {state.shape[1]}"
        )
    return state.index_select(1, order)


class RNN(Recurrent):
    """torch.nn.RNN: h' = tanh or relu of (W_ih x + b_ih + W_hh h + b_hh)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(
                f"Unknown nonlinearity {nonlinearity!r}. Select from 'tanh' or 'relu'."
            )
        super().__init__(nonlinearity, input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(Recurrent):
    """torch.nn.LSTM, proj_size included."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("lstm", *args, **kwargs)


class GRU(Recurrent):
    """torch.nn.GRU."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("gru", *args, **kwargs)


class GatedRNN(Recurrent):
    """Tang, Qin and Liu's cell, h' = tanh(i * g + f * h).

    It has torch.nn.GRU's constructor and parameter names, with gates in the order i, f, g.
    """

    cell = "gated"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self.cell, *args, **kwargs)


CELLS: dict[str, Callable[..., Recurrent]] = {
    **{name: partial(Recurrent, name) for name in CELL_BY_NAME},
    "relu": partial(RNN, nonlinearity="relu"),
    "tanh": partial(RNN, nonlinearity="tanh"),
    "gated": GatedRNN,
    "lstm": LSTM,
    "gru": GRU,
}
