"""A cell's step on the CPU. Python's time is most of a small one's, so the binding does the checks
and the allocation, and autograd hears of the step only once it has been taken."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from pyopinion.nn import internals
from pyopinion.nn.backends import loops, reference
from pyopinion.nn.call import Call
from pyopinion.nn.extension import native


def run(cell: str, weights: list[Tensor], input: object, hx: Any) -> Any:
    """The new state, or None if the kernels do not take the call, good or bad."""
    if not internals.is_routine(()):
        return None
    taken = native.step(cell, weights, input, hx, torch.is_grad_enabled(), torch.get_num_threads())
    if taken is None:
        return None
    if taken[1] is None:
        return taken[0]
    h0, c0 = hx if isinstance(hx, tuple) else (hx, None)
    loop, token = loops.join((cell,), weights)
    return _Step.apply((cell, loop, *taken), token, input, h0, c0, *weights)  # type: ignore[no-untyped-call, unused-ignore]


def as_call(
    cell: str, weights: list[Tensor], input: Tensor, h0: Tensor | None, c0: Tensor | None
) -> Call:
    """As one step of one layer."""
    leading = (None,) * (3 - input.dim())
    h0, c0 = None if h0 is None else h0[leading], None if c0 is None else c0[leading]
    return Call(
        input[leading], weights, h0, c0, None, None, None, cell, 1, len(weights) == 4, False
    )


def _weight_gradients(cell: str, weights: list[Tensor], records: Tensor) -> list[Tensor]:
    d_weights = [torch.empty_like(weight) for weight in weights]
    native.step_gradients(cell, records, torch.get_num_threads(), d_weights)
    return d_weights


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, step: tuple[Any, ...], token: Tensor | None, *arguments: Tensor | None
    ) -> Any:
        ctx.cell, ctx.loop, state, saved = step
        ctx.waits = token is not None
        ctx.save_for_backward(saved, *arguments)
        ctx.set_materialize_grads(False)
        return state

    @staticmethod
    def backward(ctx: Any, d_h: Tensor | None, d_c: Tensor | None = None) -> tuple[Any, ...]:
        saved, input, h0, c0, *weights = ctx.saved_tensors
        cell, needed, d = ctx.cell, ctx.needs_input_grad, None
        if ctx.loop is not None:
            ctx.loop.close()
        if not internals.backward_needs_torch((d_h, d_c)):
            wanted = needed[2], needed[3] or needed[4]
            d = native.step_backward(
                cell, weights, input, h0, saved, d_h, d_c, *wanted, torch.get_num_threads()
            )
        if d is None:
            call = as_call(cell, weights, input, h0, c0)
            return None, None, *_by_reference(call, input.dim(), d_h, d_c)
        d_weights: list[Any] = [None] * len(weights)
        if ctx.waits:
            ctx.loop.defer((d[3],), partial(_weight_gradients, cell, weights))
        elif any(needed[5:]):
            d_weights = _weight_gradients(cell, weights, d[3])
        return None, None, d[0], d[1], d[2], *d_weights


def _by_reference(call: Call, dimensions: int, *d_state: Tensor | None) -> list[Tensor | None]:
    leading, first = (None,) * (3 - dimensions), (0,) * (3 - dimensions)
    d = reference.differentiate(call, [None, *(None if d is None else d[leading] for d in d_state)])
    return [*(None if part is None else part[first] for part in d[:3]), *d[3:]]
