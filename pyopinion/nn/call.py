"""One call of a stack of layers, as every back end sees it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyopinion.nn.cells import CELL_BY_NAME, Cell

# The output, h_n and c_n. Only a cell with two states has a c_n.
Outputs = tuple[Tensor, Tensor, Tensor | None]
Optionals = Sequence[Tensor | None]


class Call(NamedTuple):
    """With L layers, D directions, G gates, H hidden units and B sequences, `input` is one of
      [steps, B, features]              dense, or padded if there are `lengths`
      [rows, features], `batch_sizes`   a PackedSequence's data, with states in its sorted order
      [rows, features], `lengths`       sequences laid end to end
    and the output is contiguous, with D * H in place of `features`. Tensors may have any strides.

    Sizes are methods because torch 2.10 cannot compile a NamedTuple's properties.
    """

    input: Tensor
    # Per layer, then per direction: w_ih [G * H, features], w_hh [G * H, H], and if `bias`, b_ih
    # and b_hh [G * H]. They have the dtype and device of `input`, as do the states and the mask.
    weights: Sequence[Tensor]
    h0: Tensor | None  # [L * D, B, H]; None is zeros
    c0: Tensor | None  # the same, for a second state
    lengths: Tensor | None  # int64 [B], on the host or on the device of `input`
    batch_sizes: Tensor | None  # int64 [steps], on the host
    # [L * D, B, H]. The output, h_n and the next step's recurrent product see mask * h. The cell's
    # own direct path keeps h unmasked, and h0 is never masked.
    mask: Tensor | None
    cell: str
    directions: int
    bias: bool
    # `input` is already the first layer's product with w_ih, [..., D * G * H], without biases.
    # That layer's w_ih is then not read, and gets no gradient.
    projected: bool
    # bool, shaped as the input less its features and on its device; one direction only. Where it
    # is true, every layer's state is zeroed before that step.
    resets: Tensor | None = None
    bfloat16: bool = False  # the results are rounded to bfloat16, so the products may be too
    # Kernels never see these two: layerwise.py deals with them.
    w_hr: Sequence[Tensor] = ()  # [proj_size, H] for each layer and direction
    dropout: float = 0.0  # between layers

    def record(self) -> Cell:
        return CELL_BY_NAME[self.cell]

    def weights_per_scan(self) -> int:
        return 4 if self.bias else 2

    def layers(self) -> int:
        return self.scans() // self.directions

    def scans(self) -> int:
        return len(self.weights) // self.weights_per_scan()

    def hidden(self) -> int:
        return self.weights[1].shape[1]

    def batch(self) -> int:
        if self.input.dim() == 3:
            return self.input.shape[1]
        if self.lengths is not None:
            return self.lengths.shape[0]
        if self.h0 is not None:  # always there in a traced graph, which cannot read batch_sizes
            return self.h0.shape[1]
        assert self.batch_sizes is not None
        return int(self.batch_sizes[0]) if len(self.batch_sizes) else 0

    def differentiable(self) -> list[Tensor | None]:
        return [self.input, self.h0, self.c0, *self.weights, *self.w_hr]

    def needs_gradient(self) -> bool:
        if torch.is_grad_enabled():
            for tensor in self.differentiable():
                if tensor is not None and tensor.requires_grad:
                    return True
        return False

    def reads_weight(self, index: int) -> bool:
        if not self.projected:
            return True
        scan, place = divmod(index, self.weights_per_scan())
        return place > 0 or scan >= self.directions

    def with_differentiable(self, tensors: Sequence[Any]) -> "Call":
        input, h0, c0, *rest = tensors
        count = len(self.weights)
        return self._replace(input=input, h0=h0, c0=c0, weights=rest[:count], w_hr=rest[count:])

    def to(self, dtype: torch.dtype) -> "Call":
        tensors = [None if tensor is None else tensor.to(dtype) for tensor in self.differentiable()]
        mask = None if self.mask is None else self.mask.to(dtype)
        return self.with_differentiable(tensors)._replace(mask=mask)

    def layer(self, index: int, input: Tensor) -> "Call":
        """The call of one layer alone."""
        count = self.directions * self.weights_per_scan()
        scans = slice(index * self.directions, (index + 1) * self.directions)
        return self._replace(
            input=input,
            weights=self.weights[index * count : (index + 1) * count],
            h0=None if self.h0 is None else self.h0[scans],
            c0=None if self.c0 is None else self.c0[scans],
            mask=None if self.mask is None else self.mask[scans],
            projected=self.projected and index == 0,
            w_hr=self.w_hr[scans],
            dropout=0.0,
        )

    def rows(self) -> int:
        """Rows of the input, padding included."""
        shape = self.input.shape
        return shape[0] * shape[1] if len(shape) == 3 else shape[0]


def are_dense(tensors: Sequence[Tensor]) -> bool:
    """Whether kernels can read them as they are."""
    return all(map(Tensor.is_contiguous, tensors)) and not any(map(Tensor.is_neg, tensors))


def cast_outputs(outputs: Outputs, dtype: torch.dtype) -> Outputs:
    output, h_n, c_n = outputs
    return output.to(dtype), h_n.to(dtype), None if c_n is None else c_n.to(dtype)


class Results(NamedTuple):
    """What a back end's `forward(call, save)` returns: fresh, contiguous tensors."""

    output: Tensor
    h_n: Tensor  # [L * D, B, H]
    c_n: Tensor | None  # the same for a second state, else None or empty
    # Flat and opaque: at most [backend.saved_size(call)] if `save`, else None or empty. It is
    # float64 for float64 input and float32 otherwise, and backward leaves it as it was.
    saved: Tensor | None
    context: Any = None  # whatever else spares backward some work; a traced graph drops it


class Gradients(NamedTuple):
    """What `backward(call, saved, d_results, wanted, context)` returns.

    `d_results` follow Outputs, with None for zeros. Each result is contiguous, with storage of its
    own, and is None where it was not wanted or its argument was None or unread.
    """

    input: Tensor | None
    weights: list[Tensor | None]
    h0: Tensor | None
    c0: Tensor | None


class Wanted(NamedTuple):
    input: bool
    weights: bool
    state: bool
