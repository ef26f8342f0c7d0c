"""The cells as modules that take one step, with torch.nn's constructors and results."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy

from pyopinion.nn import forms, internals, route
from pyopinion.nn.backends import cpu_step
from pyopinion.nn.call import Call, Outputs
from pyopinion.nn.cells import CELL_BY_NAME
from pyopinion.nn.forms import Hidden
from pyopinion.nn.stand_in import StandIn, for_script, original_of, record_for_fx
from pyopinion.nn.validation import Sizes

_WEIGHT_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


class FusedCell(torch.nn.RNNCellBase):
    """Little but `forward`, so that it can go under anyone's subclass of torch's cells."""

    fused_cell: str
    frozen_weights: Any = None

    def forward(self, input: Tensor, hx: Hidden | None = None) -> Any:
        frozen = self.frozen_weights
        if frozen is not None:
            state = frozen.run_dense(input, hx, True, False)
            if state is not None:
                return state
            if not (isinstance(input, Proxy) or internals.is_traced()):
                return _new_state(frozen.run(self, self.describe_call(input, hx)), input)
        state = cpu_step.run(self.fused_cell, weights_of(self), input, hx)
        if state is not None:
            return state
        if isinstance(input, Proxy):
            return record_for_fx(self, input, hx)
        return super().forward(input, hx)  # on a GPU, torch's own step is one fused kernel too

    def describe_call(self, input: Tensor, hx: Hidden | None) -> Call:
        return describe_step(self.fused_cell, weights_of(self), input, hx)

    def declared_sizes(self) -> Sizes:
        return Sizes(self.input_size, self.hidden_size, 0)

    def extra_repr(self) -> str:
        return super().extra_repr() + str(self.frozen_weights or "")

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "qconfig" and value is not None:  # quantisation takes only torch's very class
            self.__class__ = original_of(type(self))

    def __prepare_scriptable__(self) -> torch.nn.Module:
        twin = CELL_BY_NAME[self.fused_cell].twin
        return for_script(self, twin.cell if twin else None)


def weights_of(module: torch.nn.RNNCellBase) -> list[Tensor]:
    weights = internals.parameters_of(module, _WEIGHT_NAMES)
    return weights[:2] if weights[2] is None and weights[3] is None else weights


def describe_step(cell: str, weights: Sequence[Tensor], input: Tensor, hx: Hidden | None) -> Call:
    """As one step of one layer."""
    dimensions = input.dim()
    if dimensions != 1 and dimensions != 2:
        raise ValueError(f"Expected input to be 1D or 2D, got {dimensions}D instead")
    return cpu_step.as_call(cell, list(weights), input, *forms.as_states(cell, hx, dimensions))


def _new_state(outputs: Outputs, input: Tensor) -> Any:
    _, h, c = outputs
    shape = (*input.shape[:-1], h.shape[-1])
    return h.view(shape) if c is None else (h.view(shape), c.view(shape))


class RNNCell(FusedCell, torch.nn.RNNCell, metaclass=StandIn):
    """torch.nn.RNNCell."""

    stands_for = torch.nn.RNNCell

    @property
    def fused_cell(self) -> str:  # type: ignore[override]
        return self.nonlinearity


class LSTMCell(FusedCell, torch.nn.LSTMCell, metaclass=StandIn):
    """torch.nn.LSTMCell."""

    stands_for = torch.nn.LSTMCell
    fused_cell = "lstm"


class GRUCell(FusedCell, torch.nn.GRUCell, metaclass=StandIn):
    """torch.nn.GRUCell."""

    stands_for = torch.nn.GRUCell
    fused_cell = "gru"


class _AsLayer(torch.nn.RNNCellBase):
    """Takes the place of torch's cell where it has none."""

    def forward(self: Any, input: Tensor, hx: Hidden | None = None) -> Any:
        return _new_state(route.run(self.describe_call(input, hx), self.declared_sizes()), input)


class GatedCell(FusedCell, _AsLayer):
    """One step of GatedRNN, with torch.nn.GRUCell's constructor and parameter names."""

    fused_cell = "gated"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        gates = CELL_BY_NAME[self.fused_cell].gates
        super().__init__(input_size, hidden_size, bias, gates, device, dtype)
