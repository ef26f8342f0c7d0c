"""The CUDA back end: torch does the large matrix products, and pyopinion._cuda the scans.

The extension is imported at first use, since most installs that have it also run on the CPU.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pyopinion.nn.backends.cuda import plan as cuda_plan
from pyopinion.nn.backends.cuda.layout import arrange
from pyopinion.nn.backends.cuda.plan import Format
from pyopinion.nn.call import Call, Gradients, Results, Wanted

if TYPE_CHECKING:
    from pyopinion._cuda import Launcher

_FORMATS = {
    torch.float32: Format.FLOAT32,
    torch.float16: Format.FLOAT16,
    torch.bfloat16: Format.BFLOAT16,
    torch.float64: Format.FLOAT64,
}
_CUDNN_WITH_BFLOAT16 = 91300


def _made_current(device: torch.device) -> torch.cuda.device:
    return torch.cuda.device(device if device.type == "cuda" else -1)


@cache
def unusable(device: torch.device) -> str | None:
    try:
        from pyopinion._cuda import obstacle
    except ModuleNotFoundError:
        return (
            "pyopinion was built without CUDA kernels: put nvcc on the PATH and reinstall it with "
            "pip's --no-cache-dir and --force-reinstall"
        )
    except ImportError as error:
        return f"pyopinion's CUDA kernels do not load ({error}): reinstall it on this machine"
    with _made_current(device):
        return obstacle() or None


@cache
def limits_of(device: torch.device) -> cuda_plan.Limits:
    from pyopinion._cuda import limits

    with _made_current(device):
        return cuda_plan.Limits(*limits())


def shape_of(call: Call) -> cuda_plan.Shape:
    format = _FORMATS[call.input.dtype]
    if format == Format.FLOAT32 and torch.backends.cuda.matmul.fp32_precision == "tf32":
        format = Format.TF32
    ragged = call.lengths is not None or call.batch_sizes is not None
    return cuda_plan.Shape(call.cell, format, call.hidden(), call.batch() * call.directions, ragged)


def plan_for(call: Call) -> cuda_plan.Plan:
    return cuda_plan.choose(shape_of(call), limits_of(call.input.device))


def prefers_cudnn(call: Call) -> str | None:
    reason = plan_for(call).cudnn
    if reason is None or not torch.backends.cudnn.enabled:
        return None
    least = _CUDNN_WITH_BFLOAT16 if call.input.dtype == torch.bfloat16 else 1
    return reason if (torch.backends.cudnn.version() or 0) >= least else None


def describe(call: Call) -> str:
    plan = plan_for(call)
    return f"fused CUDA scan, {plan.kind}: {plan.reason}"


def _saved_widths(call: Call) -> tuple[int, int]:
    """Elements of `saved` for each row: the cells' values, and then the states.

    The states have the input's dtype. They are the h that each layer's product read, and the output
    of each layer but the top.
    """
    from pyopinion._cuda import saved_per_scan

    layers, directions, hidden = call.layers(), call.directions, int(call.hidden())
    values = layers * directions * saved_per_scan(call.cell, hidden)
    states = (2 * layers - 1) * directions * hidden
    return values, (states + 1) // 2 if call.input.dtype.itemsize == 2 else states


def saved_size(call: Call) -> int:
    return call.rows() * sum(_saved_widths(call))


def _saved_parts(call: Call, saved: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """[layers, rows, values] and [2 * layers - 1, rows, directions * hidden]."""
    layers, values = call.layers(), _saved_widths(call)[0]
    count, width = 2 * layers - 1, call.directions * call.hidden()
    states = saved[rows * values :].view(call.input.dtype)[: count * rows * width]
    return (
        saved[: rows * values].view(layers, rows, values // layers),
        states.view(count, rows, width),
    )


def _readable(tensor: Tensor) -> Tensor:
    """Contiguous, aligned, and whole 4-byte words long, which is what the kernels' loads need."""
    tensor = tensor.contiguous().resolve_neg()
    if tensor.data_ptr() % 16 == 0 and tensor.nbytes % 4 == 0:
        return tensor
    return torch.cat((tensor.view(-1), tensor.new_zeros(1)))


