"""Compares a layer's results and gradients with the plain-torch reference in float64."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pyopinion import nn
from pyopinion.nn import route
from pyopinion.nn.backends import reference
from pyopinion.nn.call import Call
from pyopinion.nn.cells import CELL_BY_NAME
from pyopinion.nn.validation import weight_names

# The largest relative error that each dtype's kernels may show.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """The norm of the difference over the norm expected; NaN if either holds one."""
    if actual.shape != expected.shape:
        return float("inf")
    actual, expected = (tensor.detach().cpu().double() for tensor in (actual, expected))
    return float((actual - expected).norm() / expected.norm().clamp_min(1e-30))


def call_errors(layer: nn.Recurrent, call: Call) -> dict[str, float]:
    """The error of each result, and of each argument's gradient, by name."""
    names = ["input", "h0", "c0", *weight_names(call)]
    ours = _with_leaves(call)
    exact = _with_leaves(Call._make(_on_host(field) for field in call).to(torch.float64))
    actual = [tensor for tensor in route.run(ours, layer.declared_sizes()) if tensor is not None]
    expected = [tensor for tensor in reference.run(exact) if tensor is not None]
    errors = dict(
        zip(("output", "h_n", "c_n"), map(relative_error, actual, expected), strict=False)
    )

    d_results = [torch.randn(own.shape).to(own) for own in actual]  # the same on any device
    gradients = (_gradients(ours, actual, d_results), _gradients(exact, expected, d_results))
    given = [
        name
        for name, tensor in zip(names, call.differentiable(), strict=True)
        if tensor is not None
    ]
    for name, got, wanted in zip(given, *gradients, strict=True):
        errors[f"d_{name}"] = relative_error(got, wanted)
    return errors


def _on_host(field: object) -> object:
    if isinstance(field, list):
        return [tensor.cpu() for tensor in field]
    return field.cpu() if isinstance(field, Tensor) else field


def _with_leaves(call: Call) -> Call:
    leaves = [None if t is None else t.detach().requires_grad_() for t in call.differentiable()]
    return call.with_differentiable(leaves)


def _gradients(
    call: Call, results: Sequence[Tensor], d_results: Sequence[Tensor]
) -> Sequence[Tensor]:
    total = torch.stack(
        [(r * d.to(r)).sum() for r, d in zip(results, d_results, strict=True)]
    ).sum()
    leaves = [tensor for tensor in call.differentiable() if tensor is not None]
    return torch.autograd.grad(total, leaves, materialize_grads=True)


def steady_relus(layer: nn.Recurrent) -> None:
    """Keeps each unit clearly on or off, for comparisons at low precision.

    Rounding moves some sums across zero, where a ReLU's gradient jumps, whatever the kernel.
    """
    for w_ih, w_hh, b_ih, _ in layer.all_weights:
        w_ih.data /= 8 * w_ih.norm(dim=1, keepdim=True).data
        w_hh.data /= 6
        b_ih.data.copy_(torch.where(torch.arange(layer.hidden_size) % 3 == 1, -3, 2))


def worst_error(cell: str, device: str, dtype: torch.dtype, hidden: int = 77) -> float:
    """Over a two-layer bidirectional stack on an uneven batch, with initial states."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        layer = nn.CELLS[cell](19, hidden, 2, bidirectional=True).to(device, dtype)
        rounds = dtype.itemsize == 2 or torch.backends.cuda.matmul.fp32_precision == "tf32"
        if rounds and CELL_BY_NAME[cell].has_kink:
            steady_relus(layer)
        lengths = torch.tensor([9, 0, 4, 1, 9, 7, 3, 8])
        input, h0, c0 = (
            torch.randn(shape).to(device, dtype) for shape in ((9, 8, 19), *[(4, 8, hidden)] * 2)
        )
        call = layer.describe_call(
            input, (h0, c0) if CELL_BY_NAME[cell].states == 2 else h0, lengths
        )
        return float(torch.tensor(list(call_errors(layer, call).values())).max())  # keeps NaN
