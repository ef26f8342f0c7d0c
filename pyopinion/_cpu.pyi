from collections.abc import Sequence

from torch import Tensor

from pyopinion.nn.call import Call

SAVED_HEADER: int

def forward(
    call: Call,
    kind: int,
    threads: int,
    output: Tensor,
    h_n: Tensor,
    c_n: Tensor | None,
    saved: Tensor | None,
    /,
) -> None: ...
def backward(
    call: Call,
    kind: int,
    threads: int,
    saved: Tensor,
    d_output: Tensor | None,
    d_h_n: Tensor | None,
    d_c_n: Tensor | None,
    d_input: Tensor | None,
    d_weights: Sequence[Tensor | None],
    d_h0: Tensor | None,
    d_c0: Tensor | None,
    /,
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
def plan(call: Call, kind: int, threads: int, /) -> tuple[int, str]: ...
def burn(rounds: int, threads: int, /) -> float: ...
def saved_values(kind: int, masked: bool, /) -> int: ...
def instruction_sets() -> list[str]: ...
def instruction_set() -> str: ...
def use_instruction_set(name: str, /) -> None: ...
