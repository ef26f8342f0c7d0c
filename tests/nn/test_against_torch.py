"""The modules against torch.nn's: construction, results and mistakes."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layers import (
    TORCH_CELLS,
    assert_same,
    make_input,
    make_layer,
    make_state,
    pack,
    random_like,
    tensors_in,
    torch_cells,
    with_gradients,
)
from mistakes import MISTAKES
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

import pyopinion
from pyopinion import nn
from pyopinion.nn import proj_size
from pyopinion.nn.conversion import torch_twin

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RNN", (3, 5)),
        ("RNN", (3, 5, 2, "relu", False, True, 0.5, True)),
        ("LSTM", (3, 5, 2, True, True, 0.1, True, 2)),
        ("GRU", (3, 5, 3, True, False, 0.0, True)),
    ],
)
def test_same_seed_gives_torchs_module(name, arguments):
    modules = []
    for library in (nn, torch.nn):
        torch.manual_seed(3)
        modules.append(getattr(library, name)(*arguments))
    ours, theirs = modules
    assert repr(ours) == repr(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert all(map(torch.equal, ours.parameters(), theirs.parameters()))
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())


def test_gated_has_the_parameters_of_a_gru():
    shapes = [
        {
            name: weight.shape
            for name, weight in kind(3, 5, 2, bidirectional=True).named_parameters()
        }
        for kind in (nn.GatedRNN, torch.nn.GRU)
    ]
    assert shapes[0] == shapes[1]


def assert_matches_twin(layer, input, state, leaf):
    twin = torch_twin(layer)
    ours, theirs = layer(input, state), twin(input, state)
    assert [type(part) for part in ours] == [type(part) for part in theirs]
    if isinstance(input, PackedSequence):
        torch.testing.assert_close(ours[0][1:], theirs[0][1:])
    assert_same(
        with_gradients(ours, leaf, state, *layer.parameters()),
        with_gradients(theirs, leaf, state, *twin.parameters()),
    )


@settings(max_examples=150)
@given(
    cell=st.sampled_from(TORCH_CELLS),
    sizes=st.tuples(st.integers(1, 20), st.integers(2, 40), st.integers(1, 3)),
    lengths=st.lists(st.integers(1, 8), min_size=1, max_size=9),
    form=st.sampled_from(["dense", "unbatched", "sorted", "unsorted"]),
    options=st.fixed_dictionaries(
        dict.fromkeys(["bias", "bidirectional", "batch_first"], st.booleans())
    ),
    with_state=st.booleans(),
    projects=st.booleans(),
)
def test_random_configurations(device, cell, sizes, lengths, form, options, with_state, projects):
    if cell == "lstm" and projects:
        options = {**options, "proj_size": sizes[1] // 2}
    layer = make_layer(cell, device, *sizes, **options)
    batch = () if form == "unbatched" else (len(lengths),)
    input = leaf = (
        make_input(layer, max(lengths), *batch) if batch else random_like(layer, 5, sizes[0])
    )
    if form in ("sorted", "unsorted"):
        lengths = sorted(lengths, reverse=True) if form == "sorted" else lengths
        input = pack(leaf, lengths, batch_first=layer.batch_first, enforce_sorted=form == "sorted")
    assert_matches_twin(layer, input, make_state(layer, *batch) if with_state else None, leaf)


@pytest.mark.parametrize("hidden", [1, 21, 25, 77, 100, 257])
@pytest.mark.parametrize("cell", ["relu", "tanh"])
def test_elman_at_awkward_sizes(device, cell, hidden):
    layer = make_layer(cell, device, 19, hidden)
    input = make_input(layer)
    assert_matches_twin(layer, pack(input), make_state(layer, 4), input)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_proj_size_with_lengths_and_concatenated_rows(device, bidirectional):
    layer = make_layer("lstm", device, hidden=5, proj_size=2, bidirectional=bidirectional)
    input, state, lengths = make_input(layer), make_state(layer, 4), [5, 2, 6, 0]
    output, final = layer(input, state, lengths=lengths)
    packed, expected = torch_twin(layer)(
        pack(input[:, :3], lengths[:3]), tuple(s[:, :3] for s in state)
    )
    assert_same(output[:, :3], pad_packed_sequence(packed)[0])
    assert_same([s[:, :3] for s in final], expected)
    assert_same([s[:, 3] for s in final], [s[:, 3] for s in state])

    rows, wanted = (torch.cat([t[:n, b] for b, n in enumerate(lengths)]) for t in (input, output))
    assert_same(layer.concatenated(rows, lengths, state), (wanted, final))
    assert_same(
        layer.concatenated(layer.project(rows), lengths, state, projected=True), (wanted, final)
    )


@pytest.mark.parametrize("packed", [False, True])
def test_wide_proj_size_runs_on_torch_with_our_autograd(device, packed):
    layer = make_layer("lstm", device, 2, proj_size._FOLDING_HIDDEN + 1, proj_size=2)
    leaf = make_input(layer)
    input = pack(leaf) if packed else leaf
    assert pyopinion.explain(layer, input).startswith("torch's own kernel: folding")
    assert_matches_twin(layer, input, make_state(layer, 4), leaf)

    def penalty_gradients(module):
        output = tensors_in(module(input))[0].mul_(2)
        (first,) = torch.autograd.grad(output.sin().sum(), leaf, create_graph=True)
        return torch.autograd.grad(
            first.square().sum(), list(module.parameters()), retain_graph=True
        )

    ours = penalty_gradients(layer)
    with torch.backends.cudnn.flags(enabled=False):
        assert_same(ours, penalty_gradients(torch_twin(layer)))


@torch_cells
def test_dropout_between_layers_draws_torchs_masks(cell):
    layer = make_layer(cell, layers=3, dropout=0.4)
    input = make_input(layer)
    results = []
    for module in (layer, torch_twin(layer)):
        torch.manual_seed(5)
        results.append(with_gradients(module(input), input))
    assert_same(*results)
    assert not torch.allclose(results[0][0], layer.eval()(input)[0])


def test_batch_first_output_has_torchs_strides():
    layer = make_layer("gru", batch_first=True)
    input = make_input(layer)
    assert layer(input)[0].stride() == torch_twin(layer)(input)[0].stride()


def raised_by(action):
    with pytest.raises(Exception) as caught:
        action()
    return caught.type


@pytest.mark.parametrize("name", ["RNN", "LSTM", "GRU"])
@pytest.mark.parametrize(
    "options",
    [{"dropout": 2}, {"hidden_size": 0}, {"hidden_size": 2.5}, {"num_layers": 0}, {"proj_size": 9}],
)
def test_same_exception_for_a_bad_constructor(name, options):
    options = {"input_size": 3, "hidden_size": 4, **options}
    expected = raised_by(lambda: getattr(torch.nn, name)(**options))
    assert raised_by(lambda: getattr(nn, name)(**options)) is expected


@torch_cells
@pytest.mark.parametrize("mistake", MISTAKES)
def test_same_exception_for_a_bad_call(cell, mistake):
    layer = make_layer(cell)
    arguments = MISTAKES[mistake](layer, make_input(layer))
    assert raised_by(lambda: layer(*arguments)) is raised_by(lambda: torch_twin(layer)(*arguments))
