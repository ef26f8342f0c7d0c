"""The CUDA kernels, as backends.Kernels."""

import torch

from pyopinion.nn.backends.cuda.passes import backward, describe, forward, saved_size, unusable
from pyopinion.nn.backends.cuda.passes import prefers_cudnn as prefers_torch

__all__ = [
    "CHECKS_ITSELF",
    "backward",
    "describe",
    "forward",
    "prefers_torch",
    "saved_size",
    "unusable",
    "working_dtype",
]

CHECKS_ITSELF = False


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype
