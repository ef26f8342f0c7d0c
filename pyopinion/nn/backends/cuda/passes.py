"""A call on CUDA: planned and laid out here, once for both passes; cuda/host/passes.h runs it."""

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from pyopinion.nn import internals
from pyopinion.nn.backends.cuda.devices import made_current, native
from pyopinion.nn.backends.cuda.layout import Layout, arrange
from pyopinion.nn.backends.cuda.plan import plan_for
from pyopinion.nn.call import Call, Gradients, Optionals, Results, Wanted, are_dense

if TYPE_CHECKING:
    from pyopinion._cuda import Kernels


class Context(NamedTuple):
    kernels: "Kernels"
    layout: Layout
    kept: list[object]  # backward's weights, from when forward packs them until backward runs
    dense_weights: bool  # the call's weights can be read as they are


def _context_of(call: Call) -> Context:
    layout = arrange(call)
    kernels = plan_for(call, layout.batch).kernels
    if layout.has_padding and kernels.needs_order:
        layout = layout.longest_first()
    return Context(kernels, layout, [], are_dense(call.weights))


def _arguments(call: Call, context: Context) -> tuple[Call, Context, int]:
    if not context.dense_weights:
        call = call._replace(weights=[w.contiguous().resolve_neg() for w in call.weights])
    index = call.input.get_device()
    return call, context, 0 if index < 0 else torch.cuda.current_stream(index).cuda_stream


def saved_size(call: Call) -> int:
    layer = (call.cell, int(call.hidden()), call.layers(), call.directions)
    return call.rows() * native.saved_per_row(*layer, call.input.dtype.itemsize)


def forward(call: Call, save: bool) -> Results:
    with made_current(call.input.device):
        context = _context_of(call)
        return Results(*native.forward(*_arguments(call, context), save), context)


def backward(
    call: Call, saved: Tensor, d_results: Optionals, wanted: Wanted, context: Any = None
) -> Gradients:
    device = call.input.device
    with made_current(device):
        given = (*_arguments(call, context or _context_of(call)), saved, d_results, wanted)
        if not internals.any_autocast():
            return Gradients(*native.backward(*given))
        with torch.autocast(device.type, enabled=False):
            return Gradients(*native.backward(*given))
