"""Swaps torch's recurrent layers and cells for ours, and back.

Only a module's class changes, to one that derives from the old. It stays the same object, so its
parameters, hooks, mode and every reference to it carry on.
"""

import copy
import copyreg
import warnings
from typing import Any

import torch
from torch.nn.utils import parametrize

from pyopinion.nn import internals, modules, steps
from pyopinion.nn.stand_in import StandIn, for_script, original_of

_OURS = (modules.RNN, modules.LSTM, modules.GRU, steps.RNNCell, steps.LSTMCell, steps.GRUCell)
_converted: dict[type, type] = {}


class Converted:
    """Comes first among the bases of every converted class."""

    def __prepare_scriptable__(self: Any) -> torch.nn.Module:
        if isinstance(self, modules.Recurrent):
            return modules.Recurrent.__prepare_scriptable__(self)
        return for_script(self, original_of(type(self)))

    def extra_repr(self) -> str:
        return super().extra_repr() + ", kernels=pyopinion"  # type: ignore[misc, no-any-return]


def is_ours(module: torch.nn.Module) -> bool:
    return isinstance(module, modules.FusedLayer | steps.FusedCell)


def accelerate[Model: torch.nn.Module](model: Model) -> Model:
    """Converts torch.nn's recurrent layers and cells, subclasses too, in place. Returns `model`."""
    for module in model.modules():
        if not is_ours(module):
            _swap(module, converted_class(parametrize.type_before_parametrizations(module)))
    if not any(map(is_ours, model.modules())):
        warnings.warn(
            f"accelerate found nothing to convert in {type(model).__name__}. TorchScript, and code "
            "that calls torch's operators itself, need pyopinion.patch_torch(); "
            "pyopinion.explain(model, *inputs) lists what a model runs",
            stacklevel=2,
        )
    return model


def restore[Model: torch.nn.Module](model: Model) -> Model:
    """Converts back in place. GatedRNN and GatedCell stay: torch has no such modules."""
    for module in filter(is_ours, model.modules()):
        own = parametrize.type_before_parametrizations(module)
        if original_of(own) is own:
            continue
        if isinstance(module, modules.Recurrent) and module.recurrent_dropout:
            warnings.warn("torch's layers ignore recurrent_dropout when training", stacklevel=2)
        if vars(module).pop("frozen_weights", None) is not None:
            vars(module).pop("frozen_hook").remove()
        _swap(module, original_of(own))
    return model


def torch_twin(layer: modules.Recurrent) -> torch.nn.Module:
    """A copy of one of our layers in torch's class."""
    twin = restore(copy.deepcopy(layer))
    twin.flatten_parameters()
    return twin


def converted_class(original: type) -> type | None:
    ours = next((ours for ours in _OURS if issubclass(original, original_of(ours))), None)
    if ours is None:
        return None
    if original not in _converted:
        torchs = original_of(ours)
        bases: tuple[type, ...] = (ours,) if original is torchs else (original, ours)
        if issubclass(ours, modules.FusedLayer):
            internals.let_dynamo_trace(modules.FusedLayer)
            # A subclass gets only FusedLayer: our other names might be its own too.
            thin = type(torchs.__name__, (modules.FusedLayer, torchs), {})
            bases = (ours, torchs) if original is torchs else (original, thin)
        kind = type("ConvertedType", (StandIn, type(original)), {})
        copyreg.pickle(kind, _pickled)
        names = {"stands_for": original, "__module__": __name__, "__doc__": original.__doc__}
        _converted[original] = kind(original.__name__, (Converted, *bases), names)
    return _converted[original]


def _pickled(cls: Any) -> Any:
    """A class made at run time has no name to be found by."""
    return cls.__qualname__ if original_of(cls) is cls else (converted_class, (original_of(cls),))


def _swap(module: torch.nn.Module, target: type | None) -> None:
    if target is None:
        return
    if parametrize.is_parametrized(module):  # its class was made for it, to hold its properties
        target = type(type(module).__name__, (target,), dict(vars(type(module))))
    module.__class__ = target
