"""The one way of a call: it is checked, a back end is chosen, and that runs it."""

from typing import NamedTuple

import torch

from pyopinion.nn import internals
from pyopinion.nn.backends import Backend, autograd, fused, onnx, reference, torch_kernel
from pyopinion.nn.call import Call, Outputs, cast_outputs
from pyopinion.nn.validation import Sizes, check_counts, check_tensors


class Route(NamedTuple):
    call: Call  # with its input in the dtype to compute in
    dtype: torch.dtype  # of the results
    backend: Backend
    reason: str | None  # why that is not our kernels

    def describe(self) -> str:
        return self.backend.describe(self.call) + (f": {self.reason}" if self.reason else "")


def run(call: Call, sizes: Sizes) -> Outputs:
    if _fits(call, sizes) and fused.takes_unchecked(call):
        # The binding checks everything in a tenth of Python's time, so Python only explains.
        try:
            return autograd.run(call)
        except Exception as error:
            fault = error
        choose(call, sizes)
        raise fault
    return follow(choose(call, sizes))


def _fits(call: Call, sizes: Sizes) -> bool:
    """The one thing that a binding cannot check."""
    hidden = getattr(call.weights[1], "shape", ())[1:]
    return hidden == (sizes.hidden,) and (call.projected or call.input.shape[-1] == sizes.features)


def choose(call: Call, sizes: Sizes) -> Route:
    device, dtype = call.input.device.type, call.input.dtype
    autocast = device != "meta" and torch.is_autocast_enabled(device)
    check_tensors(call, sizes, autocast)
    if not internals.is_traced() and not internals.is_mapped(call.lengths):
        check_counts(call)
    if autocast and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device)
    input = call.input.to(fused.working_dtype(call, dtype))
    call = call._replace(input=input, bfloat16=dtype == torch.bfloat16)

    if onnx.objection(call) is None:
        return Route(call, dtype, onnx, "ONNX has recurrent nodes of its own")
    reason = fused.objection(call)
    if reason is None:
        return Route(call, dtype, fused, None)
    return Route(call, dtype, reference if torch_kernel.objection(call) else torch_kernel, reason)


def follow(route: Route) -> Outputs:
    call = route.call
    if not internals.any_autocast() or call.input.is_meta:
        return cast_outputs(route.backend.run(call), route.dtype)
    with torch.autocast(call.input.device.type, enabled=False):
        return cast_outputs(route.backend.run(call), route.dtype)
