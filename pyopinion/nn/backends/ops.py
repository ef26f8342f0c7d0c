"""The kernels as registered ops, whose shapes follow from their arguments' shapes: for tracers."""

from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from pyopinion.nn import internals
from pyopinion.nn.backends import autograd, torch_kernel
from pyopinion.nn.backends.autograd import KERNELS
from pyopinion.nn.call import Call, Optionals, Outputs, Wanted
from pyopinion.nn.validation import check_counts


def run(call: Call, by_torch: bool = False) -> Outputs:
    """With `by_torch`, the op runs torch's kernel, which a compiler would otherwise unroll."""
    # An exported graph is mostly run for inference; if it is trained, backward reruns the forward.
    exported = internals.is_exporting() or internals.is_jit_traced()
    save = call.needs_gradient() and not exported
    if save or internals.is_exporting():
        call = autograd.with_own_marks(call, torch.ops.pyopinion.snapshot)
    op = _overload(torch.ops.pyopinion.stack, call, by_torch)
    results = op(*arguments_of(call), save, call.resets, call.bfloat16, by_torch)
    return autograd.outputs_of(call, results)


def arguments_of(call: Call) -> tuple[Any, ...]:
    return call[:_FIELDS]


def _overload(op: Any, call: Call, by_torch: bool) -> Any:
    """A CUDA graph would freeze counts on the host, and not know of what torch's kernel keeps."""
    on_host = call.batch_sizes is not None or (call.lengths is not None and call.lengths.is_cpu)
    return op.uncaptured if on_host or by_torch else op.default


def _call_of(arguments: tuple[Any, ...], own: int) -> tuple[Call, tuple[Any, ...], bool]:
    """The call, the op's `own` arguments and by_torch. The dispatcher leaves out last defaults."""
    given = arguments[_FIELDS + own :]
    resets, bfloat16, by_torch = given + (None, False, False)[len(given) :]
    call = Call(*arguments[:_FIELDS])._replace(resets=resets, bfloat16=bfloat16)
    return call, arguments[_FIELDS : _FIELDS + own], by_torch


def _stack(*arguments: Any) -> tuple[Tensor, ...]:
    call, (save,), by_torch = _call_of(arguments, 1)
    check_counts(call)
    kernels = KERNELS[call.input.device.type]
    with torch.autocast(call.input.device.type, enabled=False):
        output, h_n, c_n, saved, _ = (torch_kernel if by_torch else kernels).forward(call, save)
    saved = _new_saved(call, 0) if saved is None else saved
    used = saved.shape[0]
    if save and not by_torch and used < (size := kernels.saved_size(call)):
        saved.resize_(size)[used:] = 0  # a graph's shapes cannot depend on lengths
    return output, h_n, output.new_empty(0) if c_n is None else c_n, saved


def _new_saved(call: Call, size: int) -> Tensor:
    return call.input.new_empty(size, dtype=torch.promote_types(call.input.dtype, torch.float32))


def _fake_stack(*arguments: Any) -> tuple[Tensor, ...]:
    call, (save,), by_torch = _call_of(arguments, 1)
    input = call.input
    states = (call.scans(), call.batch(), call.hidden())
    kernels = torch_kernel if by_torch else KERNELS.get(input.device.type)  # meta has none
    return (
        input.new_empty((*input.shape[:-1], call.directions * call.hidden())),
        input.new_empty(states),
        input.new_empty(states if call.record().states == 2 else 0),
        _new_saved(call, kernels.saved_size(call) if kernels is not None and save else 0),
    )


def _computed(call: Call, wanted: Wanted) -> list[Tensor | None]:
    """Call.differentiable, with None for each tensor whose gradient the op leaves out."""
    states = (call.h0, call.c0) if wanted.state else (None, None)
    weights = [
        w if wanted.weights and call.reads_weight(i) else None for i, w in enumerate(call.weights)
    ]
    return [call.input if wanted.input else None, *states, *weights]


def _stack_backward(*arguments: Any) -> list[Tensor]:
    call, (saved, *d_results, flags), by_torch = _call_of(arguments, 5)
    wanted = Wanted(*flags)
    with torch.autocast(call.input.device.type, enabled=False):
        if by_torch:
            gradients = torch_kernel.backward(call, saved, d_results)
        else:
            gradients = autograd.backward(call, saved, tuple(d_results), wanted)
    pairs = zip(gradients, _computed(call, wanted), strict=True)
    return [cast(Tensor, gradient) for gradient, tensor in pairs if tensor is not None]


def _fake_stack_backward(*arguments: Any) -> list[Tensor]:
    call, (*_, flags), _ = _call_of(arguments, 5)
    return [t.new_empty(t.shape) for t in _computed(call, Wanted(*flags)) if t is not None]


def _backward_as_op(
    by_torch: bool, call: Call, saved: Tensor, d_results: Optionals, wanted: Wanted
) -> list[Tensor | None]:
    op = _overload(torch.ops.pyopinion.stack_backward, call, by_torch)
    options = (call.resets, call.bfloat16, by_torch)
    gradients = iter(op(*arguments_of(call), saved, *d_results, wanted, *options))
    return [None if tensor is None else next(gradients) for tensor in _computed(call, wanted)]


def _set_up(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    call, _, ctx.by_torch = _call_of(inputs, 1)
    autograd.remember(ctx, call, output[3])
    ctx.mark_non_differentiable(output[3])


def _differentiate_op(ctx: Any, *d_results: Tensor | None) -> tuple[Any, ...]:
    input, weights, h0, c0, *others = ctx.needs_input_grad
    kernel = partial(_backward_as_op, ctx.by_torch)
    d = autograd.gradients(ctx, [input, h0, c0, *weights], d_results[:3], kernel)
    return d[0], d[3:], d[1], d[2], *[None] * len(others)


# Exported programs name these schemas, so a new argument comes last and has a default.
_CALL = (
    "Tensor input, Tensor[] weights, Tensor? h0, Tensor? c0, Tensor? lengths, "
    "Tensor? batch_sizes, Tensor? mask, str cell, int directions, bool bias, bool projected"
)
_OPTIONS = "Tensor? resets=None, bool bfloat16=False, bool by_torch=False"
_FORWARD = f"({_CALL}, bool save, {_OPTIONS}) -> (Tensor, Tensor, Tensor, Tensor)"
_BACKWARD = (
    f"({_CALL}, Tensor saved, Tensor? d_output, Tensor? d_h_n, Tensor? d_c_n, bool[] wanted, "
    f"{_OPTIONS}) -> Tensor[]"
)
_FIELDS = len(_CALL.split(","))
_LIBRARY = torch.library.Library("pyopinion", "DEF")


def _define(name: str, schema: str, real: Any, fake: Any, tags: tuple[Any, ...] = ()) -> None:
    _LIBRARY.define(name + schema, tags=tags)
    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"pyopinion::{name}", fake, lib=_LIBRARY)


# A compiler would drop a plain clone, and save the caller's tensor.
_define("snapshot", "(Tensor marks) -> Tensor", Tensor.clone, torch.empty_like)
for _name, _tags in (("", ()), (".uncaptured", (torch.Tag.cudagraph_unsafe,))):
    _define(f"stack{_name}", _FORWARD, _stack, _fake_stack, _tags)
    _define(f"stack_backward{_name}", _BACKWARD, _stack_backward, _fake_stack_backward, _tags)
    torch.library.register_autograd(
        f"pyopinion::stack{_name}", _differentiate_op, setup_context=_set_up, lib=_LIBRARY
    )
