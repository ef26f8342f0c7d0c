"""The kernels as registered ops, whose shapes follow from their arguments' shapes: for tracers."""

from typing import Any

import torch
from torch import Tensor

from pyopinion.nn import internals
from pyopinion.nn.backends import autograd
from pyopinion.nn.backends.autograd import KERNELS, Optionals
from pyopinion.nn.call import Call, Outputs, Wanted
from pyopinion.nn.validation import check_counts


def run(call: Call) -> Outputs:
    # An exported graph is mostly run for inference; if it is trained, backward reruns the forward.
    exported = torch.compiler.is_exporting() or internals.is_jit_traced()
    save = call.needs_gradient() and not exported
    return autograd.outputs_of(call, torch.ops.pyopinion.stack(*arguments_of(call), save))


def arguments_of(call: Call) -> tuple[Any, ...]:
    return call[:_FIELDS]


_CALL = (
    "Tensor input, Tensor[] weights, Tensor? h0, Tensor? c0, Tensor? lengths, "
    "Tensor? batch_sizes, Tensor? mask, str cell, int directions, bool bias, bool projected"
)
_FIELDS = len(_CALL.split(","))
_LIBRARY = torch.library.Library("pyopinion", "DEF")
_LIBRARY.define(f"stack({_CALL}, bool save) -> (Tensor, Tensor, Tensor, Tensor)")
_LIBRARY.define(
    f"stack_backward({_CALL}, Tensor saved, Tensor? d_output, Tensor? d_h_n, Tensor? d_c_n, "
    "bool[] wanted) -> Tensor[]"
)


def _stack(*arguments: Any) -> tuple[Tensor, ...]:
    call, save = Call(*arguments[:_FIELDS]), arguments[-1]
    check_counts(call)
    kernels = KERNELS[call.input.device.type]
    with torch.autocast(call.input.device.type, enabled=False):
        results = kernels.forward(call, save)
    output, h_n, c_n, saved, _ = results
    saved = output.new_empty(0) if saved is None else saved
    used = saved.shape[0]
    if save and used < (size := kernels.saved_size(call)):
        saved.resize_(size)[used:] = 0  # a graph's shapes cannot depend on lengths
    return output, h_n, output.new_empty(0) if c_n is None else c_n, saved


def _fake_stack(*arguments: Any) -> tuple[Tensor, ...]:
    call, save = Call(*arguments[:_FIELDS]), arguments[-1]
    input = call.input
    states = (call.scans(), call.batch(), call.hidden())
    kernels = KERNELS.get(input.device.type)  # the meta device has none
    size = kernels.saved_size(call) if kernels is not None and save else 0
    return (
        input.new_empty((*input.shape[:-1], call.directions * call.hidden())),
        input.new_empty(states),
        input.new_empty(states if call.record().states == 2 else 0),
        input.new_empty(size, dtype=torch.promote_types(input.dtype, torch.float32)),
    )


def _computed(call: Call, wanted: Wanted) -> list[Tensor | None]:
    """Call.differentiable, with None for each tensor whose gradient the op leaves out."""
    states = (call.h0, call.c0) if wanted.state else (None, None)
    weights = [
        w if wanted.weights and call.reads_weight(i) else None for i, w in enumerate(call.weights)
    ]
    return [call.input if wanted.input else None, *states, *weights]


def _stack_backward(*arguments: Any) -> list[Tensor]:
    call, (saved, *d_results, wanted) = Call(*arguments[:_FIELDS]), arguments[_FIELDS:]
    with torch.autocast(call.input.device.type, enabled=False):
        gradients = autograd.backward(call, saved, d_results, Wanted(*wanted))
    return [gradient for gradient in gradients if gradient is not None]


def _fake_stack_backward(*arguments: Any) -> list[Tensor]:
    computed = _computed(Call(*arguments[:_FIELDS]), Wanted(*arguments[-1]))
    return [tensor.new_empty(tensor.shape) for tensor in computed if tensor is not None]


def _backward_as_op(
    call: Call, saved: Tensor, d_results: Optionals, wanted: Wanted
) -> list[Tensor | None]:
    gradients = iter(
        torch.ops.pyopinion.stack_backward(*arguments_of(call), saved, *d_results, wanted)
    )
    return [None if tensor is None else next(gradients) for tensor in _computed(call, wanted)]


def _set_up(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    autograd.remember(ctx, Call(*inputs[:_FIELDS]), output[3])
    ctx.mark_non_differentiable(output[3])


def _differentiate_op(ctx: Any, *d_results: Tensor | None) -> tuple[Any, ...]:
    input, weights, h0, c0 = ctx.needs_input_grad[:4]
    d = autograd.gradients(ctx, [input, h0, c0, *weights], d_results[:3], _backward_as_op)
    return d[0], d[3:], d[1], d[2], *[None] * (_FIELDS - 3)


_LIBRARY.impl("stack", _stack, "CompositeExplicitAutograd")
_LIBRARY.impl("stack_backward", _stack_backward, "CompositeExplicitAutograd")
torch.library.register_fake("pyopinion::stack", _fake_stack, lib=_LIBRARY)
torch.library.register_fake("pyopinion::stack_backward", _fake_stack_backward, lib=_LIBRARY)
torch.library.register_autograd(
    "pyopinion::stack", _differentiate_op, setup_context=_set_up, lib=_LIBRARY
)
