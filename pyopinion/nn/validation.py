"""Refuses a bad call, naming the argument and its value, with the exception that torch raises."""

from typing import NamedTuple

import torch
from torch import Tensor

from pyopinion.nn.call import Call
from pyopinion.nn.extension import native


class Sizes(NamedTuple):
    """What a layer was built for."""

    features: int
    hidden: int
    proj_size: int


def weight_names(call: Call) -> list[str]:
    """Of `weights`, then of `w_hr`."""
    ways = ("", "_reverse")[: call.directions]
    scans = [f"l{layer}{way}" for layer in range(call.layers()) for way in ways]
    kinds = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")[: call.weights_per_scan()]
    names = [f"{kind}_{scan}" for scan in scans for kind in kinds]
    return names + [f"weight_hr_{scan}" for scan in scans[: len(call.w_hr)]]


def check_tensors(call: Call, sizes: Sizes, autocast: bool) -> None:
    """Shapes, dtypes and devices. Reads no values, so it serves tracers too."""
    input, hidden = call.input, sizes.hidden
    rows, visible = call.record().gates * hidden, sizes.proj_size or hidden
    width = call.directions * rows if call.projected else sizes.features
    if not autocast and getattr(call.weights[1], "dtype", input.dtype) != input.dtype:
        raise ValueError(
            f"input has dtype {input.dtype} but the weights have {call.weights[1].dtype}; "
            "convert one of them with .to()"
        )
    if input.shape[-1] != width:
        meaning = "directions * gates * hidden_size" if call.projected else "input_size"
        raise RuntimeError(f"input.size(-1) must be {meaning}, {width}, but is {input.shape[-1]}")

    def check(name: str, tensor: object, shape: tuple[int, ...]) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, but is {type(tensor).__name__}")
        if tensor.shape != shape:
            raise RuntimeError(f"Expected {name} size {shape}, got {list(tensor.shape)}")
        if tensor.device != input.device:
            raise RuntimeError(f"{name} is on {tensor.device} but input is on {input.device}")
        if tensor.dtype != input.dtype and not (autocast and _castable(tensor, input)):
            raise RuntimeError(f"{name} has dtype {tensor.dtype} but input has {input.dtype}")

    shapes: list[tuple[int, ...]] = []
    scans = call.scans()
    for scan in range(scans):
        below = sizes.features if scan < call.directions else call.directions * visible
        shapes += [(rows, below), (rows, visible), (rows,), (rows,)][: call.weights_per_scan()]
    shapes += [(visible, hidden)] * len(call.w_hr)
    weights = [*call.weights, *call.w_hr]
    for name, weight, shape in zip(weight_names(call), weights, shapes, strict=True):
        check(name, weight, shape)

    _check_count_tensors(call)
    if call.h0 is not None:
        name = "hidden[0]" if call.record().states == 2 else "hidden"
        check(name, call.h0, (scans, call.batch(), visible))
    if call.c0 is not None:
        check("hidden[1]", call.c0, (scans, call.batch(), hidden))


def _castable(*tensors: Tensor) -> bool:
    return all(t.is_floating_point() and t.dtype != torch.float64 for t in tensors)


def _check_count_tensors(call: Call) -> None:
    lengths, sizes = call.lengths, call.batch_sizes
    if lengths is not None:
        if lengths.dim() != 1 or lengths.shape[0] != call.batch():
            raise ValueError(
                f"lengths must hold one number for each of the {call.batch()} sequences, "
                f"but has shape {list(lengths.shape)}"
            )
        if not lengths.is_cpu and call.input.dim() == 2:
            raise ValueError(
                f"lengths of concatenated rows must be on the CPU, not {lengths.device}"
            )
        if not lengths.is_cpu and lengths.device != call.input.device:
            raise ValueError(f"lengths is on {lengths.device} but input is on {call.input.device}")
    if sizes is not None and (sizes.dim() != 1 or sizes.dtype != torch.int64 or not sizes.is_cpu):
        raise ValueError(
            "batch_sizes must be a one-dimensional int64 tensor on the CPU, but is "
            f"{sizes.dtype} of shape {list(sizes.shape)} on {sizes.device}"
        )


def check_counts(call: Call) -> None:
    """The values of lengths and batch_sizes. Lengths on a GPU are clamped there, never read."""
    counts = call.lengths if call.batch_sizes is None else call.batch_sizes
    if counts is None or not counts.is_cpu:
        return
    if call.input.is_cuda and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "a CUDA graph would freeze lengths that live on the host; "
            "pass padded input with lengths on the GPU"
        )
    batch = count_sequences(call.input, counts, packed=call.batch_sizes is not None)
    if call.batch() != batch:
        raise RuntimeError(
            f"Expected a hidden state for {batch} sequences, got one for {call.batch()}"
        )


def count_sequences(input: Tensor, counts: Tensor, packed: bool) -> int:
    """Refuses counts that break the rules of csrc/sequences.h."""
    return native.count_sequences(input.shape, counts.tolist(), packed)


def check_order(order: Tensor | None, inverse: Tensor | None, batch: int) -> None:
    """A PackedSequence's sorted_indices and unsorted_indices."""
    if (order is not None or inverse is not None) and not _are_inverse(order, inverse, batch):
        raise ValueError(
            f"sorted_indices and unsorted_indices must be inverse permutations of {batch} "
            f"sequences, but are {order} and {inverse}"
        )


def _are_inverse(order: Tensor | None, inverse: Tensor | None, batch: int) -> bool:
    if order is None or inverse is None or not order.shape == inverse.shape == (batch,):
        return False
    if not order.is_cpu:
        return True
    forth, back = order.tolist(), inverse.tolist()
    return sorted(back) == list(range(batch)) == [forth[index] for index in back]
