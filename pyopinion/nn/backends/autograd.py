"""The kernels under autograd. Eager calls come here directly: the dispatcher costs more than a
small layer does."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from pyopinion.nn import internals
from pyopinion.nn.backends import Kernels, cpu, cuda, reference
from pyopinion.nn.call import Call, Outputs, Wanted

Optionals = Sequence[Tensor | None]

KERNELS: dict[str, Kernels] = {"cpu": cpu, "cuda": cuda}


def run(call: Call) -> Outputs:
    """`call` must be valid already, unless its kernels check it."""
    if call.needs_gradient():
        outputs: Outputs = _Direct.apply(call, *call.differentiable())  # type: ignore[no-untyped-call, unused-ignore]
        return outputs
    return outputs_of(call, KERNELS[call.input.device.type].forward(call, False))


def outputs_of(call: Call, results: Sequence[Any]) -> Outputs:
    return results[0], results[1], results[2] if call.record().states == 2 else None


def remember(ctx: Any, call: Call, saved: Tensor | None) -> None:
    ctx.save_for_backward(
        saved, call.lengths, call.batch_sizes, call.mask, call.resets, *call.differentiable()
    )
    ctx.settings = (call.cell, call.directions, call.bias, call.projected)
    ctx.set_materialize_grads(False)


def gradients(
    ctx: Any,
    needed: Sequence[bool],
    d_results: Optionals,
    kernel: Callable[[Call, Tensor, Optionals, Wanted], list[Tensor | None]],
) -> list[Tensor | None]:
    """`needed` and the result follow Call.differentiable."""
    saved, lengths, batch_sizes, mask, resets, input, h0, c0, *weights = ctx.saved_tensors
    call = Call(input, weights, h0, c0, lengths, batch_sizes, mask, *ctx.settings, resets)
    d_results = outputs_of(call, d_results)
    if internals.backward_needs_torch(d_results):
        return reference.differentiate(call, d_results)
    return kernel(call, saved, d_results, Wanted(needed[0], any(needed[3:]), any(needed[1:3])))


def backward(
    call: Call, saved: Tensor, d_results: Optionals, wanted: Wanted, context: Any = None
) -> list[Tensor | None]:
    kernels = KERNELS[call.input.device.type]
    if not saved.shape[0]:
        saved = cast(Tensor, kernels.forward(call, True).saved)
    d_output, d_h_n, d_c_n = d_results
    d = kernels.backward(call, saved, d_output, d_h_n, d_c_n, wanted, context)
    return [d.input, d.h0, d.c0, *d.weights]


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *differentiable: Tensor | None) -> Outputs:
        results = KERNELS[call.input.device.type].forward(call, True)
        remember(ctx, call, results.saved)
        ctx.context = results.context
        return outputs_of(call, results)

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        kernel = partial(backward, context=ctx.context)
        return None, *gradients(ctx, ctx.needs_input_grad[1:], d_results, kernel)
