"""A call on CUDA: torch does the large matrix products, and pyopinion._cuda everything else.

Small layers are bound by the host, so every torch call counts: see benchmarks/cuda/host_work.py.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, empty_like

from pyopinion.nn import internals
from pyopinion.nn.backends.cuda.devices import made_current, native
from pyopinion.nn.backends.cuda.layout import Layout, arrange
from pyopinion.nn.backends.cuda.plan import plan_for
from pyopinion.nn.call import Call, Gradients, Results, Wanted

if TYPE_CHECKING:
    from pyopinion._cuda import Kernels, Scanner

# Forward packs backward's weights too, unless they would add over a quarter to what it saves and
# are past this size. Otherwise a loop of short calls would hold a copy of the weights for each.
_ALWAYS_KEPT_BYTES = 256 * 1024
# About the float32 multiply-adds that an H100 does in the 5 microseconds of one more launch.
_LAUNCH_WORTH = 2**27


class Buffers(NamedTuple):
    """What the layers of a pass share: see Scan in cuda/scan.h."""

    packed: Tensor
    workspace: Tensor | None
    mask: Tensor | None
    resets: Tensor | None
    initial_h: Tensor | None
    initial_c: Tensor | None
    final_h: Tensor | None
    final_c: Tensor | None
    saved: Tensor | None
    bias_sums: Tensor | None


class _Weights(NamedTuple):
    packed: Tensor  # every w_hh, as one pass reads it
    w_ih: Sequence[Any]  # for each layer, both directions' as one matrix; None if it is not read


class _Context(NamedTuple):
    kernels: "Kernels"
    layout: Layout
    weights: list[_Weights]  # backward's, if forward made them. It takes them, which frees them.


def _saved_widths(call: Call) -> tuple[int, int]:
    """Elements of `saved` for each row: the cells' values, and then the states.

    The states have the input's dtype. They are the h that each layer's product read, and the output
    of each layer but the top.
    """
    scans, hidden = call.scans(), int(call.hidden())
    states = (2 * scans - call.directions) * hidden
    values = scans * native.saved_per_scan(call.cell, hidden)
    return values, (states + 1) // 2 if call.input.dtype.itemsize == 2 else states


def saved_size(call: Call) -> int:
    return call.rows() * sum(_saved_widths(call))


def _readable(tensor: Tensor) -> Tensor:
    """Contiguous, aligned, and in whole 4-byte words, which is what the kernels' loads need."""
    size = tensor.nbytes
    if tensor.is_contiguous() and not (tensor.data_ptr() % 16 or size % 4 or tensor.is_neg()):
        return tensor
    return tensor.new_empty(tensor.numel() + 3)[:-3].view(tensor.shape).copy_(tensor)


