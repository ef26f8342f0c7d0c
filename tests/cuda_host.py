"""Builds the CUDA sources for the host, and routes CPU tensors to them: see docs/cuda.md."""

import ctypes
import importlib.util
import os
import sys
import sysconfig
from contextlib import contextmanager
from functools import cache
from unittest import mock

import torch
from sanitizers import build

from pyopinion.nn.backends import cuda
from pyopinion.nn.backends.autograd import KERNELS
from pyopinion.nn.backends.cuda import devices, plan
from pyopinion.nn.extension import native

# Set for the rerun of the tests under the sanitisers, whose build is then already made.
TREE_VARIABLE = "PYOPINION_HARNESS_TREE"


class Controls(ctypes.Structure):
    """EmulatorControls in tests/cuda/harness/emulator.h."""

    _fields_ = (
        ("order", ctypes.c_int),
        ("multiprocessors", ctypes.c_int),
        ("shared_bytes", ctypes.c_int),
        ("largest_cluster", ctypes.c_int),
        ("skipped_barrier", ctypes.c_int),
        ("skipped_cluster_barrier", ctypes.c_int),
        ("skipped_delivery", ctypes.c_int),
        ("early_exit", ctypes.c_int),
        ("launches", ctypes.c_int64),
    )


@cache
def build_harness(sanitize=False):
    """Returns the folder that holds the module and the planted_faults program."""
    name = "cuda-harness-sanitized" if sanitize else "cuda-harness"
    return build(name, ["_cuda", "planted_faults"], CUDA_HARNESS=True, SANITIZE=sanitize)


@cache
def load_harness():
    tree = os.environ.get(TREE_VARIABLE) or build_harness()
    path = f"{tree}/_cuda{sysconfig.get_config_var('EXT_SUFFIX')}"
    specification = importlib.util.spec_from_file_location("harness._cuda", path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def forget_devices():
    for cached in (plan.candidates, plan.card_of, plan.choose, devices.unusable):
        cached.cache_clear()
    vars(devices.native).clear()


@contextmanager
def _extension_replaced(module):
    name = "pyopinion._cuda"
    before = sys.modules.get(name)
    sys.modules[name] = module
    forget_devices()
    try:
        yield
    finally:
        del sys.modules[name]
        if before is not None:
            sys.modules[name] = before
        forget_devices()


@contextmanager
def emulating():
    """Yields the emulator's controls. Meanwhile new tensors start as NaN, not as what was there."""
    module = load_harness()
    controls = Controls.in_dll(ctypes.CDLL(module.__file__), "emulator_controls")
    defaults = bytes(controls)
    deterministic = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        with (
            _extension_replaced(module),
            mock.patch.dict(KERNELS, cpu=cuda),
            mock.patch("torch.backends.cudnn.version", lambda: None),  # whichever torch this is
            # The CPU's shortcuts go around KERNELS, unless they decline.
            mock.patch.multiple(native, run_dense=lambda *_: None, step=lambda *_: None),
        ):
            yield controls
    finally:
        torch.use_deterministic_algorithms(deterministic)
        ctypes.memmove(ctypes.byref(controls), defaults, len(defaults))
