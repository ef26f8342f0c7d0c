"""Hands a call to torch's own kernel, where that is faster or ours cannot run."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyopinion.nn import internals
from pyopinion.nn.backends import reference
from pyopinion.nn.call import Call, Outputs, Results


def can_express(call: Call) -> bool:
    plain = call.lengths is call.mask is call.resets is None and not call.projected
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
    outputs = _run(call, gather=call.weights[0].dtype != call.input.dtype)
    if internals.is_traced() or not call.needs_gradient():
        return outputs
    if call.dropout:  # the reference cannot replay torch's masks
        return outputs[0].clone(), outputs[1], outputs[2]
    lifted: Outputs = _Lifted.apply(call, *outputs, *call.differentiable())  # type: ignore[no-untyped-call, unused-ignore]
    return lifted


def saved_size(call: Call) -> int:
    return 1


def forward(call: Call, save: bool) -> Results:
    """For the op. What torch's backward needs is an autograd graph, which rides on `saved`."""
    saved = call.input.new_zeros(
        int(save), dtype=torch.promote_types(call.input.dtype, torch.float)
    )
    if not save:
        with torch.no_grad():
            outputs = _run(call, gather=not _is_gathered(call))
        return Results(outputs[0].contiguous(), *outputs[1:], saved)
    # A compiled graph may overwrite the op's input and results once it has no use for them.
    outputs, leaves = _record(
        call._replace(input=call.input.clone(), h0=_own(call.h0), c0=_own(call.c0))
    )
    saved.untyped_storage().recorded = (outputs, leaves)  # type: ignore[attr-defined]
    return Results(_own(outputs[0]), _own(outputs[1]), _own(outputs[2]), saved)


def backward(call: Call, saved: Tensor, d_results: Sequence[Tensor | None]) -> list[Tensor | None]:
    """The gradients of Call.differentiable."""
    outputs, leaves = vars(saved.untyped_storage()).pop("recorded", None) or _record(call)
    pairs = [(result, d) for result, d in zip(outputs, d_results, strict=True) if d is not None]
    given = [leaf for leaf in leaves if leaf is not None]
    with internals.recording_inside_an_op():
        results, slopes = zip(*pairs, strict=True)
        gradients = iter(torch.autograd.grad(results, given, slopes, materialize_grads=True))
    return [None if leaf is None else _own(next(gradients)) for leaf in leaves]


def _own(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.detach().clone(memory_format=torch.contiguous_format)


def _record(call: Call) -> tuple[Outputs, list[Tensor | None]]:
    with internals.recording_inside_an_op():
        leaves = [t if t is None else t.detach().requires_grad_() for t in call.differentiable()]
        return _run(call.with_differentiable(leaves), gather=not _is_gathered(call)), leaves


def _is_gathered(call: Call) -> bool:
    """Whether the weights are exactly one buffer of flatten_parameters, in the input's dtype."""
    elements = sum(weight.numel() for weight in call.weights) + _absent_biases(call)
    buffer = call.weights[0].untyped_storage().nbytes()
    return call.weights[0].dtype == call.input.dtype and buffer == elements * call.input.itemsize


def _absent_biases(call: Call) -> int:
    return 0 if call.bias else 2 * call.scans() * len(call.weights[1])


def _gathered(weights: list[Tensor], call: Call) -> list[Tensor]:
    """Views of one buffer in the input's dtype, laid out as cuDNN reads it, or else it would warn
    and copy them: all matrices, then all biases, which it reads even where there are none."""
    order = sorted(range(len(weights)), key=lambda index: weights[index].dim() == 1)
    parts = [weights[index].flatten() for index in order]
    parts.append(weights[0].new_zeros(_absent_biases(call)))
    views = torch.cat(parts).to(call.input.dtype).split_with_sizes([len(part) for part in parts])
    placed = dict(zip(order, views, strict=False))
    return [placed[index].view(weight.shape) for index, weight in enumerate(weights)]


def _run(call: Call, gather: bool) -> Outputs:
    cell, count, scans = call.record(), call.weights_per_scan(), call.scans()
    assert cell.twin is not None
    weights: list[Tensor] = []
    for scan in range(scans):
        weights += [*call.weights[scan * count : (scan + 1) * count], *call.w_hr[scan : scan + 1]]
    if gather:
        weights = _gathered(weights, call)

    def given(state: Tensor | None, size: int) -> Tensor:
        if state is None:
            return call.input.new_zeros((scans, call.batch(), size))
        return state.to(call.input.dtype).contiguous()

    h0, units = given(call.h0, call.hidden()), call.weights[1].shape[0] // cell.gates
    state = [h0, given(call.c0, units)] if cell.states == 2 else h0
    # cuDNN keeps what backward needs only when told that it is training. A trace may be.
    train = call.dropout > 0 or call.needs_gradient() or internals.is_jit_traced()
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
