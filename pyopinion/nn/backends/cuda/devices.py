"""The extension, and whether a GPU can run it."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import torch


class _Extension:
    """Imported at first use, since most installs that have it also run on the CPU."""

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(import_module("pyopinion._cuda"), name))


if TYPE_CHECKING:
    from pyopinion import _cuda

    native = _cuda
else:
    native = _Extension()


def made_current(device: torch.device) -> AbstractContextManager[Any]:
    if device.index is None or device.index == torch.cuda.current_device():
        return nullcontext()
    return torch.cuda.device(device)


@cache
def unusable(device: torch.device) -> str | None:
    try:
        obstacle = native.obstacle
    except ModuleNotFoundError:
        return (
            "pyopinion was built without CUDA kernels: put nvcc on the PATH and reinstall it with "
            "pip's --no-cache-dir and --force-reinstall"
        )
    except ImportError as error:
        return f"pyopinion's CUDA kernels do not load ({error}): reinstall it on this machine"
    with made_current(device):
        return obstacle() or None
