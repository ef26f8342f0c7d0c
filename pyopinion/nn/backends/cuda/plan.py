"""Chooses a call's CUDA kernel: a pure function of its shape, the card and the card's table."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

import torch

from pyopinion.nn.backends.cuda import estimates, tables
from pyopinion.nn.backends.cuda.devices import made_current, native
from pyopinion.nn.backends.cuda.shapes import CUDNN, KINDS, Format, Shape
from pyopinion.nn.backends.torch_kernel import can_express
from pyopinion.nn.call import Call
from pyopinion.nn.cells import CELL_BY_NAME

if TYPE_CHECKING:
    from pyopinion._cuda import Kernels

DTYPES = {
    Format.TF32: torch.float32,
    Format.FLOAT32: torch.float32,
    Format.FLOAT16: torch.float16,
    Format.BFLOAT16: torch.bfloat16,
    Format.FLOAT64: torch.float64,
}
_FORMATS = {dtype: format for format, dtype in DTYPES.items()}
_CUDNN_WITH_BFLOAT16 = 91300


class Card(NamedTuple):
    name: str  # with its multiprocessors, which tell a partition from the whole
    multiprocessors: int
    table: tables.Table | None


class Plan(NamedTuple):
    kind: str
    kernels: "Kernels"
    reason: str
    cudnn: str | None  # why cuDNN is expected to beat those kernels, if it is


class NoSuchKernel(ValueError):
    """A kind was forced that has no kernel for the layer on this card."""


_forced: str | None = None


@contextmanager
def forced(kind: str) -> Iterator[None]:
    """For tuning and tests: every thread's calls take this kind, and never torch's kernel."""
    global _forced
    before, _forced = _forced, kind
    try:
        yield
    finally:
        _forced = before


@cache
def card_of(device: torch.device) -> Card:
    """The table is read once, so that a process keeps its plans and its bits."""
    with made_current(device):
        multiprocessors = native.multiprocessors()
        name = f"{native.device_name()}, {multiprocessors} multiprocessors"
    return Card(name, multiprocessors, tables.find(name))


@cache
def candidates(
    device: torch.device, cell: str, format: Format, hidden: int
) -> dict[str, "Kernels"]:
    """The kinds that have kernels for a layer which the device can run."""
    with made_current(device):
        found = {kind: native.Kernels.find(kind, cell, format, hidden) for kind in KINDS}
    return {kind: kernels for kind, kernels in found.items() if kernels is not None}


def plan_for(call: Call, batch: int) -> Plan:
    format = _FORMATS[call.input.dtype]
    if format is Format.FLOAT32 and torch.backends.cuda.matmul.fp32_precision == "tf32":
        format = Format.TF32
    ragged = call.lengths is not None or call.batch_sizes is not None
    shape = Shape(call.cell, format, call.hidden(), batch * call.directions, ragged)
    return choose(shape, call.input.device, _forced)


@lru_cache(maxsize=4096)
def choose(shape: Shape, device: torch.device, forced: str | None = None) -> Plan:
    found = candidates(device, shape.cell, shape.format, shape.hidden)
    if forced is not None:
        if forced not in found:
            raise NoSuchKernel(f"there is no {forced} kernel for {shape}")
        return Plan(forced, found[forced], "it was forced", None)

    card = card_of(device)
    point = card.table.nearest(shape) if card.table else None
    seconds = card.table.times[point] if card.table and point else {}
    if card.table and point and (timed := [kind for kind in found if kind in seconds]):
        kind = min(timed, key=seconds.__getitem__)
        basis = f"by {card.table.source}, at {point.scans} scans of {point.hidden} units"
        reason, loses = "the fastest of ours", CUDNN in seconds and seconds[CUDNN] < seconds[kind]
    else:
        basis = "by estimate" + ("" if card.table else "; `pyopinion tune` would measure it")
        kind, reason = estimates.best_kind(shape, card.multiprocessors, found)
        loses = estimates.cudnn_wins(shape, card.multiprocessors, kind)
    cudnn = None
    if loses and CELL_BY_NAME[shape.cell].twin is not None:
        form = "ragged" if shape.ragged else "dense"
        cudnn = f"cuDNN should beat the {kind} kernel on this {form} batch ({basis})"
    return Plan(kind, found[kind], f"{reason} ({basis})", cudnn)


def cudnn_takes(dtype: torch.dtype) -> bool:
    least = _CUDNN_WITH_BFLOAT16 if dtype == torch.bfloat16 else 1
    # Export turns cuDNN off, but only while it traces.
    enabled = torch.backends.cudnn.enabled or torch.compiler.is_exporting()
    return enabled and (torch.backends.cudnn.version() or 0) >= least


def prefers_torch(call: Call) -> str | None:
    if _forced is not None or not can_express(call):
        return None
    if call.input.dim() == 3 and call.input.shape[0] == 1:
        return "a single step reads each weight once, so packing them would double its work"
    reason = plan_for(call, call.batch()).cudnn
    return reason if reason is not None and cudnn_takes(call.input.dtype) else None


def describe(call: Call) -> str:
    plan = plan_for(call, call.batch())
    return f"fused CUDA scan, {plan.kind}: {plan.reason}"
