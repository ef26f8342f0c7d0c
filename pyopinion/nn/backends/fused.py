"""Our own kernels, on whichever device holds the input."""

import sys
import warnings
from itertools import groupby

import torch

from pyopinion.nn import internals, layerwise, proj_size
from pyopinion.nn.backends import autograd, ops, torch_kernel
from pyopinion.nn.backends.autograd import KERNELS
from pyopinion.nn.call import Call, Outputs
from pyopinion.nn.cells import CELL_BY_NAME

DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_warned: set[str] = set()


def working_dtype(call: Call, dtype: torch.dtype) -> torch.dtype:
    kernels = KERNELS.get(call.input.device.type)
    return dtype if kernels is None else kernels.working_dtype(call, dtype)


def takes_unchecked(call: Call) -> bool:
    """Whether a call, valid or not, can go straight to `autograd.run`."""
    if call.w_hr or call.dropout or not internals.is_routine(call.differentiable()):
        return False
    device, dtype = call.input.device, call.input.dtype
    kernels = KERNELS.get(device.type)
    if kernels is None or dtype not in DTYPES:
        return False
    return kernels.working_dtype(call, dtype) == dtype and not (
        kernels.unusable(device) or kernels.prefers_torch(call)
    )


def objection(call: Call) -> str | None:
    input = call.input
    if internals.MISSING:
        return _warn_once(f"this torch has no {internals.MISSING[0]}: upgrade pyopinion")
    if internals.is_transformed():
        return "torch.func and forward-mode AD cannot see into a fused kernel"
    if input.dtype not in DTYPES:
        return f"there are no kernels for {input.dtype}"
    if input.is_meta:
        return None
    obstacle = _obstacle(input.device)
    if obstacle is not None or not torch_kernel.can_express(call):
        return obstacle
    if internals.is_jit_traced():
        return "a TorchScript file must load without pyopinion"
    ask = proj_size.folding_cost if call.w_hr else KERNELS[input.device.type].prefers_torch
    return None if _needs_op(call) else ask(call)


def describe(call: Call) -> str:
    if _needs_op(call):
        return "the fused op: a tracer, a tensor subclass or the meta device must see one op"
    call, kernels = call.to(call.input.dtype), KERNELS[call.input.device.type]
    if not call.w_hr:
        return kernels.describe(call)
    folded = proj_size.fold(call.layer(0, call.input))
    return kernels.describe(folded) + "; proj_size is folded into the scan"


def run(call: Call) -> Outputs:
    if not _needs_op(call):
        return layerwise.run(autograd.run, call.to(call.input.dtype))
    # Torch's kernel casts the weights itself, into one buffer.
    return layerwise.run(_run_as_op, call.to(call.input.dtype) if call.w_hr else call)


def _run_as_op(call: Call) -> Outputs:
    if not call.input.is_meta and torch_kernel.can_express(call) and _hands_over(call):
        return ops.run(call, by_torch=True)
    return ops.run(call.to(call.input.dtype))


def _hands_over(call: Call) -> bool:
    """`prefers_torch` for a batch whose size may be symbolic: a graph serves a range of sizes."""
    input, batch = call.input, call.batch()
    layer = (call.cell, int(call.hidden()), call.directions, call.batch_sizes is not None)
    usual, exceptions = _answers(input.device, input.dtype, *layer)
    if internals.is_exporting():  # which allows no test of a dynamic size
        return usual
    for least, most in exceptions:
        if internals.holds(batch >= least) and internals.holds(batch <= most):
            return not usual
    return usual


@internals.constant_when_compiled
def _answers(
    device: torch.device, dtype: torch.dtype, cell: str, hidden: int, directions: int, packed: bool
) -> tuple[bool, tuple[tuple[int, int], ...]]:
    """Whether torch's kernel wins on a batch of 32, and the ranges of sizes where that differs."""
    element, steps = torch.empty((), device=device, dtype=dtype), 32

    def wins(batch: int) -> bool:
        input = element.expand((steps * batch, hidden) if packed else (steps, batch, hidden))
        weights = [element.expand(CELL_BY_NAME[cell].gates * hidden, hidden)] * 2 * directions
        h0 = element.expand(directions, batch, hidden)
        sizes = torch.full((steps,), batch, device="cpu") if packed else None
        call = Call(input, weights, h0, None, None, sizes, None, cell, directions, False, False)
        return KERNELS[device.type].prefers_torch(call) is not None

    usual, ranges = wins(32), []
    for answer, run in groupby((2**power for power in range(17)), wins):
        if answer != usual:
            sizes = list(run)
            ranges.append((sizes[0], sys.maxsize if sizes[-1] == 2**16 else 2 * sizes[-1] - 1))
    return usual, tuple(ranges)


def _needs_op(call: Call) -> bool:
    return (
        internals.is_traced()
        or call.input.is_meta
        or not internals.are_plain(call.differentiable())
    )


@internals.constant_when_compiled
def _obstacle(device: torch.device) -> str | None:
    if device.type not in KERNELS:
        return f"there are no kernels for {device.type}"
    obstacle = KERNELS[device.type].unusable(device)
    return None if obstacle is None else _warn_once(obstacle)


@internals.constant_when_compiled
def _warn_once(obstacle: str) -> str:
    if obstacle not in _warned:
        _warned.add(obstacle)
        warnings.warn(f"pyopinion is running without its kernels: {obstacle}", stacklevel=2)
    return obstacle
