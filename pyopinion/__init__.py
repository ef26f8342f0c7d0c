"""Fast recurrent layers for PyTorch, and opinion-mining models built on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyopinion import nn
    from pyopinion.errors import InputError, TrainingError
    from pyopinion.model import load
    from pyopinion.nn.conversion import accelerate, restore
    from pyopinion.nn.explanation import explain
    from pyopinion.nn.frozen import freeze
    from pyopinion.nn.patching import patch_torch
    from pyopinion.summary import summarize
    from pyopinion.training.run import Run

__all__ = [
    "InputError",
    "Run",
    "TrainingError",
    "accelerate",
    "explain",
    "freeze",
    "load",
    "nn",
    "patch_torch",
    "restore",
    "summarize",
]

# Imported on first use, so that `pyopinion --help` does not wait for torch.
_HOMES = {
    "InputError": "pyopinion.errors",
    "Run": "pyopinion.training.run",
    "TrainingError": "pyopinion.errors",
    "accelerate": "pyopinion.nn.conversion",
    "explain": "pyopinion.nn.explanation",
    "freeze": "pyopinion.nn.frozen",
    "load": "pyopinion.model",
    "patch_torch": "pyopinion.nn.patching",
    "restore": "pyopinion.nn.conversion",
    "summarize": "pyopinion.summary",
}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("pyopinion.nn")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'pyopinion' has no attribute {name!r}")
