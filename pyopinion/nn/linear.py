"""The input product outside a scan, on the CPU kernels where they apply."""

from typing import Any

import torch
from torch import Tensor

from pyopinion.nn import internals
from pyopinion.nn.extension import native


def linear(input: Tensor, weight: Tensor) -> Tensor:
    """As torch.nn.functional.linear, without a bias."""
    fits = input.shape[-1:] == weight.shape[1:] and input.dtype == weight.dtype and weight.is_cpu
    fits = fits and input.is_cpu and input.dtype in (torch.float32, torch.float64)
    if not (fits and internals.is_routine([input, weight])):
        return torch.nn.functional.linear(input, weight)
    rows = input.reshape(-1, weight.shape[1]).contiguous().resolve_neg()
    output: Tensor = _Linear.apply(rows, weight.contiguous())  # type: ignore[no-untyped-call, unused-ignore]
    return output.unflatten(0, input.shape[:-1]) if input.dim() > 1 else output[0]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(input, weight)
        output = input.new_empty((input.shape[0], weight.shape[0]))
        native.linear(input, weight, torch.get_num_threads(), output)
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, Tensor | None]:
        input, weight = (tensor.contiguous() for tensor in ctx.saved_tensors)
        if internals.backward_needs_torch([d_output]):
            return d_output @ weight, d_output.T @ input
        d_input = torch.empty_like(input) if ctx.needs_input_grad[0] else None
        d_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        d_output = d_output.contiguous().resolve_neg()
        native.linear_backward(input, weight, torch.get_num_threads(), d_output, d_input, d_weight)
        return d_input, d_weight
