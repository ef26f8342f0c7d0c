from collections.abc import Callable

from torch import Tensor

from pyopinion.nn.backends.cuda.layout import Layout
from pyopinion.nn.backends.cuda.passes import Buffers
from pyopinion.nn.call import Call

class Kernels:
    @staticmethod
    def find(kind: str, cell: str, format: int, hidden: int, /) -> Kernels | None: ...
    @property
    def splits_gradient(self) -> bool: ...
    @property
    def needs_order(self) -> bool: ...
    @property
    def bias_bytes(self) -> int: ...
    def packed_bytes(self, backward: bool, /) -> int: ...
    def workspace_bytes(self, backward: bool, batch: int, directions: int, /) -> int: ...
    def pack(
        self,
        call: Call,
        forward: Tensor | None,
        backward: Tensor | None,
        joined: list[Tensor | None],
        stream: int,
        /,
    ) -> None: ...
    def collect(
        self,
        call: Call,
        products: list[Tensor | None],
        bias_sums: Tensor | None,
        batch: int,
        gradients: list[Tensor | None],
        stream: int,
        /,
    ) -> None: ...

class Scanner:
    def __init__(
        self,
        kernels: Kernels,
        layout: Layout,
        buffers: Buffers,
        layers: int,
        directions: int,
        backward: bool,
        stream: int,
        /,
    ) -> None: ...
    def scan(
        self, layer: int, input: Tensor, output: Tensor, recurrent: Tensor | None, /
    ) -> None: ...

def tabulate(call: Call, allocate: Callable[[int], Tensor], /) -> tuple[Tensor, int, int, int]: ...
def copy_rows(layout: Layout, source: Tensor, target: Tensor, stream: int, /) -> None: ...
def saved_per_scan(cell: str, hidden: int, /) -> int: ...
def device_name() -> str: ...
def multiprocessors() -> int: ...
def obstacle() -> str: ...
