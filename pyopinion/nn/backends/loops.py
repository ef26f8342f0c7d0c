"""Weight gradients of a Python loop over single steps, computed once for the whole loop.

A step's own weight gradient is as large as the weights, so writing and adding one for each step
takes most of a loop's time. Instead the steps leave their arguments with one autograd node, which
they all depend on, and that takes them as one batch.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter
from threading import get_ident
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from pyopinion.nn import internals
from pyopinion.nn.call import Call, Optionals

# What a step leaves: tensors with the batch next to last. Only the first is never None.
Parts = tuple[Any, ...]
WeightGradients = Callable[..., Optionals]  # of the parts

# A layer's batch repeats the steps' forward products: from about here it no longer pays.
_LARGEST_BATCH = 96
_ROWS_AT_ONCE = 1024  # bounds the memory held; the products are near their peak well before

_requires_grad = attrgetter("requires_grad")
_open: WeakValueDictionary[tuple[Any, ...], "Loop"] = WeakValueDictionary()


class _Pile:
    """The steps that one backward pass has reached, and the gradients of those already taken."""

    def __init__(self, differentiate: WeightGradients) -> None:
        self._differentiate = differentiate
        self._steps: list[Parts] = []
        self._sums: Optionals = ()
        self._rows = 0

    def add(self, parts: Parts) -> None:
        self._steps.append(parts)
        self._rows += parts[0].shape[-2]
        if self._rows >= _ROWS_AT_ONCE:
            self.total()

    def total(self) -> Optionals:
        if self._steps:
            columns = zip(*self._steps, strict=True)
            new = self._differentiate(*(self._joined(column) for column in columns))
            for gradient, earlier in zip(new, self._sums, strict=False):
                gradient += earlier  # type: ignore[operator]
            self._steps, self._sums, self._rows = [], new, 0
        return self._sums

    def _joined(self, column: Optionals) -> Tensor | None:
        """Along the batch, with zeros for None."""
        given = next((part for part in column if part is not None), None)
        if given is None:
            return None
        shapes = ((len(given), step[0].shape[1], given.shape[-1]) for step in self._steps)
        pairs = zip(column, shapes, strict=True)
        return torch.cat([given.new_zeros(s) if part is None else part for part, s in pairs], -2)


class Loop:
    """The steps that a thread took with one set of weights since their last backward pass."""

    def __init__(self, key: tuple[Any, ...], weights: Sequence[Tensor]) -> None:
        self._key, self._weights = key, weights  # held, so that their ids stay theirs
        # By backward pass: a graph may get several, even at once.
        self._piles: dict[int, _Pile] = {}
        self.token: Tensor | None = None

    def extend(self) -> None:
        if self.token is None:
            self.token = _Gather.apply(self._piles, *self._weights)  # type: ignore[no-untyped-call, unused-ignore]

    def close(self) -> None:
        _open.pop(self._key, None)

    def defer(self, parts: Parts, differentiate: WeightGradients) -> None:
        assert self.token is not None
        if internals.will_run(self.token.grad_fn):
            current = internals.current_backward()
            if current not in self._piles:
                self._piles[current] = _Pile(differentiate)
            self._piles[current].add(parts)


def join(kind: tuple[Any, ...], weights: Sequence[Tensor]) -> tuple[Loop | None, Tensor | None]:
    """A step's loop, and the tensor that it must depend on if its weight gradients can wait.

    The first step gets none, since it may be the only one.
    """
    if not all(map(_requires_grad, weights)):
        return None, None
    key = (get_ident(), kind, weights[0].dtype, *map(id, weights))
    loop = _open.get(key)
    if loop is not None:
        loop.extend()
        return loop, loop.token
    if all(weight.is_leaf for weight in weights):
        loop = _open[key] = Loop(key, weights)
    return loop, None


def join_call(call: Call) -> tuple[Loop | None, Tensor | None]:
    """The same for a layer, if it is called for one step."""
    shape = call.input.shape
    if len(shape) != 3 or shape[0] != 1 or shape[1] > _LARGEST_BATCH or call.projected:
        return None, None
    if not (call.input.is_cpu and call.lengths is call.mask is call.resets is None):
        return None, None
    return join((call.cell, call.directions, call.bfloat16), call.weights)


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
