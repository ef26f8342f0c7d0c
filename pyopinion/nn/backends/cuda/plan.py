"""Chooses the CUDA kind of kernel for a problem, from its shape and the device's limits alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from pyopinion.nn.cells import CELL_BY_NAME

if TYPE_CHECKING:
    from pyopinion._cuda import Launcher

# The `load` from which the second of two kernels is expected to be the faster. These are estimates
# from instruction counts; `benchmarks/gpu.sh thresholds` measures them and prints this table.
THRESHOLDS = {
    "resident FMA to resident tensor cores, 16-bit": 70_000,
    "resident FMA to resident tensor cores, tf32": 90_000,
    "resident FMA to cuDNN, dense": 300_000,
    "resident FMA to cuDNN, ragged": 1_000_000,
    "stepwise to cuDNN, dense": 0,
    "stepwise to cuDNN, ragged": 500_000,
    "stepwise to cuDNN, ragged, tensor cores": 2_000_000,
}
# A step's barrier, cell and addresses cost about as much as this many multiply-adds.
_STEP_OVERHEAD = 4096

KINDS = FMA, TENSOR_CORES, STEPWISE = "resident FMA", "resident tensor cores", "stepwise"


class Format(IntEnum):
    """As in cuda/scan.h."""

    FLOAT32 = 0
    TF32 = 1
    FLOAT16 = 2
    BFLOAT16 = 3
    FLOAT64 = 4


class Limits(NamedTuple):
    multiprocessors: int
    shared_bytes: int  # the most that a block may ask for


class Shape(NamedTuple):
    cell: str
    format: Format
    hidden: int
    scans: int  # sequences times directions
    ragged: bool


class Kernels(NamedTuple):
    forward: "Launcher"
    backward: "Launcher"


class Plan(NamedTuple):
    kind: str
    kernels: Kernels
    reason: str
    cudnn: str | None  # why cuDNN is expected to beat that kind, if it is


_forced: str | None = None


@contextmanager
def forced(kind: str) -> Iterator[None]:
    """For tests and benchmarks: every thread's calls take this kind, and never cuDNN."""
    global _forced
    before, _forced = _forced, kind
    try:
        yield
    finally:
        _forced = before


@cache
def candidates(cell: str, format: Format, hidden: int, shared_bytes: int) -> dict[str, Kernels]:
    """The kinds that have kernels for a layer, and whose kernels fit the device."""
    from pyopinion._cuda import Launcher

    found = {}
    for kind in KINDS:
        forward, backward = (
            Launcher.find(kind, cell, format, hidden, is_backward) for is_backward in (False, True)
        )
        if (
            forward
            and backward
            and max(forward.shared_bytes, backward.shared_bytes) <= shared_bytes
        ):
            found[kind] = Kernels(forward, backward)
    return found


def load(shape: Shape, limits: Limits) -> float:
    """The multiply-adds of one step that fall to each multiprocessor."""
    each = CELL_BY_NAME[shape.cell].gates * shape.hidden**2 + _STEP_OVERHEAD
    return shape.scans * each / limits.multiprocessors


def choose(shape: Shape, limits: Limits) -> Plan:
    found = candidates(shape.cell, shape.format, shape.hidden, limits.shared_bytes)
    if _forced is not None:
        if _forced not in found:
            raise ValueError(f"there is no {_forced} kernel for {shape}")
        return Plan(_forced, found[_forced], "it was forced", None)
    work = load(shape, limits)
    kind, reason = _kind(shape, work, found)
    return Plan(kind, found[kind], reason, _cudnn_advantage(shape, work, kind))


def _kind(shape: Shape, work: float, found: dict[str, Kernels]) -> tuple[str, str]:
    if TENSOR_CORES in found:
        if FMA not in found:
            return TENSOR_CORES, "float32 copies of the weights would not fit in a multiprocessor"
        bits = "tf32" if shape.format == Format.TF32 else "16-bit"
        if work >= THRESHOLDS[f"{FMA} to {TENSOR_CORES}, {bits}"]:
            return TENSOR_CORES, "there are enough sequences to fill the device eight to a block"
        return FMA, "with so few sequences, a block for each has the shortest step"
    if FMA in found:
        if shape.format == Format.FLOAT32:
            return FMA, "the weights fit, and torch's matmul precision does not allow tf32"
        return FMA, "the weights fit, and tensor cores cannot take this hidden size"
    if shape.format == Format.FLOAT64:
        return STEPWISE, "no other kind computes in float64"
    return STEPWISE, "the weights do not fit in one multiprocessor"


def _cudnn_advantage(shape: Shape, work: float, kind: str) -> str | None:
    if CELL_BY_NAME[shape.cell].twin is None or kind == TENSOR_CORES:
        return None
    form = "ragged" if shape.ragged else "dense"
    name = f"{kind} to cuDNN, {form}"
    if kind == STEPWISE and shape.ragged and shape.format not in (Format.FLOAT32, Format.FLOAT64):
        name += ", tensor cores"
    if work < THRESHOLDS[name]:
        return None
    return (
        f"cuDNN is expected to beat the {kind} kernel on this {form} batch "
        f"({shape.scans} scans of {shape.hidden} units)"
    )
