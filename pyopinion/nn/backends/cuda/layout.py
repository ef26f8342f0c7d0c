"""The tables that tell the CUDA kernels where each sequence lives. Nothing is read from the GPU."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyopinion.nn.call import Call


class Layout(NamedTuple):
    """See Slots in cuda/scan.h."""

    rows: int
    batch: int
    steps: int
    stride: int
    lengths: Tensor | None = None
    starts: Tensor | None = None
    order: Tensor | None = None
    offsets: Tensor | None = None
    compacted: bool = False  # the rows are the real steps of a padded input, laid end to end
    has_padding: bool = False  # some rows belong to no sequence, and only the GPU knows which


def arrange(call: Call, needs_order: bool) -> Layout:
    """`needs_order` asks for the sequences longest first, even at the cost of a sort on the GPU."""
    input, batch = call.input, call.batch()
    dense = Layout(call.rows(), batch, input.shape[0], batch)
    if call.batch_sizes is not None:
        sizes = call.batch_sizes.numpy()
        counts = len(sizes) - np.searchsorted(sizes[::-1], np.arange(batch), side="right")
        lengths, offsets = _upload([counts, sizes.cumsum() - sizes], input)
        return Layout(call.rows(), batch, len(sizes), 0, lengths, offsets=offsets)
    if call.lengths is None:
        return dense

    padded = input.dim() == 3
    if call.lengths.is_cpu:
        counts = call.lengths.numpy()
        rows = int(counts.sum())
        if padded and rows == dense.rows:
            return dense
        ranking = np.argsort(-counts, kind="stable")
        tables = [counts[ranking], (counts.cumsum() - counts)[ranking], ranking]
        lengths, starts, order = _upload(tables, input)
        steps = int(counts.max(initial=0))
        return Layout(rows, batch, steps, 1, lengths, starts, order, compacted=padded)

    if not padded:
        raise ValueError("sequences laid end to end need their lengths on the host")
    if not needs_order:
        return dense._replace(lengths=call.lengths.contiguous(), has_padding=True)
    lengths, order = call.lengths.contiguous().sort(descending=True, stable=True)
    return dense._replace(lengths=lengths, starts=order, order=order, has_padding=True)


def _upload(tables: list[np.ndarray], like: Tensor) -> tuple[Tensor, ...]:
    """One copy, from pinned memory so that the host does not wait for the stream."""
    sizes = [len(table) for table in tables]
    staged = torch.empty(sum(sizes), dtype=torch.int64, device="cpu", pin_memory=like.is_cuda)
    np.concatenate(tables, out=staged.numpy())
    return tuple(staged.to(like.device, non_blocking=True).split_with_sizes(sizes))
