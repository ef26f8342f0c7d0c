from collections.abc import Sequence
from typing import Any

from torch import Tensor

from pyopinion.nn.call import Call, Gradients, Optionals, Results

SAVED_HEADER: int

class Frozen:
    def __init__(
        self, cell: str, weights: list[Tensor], directions: int, bias: bool, product: str, /
    ) -> None: ...
    @property
    def product(self) -> str: ...
    def project(self, input: Tensor, threads: int, output: Tensor, /) -> None: ...
    def look_up(
        self,
        table: Tensor,
        ids: Tensor,
        lengths: Tensor,
        threads: int,
        output: Tensor,
        h_n: Tensor,
        /,
    ) -> None: ...
    def run_dense(
        self,
        input: object,
        hx: object,
        is_cell: bool,
        batch_first: bool,
        records_gradients: bool,
        threads: int,
        /,
    ) -> Any: ...

def run_dense(
    cell: str, weights: list[Tensor], directions: int, bias: bool, threads: int, /, *given: Any
) -> Any: ...
def step(
    cell: str,
    weights: list[Tensor],
    input: object,
    hx: object,
    records_gradients: bool,
    threads: int,
    /,
) -> tuple[Any, Tensor | None] | None: ...
def step_backward(
    cell: str,
    weights: list[Tensor],
    input: Tensor,
    h0: Tensor | None,
    saved: Tensor,
    d_h: Tensor | None,
    d_c: Tensor | None,
    wants_input: bool,
    wants_state: bool,
    threads: int,
    /,
) -> tuple[Tensor | None, Tensor | None, Tensor | None, Tensor] | None: ...
def step_gradients(
    cell: str, records: Tensor, threads: int, d_weights: list[Tensor], /
) -> None: ...
def products() -> dict[str, list[str]]: ...
def forward(call: Call, threads: int, results: Results, frozen: Frozen | None = None) -> None: ...
def backward(
    call: Call, threads: int, saved: Tensor, d_results: Optionals, gradients: Gradients, /
) -> None: ...
def linear(input: Tensor, weight: Tensor, threads: int, output: Tensor, /) -> None: ...
def linear_backward(
    input: Tensor,
    weight: Tensor,
    threads: int,
    d_output: Tensor,
    d_input: Tensor | None,
    d_weight: Tensor | None,
    /,
) -> None: ...
def plan(call: Call, threads: int, frozen: Frozen | None = None) -> tuple[int, str]: ...
def burn(rounds: int, threads: int, /) -> float: ...
def count_sequences(shape: Sequence[int], counts: list[int], packed: bool, /) -> int: ...
def saved_values(name: str, masked: bool, /) -> int: ...
def instruction_sets() -> list[str]: ...
def instruction_set() -> str: ...
def use_instruction_set(name: str, /) -> None: ...
