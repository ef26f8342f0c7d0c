"""Hands a call to torch's own kernel, where that is faster or ours cannot run."""

from typing import Any

import torch
from torch import Tensor

from pyopinion.nn import internals
from pyopinion.nn.backends import reference
from pyopinion.nn.call import Call, Outputs


def can_express(call: Call) -> bool:
    plain = (
        call.lengths is None and call.mask is None and call.resets is None and not call.projected
    )
    return plain and call.record().twin is not None and call.rows() > 0


def objection(call: Call) -> str | None:
    if not can_express(call) or not call.input.is_floating_point():
        return "torch has no such layer"
    if internals.is_transformed() or (internals.is_traced() and not internals.is_jit_traced()):
        return "torch's kernels cannot be transformed or traced"
    return None


def describe(call: Call) -> str:
    return "torch's own kernel"


def run(call: Call) -> Outputs:
    outputs = _run(call.to(call.input.dtype))
    if internals.is_traced() or not call.needs_gradient():
        return outputs
    if call.dropout:  # the reference cannot replay torch's masks
        return outputs[0].clone(), outputs[1], outputs[2]
    lifted: Outputs = _Lifted.apply(call, *outputs, *call.differentiable())  # type: ignore[no-untyped-call, unused-ignore]
    return lifted


def _run(call: Call) -> Outputs:
    cell, count, scans = call.record(), call.weights_per_scan(), call.scans()
    assert cell.twin is not None
    weights: list[Tensor] = []
    for scan in range(scans):
        weights += [*call.weights[scan * count : (scan + 1) * count], *call.w_hr[scan : scan + 1]]

    def given(state: Tensor | None, size: int) -> Tensor:
        return (
            call.input.new_zeros((scans, call.batch(), size))
            if state is None
            else state.contiguous()
        )

    state: Tensor | list[Tensor] = given(call.h0, call.hidden())
    if cell.states == 2:
        state = [given(call.h0, call.hidden()), given(call.c0, len(call.weights[1]) // cell.gates)]
    # cuDNN keeps what backward needs only when told that it is training.
    train = call.dropout > 0 or call.needs_gradient()
    options = (state, weights, call.bias, call.layers(), call.dropout, train, call.directions == 2)
    kernel = getattr(torch, cell.twin.mode.lower())
    if call.batch_sizes is None:
        results = kernel(call.input, *options, False)
    else:
        results = kernel(call.input, call.batch_sizes, *options)
    return results[0], results[1], results[2] if cell.states == 2 else None


class _Lifted(torch.autograd.Function):
    """Lifts two limits of cuDNN's results: they may be edited, and differentiated twice."""

    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Tensor | None) -> tuple[Tensor | None, ...]:
        ctx.call = call.with_differentiable([None] * (len(tensors) - 3))
        ctx.save_for_backward(*tensors[3:])
        return tuple(None if result is None else result.clone() for result in tensors[:3])

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return None, *d_results, *[None] * (len(ctx.needs_input_grad) - 4)
        call = ctx.call.with_differentiable(ctx.saved_tensors)
        return None, None, None, None, *reference.differentiate(call, d_results)