def _if_given(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else _readable(tensor)


class _Pass:
    """One trip through a stack. The input's device must be current."""

    def __init__(self, call: Call, context: _Context | None) -> None:
        input, weights = call.input, call.weights
        if not all(map(Tensor.is_contiguous, weights)) or any(map(Tensor.is_neg, weights)):
            call = call._replace(weights=[w.contiguous().resolve_neg() for w in weights])
        if context is None:
            layout = arrange(call)
            kernels = plan_for(call, layout.batch).kernels
            context = _Context(
                kernels, layout.longest_first() if kernels.needs_order else layout, []
            )
        self.call, self.context = call, context
        self.kernels, self.layout, _ = context
        self.scans = call.scans()
        self.layers, self.width = self.scans // call.directions, call.directions * call.hidden()
        self.stream = (
            torch.cuda.current_stream(input.get_device()).cuda_stream if input.is_cuda else 0
        )
        self.new = input.new_empty
        # Scans never write padding, so whatever has some and is read whole starts as zeros.
        self.new_rows = input.new_zeros if self.layout.has_padding else self.new

    def bytes(self, size: int) -> Tensor:
        return self.new(size, dtype=torch.uint8)

    def packed(self, backward: bool) -> Tensor:
        return self.bytes(self.scans * self.kernels.packed_bytes(backward))

    def pack(self, forward: Tensor | None, backward: Tensor | None) -> Sequence[Any]:
        """In one launch, fills either pass's packed weights or both. Returns `_Weights.w_ih`."""
        call = self.call
        w_ih: list[Any] = list(call.weights[:: call.directions * call.weights_per_scan()])
        if call.projected:
            w_ih[0] = None
        joined: list[Any] = [None] * self.layers
        if call.directions == 2:
            w_ih = joined = [
                None if w is None else self.new(2 * w.shape[0], w.shape[-1]) for w in w_ih
            ]
        self.kernels.pack(call, forward, backward, joined, self.stream)
        return w_ih

    def scanner(
        self,
        backward: bool,
        packed: Tensor,
        initial: Sequence[Tensor | None],
        final: Sequence[Tensor | None],
        saved: Tensor | None,
        bias_sums: Tensor | None = None,
    ) -> "Scanner":
        call, layout = self.call, self.layout
        size = self.kernels.workspace_bytes(backward, layout.batch, call.directions)
        buffers = Buffers(
            packed=packed,
            workspace=self.bytes(size) if size else None,
            mask=_if_given(call.mask),
            resets=None if call.resets is None else self._resets(call.resets),
            initial_h=_if_given(initial[0]),
            initial_c=_if_given(initial[1]),
            final_h=final[0],
            final_c=final[1],
            saved=saved,
            bias_sums=bias_sums,
        )
        return native.Scanner(
            self.kernels, layout, buffers, self.layers, call.directions, backward, self.stream
        )

    def _resets(self, resets: Tensor) -> Tensor:
        """A word for each row, which is the least that a kernel can fetch ahead."""
        call = self.call
        if (resets.dtype, resets.shape, call.directions) != (torch.bool, call.input.shape[:-1], 1):
            raise ValueError("resets needs one direction, and a bool for each row of the input")
        words = resets.to(torch.int32, memory_format=torch.contiguous_format)
        return self.to_rows(words[..., None]) if self.layout.compacted else words

    def saved_states(self, saved: Tensor, values: int) -> Tensor:
        """[2 * layers - 1, rows, directions * hidden], after `values` elements for each row."""
        rows, dtype = self.layout.rows, self.call.input.dtype
        start = (saved.storage_offset() + rows * values) * saved.itemsize // dtype.itemsize
        shape, strides = (2 * self.layers - 1, rows, self.width), (rows * self.width, self.width, 1)
        return (saved if saved.dtype == dtype else saved.view(dtype)).as_strided(
            shape, strides, start
        )

    def _copied(self, source: Tensor, *shape: int) -> Tensor:
        target = source.new_empty(*shape, source.shape[-1])
        resolved = source.resolve_neg() if source.is_neg() else source
        native.copy_rows(self.layout, resolved, target, self.stream)
        return target

    def to_rows(self, tensor: Tensor, clear_padding: bool = False) -> Tensor:
        if self.layout.compacted:
            return self._copied(tensor, self.layout.rows)
        if clear_padding and self.layout.has_padding:
            tensor = self._copied(tensor, *tensor.shape[:2])
        return tensor if tensor.dim() == 2 else tensor.flatten(0, 1)

    def from_rows(self, rows: Tensor) -> Tensor:
        if self.call.input.dim() == 2:
            return rows
        steps, batch, _ = self.call.input.shape
        if self.layout.compacted:
            return self._copied(rows, steps, batch)
        return rows.view(steps, batch, rows.shape[1])


def forward(call: Call, save: bool) -> Results:
    with made_current(call.input.device):
        return _forward(_Pass(call, None), save)


def _forward(trip: _Pass, save: bool) -> Results:
    call, layout, new = trip.call, trip.layout, trip.new
    layers, rows = trip.layers, layout.rows
    h_n = new(trip.scans, layout.batch, call.hidden())
    c_n = empty_like(h_n) if call.record().states == 2 else None
    packed, for_backward, saved = trip.packed(False), None, None
    states: Sequence[Any] = [None] * (2 * layers - 1)
    if save:
        values, others = _saved_widths(call)
        exact = torch.float64 if h_n.dtype == torch.float64 else torch.float32
        saved = new(rows * (values + others), dtype=exact)
        stacked = trip.saved_states(saved, values)
        states = (stacked.zero_() if layout.has_padding else stacked).unbind()
        kept = packed.nbytes
        if call.directions == 2:
            kept += sum(w.nbytes for w in call.weights[:: call.weights_per_scan()])
        if kept <= max(_ALWAYS_KEPT_BYTES, saved.nbytes // 4):
            for_backward = trip.packed(True)
    w_ih = trip.pack(packed, for_backward)
    if for_backward is not None:
        trip.context.weights.append(_Weights(for_backward, w_ih))
    scanner = trip.scanner(False, packed, (call.h0, call.c0), (h_n, c_n), saved)

    below = trip.to_rows(call.input)
    for layer, weight in enumerate(w_ih):
        terms = below if weight is None else torch.nn.functional.linear(below, weight)
        if layer == layers - 1 and not layout.compacted:
            # Not a view: autograd would forbid editing that in place.
            below = trip.new_rows(*tuple(call.input.shape)[:-1], trip.width)
        else:
            below = states[layers + layer] if save and layer < layers - 1 else new(rows, trip.width)
        scanner.scan(layer, _readable(terms), below, states[layer])
    output = trip.from_rows(below) if layout.compacted else below
    return Results(output, h_n, c_n, saved, trip.context)


def backward(
    call: Call,
    saved: Tensor,
    d_output: Tensor | None,
    d_h_n: Tensor | None,
    d_c_n: Tensor | None,
    wanted: Wanted,
    context: Any = None,
) -> Gradients:
    with made_current(call.input.device):
        arguments = (_Pass(call, context), saved, d_output, (d_h_n, d_c_n), wanted)
        if not internals.any_autocast():
            return _backward(*arguments)
        with torch.autocast(call.input.device.type, enabled=False):
            return _backward(*arguments)


def _backward(
    trip: _Pass,
    saved: Tensor,
    d_output: Tensor | None,
    d_final: Sequence[Tensor | None],
    wanted: Wanted,
) -> Gradients:
    call, rows = trip.call, trip.layout.rows
    if trip.context.weights:
        packed, w_ih = trip.context.weights.pop()
    else:
        packed = trip.packed(True)
        w_ih = trip.pack(None, packed)
    d_h0 = trip.new(call.h0.shape) if wanted.state and call.h0 is not None else None
    d_c0 = trip.new(call.c0.shape) if wanted.state and call.c0 is not None else None
    # Every layer uses these in turn.
    d_terms = trip.new_rows(rows, call.record().gates * trip.width)
    d_recurrent = trip.new_rows(d_terms.shape) if trip.kernels.splits_gradient else None
    d_weights = _WeightGradients(trip, saved, d_terms, d_recurrent) if wanted.weights else None
    bias_sums = None if d_weights is None else d_weights.bias_sums
    scanner = trip.scanner(True, packed, d_final, (d_h0, d_c0), saved, bias_sums)

    if d_output is None:
        d_above = call.input.new_zeros(rows, trip.width)
    else:
        d_above = trip.to_rows(d_output) if trip.layout.compacted else d_output
    for layer in reversed(range(trip.layers)):
        scanner.scan(layer, _readable(d_above), d_terms, d_recurrent)
        if d_weights is not None:
            d_weights.add(layer)
        if layer > 0 or wanted.input:
            d_above = d_terms if w_ih[layer] is None else d_terms.mm(w_ih[layer])
    return Gradients(
        trip.from_rows(d_above) if wanted.input else None,
        [None] * len(call.weights) if d_weights is None else d_weights.finish(),
        d_h0,
        d_c0,
    )


class _WeightGradients:
    """Products of the states with the scans' gradients, [rows, directions * gates * hidden]."""

    def __init__(
        self, trip: _Pass, saved: Tensor, d_terms: Tensor, d_recurrent: Tensor | None
    ) -> None:
        call = trip.call
        self._trip, self._per_scan = trip, call.weights_per_scan()
        self._states = trip.saved_states(saved, _saved_widths(call)[0]).unbind()
        self._d_terms = d_terms.t()
        self._d_recurrent = self._d_terms if d_recurrent is None else d_recurrent.t()
        self._results: list[Any] = [None] * len(call.weights)
        self._products: list[Tensor | None] = [None] * len(call.weights)  # for both directions
        size = trip.scans * trip.layout.batch * trip.kernels.bias_bytes
        self.bias_sums = trip.bytes(size) if call.bias else None

    def add(self, layer: int) -> None:
        trip, call = self._trip, self._trip.call
        first = layer * call.directions * self._per_scan
        if layer > 0:
            self._keep(first, self._d_terms.mm(self._states[trip.layers + layer - 1]))
        elif not call.projected:
            self._keep(first, self._d_terms.mm(trip.to_rows(call.input, clear_padding=True)))
        # One product for two directions also pairs each with the other's states, to no purpose.
        previous = self._states[layer]
        if call.directions == 1 or self._d_terms.numel() * trip.width // 2 < _LAUNCH_WORTH:
            self._keep(first + 1, self._d_recurrent.mm(previous))
        else:
            halves = map(torch.mm, self._d_recurrent.chunk(2), previous.chunk(2, 1))
            self._results[first + 1], self._results[first + 1 + self._per_scan] = halves

    def _keep(self, index: int, product: Tensor) -> None:
        if self._trip.call.directions == 1:
            self._results[index] = product
        else:
            self._products[index] = self._products[index + self._per_scan] = product

    def finish(self) -> list[Tensor | None]:
        """One launch gives the rest storage of their own."""
        trip, call, results = self._trip, self._trip.call, self._results
        pairs = zip(results, call.weights, strict=True)
        results = [empty_like(weight) if made is None else made for made, weight in pairs]
        if call.projected:
            results = [d if call.reads_weight(index) else None for index, d in enumerate(results)]
        trip.kernels.collect(
            call, self._products, self.bias_sums, trip.layout.batch, results, trip.stream
        )
        return results
