"""Chooses what runs a call, and wraps it in autocast, dropout between layers and proj_size."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import RNNBase

from pyopinion.nn import context, ops, projection
from pyopinion.nn.backends import BACKENDS, reference, torch_kernel
from pyopinion.nn.backends import cpu as cpu_backend
from pyopinion.nn.backends import onnx as onnx_nodes
from pyopinion.nn.call import Call, Outputs
from pyopinion.nn.validation import check_counts, check_tensors

# Past this much more arithmetic than torch's, folding proj_size into the scan no longer pays.
_FOLDING_LIMIT = 1.5
_FOLDING_HIDDEN = 128  # below this, torch's time goes to overhead, not arithmetic
_warned: set[str] = set()


class Route(NamedTuple):
    name: str  # "fused", "op", "reference", "torch" or "onnx"
    reason: str


_RUNNERS: dict[str, Callable[[Call], Outputs]] = {
    "fused": ops.run_directly,
    "op": ops.run_as_op,
    "reference": reference.run,
    "onnx": onnx_nodes.run,
}


def run(module: RNNBase, call: Call, w_hr: Sequence[Tensor], dropout: float) -> Outputs:
    """`w_hr` holds an LSTM's projections, which `call.weights` leaves out."""
    if not (context.is_traced() or w_hr or dropout) and _is_routine(module, call):
        # The binding checks everything in a tenth of Python's time, so Python only explains.
        try:
            return ops.run_directly(call)
        except Exception as error:
            fault = error
        prepare(module, call, w_hr)
        raise fault

    call, w_hr, route, dtype = prepare(module, call, w_hr)
    if not context.any_autocast() or call.input.is_meta:
        return reference.cast_outputs(_follow(route, call, w_hr, dropout), dtype)
    with torch.autocast(call.input.device.type, enabled=False):
        return reference.cast_outputs(_follow(route, call, w_hr, dropout), dtype)


def _is_routine(module: RNNBase, call: Call) -> bool:
    """Whether the binding's own checks are enough: it does not know the module's sizes."""
    return (
        BACKENDS["cpu"] is cpu_backend
        and context.is_routine(call.differentiable())
        and (call.projected or call.input.shape[-1] == module.input_size)
        and getattr(call.weights[1], "shape", ())[1:] == (module.hidden_size,)
    )


def prepare(
    module: RNNBase, call: Call, w_hr: Sequence[Tensor]
) -> tuple[Call, Sequence[Tensor], Route, torch.dtype]:
    """Validates a call and casts it for its route. The dtype is that of the results."""
    device, dtype = call.input.device.type, call.input.dtype
    autocast = device != "meta" and torch.is_autocast_enabled(device)
    check_tensors(module, call, w_hr, autocast)
    if not context.is_traced() and not context.is_mapped(call.lengths):
        check_counts(call)
    if autocast and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device)
    # The CPU kernels have no 16-bit arithmetic, so rounding their arguments would gain nothing.
    widen = dtype in context.HALF_PRECISION and device == "cpu" and BACKENDS["cpu"] is cpu_backend
    if autocast or widen:
        working = torch.float32 if widen else dtype
        call, w_hr = call.to(working), [weight.to(working) for weight in w_hr]
    return call, w_hr, _choose(call, w_hr), dtype


def _choose(call: Call, w_hr: Sequence[Tensor]) -> Route:
    input = call.input
    if context.is_transformed():
        return Route("reference", "torch.func and forward-mode AD cannot see into a fused kernel")
    if input.dtype not in context.FULL_PRECISION + context.HALF_PRECISION:
        return Route("reference", f"there are no kernels for {input.dtype}")
    if input.is_meta:
        return Route("op", "the meta device needs only shapes")
    traced = context.is_traced()
    if traced and context.is_exporting_onnx():
        if not context.is_jit_traced():
            return Route("onnx", "ONNX has recurrent nodes of its own")
        if not torch_kernel.can_express(call):
            raise ValueError("the gated cell and lengths= need torch.onnx.export(..., dynamo=True)")
        return Route("torch", "the TorchScript exporter knows torch's kernels")

    obstacle = _obstacle(input.device)
    if obstacle is not None:
        return Route(
            "torch" if not traced and torch_kernel.can_express(call) else "reference", obstacle
        )
    if traced or not context.are_plain(call.differentiable()):
        return Route("op", "a tracer or a tensor subclass must see one registered op")
    if torch_kernel.can_express(call):
        reason = (
            _folding_cost(call, w_hr) if w_hr else BACKENDS[input.device.type].prefers_cudnn(call)
        )
        if reason is not None:
            return Route("torch", reason)
    return Route("fused", "")


@context.constant_when_compiled
def _obstacle(device: torch.device) -> str | None:
    """Why the kernels cannot run on a device, if they cannot."""
    if device.type not in BACKENDS:
        return f"there are no kernels for {device.type}"
    obstacle = BACKENDS[device.type].unusable(device)
    if obstacle is not None and obstacle not in _warned:
        _warned.add(obstacle)
        warnings.warn(f"pyopinion is running without its kernels: {obstacle}", stacklevel=2)
    return obstacle


def _folding_cost(call: Call, w_hr: Sequence[Tensor]) -> str | None:
    size, hidden = w_hr[0].shape
    features = call.input.shape[-1]
    # Multiply-adds per unit of a gate; W P is made once a call.
    ours = call.rows() * (features + hidden + size / 4) + size * hidden
    theirs = call.rows() * (features + size + size / 4)
    if hidden > _FOLDING_HIDDEN and ours > _FOLDING_LIMIT * theirs:
        return "folding proj_size into so wide a scan would cost more than it saves"
    return None


def _follow(route: Route, call: Call, w_hr: Sequence[Tensor], dropout: float) -> Outputs:
    if route.name != "torch":
        return _run_layers(_RUNNERS[route.name], call, w_hr, dropout)
    outputs = torch_kernel.run(call, w_hr, dropout)
    if context.is_traced() or not ops.needs_gradient(call):
        return outputs
    if dropout:  # the reference cannot replay torch's masks
        return outputs[0].clone(), outputs[1], outputs[2]

    count = len(call.differentiable())

    def plain(tensors: list[Any]) -> Outputs:
        return _run_layers(
            reference.run, call.with_differentiable(tensors[:count]), tensors[count:], 0
        )

    return torch_kernel.with_our_autograd(outputs, [*call.differentiable(), *w_hr], plain)


def _run_layers(
    runner: Callable[[Call], Outputs], call: Call, w_hr: Sequence[Tensor], dropout: float
) -> Outputs:
    if not w_hr and not dropout and runner is not onnx_nodes.run:
        return runner(call)
    values, h_n, c_n = call.input, [], []
    for index in range(call.layers()):
        if index and dropout:
            values = torch.nn.functional.dropout(values, dropout)
        layer = call.layer(index, values)
        projections = w_hr[index * call.directions : (index + 1) * call.directions]
        values, h, c = projection.run(layer, projections, runner) if w_hr else runner(layer)
        h_n.append(h)
        c_n += [] if c is None else [c]
    return values, torch.cat(h_n), torch.cat(c_n) if c_n else None
