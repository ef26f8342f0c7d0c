"""Chooses the CUDA kernel family for a problem, from its shape and the device's limits alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from pyopinion.nn.cells import CELL_BY_NAME
from pyopinion.nn.extension import native

if TYPE_CHECKING:
    from pyopinion._cuda import Launcher

# The `load` from which the second of two kernels is expected to be the faster. These are estimates
# from instruction counts; `benchmarks/gpu.sh thresholds` measures them and prints this table.
THRESHOLDS = {
    "A to B, 16-bit": 70_000,
    "A to B, tf32": 90_000,
    "A to cuDNN, dense": 300_000,
    "A to cuDNN, ragged": 1_000_000,
    "C to cuDNN, dense": 0,
    "C to cuDNN, ragged": 500_000,
    "C to cuDNN, ragged, tensor cores": 2_000_000,
}
# A step's barrier, cell and addresses cost about as much as this many multiply-adds.
_STEP_OVERHEAD = 4096

FAMILIES = {
    "A": "weights in registers, float32 arithmetic",
    "B": "weights in registers, tensor cores",
    "C": "one launch a step",
}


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
    family: str
    kernels: Kernels
    reason: str
    cudnn: str | None  # why cuDNN is expected to beat that family, if it is


_forced: str | None = None


@contextmanager
def forced(family: str) -> Iterator[None]:
    """For tests and benchmarks: every thread's calls take this family, and never cuDNN."""
    global _forced
    before, _forced = _forced, family
    try:
        yield
    finally:
        _forced = before


@cache
def candidates(cell: str, format: Format, hidden: int, shared_bytes: int) -> dict[str, Kernels]:
    """The families that have kernels for a layer, and whose kernels fit the device."""
    from pyopinion._cuda import Launcher

    found = {}
    for family in FAMILIES:
        forward, backward = (
            Launcher.find(family, native.cell_kind(cell), format, hidden, is_backward)
            for is_backward in (False, True)
        )
        if (
            forward
            and backward
            and max(forward.shared_bytes, backward.shared_bytes) <= shared_bytes
        ):
            found[family] = Kernels(forward, backward)
    return found


def load(shape: Shape, limits: Limits) -> float:
    """The multiply-adds of one step that fall to each multiprocessor."""
    each = CELL_BY_NAME[shape.cell].gates * shape.hidden**2 + _STEP_OVERHEAD
    return shape.scans * each / limits.multiprocessors


def choose(shape: Shape, limits: Limits) -> Plan:
    found = candidates(shape.cell, shape.format, shape.hidden, limits.shared_bytes)
    if _forced is not None:
        if _forced not in found:
            raise ValueError(f"family {_forced} has no kernels for {shape}")
        return Plan(_forced, found[_forced], "it was forced", None)
    work = load(shape, limits)
    family, reason = _family(shape, work, found)
    return Plan(family, found[family], reason, _cudnn_advantage(shape, work, family))


def _family(shape: Shape, work: float, found: dict[str, Kernels]) -> tuple[str, str]:
    if "B" in found:
        if "A" not in found:
            return "B", "float32 copies of the weights would not fit in a multiprocessor"
        if work >= THRESHOLDS["A to B, tf32" if shape.format == Format.TF32 else "A to B, 16-bit"]:
            return "B", "there are enough sequences to fill the device eight to a block"
        return "A", "with so few sequences, a block for each has the shortest step"
    if "A" in found:
        if shape.format == Format.FLOAT32:
            return "A", "the weights fit, and torch's matmul precision does not allow tf32"
        return "A", "the weights fit, and tensor cores cannot take this hidden size"
    if shape.format == Format.FLOAT64:
        return "C", "no other family computes in float64"
    return "C", "the weights do not fit in one multiprocessor"


def _cudnn_advantage(shape: Shape, work: float, family: str) -> str | None:
    if CELL_BY_NAME[shape.cell].twin is None or family == "B":
        return None
    form = "ragged" if shape.ragged else "dense"
    name = f"{family} to cuDNN, {form}"
    if family == "C" and shape.ragged and shape.format not in (Format.FLOAT32, Format.FLOAT64):
        name += ", tensor cores"
    if work < THRESHOLDS[name]:
        return None
    return (
        f"cuDNN is expected to beat family {family} on this {form} batch "
        f"({shape.scans} scans of {shape.hidden} units)"
    )
