"""The fused stack under autograd: a direct call in eager mode, a registered op for tracers.

The dispatcher costs more than a small layer does, which is why eager calls go around it.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from pyopinion.nn import context
from pyopinion.nn.backends import BACKENDS, reference
from pyopinion.nn.call import Call, Outputs, Wanted
from pyopinion.nn.cells import CELL_BY_NAME
from pyopinion.nn.validation import check_counts

Optionals = Sequence[Tensor | None]


def needs_gradient(call: Call) -> bool:
    if torch.is_grad_enabled():
        for tensor in call.differentiable():
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def run_directly(call: Call) -> Outputs:
    """`call` must be valid already, unless its back end checks it."""
    if needs_gradient(call):
        outputs: Outputs = _Direct.apply(call, *call.differentiable())  # type: ignore[no-untyped-call, unused-ignore]
        return outputs
    return _outputs(call, BACKENDS[call.input.device.type].forward(call, False))


def run_as_op(call: Call) -> Outputs:
    # An exported graph is mostly run for inference; if it is trained, backward reruns the forward.
    save = needs_gradient(call) and not (torch.compiler.is_exporting() or context.is_jit_traced())
    return _outputs(call, torch.ops.pyopinion.stack(*call, save))


def _outputs(call: Call, results: Sequence[Any]) -> Outputs:
    return results[0], results[1], results[2] if call.cell == "lstm" else None


def _remember(ctx: Any, call: Call, saved: Tensor | None) -> None:
    ctx.save_for_backward(saved, *call[4:7], *call.differentiable())
    ctx.settings = call[7:]
    ctx.set_materialize_grads(False)


def _gradients(
    ctx: Any,
    needed: Sequence[bool],
    d_results: Optionals,
    kernel: Callable[[Call, Tensor, Optionals, Wanted], list[Tensor | None]],
) -> list[Tensor | None]:
    """`needed` and the result follow Call.differentiable."""
    saved, lengths, batch_sizes, mask, input, h0, c0, *weights = ctx.saved_tensors
    call = Call(input, weights, h0, c0, lengths, batch_sizes, mask, *ctx.settings)
    if call.cell != "lstm":
        d_results = (d_results[0], d_results[1], None)
    if not context.backward_needs_torch(d_results):
        return kernel(call, saved, d_results, Wanted(needed[0], any(needed[3:]), any(needed[1:3])))
    with torch.autocast(input.device.type, enabled=False):
        return reference.differentiate(
            lambda tensors: reference.run(call.with_differentiable(tensors)),
            call.differentiable(),
            d_results,
        )


def _backward(
    call: Call, saved: Tensor, d_results: Optionals, wanted: Wanted
) -> list[Tensor | None]:
    backend = BACKENDS[call.input.device.type]
    if not saved.shape[0]:
        saved = cast(Tensor, backend.forward(call, True).saved)
    d_output, d_h_n, d_c_n = d_results
    gradients = backend.backward(call, saved, d_output, d_h_n, d_c_n, wanted)
    return [gradients.input, gradients.h0, gradients.c0, *gradients.weights]


class _Direct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *differentiable: Tensor | None) -> Outputs:
        results = BACKENDS[call.input.device.type].forward(call, True)
        _remember(ctx, call, results.saved)
        return _outputs(call, results)

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *_gradients(ctx, ctx.needs_input_grad[1:], d_results, _backward)


_CALL = (
    "Tensor input, Tensor[] weights, Tensor? h0, Tensor? c0, Tensor? lengths, "
    "Tensor? batch_sizes, Tensor? mask, str cell, int directions, bool bias, bool projected"
)
_FIELDS = len(Call._fields)
_LIBRARY = torch.library.Library("pyopinion", "DEF")
_LIBRARY.define(f"stack({_CALL}, bool save) -> (Tensor, Tensor, Tensor, Tensor)")
_LIBRARY.define(
    f"stack_backward({_CALL}, Tensor saved, Tensor? d_output, Tensor? d_h_n, Tensor? d_c_n, "
    "bool[] wanted) -> Tensor[]"
)


def _stack(*arguments: Any) -> tuple[Tensor, ...]:
    call, save = Call(*arguments[:_FIELDS]), arguments[-1]
    check_counts(call)
    backend = BACKENDS[call.input.device.type]
    with torch.autocast(call.input.device.type, enabled=False):
        results = backend.forward(call, save)
    output, h_n, c_n, saved = results
    saved = output.new_empty(0) if saved is None else saved
    used = saved.shape[0]
    if save and used < (size := backend.saved_size(call)):
        saved.resize_(size)[used:] = 0  # a graph's shapes cannot depend on lengths
    return output, h_n, output.new_empty(0) if c_n is None else c_n, saved


def _fake_stack(*arguments: Any) -> tuple[Tensor, ...]:
    call, save = Call(*arguments[:_FIELDS]), arguments[-1]
    input = call.input
    states = (call.layers() * call.directions, call.batch(), call.hidden())
    backend = BACKENDS.get(input.device.type)  # the meta device has none
    size = backend.saved_size(call) if backend is not None and save else 0
    return (
        input.new_empty((*input.shape[:-1], call.directions * call.hidden())),
        input.new_empty(states),
        input.new_empty(states if CELL_BY_NAME[call.cell].states == 2 else 0),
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
        gradients = _backward(call, saved, d_results, Wanted(*wanted))
    return [gradient for gradient in gradients if gradient is not None]


def _fake_stack_backward(*arguments: Any) -> list[Tensor]:
    computed = _computed(Call(*arguments[:_FIELDS]), Wanted(*arguments[-1]))
    return [tensor.new_empty(tensor.shape) for tensor in computed if tensor is not None]


def _backward_as_op(
    call: Call, saved: Tensor, d_results: Optionals, wanted: Wanted
) -> list[Tensor | None]:
    gradients = iter(torch.ops.pyopinion.stack_backward(*call, saved, *d_results, wanted))
    return [None if tensor is None else next(gradients) for tensor in _computed(call, wanted)]


def _set_up(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    _remember(ctx, Call(*inputs[:_FIELDS]), output[3])
    ctx.mark_non_differentiable(output[3])


def _differentiate_op(ctx: Any, *d_results: Tensor | None) -> tuple[Any, ...]:
    input, weights, h0, c0 = ctx.needs_input_grad[:4]
    d = _gradients(ctx, [input, h0, c0, *weights], d_results[:3], _backward_as_op)
    return d[0], d[3:], d[1], d[2], *[None] * (_FIELDS - 3)


_LIBRARY.impl("stack", _stack, "CompositeExplicitAutograd")
_LIBRARY.impl("stack_backward", _stack_backward, "CompositeExplicitAutograd")
torch.library.register_fake("pyopinion::stack", _fake_stack, lib=_LIBRARY)
torch.library.register_fake("pyopinion::stack_backward", _fake_stack_backward, lib=_LIBRARY)
torch.library.register_autograd(
    "pyopinion::stack", _differentiate_op, setup_context=_set_up, lib=_LIBRARY
)
