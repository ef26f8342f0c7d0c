"""Lengths, strides, extreme values and refusals."""

import numpy as np
import pytest
import torch
from layers import (
    LENGTHS,
    assert_same,
    by_reference,
    every_cell,
    has_pair,
    make_input,
    make_layer,
    make_state,
    pack,
    tensors_in,
    with_gradients,
)
from torch.nn.utils.rnn import PackedSequence

from pyopinion import nn


@every_cell
@pytest.mark.parametrize("batch_first", [False, True])
def test_lengths_equal_each_sequence_alone(device, cell, batch_first):
    layer = make_layer(cell, device, batch_first=batch_first)
    input, lengths = make_input(layer), [5, 0, 6, 1]
    state = make_state(layer, 4)
    output, final = layer(input, state, lengths=lengths)
    for index, length in enumerate(lengths):
        sequence, got = (t.select(0 if batch_first else 1, index) for t in (input, output))
        first, last = ([s[:, index] for s in tensors_in(states)] for states in (state, final))
        assert not got[length:].any()
        alone = (
            layer(sequence[:length], first if has_pair(layer) else first[0])
            if length
            else (got[:0], first)
        )
        assert_same((got[:length], last), alone)


@every_cell
def test_nothing_in_the_padding_reaches_a_result(device, cell):
    layer = make_layer(cell, device)
    clean = make_input(layer)
    padding = (torch.arange(6)[:, None] >= torch.tensor(LENGTHS))[..., None].to(device)
    results = []
    for filler in (0.0, float("nan")):
        input = clean.detach().masked_fill(padding, filler).requires_grad_()
        output, _ = layer(input, lengths=LENGTHS)
        d_output = torch.ones_like(output).masked_fill(padding, filler)
        results.append(
            [output, *torch.autograd.grad(output, [input, *layer.parameters()], d_output)]
        )
    assert_same(*results, tolerance=0)
    assert not results[1][1].masked_select(padding).any()


def test_forms_of_lengths(device):
    layer = make_layer("gru", device)
    input = make_input(layer)
    expected = layer(input, lengths=torch.tensor(LENGTHS))
    strided = torch.tensor(LENGTHS).repeat_interleave(2)[::2]
    on_device = torch.tensor(LENGTHS, dtype=torch.int32, device=device)
    for lengths in (LENGTHS, tuple(LENGTHS), np.array(LENGTHS), strided, on_device):
        assert_same(layer(input, lengths=lengths), expected)
    assert_same(layer(input[:, 0], lengths=5)[0], expected[0][:, 0])


@every_cell
@pytest.mark.parametrize(
    ("steps", "batch", "lengths"), [(3, 0, None), (3, 0, []), (0, 2, [0, 0]), (3, 2, [0, 0])]
)
def test_batches_without_tokens(device, cell, steps, batch, lengths):
    layer = make_layer(cell, device)
    input, state = make_input(layer, steps, batch), make_state(layer, batch)
    results = layer(input, state, lengths=lengths)
    assert_same(results, (input.new_zeros(steps, batch, 8), state))
    assert not any(
        gradient.any() for gradient in with_gradients(results, *layer.parameters())[-16:]
    )


def scattered(tensor, way):
    """The same values in other memory."""
    tensor = tensor.detach()
    if way == "reversed dimensions":
        order = list(range(tensor.dim()))[::-1]
        return tensor.permute(order).contiguous().permute(order)
    if way == "gaps":
        return torch.stack([tensor, tensor * float("nan")], -1)[..., 0]
    if way == "negated view":
        return torch._neg_view(-tensor)
    return torch.cat([tensor[..., :1] * float("nan"), tensor], -1)[..., 1:]


@every_cell
@pytest.mark.parametrize("way", ["reversed dimensions", "gaps", "offset rows", "negated view"])
def test_any_strides(device, cell, way):
    layer = make_layer(cell, device)
    arguments = [make_input(layer), *tensors_in(make_state(layer, 4)), *layer.parameters()]
    count = len(arguments) - 16

    def run(change):
        leaves = [change(tensor).requires_grad_() for tensor in arguments]
        weights = dict(zip(layer._flat_weights_names, leaves[count:], strict=True))
        state = tuple(leaves[1:count]) if has_pair(layer) else leaves[1]
        results = tensors_in(
            torch.func.functional_call(layer, weights, (leaves[0], state), {"lengths": LENGTHS})
        )
        return [*results, *torch.autograd.grad(results, leaves, [change(r.cos()) for r in results])]

    assert_same(run(lambda tensor: scattered(tensor, way)), run(torch.Tensor.detach))


@every_cell
def test_expanded_input_and_gradient(device, cell):
    layer = make_layer(cell, device)
    row = make_input(layer, 1, 1)
    input = row.expand(6, 4, 3)
    ours, expected = layer(input)[0], by_reference(layer, input)[0]
    assert_same(torch.autograd.grad(ours.sum(), row), torch.autograd.grad(expected.sum(), row))


@every_cell
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nan_stays_in_its_sequence(device, cell, dtype):
    layer = make_layer(cell, device, dtype=dtype)
    clean = make_input(layer)
    input = clean.detach().clone()
    input[1, 2, 0] = float("nan")
    output = layer(input.requires_grad_())[0]
    (gradient,) = torch.autograd.grad(output.sum(), input)
    assert output[:, 2].isnan().all()
    assert torch.equal(output[:, [0, 1, 3]], layer(clean)[0][:, [0, 1, 3]])
    assert gradient[:, [0, 1, 3]].isfinite().all()


