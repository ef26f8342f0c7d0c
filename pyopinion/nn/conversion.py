"""Swaps torch's recurrent layers for ours, and back.

Only a layer's class changes. It stays the same object, so its parameters, hooks, mode and every
reference to it carry on.
"""

import copy
import warnings
from collections.abc import Mapping
from typing import TypeVar

import torch
from torch.nn.utils import parametrize

from pyopinion.nn.modules import GRU, LSTM, RNN, Recurrent

Model = TypeVar("Model", bound=torch.nn.Module)

_OURS: dict[type, type] = {torch.nn.RNN: RNN, torch.nn.LSTM: LSTM, torch.nn.GRU: GRU}
_TORCHS = {ours: torchs for torchs, ours in _OURS.items()}


def accelerate(model: Model) -> Model:
    """Converts torch.nn.RNN, LSTM and GRU, but not subclasses, in place. Returns `model`."""
    for module in model.modules():
        _swap(module, _OURS)
    return model


def restore(model: Model) -> Model:
    """Converts back in place. GatedRNN stays: torch has no such layer."""
    for module in model.modules():
        if _swap(module, _TORCHS) and getattr(module, "recurrent_dropout", None):
            warnings.warn("torch's layers ignore recurrent_dropout when training", stacklevel=2)
    return model


def torch_twin(layer: Recurrent) -> torch.nn.Module:
    """A copy of one of our layers in torch's class."""
    twin = restore(copy.deepcopy(layer))
    twin.flatten_parameters()
    return twin


def _swap(module: torch.nn.Module, classes: Mapping[type, type]) -> bool:
    target = classes.get(parametrize.type_before_parametrizations(module))
    if target is None:
        return False
    if parametrize.is_parametrized(module):  # its class was made for it, to hold its properties
        target = type(type(module).__name__, (target,), dict(vars(type(module))))
    module.__class__ = target
    return True
