"""Choosing the device, and sending batches to it."""

import os
from typing import Any

import torch
from numpy.typing import NDArray

from pyopinion.errors import InputError


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device; for "auto", the GPU where there is one (under torchrun, this process's)."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"device '{name}' cannot be used: {cause:.120}") from None


def upload(values: torch.Tensor | NDArray[Any], device: torch.device) -> torch.Tensor:
    """Copy to the device without waiting for its queued work, as a plain `to` would."""
    tensor = torch.as_tensor(values)
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=tensor.is_cpu)
