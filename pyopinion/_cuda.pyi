from collections.abc import Sequence

from torch import Tensor

from pyopinion.nn.backends.cuda.layout import Layout

class Launcher:
    @staticmethod
    def find(
        kind: str, cell: str, format: int, hidden: int, backward: bool, /
    ) -> Launcher | None: ...
    @property
    def shared_bytes(self) -> int: ...
    @property
    def weight_bytes(self) -> int: ...
    @property
    def splits_gradient(self) -> bool: ...
    def workspace_bytes(self, batch: int, directions: int, /) -> int: ...
    def pack(
        self, weights: Sequence[Tensor], bias: bool, packed: Tensor, stream: int, /
    ) -> None: ...
    def scan(
        self,
        layout: Layout,
        directions: int,
        packed: Tensor,
        workspace: Tensor | None,
        states: tuple[Tensor | None, ...],
        stream: int,
        layer: int,
        input: Tensor,
        output: Tensor,
        recurrent: Tensor | None,
        saved: Tensor | None,
        /,
    ) -> None: ...

def copy_rows(layout: Layout, source: Tensor, target: Tensor, stream: int, /) -> None: ...
def saved_per_scan(cell: str, hidden: int, /) -> int: ...
def limits() -> tuple[int, int]: ...
def obstacle() -> str: ...
