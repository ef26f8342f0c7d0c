"""The tables that tell the CUDA kernels where each sequence lives. Nothing is read from the GPU."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyopinion.nn.backends.cuda.devices import native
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

    def longest_first(self) -> "Layout":
        """For lengths on the GPU, at the cost of a sort there. The others are in that order."""
        assert self.lengths is not None
        lengths, order = self.lengths.sort(descending=True, stable=True)
        return self._replace(lengths=lengths, starts=order, order=order)


def arrange(call: Call) -> Layout:
    counts = call.lengths if call.batch_sizes is None else call.batch_sizes
    if counts is not None and (counts.is_cpu or call.batch_sizes is not None):
        if not counts.is_contiguous():
            name = "lengths" if call.batch_sizes is None else "batch_sizes"
            call = call._replace(**{name: counts.contiguous()})  # type: ignore[arg-type]
        return _from_host(call)
    if call.input.dim() != 3:
        raise ValueError("sequences laid end to end need their lengths on the host")
    steps, batch, _ = call.input.shape
    lengths = None if counts is None else counts.contiguous()
    return Layout(steps * batch, batch, steps, batch, lengths, has_padding=lengths is not None)


def _from_host(call: Call) -> Layout:
    """One upload, from pinned memory so that the host does not wait for the stream."""
    input = call.input
    on_gpu = input.is_cuda
    if on_gpu and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("a CUDA graph would freeze lengths that live on the host")
    staged, rows, batch, steps = native.tabulate(
        call, lambda size: torch.empty(size, dtype=torch.int64, device="cpu", pin_memory=on_gpu)
    )
    padded = input.dim() == 3
    if padded and rows == call.rows():
        return Layout(rows, batch, input.shape[0], batch)
    tables = staged.to(input.device, non_blocking=True)
    if call.batch_sizes is not None:
        lengths, offsets = tables.split_with_sizes((batch, steps))
        return Layout(rows, batch, steps, 0, lengths, offsets=offsets)
    lengths, starts, order = tables.split_with_sizes((batch, batch, batch))
    return Layout(rows, batch, steps, 1, lengths, starts, order, compacted=padded)
