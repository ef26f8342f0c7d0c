"""Fast recurrent layers for PyTorch, and opinion-mining models built on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyopinion import nn as nn
    from pyopinion.errors import InputError as InputError
    from pyopinion.errors import TrainingError as TrainingError
    from pyopinion.model import load as load
    from pyopinion.nn.conversion import accelerate as accelerate
    from pyopinion.nn.conversion import restore as restore
    from pyopinion.nn.explanation import explain as explain
    from pyopinion.nn.frozen import freeze as freeze
    from pyopinion.nn.patching import patch_torch as patch_torch
    from pyopinion.summary import summarize as summarize
    from pyopinion.training.run import Run as Run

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
if not TYPE_CHECKING:  # a checker reads the imports above
    __all__ = ["nn", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("pyopinion.nn")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'pyopinion' has no attribute {name!r}")
