"""`resets=` against a loop that zeroes the state itself."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layers import (
    CELLS,
    assert_same,
    by_reference,
    has_pair,
    make_input,
    make_layer,
    make_state,
    pack,
    tensors_in,
    with_gradients,
)
from torch.nn.utils.rnn import pad_packed_sequence


def by_steps(layer, input, state, lengths, resets):
    """Time-major."""
    outputs, state = [], tensors_in(state)
    for step, (values, reset) in enumerate(zip(input, resets, strict=True)):
        real = (step < torch.tensor(lengths)).to(input.device)[:, None]
        start = [part * ~reset[:, None] for part in state]
        output, after = layer(values[None], tuple(start) if has_pair(layer) else start[0])
        state = [torch.where(real, *parts) for parts in zip(tensors_in(after), state, strict=True)]
        outputs.append(output[0] * real)
    return torch.stack(outputs), state


@settings(max_examples=120)
@given(
    cell=st.sampled_from(CELLS),
    lengths=st.lists(st.integers(0, 6), min_size=1, max_size=5),
    share=st.sampled_from([0, 0.3, 1]),
    form=st.sampled_from(["dense", "lengths", "batch first", "packed", "unbatched"]),
    projects=st.booleans(),
)
def test_resets_match_the_loop(device, cell, lengths, share, form, projects):
    options = {"proj_size": 2} if projects and cell == "lstm" else {}
    layer = make_layer(cell, device, bidirectional=False, **options)
    lengths = {
        "dense": [6] * len(lengths),
        "packed": [max(1, length) for length in lengths],
        "unbatched": lengths[:1],
    }.get(form, lengths)
    input, state = make_input(layer, 6, len(lengths)), make_state(layer, len(lengths))
    resets = (torch.rand(6, len(lengths)) < share).to(device)
    expected = by_steps(layer, input, state, lengths, resets)
    if form == "packed":
        output, final = layer(pack(input, lengths), state, resets=pack(resets, lengths))
        output = pad_packed_sequence(output, total_length=6)[0]
    elif form == "batch first":
        layer.batch_first = True
        output, final = layer(input.transpose(0, 1), state, lengths=lengths, resets=resets.T)
        output = output.transpose(0, 1)
    elif form == "unbatched":
        alone = tuple(part[:, 0] for part in state) if has_pair(layer) else state[:, 0]
        results = layer(input[:, 0], alone, lengths=lengths[0], resets=resets[:, 0])
        output, *final = (tensor[:, None] for tensor in tensors_in(results))
    else:
        output, final = layer(
            input, state, lengths=None if form == "dense" else lengths, resets=resets
        )
    leaves = [input, state, *layer.parameters()]
    assert_same(with_gradients((output, final), leaves), with_gradients(expected, leaves))


@pytest.mark.parametrize("cell", CELLS)
def test_nothing_crosses_a_reset_and_dropout_keeps_its_mask(device, cell):
    layer = make_layer(cell, device, bidirectional=False, recurrent_dropout=0.3)
    input, resets = make_input(layer), torch.zeros(6, 4, dtype=torch.bool, device=device)
    resets[3] = True
    torch.manual_seed(1)
    expected = by_reference(layer, input[3:])[0]
    input.data[:3] = torch.nan
    torch.manual_seed(1)
    output = layer(input, resets=resets)[0][3:]
    assert_same(output, expected)
    assert_same(*(with_gradients(each, input)[1][3:] for each in (output, expected)))


def test_resets_compile_to_one_graph_and_differentiate_twice(device):
    torch.compiler.reset()
    layer = make_layer("lstm", device, bidirectional=False)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for stance, steps, batch in (("default", 7, 5), ("fail_on_recompile", 9, 6)):
        input, resets = make_input(layer, steps, batch), (torch.rand(steps, batch) < 0.3).to(device)
        with torch.compiler.set_stance(stance):
            runs = [module(input, resets=resets) for module in (compiled, layer)]
        assert_same(*(with_gradients(run, input, retain_graph=False) for run in runs))
    assert torch.autograd.gradgradcheck(
        lambda values: layer(values, resets=resets)[0], input, fast_mode=True
    )


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", ["lengths", "resets"])
def test_arrays_may_be_refilled_before_backward(compiled, name):
    layer = make_layer("gru", bidirectional=False)
    input, lengths, resets = make_input(layer), np.array([5, 2, 6, 1]), np.eye(6, 4, dtype=bool)
    marks = {name: torch.from_numpy({"lengths": lengths, "resets": resets}[name])}
    expected = with_gradients(layer(input, **marks), input)
    module = torch.compile(layer, fullgraph=True) if compiled else layer
    results = module(input, **marks)
    lengths[:], resets[:] = [1, 6, 2, 5], False
    assert_same(with_gradients(results, input, retain_graph=False), expected)


@pytest.mark.parametrize(
    ("options", "resets", "error", "message"),
    [
        ({}, torch.ones(6, 4, dtype=torch.bool), ValueError, "bidirectional"),
        ({"bidirectional": False}, torch.ones(6, 4), TypeError, "torch.bool, but is torch.float32"),
        ({"bidirectional": False}, torch.ones(4, 6).bool(), ValueError, r"\[6, 4\], but has shape"),
    ],
)
def test_bad_resets(options, resets, error, message):
    layer = make_layer("gru", **options)
    with pytest.raises(error, match=message):
        layer(make_input(layer), resets=resets)
