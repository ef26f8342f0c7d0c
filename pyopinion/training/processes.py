"""Data-parallel training under torchrun. With one process, everything here does nothing."""

import atexit
import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
import torch.distributed as dist

from pyopinion.errors import FilePath
from pyopinion.io.atomic import locked


def join(device: torch.device) -> None:
    """Join the other processes, if torchrun started several."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and not dist.is_initialized():
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if count() > 1 else 0


def owning(out: FilePath | None) -> AbstractContextManager[None]:
    """Lock `out` in the first process, which writes the files."""
    return nullcontext() if out is None or rank() else locked(out)


def from_first[Value](value: Value) -> Value:
    """The first process's value, so that all take the same decisions."""
    box = [value]
    if count() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def copy_from_first(tensors: Iterable[torch.Tensor]) -> None:
    for tensor in tensors if count() > 1 else ():
        dist.broadcast(tensor, 0)


def sum_gradients(
    dense: Sequence[torch.Tensor], sparse: Sequence[torch.Tensor], loss: torch.Tensor
) -> torch.Tensor:
    """Sum the parameters' gradients over the processes, and return the summed loss."""
    if count() == 1:
        return loss
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in dense]
    used = loss.new_tensor([p.grad is not None for p in dense])
    flat = torch.cat([loss.reshape(1), used, *(gradient.flatten() for gradient in gradients)])
    dist.all_reduce(flat)
    loss, used, *sums = flat.split([1, len(dense), *(p.numel() for p in dense)])
    for parameter, users, gradient in zip(dense, used.tolist(), sums, strict=True):
        parameter.grad = gradient.view_as(parameter) if users else None
    for table in sparse:
        # NCCL cannot reduce sparse tensors.
        parts: list[torch.Tensor | None] = [None] * count()
        dist.all_gather_object(parts, None if table.grad is None else table.grad.coalesce().cpu())
        present = [part.to(table.device) for part in parts if part is not None]
        table.grad = sum(present[1:], present[0]) if present else None
    return loss[0]
