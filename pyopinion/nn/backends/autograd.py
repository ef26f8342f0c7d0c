"""The kernels under autograd. Eager calls come here directly: the dispatcher costs more than a
small layer does."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from pyopinion.nn import internals
from pyopinion.nn.backends import Kernels, cpu, cuda, loops, reference
from pyopinion.nn.call import Call, Optionals, Outputs, Wanted

KERNELS: dict[str, Kernels] = {"cpu": cpu, "cuda": cuda}


def kernels_of(call: Call) -> Kernels:
    return KERNELS["cpu" if call.input.is_cpu else "cuda"]  # several times as quick as device.type


def run(call: Call) -> Outputs:
    """`call` must be valid already, unless its kernels check it."""
    if not call.needs_gradient():
        return outputs_of(call, kernels_of(call).forward(call, False))
    call = with_own_marks(call, Tensor.clone)
    outputs: Outputs = _Direct.apply(call, *loops.join_call(call), *call.differentiable())  # type: ignore[no-untyped-call, unused-ignore]
    return outputs


def with_own_marks(call: Call, copy: Callable[[Tensor], Tensor]) -> Call:
    """Backward reads these again, and NumPy can refill them without autograd's knowing."""
    if call.lengths is not None:
        call = call._replace(lengths=copy(call.lengths))
    if call.batch_sizes is not None:
        call = call._replace(batch_sizes=copy(call.batch_sizes))
    return call if call.resets is None else call._replace(resets=copy(call.resets))


def outputs_of(call: Call, results: Sequence[Any]) -> Outputs:
    return results[0], results[1], results[2] if call.record().states == 2 else None


def remember(ctx: Any, call: Call, saved: Tensor | None) -> None:
    ctx.save_for_backward(
        saved, call.lengths, call.batch_sizes, call.mask, call.resets, *call.differentiable()
    )
    ctx.settings = (call.cell, call.directions, call.bias, call.projected, call.bfloat16)
    ctx.set_materialize_grads(False)


def gradients(
    ctx: Any,
    needed: Sequence[bool],
    d_results: Optionals,
    kernel: Callable[[Call, Tensor, Optionals, Wanted], list[Tensor | None]],
) -> list[Tensor | None]:
    """`needed` and the result follow Call.differentiable."""
    saved, lengths, batch_sizes, mask, resets, input, h0, c0, *weights = ctx.saved_tensors
    cell, directions, bias, projected, bfloat16 = ctx.settings
    tensors = (input, weights, h0, c0, lengths, batch_sizes, mask)
    call = Call(*tensors, cell, directions, bias, projected, resets, bfloat16)
    d_results = outputs_of(call, d_results)
    if internals.backward_needs_torch(d_results):
        return reference.differentiate(call, d_results)
    return kernel(call, saved, d_results, Wanted(needed[0], any(needed[3:]), any(needed[1:3])))


def backward(
    call: Call, saved: Tensor, d_results: Optionals, wanted: Wanted, context: Any = None
) -> list[Tensor | None]:
    kernels = kernels_of(call)
    if not saved.shape[0]:
        saved = cast(Tensor, kernels.forward(call, True).saved)
    d = kernels.backward(call, saved, d_results, wanted, context)
    return [d.input, d.h0, d.c0, *d.weights]


def _weight_gradients(
    call: Call, input: Tensor, h0: Tensor | None, c0: Tensor | None, *d_results: Tensor | None
) -> Optionals:
    call = call._replace(input=input, h0=h0, c0=c0)
    wanted = Wanted(input=False, weights=True, state=False)
    return backward(call, call.input.new_empty(0), d_results, wanted)[3:]


def _backward_in_loop(
    loop: loops.Loop, call: Call, saved: Tensor, d_results: Optionals, wanted: Wanted
) -> list[Tensor | None]:
    loop.defer((call.input, call.h0, call.c0, *d_results), partial(_weight_gradients, call))
    if not (wanted.input or wanted.state):
        return [None] * (3 + len(call.weights))
    return backward(call, saved, d_results, Wanted(wanted.input, False, wanted.state))


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, call: Call, loop: loops.Loop | None, token: Tensor | None, *_: Tensor | None
    ) -> Any:
        results = kernels_of(call).forward(call, True)
        remember(ctx, call, results.saved)
        ctx.loop, ctx.kernel = loop, partial(backward, context=results.context)
        if loop is not None and token is not None:
            ctx.kernel = partial(_backward_in_loop, loop)
        return outputs_of(call, results)

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        if ctx.loop is not None:
            ctx.loop.close()
        return None, None, None, *gradients(ctx, ctx.needs_input_grad[3:], d_results, ctx.kernel)
