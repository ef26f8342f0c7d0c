from collections.abc import Callable

from torch import Tensor

from pyopinion.nn.backends.cuda.passes import Context
from pyopinion.nn.call import Call, Wanted

class Kernels:
    @staticmethod
    def find(kind: str, cell: str, format: int, hidden: int, /) -> Kernels | None: ...
    @property
    def needs_order(self) -> bool: ...

def forward(
    call: Call, context: Context, stream: int, save: bool, /
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]: ...
def backward(
    call: Call,
    context: Context,
    stream: int,
    saved: Tensor,
    d_output: Tensor | None,
    d_h_n: Tensor | None,
    d_c_n: Tensor | None,
    wanted: Wanted,
    /,
) -> tuple[Tensor | None, list[Tensor | None], Tensor | None, Tensor | None]: ...
def saved_per_row(
    cell: str, hidden: int, layers: int, directions: int, itemsize: int, /
) -> int: ...
def tabulate(call: Call, allocate: Callable[[int], Tensor], /) -> tuple[Tensor, int, int, int]: ...
def device_name() -> str: ...
def multiprocessors() -> int: ...
def obstacle() -> str: ...
