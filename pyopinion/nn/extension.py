"""Loads the CPU kernels. PYOPINION_ISA picks an instruction set other than the fastest."""

import os

import torch  # noqa: F401  (first, so that the kernels share its OpenMP runtime)

try:
    import pyopinion._cpu as native
except ModuleNotFoundError as error:
    raise ImportError(
        "pyopinion's kernels are not built for this Python. In the checkout, run "
        "`pip install -e .`; or run `pip install .` and import pyopinion from another folder."
    ) from error

if chosen := os.environ.get("PYOPINION_ISA"):
    native.use_instruction_set(chosen)

__all__ = ["native"]
