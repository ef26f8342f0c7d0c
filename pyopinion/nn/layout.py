"""Where the steps of each sequence live, in plain torch: see Call for the layouts."""

import torch
from torch import Tensor

from pyopinion.nn.call import Call


def lengths_of(call: Call) -> Tensor:
    """[batch], on the input's device."""
    device = call.input.device
    if call.batch_sizes is not None:
        ranks = torch.arange(call.batch(), device="cpu")
        return (call.batch_sizes[:, None] > ranks).sum(0).to(device)
    if call.lengths is None:
        return torch.full((call.batch(),), call.input.shape[0], device=device)
    return call.lengths.to(device).clamp(0, call.input.shape[0])


def rows_at(call: Call, steps: Tensor) -> Tensor:
    """The row of the flattened input at `steps`, [..., batch]; `call.rows` where there is none."""
    lengths = lengths_of(call)
    real = (steps >= 0) & (steps < lengths)
    sequences = torch.arange(call.batch(), device=steps.device)
    if call.batch_sizes is not None:
        sizes = call.batch_sizes.to(steps.device)
        rows = (sizes.cumsum(0) - sizes)[torch.where(real, steps, 0)] + sequences
    elif call.input.dim() == 3:
        rows = steps * call.batch() + sequences
    else:
        rows = lengths.cumsum(0) - lengths + steps
    return torch.where(real, rows, call.rows())


def padded_rows(call: Call) -> Tensor:
    """`rows_at` for every step: [longest, batch]."""
    if call.batch_sizes is not None:
        longest = call.batch_sizes.shape[0]
    else:
        longest = int(lengths_of(call).max()) if call.batch() else 0
    return rows_at(call, torch.arange(longest, device=call.input.device)[:, None])


def pad(values: Tensor, rows: Tensor) -> Tensor:
    """[rows, width] to [longest, batch, width], with zeros for padding."""
    return torch.nn.functional.pad(values, (0, 0, 0, 1))[rows]


def unpad(padded: Tensor, rows: Tensor, count: int) -> Tensor:
    """The reverse of `pad`, for `count` rows."""
    target = padded.new_zeros((count + 1, padded.shape[-1]))
    return target.index_add(0, rows.flatten(), padded.flatten(0, 1))[:count]
