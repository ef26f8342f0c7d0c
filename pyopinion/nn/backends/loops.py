"""Weight gradients of a Python loop over single steps, computed once for the whole loop.

A step's own weight gradient is as large as the weights, so writing and adding one for each step
takes most of a loop's time. Instead the steps leave their arguments with one autograd node, which
they all depend on, and that takes them as one batch.
"""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from pyopinion.nn import internals
from pyopinion.nn.call import Call

Optionals = Sequence[Tensor | None]
WeightGradients = Callable[[Call, Optionals], Optionals]

# The batch repeats the steps' forward products, which from about here costs more than it saves.
_LARGEST_BATCH = 96
_ROWS_AT_ONCE = 1024  # bounds the memory held; the products are near their peak well before

_open: WeakValueDictionary[tuple[Any, ...], "Loop"] = WeakValueDictionary()


class _Pile:
    """The steps that one backward pass has reached, and the gradients of those already taken."""

    def __init__(self, differentiate: WeightGradients) -> None:
        self._differentiate = differentiate
        self._steps: list[tuple[Call, Optionals]] = []
        self._sums: Optionals = ()
        self._rows = 0

    def add(self, call: Call, d_results: Optionals) -> None:
        self._steps.append((call, d_results))
        self._rows += call.input.shape[1]
        if self._rows >= _ROWS_AT_ONCE:
            self.total()

    def total(self) -> Optionals:
        if self._steps:
            first = self._steps[0][0]
            batches = [call.input.shape[1] for call, _ in self._steps]
            columns = zip(*((c.input, c.h0, c.c0, *d) for c, d in self._steps), strict=True)
            input, h0, c0, *d_results = (_joined(column, batches) for column in columns)
            new = self._differentiate(first._replace(input=input, h0=h0, c0=c0), d_results)
            for gradient, earlier in zip(new, self._sums, strict=False):
                gradient += earlier  # type: ignore[operator]
            self._steps, self._sums, self._rows = [], new, 0
        return self._sums


def _joined(parts: Optionals, batches: Sequence[int]) -> Any:
    """Along the batch, with zeros for None."""
    given = next((part for part in parts if part is not None), None)
    if given is None:
        return None
    whole = [
        given.new_zeros((given.shape[0], batch, given.shape[2])) if part is None else part
        for part, batch in zip(parts, batches, strict=True)
    ]
    return torch.cat(whole, 1)


class Loop:
    """The steps taken with one set of weights since their last backward pass."""

    def __init__(self, key: tuple[Any, ...], weights: Sequence[Tensor]) -> None:
        self._key, self._weights = key, weights  # held, so that their ids stay theirs
        self._piles: dict[
            int, _Pile
        ] = {}  # by backward pass: a graph may get several, even at once
        self.token: Tensor | None = None

    def extend(self) -> None:
        if self.token is None:
            self.token = _Gather.apply(self._piles, *self._weights)  # type: ignore[no-untyped-call, unused-ignore]

    def close(self) -> None:
        _open.pop(self._key, None)

    def defer(self, call: Call, d_results: Optionals, differentiate: WeightGradients) -> None:
        assert self.token is not None
        if internals.will_run(self.token.grad_fn):
            current = internals.current_backward()
            if current not in self._piles:
                self._piles[current] = _Pile(differentiate)
            self._piles[current].add(call, d_results)


def join(call: Call) -> tuple[Loop | None, Tensor | None]:
    """The call's loop, and the tensor that it must depend on if its weight gradients can wait.

    The first step gets none, since it may be the only one.
    """
    shape, weights = call.input.shape, call.weights
    if len(shape) != 3 or shape[0] != 1 or shape[1] > _LARGEST_BATCH or call.projected:
        return None, None
    if call.lengths is not None or call.mask is not None or call.resets is not None:
        return None, None
    if not (call.input.is_cpu and all(w.requires_grad and w.is_leaf for w in weights)):
        return None, None
    key = (call.cell, call.directions, call.bfloat16, weights[0].dtype, *map(id, weights))
    loop = _open.get(key)
    if loop is None:
        loop = _open[key] = Loop(key, weights)
        return loop, None
    loop.extend()
    return loop, loop.token


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, piles: dict[int, _Pile], *weights: Tensor) -> Tensor:
        ctx.piles = piles
        ctx.set_materialize_grads(False)
        return weights[0].new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor | None, ...]:
        pile = ctx.piles.pop(internals.current_backward(), None)
        return (None,) * len(ctx.needs_input_grad) if pile is None else (None, *pile.total())
