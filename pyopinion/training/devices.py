"""Choosing the device."""

import os

import torch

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
