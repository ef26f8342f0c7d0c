"""Opening a saved model of either task."""

from importlib import import_module
from typing import Any

import torch

from pyopinion.errors import FilePath, InputError
from pyopinion.io.model_file import ModelFile
from pyopinion.model import Model
from pyopinion.training.devices import pick_device

_MODEL_CLASSES = {"spans": "SpanTagger", "ratings": "RatingClassifier"}


def load(path: FilePath, device: str | torch.device = "auto") -> Model[Any]:
    """Open a model file. "auto" puts the model on the GPU where there is one."""
    saved = ModelFile.read(path)
    if saved.task not in _MODEL_CLASSES:
        raise InputError(f"the file holds {saved.task!r}, not a spans or ratings model", path)
    package = import_module(f"pyopinion.{saved.task}")
    model_class: type[Model[Any]] = getattr(package, _MODEL_CLASSES[saved.task])
    return model_class.from_file(saved, pick_device(device))
