"""Refuses a bad call, naming the argument and its value, with the exception that torch raises."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import RNNBase

from pyopinion.nn.call import Call
from pyopinion.nn.cells import CELL_BY_NAME


def check_tensors(module: RNNBase, call: Call, w_hr: Sequence[Tensor], autocast: bool) -> None:
    """Shapes, dtypes and devices. Reads no values, so it serves tracers too."""
    input, hidden = call.input, module.hidden_size
    rows, visible = CELL_BY_NAME[call.cell].gates * hidden, module.proj_size or hidden
    width = call.directions * rows if call.projected else module.input_size
    if (
        not autocast
        and isinstance(call.weights[1], Tensor)
        and input.dtype != call.weights[1].dtype
    ):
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

    count = call.weights_per_scan()
    for scan, names in enumerate(module._all_weights):
        below = module.input_size if scan < call.directions else call.directions * visible
        shapes = ((rows, below), (rows, visible), (rows,), (rows,))
        for place in range(count):
            check(names[place], call.weights[scan * count + place], shapes[place])
        if w_hr:
            check(names[-1], w_hr[scan], (visible, hidden))

    _check_count_tensors(call)
    scans = len(module._all_weights)
    if call.h0 is not None:
        check(
            "hidden[0]" if call.cell == "lstm" else "hidden",
            call.h0,
            (scans, call.batch(), visible),
        )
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
    values, limit = counts.tolist(), call.input.shape[0]
    name = "lengths" if call.batch_sizes is None else "batch_sizes"
    if call.batch_sizes is not None:
        if sorted(values, reverse=True) != values or min(values, default=1) < 1:
            raise ValueError(f"batch_sizes must be positive and never rise, but is {counts}")
        if values and call.batch() != values[0]:
            raise RuntimeError(
                f"Expected a hidden state for {values[0]} sequences, got one for {call.batch()}"
            )
    elif values and (min(values) < 0 or (call.input.dim() == 3 and max(values) > limit)):
        index = next(index for index, value in enumerate(values) if not 0 <= value <= limit)
        raise ValueError(f"lengths[{index}] is {values[index]}, outside 0 to {limit} steps")
    if call.input.dim() == 2 and sum(values) != limit:
        raise ValueError(f"{name} add up to {sum(values)}, but the input has {limit} rows")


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