class _Pass:
    """One trip through a stack. The input's device must be current."""

    def __init__(self, call: Call) -> None:
        input = call.input
        self.call, self.plan = call, plan_for(call)
        self.layout = arrange(call, needs_order=self.plan.kind != cuda_plan.FMA)
        self.stream = torch.cuda.current_stream().cuda_stream if input.is_cuda else 0
        # Kernels never write padding, so whatever has some and is read whole starts as zeros.
        self.new_rows = input.new_zeros if self.layout.has_padding else input.new_empty

    def scanner(
        self, launcher: "Launcher", initial: Sequence[Tensor | None], final: Sequence[Tensor | None]
    ) -> Callable[[int, Tensor, Tensor, Tensor | None, Tensor | None], None]:
        """Packs every layer's weights, and returns a function that scans one layer."""
        call = self.call
        words = partial(call.input.new_empty, dtype=torch.int64)
        packed = words(call.layers() * call.directions * launcher.weight_bytes // 8)
        launcher.pack(list(map(Tensor.resolve_neg, call.weights)), call.bias, packed, self.stream)
        size = launcher.workspace_bytes(self.layout.batch, call.directions) // 8
        given = [None if state is None else _readable(state) for state in (call.mask, *initial)]
        workspace, states = words(size) if size else None, (*given, *final)
        return partial(
            launcher.scan, self.layout, call.directions, packed, workspace, states, self.stream
        )

    def _copied(self, source: Tensor, target: Tensor) -> Tensor:
        from pyopinion._cuda import copy_rows

        copy_rows(self.layout, source.resolve_neg(), target, self.stream)
        return target

    def to_rows(self, tensor: Tensor, clear_padding: bool = False) -> Tensor:
        shape = (self.layout.rows, tensor.shape[-1])
        if self.layout.compacted or (clear_padding and self.layout.has_padding):
            return self._copied(tensor, self.new_rows(shape))
        return tensor if tensor.dim() == 2 else tensor.reshape(shape)

    def from_rows(self, rows: Tensor) -> Tensor:
        shape = (*self.call.input.shape[:-1], rows.shape[-1])
        if self.layout.compacted:
            return self._copied(rows, rows.new_zeros(shape))
        return rows.view(shape)

    def input_weights(self, layer: int) -> Tensor:
        """Both directions' w_ih as one matrix, so that one product serves both."""
        weights, count = self.call.weights, self.call.weights_per_scan()
        if self.call.directions == 1:
            return weights[layer * count]
        return torch.cat((weights[2 * layer * count], weights[(2 * layer + 1) * count]))


def forward(call: Call, save: bool) -> Results:
    with _made_current(call.input.device), torch.autocast(call.input.device.type, enabled=False):
        return _forward(call, save)


def _forward(call: Call, save: bool) -> Results:
    trip, new = _Pass(call), call.input.new_empty
    layers, rows, width = call.layers(), trip.layout.rows, call.directions * call.hidden()
    h_n = new((layers * call.directions, trip.layout.batch, call.hidden()))
    has_c = call.record().states == 2
    c_n = new(h_n.shape if has_c else 0)
    scan = trip.scanner(
        trip.plan.kernels.forward, (call.h0, call.c0), (h_n, c_n if has_c else None)
    )
    saved = new(
        rows * sum(_saved_widths(call)) if save else 0,
        dtype=torch.float64 if call.input.dtype == torch.float64 else torch.float32,
    )
    if save:
        values, states = _saved_parts(call, saved, rows)
        if trip.layout.has_padding:
            states.zero_()

    below = trip.to_rows(call.input)
    for layer in range(layers):
        terms = below
        if layer > 0 or not call.projected:
            terms = torch.nn.functional.linear(below, trip.input_weights(layer))
        if layer == layers - 1 and not trip.layout.compacted:
            # Not a view: autograd would forbid editing that in place.
            below = trip.new_rows((*call.input.shape[:-1], width))
        else:
            below = states[layers + layer] if save and layer < layers - 1 else new((rows, width))
        kept = (states[layer], values[layer]) if save else (None, None)
        scan(layer, _readable(terms), below, *kept)
    return Results(trip.from_rows(below) if trip.layout.compacted else below, h_n, c_n, saved)


def backward(
    call: Call,
    saved: Tensor,
    d_output: Tensor | None,
    d_h_n: Tensor | None,
    d_c_n: Tensor | None,
    wanted: Wanted,
    context: Any = None,
) -> Gradients:
    with _made_current(call.input.device), torch.autocast(call.input.device.type, enabled=False):
        return _backward(call, saved, d_output, (d_h_n, d_c_n), wanted)


def _backward(
    call: Call,
    saved: Tensor,
    d_output: Tensor | None,
    d_final: Sequence[Tensor | None],
    wanted: Wanted,
) -> Gradients:
    trip = _Pass(call)
    layers, rows, launcher = call.layers(), trip.layout.rows, trip.plan.kernels.backward
    d_h0, d_c0 = (
        state.new_empty(state.shape) if wanted.state and state is not None else None
        for state in (call.h0, call.c0)
    )
    scan = trip.scanner(launcher, d_final, (d_h0, d_c0))
    values, states = _saved_parts(call, saved, rows)
    # Every layer uses these in turn.
    d_terms = trip.new_rows((rows, call.directions * call.weights[1].shape[0]))
    d_recurrent = trip.new_rows(d_terms.shape) if launcher.splits_gradient else None
    d_weights = _WeightGradients(call, d_terms, d_terms if d_recurrent is None else d_recurrent)

    d_above = call.input.new_zeros(states.shape[1:]) if d_output is None else trip.to_rows(d_output)
    for layer in reversed(range(layers)):
        scan(layer, _readable(d_above), d_terms, d_recurrent, values[layer])
        projected = call.projected and layer == 0
        if wanted.weights:
            d_weights.add_recurrent(layer, states[layer])
            if layer > 0:
                d_weights.add_input(layer, states[layers + layer - 1])
            elif not projected:
                d_weights.add_input(layer, trip.to_rows(call.input, clear_padding=True))
        if layer > 0 or wanted.input:
            d_above = d_terms if projected else d_terms.mm(trip.input_weights(layer))
    d_input = trip.from_rows(d_above) if wanted.input else None
    return Gradients(d_input, d_weights.finish(), d_h0, d_c0)


class _WeightGradients:
    """Sums over all rows of the scans' gradients, each [rows, directions * gates * hidden]."""

    def __init__(self, call: Call, d_terms: Tensor, d_recurrent: Tensor) -> None:
        self._call, self._d_terms, self._d_recurrent = call, d_terms, d_recurrent
        self._d_terms_by_unit = d_terms.t()
        self._d_recurrent_by_direction = d_recurrent.t().chunk(call.directions)
        self._results: list[Tensor | None] = [None] * len(call.weights)
        self._shared: dict[int, Tensor] = {}  # by index in the results: views of common storage

    def _indices(self, layer: int, place: int) -> range:
        count, directions = self._call.weights_per_scan(), self._call.directions
        return range(layer * directions * count + place, (layer + 1) * directions * count, count)

    def _add(self, layer: int, place: int, both: Tensor) -> None:
        parts = both.chunk(self._call.directions)
        self._shared.update(zip(self._indices(layer, place), parts, strict=True))

    def add_input(self, layer: int, below: Tensor) -> None:
        self._add(layer, 0, self._d_terms_by_unit.mm(below))

    def add_recurrent(self, layer: int, previous: Tensor) -> None:
        # A batched product would save a launch, but may leave so long a sum to a few blocks.
        halves = previous.chunk(self._call.directions, 1)
        for index, d_recurrent, half in zip(
            self._indices(layer, 1), self._d_recurrent_by_direction, halves, strict=True
        ):
            self._results[index] = d_recurrent.mm(half)
        if self._call.bias:
            d_bias = self._d_terms.sum(0)
            self._add(layer, 2, d_bias)
            same = self._d_recurrent is self._d_terms
            self._add(layer, 3, d_bias if same else self._d_recurrent.sum(0))

    def finish(self) -> list[Tensor | None]:
        if self._shared:
            # One launch gives each of them storage of its own.
            copies = torch._foreach_mul(list(self._shared.values()), 1)
            for index, copy in zip(self._shared, copies, strict=True):
                self._results[index] = copy
        return self._results