@pytest.mark.parametrize("cell", ["tanh", "gated", "lstm", "gru"])
@pytest.mark.parametrize("scale", [1e3, 1e30])
def test_gates_saturate(device, cell, scale):
    layer = make_layer(cell, device, layers=1, dtype=torch.float32)
    input = make_input(layer) * scale
    results = with_gradients(layer(input), input)
    assert_same(results, with_gradients(by_reference(layer, input), input), tolerance=1e-4)


@pytest.mark.parametrize(
    ("lengths", "error", "message"),
    [
        ([5, 2, 7, 1], ValueError, r"lengths\[2\] is 7, outside 0 to 6"),
        ([5, -2, 6, 1], ValueError, r"lengths\[1\] is -2"),
        ([2**62] * 4, ValueError, r"lengths\[0\] is 4611"),
        ([5, 2, 6], ValueError, r"each of the 4 sequences, but has shape \[3\]"),
        ([LENGTHS], ValueError, r"shape \[1, 4\]"),
        ([5.0, 2.0, 6.0, 1.0], TypeError, "lengths must be integers.*float32"),
        ([True] * 4, TypeError, "lengths must be integers.*bool"),
        (torch.ones(4, dtype=torch.int64, device="meta"), ValueError, "lengths is on meta"),
    ],
)
def test_bad_lengths(device, lengths, error, message):
    layer = make_layer("lstm", device)
    with pytest.raises(error, match=message):
        layer(make_input(layer), lengths=lengths)


def test_concatenated_lengths_must_cover_the_rows(device):
    layer = make_layer("relu", device)
    with pytest.raises(ValueError, match="lengths add up to 5, but the input has 6 rows"):
        layer.concatenated(make_input(layer)[:, 0], [2, 3])


@every_cell
@pytest.mark.parametrize(
    ("sizes", "order", "inverse", "message"),
    [
        ([2, 2, 1], None, None, "batch_sizes add up to 5, but the input has 6 rows"),
        ([3, 3, 1], None, None, "batch_sizes add up to 7"),
        ([1, 2, 3], None, None, "never rise"),
        ([3, 3, 0], None, None, "must be positive"),
        ([10**12], None, None, "batch_sizes starts at"),
        ([3, 3], [0, 1, 1], [0, 1, 2], "inverse permutations"),
        ([3, 3], [1, 2, 0], [1, 2, 0], "inverse permutations"),
        ([3, 3], [1, 0], [1, 0], "permutations of 3 sequences"),
    ],
)
def test_inconsistent_packed_sequence(cell, sizes, order, inverse, message):
    layer = make_layer(cell)
    fields = (
        None if values is None else torch.tensor(values) for values in (sizes, order, inverse)
    )
    with pytest.raises(ValueError, match=message):
        layer(PackedSequence(make_input(layer)[:, 0], *fields))


@every_cell
@pytest.mark.parametrize("lengths", [LENGTHS, [6, 5, 2, 1]])
def test_state_of_the_wrong_batch_for_packed_input(device, cell, lengths):
    layer = make_layer(cell, device)
    input = pack(make_input(layer), lengths, enforce_sorted=lengths[0] == 6)
    with pytest.raises(RuntimeError, match="state for 4 sequences, got one for 5"):
        layer(input, make_state(layer, 5))


@every_cell
@pytest.mark.parametrize(
    "name", ["weight_ih_l0", "weight_hh_l0", "weight_hh_l1_reverse", "bias_hh_l1"]
)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weight: weight[1:], "Expected {} size"),
        (lambda weight: weight[None], "Expected {} size"),
        (lambda weight: weight.flatten()[:1], "Expected {} size"),
        (lambda weight: weight.to("meta"), "{} is on meta"),
    ],
)
def test_bad_weight_is_named(device, cell, name, change, message):
    layer = make_layer(cell, device)
    input = make_input(layer)
    setattr(layer, name, torch.nn.Parameter(change(getattr(layer, name).detach())))
    with pytest.raises(RuntimeError, match=message.format(name)):
        layer(input)


def test_other_mistakes_are_named():
    layer = make_layer("lstm")
    input = make_input(layer)
    with pytest.raises(ValueError, match="carries its own"):
        layer(pack(input), lengths=LENGTHS)
    with pytest.raises(TypeError, match="input must be a tensor or PackedSequence, but is list"):
        layer([input])
    with pytest.raises(RuntimeError, match="must be a pair"):
        layer(input, make_state(layer, 4)[0])
    with pytest.raises(RuntimeError, match=r"hidden\[1\] is on meta"):
        layer(input, (make_state(layer, 4)[0], make_state(layer, 4)[1].to("meta")))
    with pytest.raises(ValueError, match=r"recurrent_dropout must be from 0 to 1, but is 1\.5"):
        nn.GatedRNN(3, 4, recurrent_dropout=1.5)
    layer.bias_ih_l1 = None
    with pytest.raises(TypeError, match="bias_ih_l1 must be a tensor"):
        layer(input)
