"""The CUDA kernels, as backends.Kernels."""

import torch

from pyopinion.nn.backends.cuda.devices import unusable
from pyopinion.nn.backends.cuda.passes import backward, forward, saved_size
from pyopinion.nn.backends.cuda.plan import describe, prefers_torch
from pyopinion.nn.call import Call

__all__ = [
    "backward",
    "describe",
    "forward",
    "prefers_torch",
    "saved_size",
    "unusable",
    "working_dtype",
]


def working_dtype(call: Call, dtype: torch.dtype) -> torch.dtype:
    return dtype
