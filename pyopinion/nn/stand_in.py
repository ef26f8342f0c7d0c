"""What lets a module of ours pass for torch's with code and tools that look at its class."""

import copy
from typing import Any

import torch

from pyopinion.nn import internals


class StandIn(type):
    """A class that `stands_for` one of torch's equals it, as `type(layer) == torch.nn.LSTM` and the
    tables of quantize_dynamic ask. None equals a user's class, where Dynamo's super() would loop.
    """

    def __eq__(cls, other: object) -> bool:
        return isinstance(other, type) and _identity(cls) is _identity(other)

    def __hash__(cls) -> int:
        return type.__hash__(_identity(cls))


def original_of(cls: type) -> type:
    """What a class was converted from, or is our version of; else itself."""
    original: type = vars(cls).get("stands_for", cls)
    return original


def _identity(cls: type) -> type:
    original = original_of(cls)
    return original if original.__module__ == torch.nn.LSTM.__module__ else cls


def for_script(module: torch.nn.Module, twin: type | None) -> torch.nn.Module:
    """TorchScript compiles torch's own class, on the same parameters."""
    if twin is None:
        raise RuntimeError(f"torch has no layer like {module} to script; use torch.export")
    scriptable = copy.copy(module)
    scriptable.__class__ = twin
    return scriptable


def record_for_fx(module: torch.nn.Module, input: Any, hx: Any, **options: Any) -> Any:
    """torch.fx keeps torch's layers whole, and steps into any other. This undoes the step."""
    tracer = input.tracer
    path = tracer.path_of_module(module)
    given = {name: value for name, value in options.items() if value is not None}
    if internals.has_forward_hooks(module):  # they are in the graph already
        owner = tracer.create_proxy("get_attr", path, (), {})
        return tracer.create_proxy("call_method", "forward", (owner, input, hx), given)
    return tracer.create_proxy("call_module", path, (input, hx), given)
