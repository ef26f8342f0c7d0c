"""What a choice of kernel depends on, and what it chooses among."""

from enum import IntEnum
from typing import NamedTuple

# As cuda/host/kernels.h names them.
FMA = "resident FMA"
TENSOR_CORES = "resident tensor cores"
THIN = "thin tensor cores"
CLUSTER = "cluster"
STEPWISE = "stepwise"
KINDS = (FMA, TENSOR_CORES, THIN, CLUSTER, STEPWISE)
CUDNN = "cuDNN"


class Format(IntEnum):
    """As in cuda/scan.h."""

    FLOAT32 = 0
    TF32 = 1
    FLOAT16 = 2
    BFLOAT16 = 3
    FLOAT64 = 4


class Shape(NamedTuple):
    cell: str
    format: Format
    hidden: int
    scans: int  # sequences times directions
    ragged: bool
