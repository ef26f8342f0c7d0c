"""The CPU back end, which allocates results and makes one native call. It has no float16."""

from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from pyopinion.nn import internals
from pyopinion.nn.backends.pieces import Pieces
from pyopinion.nn.call import Call, Gradients, Optionals, Results, Wanted, are_dense
from pyopinion.nn.cells import CELL_BY_NAME
from pyopinion.nn.extension import native

_SAVED_VALUES = {
    (name, masked): native.saved_values(name, masked)
    for name in CELL_BY_NAME
    for masked in (False, True)
}
_OPTIONAL = ("h0", "c0", "lengths", "batch_sizes", "mask")
_SHARING = {
    "parts": "a large batch, so each thread runs the whole stack on its own part",
    "tiles": "in each layer, each thread runs whole tiles of sequences in one direction",
    "projection": "few sequences, so threads share the input product and one scans",
    "units": "few sequences in a wide layer, so threads share each step's units",
}


def _dense(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.contiguous().resolve_neg()


def _dense_rows(tensor: Tensor) -> Tensor:
    """The kernels take any strides between rows, but not within them."""
    is_ready = tensor.stride()[-1] == 1 and not tensor.is_neg()
    return tensor if is_ready else _dense(tensor)


def _readable(call: Call) -> Call:
    """The call itself in the usual case, which is checked in bulk because small calls feel it."""
    input, optional = _dense_rows(call.input), attrgetter(*_OPTIONAL)(call)
    if are_dense([*call.weights, *(tensor for tensor in optional if tensor is not None)]):
        return call if input is call.input else call._replace(input=input)
    named = dict(zip(_OPTIONAL, map(_dense, optional), strict=True))
    return call._replace(input=input, weights=list(map(_dense, call.weights)), **named)


def _saved_size(call: Call, tokens: int, batch: int) -> int:
    """Stack::saved_per_layer in csrc/cpu/stack.h, for every layer."""
    rows = tokens * (1 + _SAVED_VALUES[call.cell, call.mask is not None]) + batch
    return native.SAVED_HEADER + rows * call.scans() * call.hidden()


def saved_size(call: Call) -> int:
    pieces = 0 if call.resets is None else call.rows()  # the most that resets can add
    return _saved_size(call, call.rows(), call.batch() + pieces)


def pack(call: Call, product: str) -> native.Frozen:
    """The call's weights, for one of `native.products()`."""
    weights = [weight.detach().float().contiguous().resolve_neg() for weight in call.weights]
    return native.Frozen(call.cell, weights, call.directions, call.bias, product)


def forward(call: Call, save: bool, frozen: native.Frozen | None = None) -> Results:
    if call.resets is not None:
        return Pieces(call).forward(partial(forward, frozen=frozen), call, save)
    call = _readable(call)
    cell, hidden, new = call.record(), call.hidden(), call.input.new_empty
    output = new(*tuple(call.input.shape)[:-1], call.directions * hidden)
    h_n = new(call.scans(), call.batch(), hidden)
    c_n = torch.empty_like(h_n) if cell.states == 2 else None
    saved = None
    if save:
        tokens = call.rows()
        if call.lengths is not None and call.input.dim() == 3:
            tokens = min(tokens, abs(int(call.lengths.sum())))  # bad lengths are refused below
        saved = new(
            _saved_size(call, tokens, call.batch()),
            dtype=torch.float64 if output.dtype == torch.float64 else torch.float32,
        )
    results = Results(output, h_n, c_n, saved)
    native.forward(call, torch.get_num_threads(), results, frozen)
    return results


def backward(
    call: Call, saved: Tensor, d_results: Optionals, wanted: Wanted, context: Any = None
) -> Gradients:
    if call.resets is not None:
        pieces: Pieces = context or Pieces(call)
        return pieces.backward(backward, call, saved, d_results, wanted)
    call = _readable(call)
    d_input = call.input.new_empty(*call.input.shape) if wanted.input else None
    d_h0 = torch.empty_like(call.h0) if wanted.state and call.h0 is not None else None
    d_c0 = torch.empty_like(call.c0) if wanted.state and call.c0 is not None else None
    d_weights: list[Tensor | None] = [None] * len(call.weights)
    if wanted.weights:
        for index in filter(call.reads_weight, range(len(d_weights))):
            d_weights[index] = torch.empty_like(call.weights[index])
    gradients = Gradients(d_input, d_weights, d_h0, d_c0)
    d_output, d_h_n, d_c_n = d_results
    given = (None if d_output is None else _dense_rows(d_output), _dense(d_h_n), _dense(d_c_n))
    native.backward(call, torch.get_num_threads(), saved.contiguous(), given, gradients)
    return gradients


def working_dtype(call: Call, dtype: torch.dtype) -> torch.dtype:
    """The kernels read bfloat16 tensors, but round float32 ones for themselves."""
    if dtype.itemsize != 2:
        return dtype
    as_given = not call.w_hr and getattr(call.weights[0], "dtype", None) == dtype
    return dtype if as_given and dtype == torch.bfloat16 else torch.float32


def unusable(device: torch.device) -> str | None:
    return None


def prefers_torch(call: Call) -> str | None:
    return None


def describe(call: Call, frozen: native.Frozen | None = None) -> str:
    threads, sharing = native.plan(_readable(call), torch.get_num_threads(), frozen)
    reason = _SHARING[sharing]
    if threads == 1:
        reason = "torch has one thread" if torch.get_num_threads() == 1 else "too small to share"
    return f"fused CPU scan, {native.instruction_set()}, {threads} thread(s): {reason}"


def infer_dense(cell: str, weights: list[Tensor], directions: int, bias: bool, *given: Any) -> Any:
    """A usual `forward` of (input, hx, batch_first) with gradients off, in one native call; else
    None. Describing a call takes Python longer than a small layer takes the kernels.
    """
    if torch.is_grad_enabled() or not internals.is_routine(()):
        return None
    return native.run_dense(cell, weights, directions, bias, torch.get_num_threads(), *given)
