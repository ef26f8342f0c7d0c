"""The choice of kernel for a card without a table. Every figure is from instruction counts.

The thin and cluster kernels are never chosen here, because no GPU has run them.
"""

from collections.abc import Container

from pyopinion.nn.backends.cuda.shapes import FMA, STEPWISE, TENSOR_CORES, Format, Shape
from pyopinion.nn.cells import CELL_BY_NAME

# A step's barrier, cell and addresses cost about as much as this many multiply-adds.
_STEP_OVERHEAD = 4096
# The load from which tensor cores should beat FMAs: in 16 bits, and in tf32.
_TENSOR_CORES_FROM = (70_000, 90_000)
# The load from which cuDNN should beat a kernel: on dense batches, and on ragged ones.
_CUDNN_FROM = {FMA: (300_000, 1_000_000), STEPWISE: (0, 500_000)}
_CUDNN_FROM_STEPWISE_TENSOR_CORES = (0, 2_000_000)


def _load(shape: Shape, multiprocessors: int) -> float:
    """The multiply-adds of one step that fall to each multiprocessor."""
    each = CELL_BY_NAME[shape.cell].gates * shape.hidden**2 + _STEP_OVERHEAD
    return shape.scans * each / multiprocessors


def best_kind(shape: Shape, multiprocessors: int, found: Container[str]) -> tuple[str, str]:
    """Of the kinds found, and the reason."""
    if TENSOR_CORES in found:
        if FMA not in found:
            return TENSOR_CORES, "float32 copies of the weights would not fit in a multiprocessor"
        if _load(shape, multiprocessors) >= _TENSOR_CORES_FROM[shape.format == Format.TF32]:
            return TENSOR_CORES, "there are enough sequences to fill the device eight to a block"
        return FMA, "with so few sequences, a block for each has the shortest step"
    if FMA in found:
        if shape.format == Format.FLOAT32:
            return FMA, "the weights fit, and torch's matmul precision does not allow tf32"
        return FMA, "the weights fit, and tensor cores cannot take this hidden size"
    if shape.format == Format.FLOAT64:
        return STEPWISE, "no other kernel computes in float64"
    return STEPWISE, "the weights do not fit in one multiprocessor"


def cudnn_wins(shape: Shape, multiprocessors: int, kind: str) -> bool:
    thresholds = _CUDNN_FROM.get(kind)
    if kind == STEPWISE and shape.format not in (Format.FLOAT32, Format.FLOAT64):
        thresholds = _CUDNN_FROM_STEPWISE_TENSOR_CORES
    return thresholds is not None and _load(shape, multiprocessors) >= thresholds[shape.ragged]
