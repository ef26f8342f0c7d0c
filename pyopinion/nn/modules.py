"""The layers: torch.nn's constructors, input forms and results, over the fused stack."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy

from pyopinion.nn import forms, internals, route
from pyopinion.nn.backends import cpu
from pyopinion.nn.call import Call, Outputs
from pyopinion.nn.cells import CELL_BY_NAME
from pyopinion.nn.forms import Hidden, Input, Lengths
from pyopinion.nn.linear import linear
from pyopinion.nn.stand_in import StandIn, for_script, record_for_fx
from pyopinion.nn.validation import Sizes


class FusedLayer(torch.nn.RNNBase):
    """Little but `forward`, so that it can go under anyone's subclass of torch's layers."""

    frozen_weights: Any = None

    def forward(
        self,
        input: Input,
        hx: Hidden | None = None,
        *,
        lengths: Lengths | None = None,
        resets: Input | None = None,
    ) -> tuple[Any, Any]:
        """As torch.nn's. With `lengths`, padding is never read and its output is zero. Where
        `resets` is true, the state is zeroed before that step."""
        if lengths is None and resets is None and (results := self._at_once(input, hx)):
            return results  # type: ignore[no-any-return]
        if isinstance(input, Proxy):
            return record_for_fx(self, input, hx, lengths=lengths, resets=resets)
        call = self.describe_call(input, hx, lengths, resets)
        return forms.deliver(self, input, self._run_call(call))

    def describe_call(
        self, input: Input, hx: Hidden | None, lengths: Lengths | None, resets: Input | None = None
    ) -> Call:
        return forms.describe(self, self._current_weights(), input, hx, lengths, resets)

    def declared_sizes(self) -> Sizes:
        return Sizes(self.input_size, self.hidden_size, self.proj_size)

    def _at_once(self, input: Input, hx: Hidden | None) -> Any:
        if self.frozen_weights is not None:
            return self.frozen_weights.run_dense(input, hx, False, self.batch_first)
        if torch.is_grad_enabled() or self.proj_size:
            return None
        if self.training and (self.dropout or getattr(self, "recurrent_dropout", 0)):
            return None
        directions = 2 if self.bidirectional else 1
        layer = (forms.cell_of(self), self._current_weights(), directions, bool(self.bias))
        return cpu.infer_dense(*layer, input, hx, self.batch_first)

    def _current_weights(self) -> list[Tensor]:
        return internals.weights_as_torch_reads_them(self)

    def _run_call(self, call: Call) -> Outputs:
        if self.frozen_weights is not None:
            return self.frozen_weights.run(self, call)  # type: ignore[no-any-return]
        return route.run(call, self.declared_sizes())

    def extra_repr(self) -> str:
        return super().extra_repr() + str(self.frozen_weights or "")


class Recurrent(FusedLayer):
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
        initialise = partial(torch.nn.RNNBase.__init__, self)  # a converted class has more bases
        if record.twin:
            initialise(record.twin.mode, input_size, hidden_size, *options, device, dtype)
        else:  # RNNBase knows only torch's cells, so it lays out a single gate, which is widened
            vars(self)["reset_parameters"] = lambda: None  # on "meta" it would import SymPy
            initialise("RNN_TANH", input_size, hidden_size, *options, "meta")
            del self.reset_parameters
            self.mode = cell
            for name, gate in list(self.named_parameters()):
                shape = (record.gates * hidden_size, *gate.shape[1:])
                weight = torch.empty(shape, device=device, dtype=dtype)
                setattr(self, name, torch.nn.Parameter(weight))
            self.reset_parameters()
        is_number = isinstance(recurrent_dropout, int | float)
        if not is_number or isinstance(recurrent_dropout, bool) or not 0 <= recurrent_dropout <= 1:
            raise ValueError(f"recurrent_dropout must be from 0 to 1, but is {recurrent_dropout!r}")
        self.recurrent_dropout = float(recurrent_dropout)

    @property
    def cell(self) -> str:
        return forms.cell_of(self)

    def flatten_parameters(self) -> None:
        if CELL_BY_NAME[self.cell].twin:  # cuDNN runs no other
            super().flatten_parameters()

    def concatenated(
        self, rows: Tensor, lengths: Lengths, hx: Hidden | None = None, *, projected: bool = False
    ) -> tuple[Tensor, Any]:
        """Runs sequences laid end to end in `rows`, [tokens, features], with no padding or packing.

        With `projected`, the rows come from `project`. Forward hooks are not called.
        """
        if rows.dim() != 2:
            raise ValueError(f"rows must be [tokens, features], but has shape {list(rows.shape)}")
        h0, c0 = forms.as_states(self.cell, hx, 3)
        weights, counts = self._current_weights(), forms.as_lengths(lengths)
        output, h_n, c_n = self._run_call(
            forms.call_of(self, weights, rows, h0, c0, counts, projected=projected)
        )
        return output, h_n if c_n is None else (h_n, c_n)

    def project(self, vectors: Tensor) -> Tensor:
        """The first layer's input product, [..., directions * gates * hidden], without biases."""
        if self.frozen_weights is not None:
            call = forms.call_of(self, self._current_weights(), vectors)
            projected: Tensor | None = self.frozen_weights.project(call)
            if projected is not None:
                return projected
        scans = self.all_weights[: 1 + self.bidirectional]
        return linear(vectors, torch.cat([weights[0] for weights in scans]))

    def with_mask(self, call: Call) -> Call:
        """Draws the recurrent dropout of one call."""
        if not (self.training and self.recurrent_dropout) or self.frozen_weights is not None:
            return call
        ones = call.input.new_ones((call.scans(), call.batch(), self.hidden_size))
        return call._replace(mask=torch.nn.functional.dropout(ones, self.recurrent_dropout))

    def _current_weights(self) -> list[Tensor]:
        return internals.weights_of(self)

    def _run_call(self, call: Call) -> Outputs:
        return super()._run_call(self.with_mask(call))

    def __prepare_scriptable__(self) -> torch.nn.Module:
        twin = CELL_BY_NAME[self.cell].twin
        return for_script(self, twin.layer if twin and not self.recurrent_dropout else None)

    def extra_repr(self) -> str:
        extra = f", recurrent_dropout={self.recurrent_dropout}" if self.recurrent_dropout else ""
        return super().extra_repr() + extra


class RNN(Recurrent, metaclass=StandIn):
    """torch.nn.RNN: h' = tanh or relu of (W_ih x + b_ih + W_hh h + b_hh)."""

    stands_for = torch.nn.RNN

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


class LSTM(Recurrent, metaclass=StandIn):
    """torch.nn.LSTM, proj_size included."""

    stands_for = torch.nn.LSTM

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("lstm", *args, **kwargs)


class GRU(Recurrent, metaclass=StandIn):
    """torch.nn.GRU."""

    stands_for = torch.nn.GRU

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("gru", *args, **kwargs)


class GatedRNN(Recurrent):
    """Tang, Qin and Liu's cell, h' = tanh(i * g + f * h).

    It has torch.nn.GRU's constructor and parameter names, with gates in the order i, f, g.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("gated", *args, **kwargs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call, unused-ignore]
        self.mode = "gated"  # version 0.1 pickled it as "GRU"


CELLS: dict[str, Callable[..., Recurrent]] = {
    **{name: partial(Recurrent, name) for name in CELL_BY_NAME},
    "relu": partial(RNN, nonlinearity="relu"),
    "tanh": partial(RNN, nonlinearity="tanh"),
    "gated": GatedRNN,
    "lstm": LSTM,
    "gru": GRU,
}
