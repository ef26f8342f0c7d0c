"""torch.nn's forms of input as one Call, and its outputs back in the caller's form."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import RNNBase
from torch.nn.utils.rnn import PackedSequence

from pyopinion.nn import internals
from pyopinion.nn.call import Call, Outputs
from pyopinion.nn.cells import CELL_BY_NAME, CELL_OF_MODE
from pyopinion.nn.validation import check_order, count_sequences

Input = Tensor | PackedSequence
Hidden = Tensor | tuple[Tensor, Tensor]
Lengths = Tensor | Sequence[int] | int


def cell_of(layer: RNNBase) -> str:
    return CELL_OF_MODE.get(layer.mode, layer.mode)


def call_of(
    layer: RNNBase,
    weights: Sequence[Tensor],
    input: Tensor,
    h0: Tensor | None = None,
    c0: Tensor | None = None,
    lengths: Tensor | None = None,
    batch_sizes: Tensor | None = None,
    resets: Tensor | None = None,
    projected: bool = False,
) -> Call:
    """`weights` are all of the layer's, in torch's order."""
    w_hr: Sequence[Tensor] = ()
    if layer.proj_size:
        weights, w_hr = split_w_hr(weights, layer.bias)
    return Call(
        input,
        weights,
        h0,
        c0,
        lengths,
        batch_sizes,
        mask=None,
        cell=cell_of(layer),
        directions=2 if layer.bidirectional else 1,
        bias=bool(layer.bias),
        projected=projected,
        resets=resets,
        w_hr=w_hr,
        dropout=layer.dropout if layer.training and layer.num_layers > 1 else 0.0,
    )


def split_w_hr(weights: Sequence[Tensor], bias: bool) -> tuple[list[Tensor], Sequence[Tensor]]:
    count = 5 if bias else 3
    rest = [weight for index, weight in enumerate(weights) if index % count != count - 1]
    return rest, weights[count - 1 :: count]


def describe(
    layer: RNNBase,
    weights: Sequence[Tensor],
    input: Input,
    hx: Hidden | None,
    lengths: Lengths | None,
    resets: Input | None,
) -> Call:
    if isinstance(input, PackedSequence):
        if lengths is not None:
            raise ValueError("lengths is for padded input; a PackedSequence carries its own")
        return _describe_packed(layer, weights, input, hx, resets)
    if not isinstance(input, Tensor):
        raise TypeError(f"input must be a tensor or PackedSequence, but is {type(input).__name__}")
    dimensions = input.dim()
    if dimensions != 2 and dimensions != 3:
        raise ValueError(f"Expected input to be 2D or 3D, got {dimensions}D instead")
    h0, c0 = as_states(cell_of(layer), hx, dimensions)
    marks = None if resets is None else as_resets(layer, resets, input)
    if dimensions == 2:
        input = input.unsqueeze(1)
        h0, c0, marks = (None if part is None else part.unsqueeze(1) for part in (h0, c0, marks))
    elif layer.batch_first:
        input, marks = input.transpose(0, 1), None if marks is None else marks.transpose(0, 1)
    if lengths is None and input.shape[0] == 0:
        raise RuntimeError("Expected sequence length to be larger than 0, or lengths to be given")
    counts = None if lengths is None else as_lengths(lengths)
    return call_of(layer, weights, input, h0, c0, counts, resets=marks)


def _describe_packed(
    layer: RNNBase,
    weights: Sequence[Tensor],
    input: PackedSequence,
    hx: Hidden | None,
    resets: Input | None,
) -> Call:
    data, batch_sizes, order, inverse = input
    if data.dim() != 2:
        raise RuntimeError(f"a PackedSequence's data must have 2 dimensions, got {data.dim()}")
    if batch_sizes.dim() != 1 or batch_sizes.shape[0] == 0:
        raise ValueError(f"batch_sizes must list at least one step, but is {batch_sizes}")
    if resets is not None and not isinstance(resets, PackedSequence):
        raise TypeError("with packed input, resets must be packed in the same way")
    marks = None if resets is None else as_resets(layer, resets.data, data)
    h0, c0 = as_states(cell_of(layer), hx, 3)
    if not internals.is_traced():
        batch = count_sequences(data, batch_sizes, packed=True)
        if not internals.is_transformed():
            check_order(order, inverse, batch)
    elif h0 is None:  # the op's shapes must follow from its arguments' shapes
        batch = _traced_batch(batch_sizes) if order is None else order.shape[0]
        scans = layer.num_layers * (2 if layer.bidirectional else 1)
        h0, order = data.new_zeros((scans, batch, layer.proj_size or layer.hidden_size)), None
    h0, c0 = _reorder(h0, order), _reorder(c0, order)
    return call_of(layer, weights, data, h0, c0, batch_sizes=batch_sizes, resets=marks)


def deliver(layer: RNNBase, input: Input, outputs: Outputs) -> tuple[Any, Any]:
    output: Any
    output, *final = outputs if outputs[2] is not None else outputs[:2]
    if isinstance(input, PackedSequence):
        output = PackedSequence(output, *input[1:])
        final = [_reorder(state, input.unsorted_indices) for state in final]
    elif input.dim() == 2:
        output, *final = (tensor.squeeze(1) for tensor in (output, *final))
    elif layer.batch_first:
        output = output.transpose(0, 1)
    return output, final[0] if len(final) == 1 else tuple(final)


def as_states(cell: str, hx: Hidden | None, dimensions: int) -> tuple[Tensor | None, Tensor | None]:
    if hx is None:
        return None, None
    states: Sequence[Any] = (hx,)
    if CELL_BY_NAME[cell].states == 2:
        if len(hx) != 2:
            raise RuntimeError(f"hx must be a pair (h_0, c_0), but has {len(hx)} parts")
        states = (hx[0], hx[1])
    for state in states:
        if not isinstance(state, Tensor):
            raise TypeError(f"hx must hold tensors, but holds {type(state).__name__}")
        if state.dim() != dimensions:
            raise RuntimeError(
                f"hx should be {dimensions}-D for this input, but is {state.dim()}-D"
            )
    return states[0], states[1] if len(states) == 2 else None


def as_lengths(lengths: Lengths) -> Tensor:
    if not isinstance(lengths, Tensor):
        lengths = torch.tensor(lengths, device="cpu")
    if lengths.dtype != torch.int64:
        integers = (torch.int32, torch.int16, torch.int8, torch.uint8)
        if lengths.dtype not in integers and lengths.numel():
            raise TypeError(f"lengths must be integers, but has dtype {lengths.dtype}")
        lengths = lengths.long()
    return lengths if lengths.dim() else lengths[None]


def as_resets(layer: RNNBase, resets: object, input: Tensor) -> Tensor:
    if layer.bidirectional:
        raise ValueError("resets needs a layer that runs one way, but this one is bidirectional")
    if not isinstance(resets, Tensor) or resets.dtype != torch.bool:
        given = resets.dtype if isinstance(resets, Tensor) else type(resets).__name__
        raise TypeError(f"resets must be a tensor of torch.bool, but is {given}")
    if resets.shape != input.shape[:-1]:
        raise ValueError(
            f"resets must have the input's steps and batch, {list(input.shape[:-1])}, "
            f"but has shape {list(resets.shape)}"
        )
    if resets.device != input.device:
        raise ValueError(f"resets is on {resets.device} but input is on {input.device}")
    return resets


def _traced_batch(batch_sizes: Tensor) -> Any:
    batch = batch_sizes[0].item()
    internals.assume(batch > 0)
    return batch


def _reorder(state: Tensor | None, order: Tensor | None) -> Tensor | None:
    if state is None or order is None:
        return state
    if state.shape[1] != order.shape[0]:
        raise RuntimeError(
            f"Expected a hidden state for {order.shape[0]} sequences, got one for {state.shape[1]}"
        )
    return state.index_select(1, order)
