"""Hands a call to torch's own kernel, where that is faster or ours cannot run."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pyopinion.nn.backends import reference
from pyopinion.nn.call import Call, Outputs
from pyopinion.nn.ops import needs_gradient

_KERNELS: dict[str, Callable[..., tuple[Tensor, ...]]] = {
    "relu": torch.rnn_relu,
    "tanh": torch.rnn_tanh,
    "lstm": torch.lstm,
    "gru": torch.gru,
}


def can_express(call: Call) -> bool:
    plain = call.lengths is None and call.mask is None and not call.projected
    return plain and call.cell in _KERNELS and call.rows() > 0


def run(call: Call, w_hr: Sequence[Tensor], dropout: float) -> Outputs:
    count, scans = call.weights_per_scan(), call.layers() * call.directions
    weights: list[Tensor] = []
    for scan in range(scans):
        weights += [*call.weights[scan * count : (scan + 1) * count], *w_hr[scan : scan + 1]]

    def given(state: Tensor | None, size: int) -> Tensor:
        return (
            call.input.new_zeros((scans, call.batch(), size))
            if state is None
            else state.contiguous()
        )

    state: Tensor | list[Tensor] = given(call.h0, call.hidden())
    if call.cell == "lstm":
        state = [given(call.h0, call.hidden()), given(call.c0, call.weights[1].shape[0] // 4)]
    # cuDNN keeps what backward needs only when told that it is training.
    train = dropout > 0 or needs_gradient(call)
    options = (state, weights, call.bias, call.layers(), dropout, train, call.directions == 2)
    if call.batch_sizes is None:
        results = _KERNELS[call.cell](call.input, *options, False)
    else:
        results = _KERNELS[call.cell](call.input, call.batch_sizes, *options)
    return results[0], results[1], results[2] if call.cell == "lstm" else None


def with_our_autograd(
    outputs: Outputs,
    arguments: Sequence[Tensor | None],
    plain: Callable[[list[Tensor | None]], Outputs],
) -> Outputs:
    """Lifts two limits of cuDNN's results: they may be edited, and differentiated twice."""
    lifted: Outputs = _Lifted.apply(plain, *outputs, *arguments)  # type: ignore[no-untyped-call, unused-ignore]
    return lifted


class _Lifted(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plain: Any, *tensors: Tensor | None) -> tuple[Tensor | None, ...]:
        ctx.plain = plain
        ctx.save_for_backward(*tensors[3:])
        return tuple(None if result is None else result.clone() for result in tensors[:3])

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor | None) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return None, *d_results, *[None] * (len(ctx.needs_input_grad) - 4)
        gradients = reference.differentiate(ctx.plain, ctx.saved_tensors, d_results)
        return None, None, None, None, *gradients
