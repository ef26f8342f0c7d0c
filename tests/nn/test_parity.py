"""The kernels against the float64 reference."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layers import (
    CELLS,
    assert_same,
    every_cell,
    make_input,
    make_layer,
    make_state,
    pack,
    random_like,
    with_gradients,
)

from pyopinion import nn
from pyopinion.diagnostics.parity import TOLERANCES, call_errors, relative_error
from pyopinion.diagnostics.report import instruction_set
from pyopinion.nn.backends import autograd
from pyopinion.nn.extension import native

KERNELS = native.instruction_sets() + (["cuda"] if torch.cuda.is_available() else [])


@pytest.fixture(params=KERNELS)
def kernels(request):
    """The device, with each instruction set in turn."""
    if request.param == "cuda":
        yield "cuda"
    else:
        with instruction_set(request.param):
            yield "cpu"


def assert_parity(layer, call):
    errors = call_errors(layer, layer.with_mask(call))
    limit = TOLERANCES[call.input.dtype]
    assert {name: error for name, error in errors.items() if not error <= limit} == {}


def padded_call(layer, lengths):
    input = make_input(layer, max(lengths), len(lengths))
    return layer.describe_call(input, make_state(layer, len(lengths)), lengths)


@every_cell
@pytest.mark.parametrize("hidden", [1, 21, 25, 77, 100, 257])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_awkward_sizes(kernels, cell, hidden, dtype):
    layer = make_layer(cell, kernels, 19, hidden, dtype=dtype)
    assert_parity(layer, padded_call(layer, [7, 0, 1, 9, 3, 9, 2, 5, 4]))


@every_cell
@pytest.mark.parametrize("lengths", [[1], [1, 1], [2, 1, 0], [3, 3, 2, 1, 1], [12]])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_calls_too_short_to_pack_weights(kernels, cell, lengths, dtype):
    layer = make_layer(cell, kernels, 35, 21, dtype=dtype)
    assert_parity(layer, padded_call(layer, lengths))


@pytest.mark.parametrize("cell", ["relu", "lstm", "gru"])
@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.parametrize(
    ("sharing", "features", "hidden", "lengths"),
    [
        ("parts", 9, 13, [index % 17 for index in range(300)]),
        ("tiles", 200, 63, [1 + index % 2 for index in range(24)]),
        ("projection", 600, 12, [330]),
        ("units", 20, 530, [9, 0, 4]),
    ],
)
def test_every_way_of_sharing_threads(
    set_threads, cell, threads, sharing, features, hidden, lengths
):
    set_threads(threads)
    layer = make_layer(
        cell,
        "cpu",
        features,
        hidden,
        bidirectional=sharing in ("parts", "tiles"),
        recurrent_dropout=0.2,
    )
    call = padded_call(layer, lengths)
    assert native.plan(call, threads) == (threads, sharing)
    assert_parity(layer, call)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("lengths", [[3], [1] * 40, [2] * 70, [40, 3]])
def test_every_way_of_packing_wide_weights(set_threads, threads, lengths):
    """In place, a block at a time and whole. With 3 threads the directions share units in turn."""
    set_threads(threads)
    layer = make_layer("gru", "cpu", 530, 270, 3, bidirectional=True)
    assert_parity(layer, padded_call(layer, lengths))


@every_cell
@pytest.mark.parametrize("threads", [(3, 1), (1, 3), (2, 3)])
def test_threads_may_change_between_forward_and_backward(set_threads, cell, threads):
    layer = make_layer(cell, hidden=13)
    input = pack(make_input(layer, 16, 300), [1 + index % 16 for index in range(300)])
    set_threads(threads[0])
    results = layer(input)
    set_threads(threads[1])
    leaves = [input, *layer.parameters()]
    assert_same(with_gradients(results, leaves), with_gradients(layer(input), leaves))


@settings(max_examples=120)
@given(
    cell=st.sampled_from(CELLS),
    sizes=st.tuples(st.integers(1, 40), st.integers(1, 70), st.integers(1, 4)),
    lengths=st.lists(st.integers(0, 12), min_size=1, max_size=20),
    form=st.sampled_from(["dense", "padded", "packed", "concatenated", "projected"]),
    options=st.fixed_dictionaries(
        {
            "bias": st.booleans(),
            "bidirectional": st.booleans(),
            "recurrent_dropout": st.sampled_from([0, 0.3]),
        }
    ),
    with_state=st.booleans(),
)
def test_random_calls(device, cell, sizes, lengths, form, options, with_state):
    layer = make_layer(cell, device, *sizes, **options)
    input = make_input(layer, max(1, *lengths), len(lengths))
    state = make_state(layer, len(lengths)) if with_state else None
    if form == "packed":
        input = pack(input, [max(1, length) for length in lengths])
    call = layer.describe_call(input, state, None if form in ("dense", "packed") else lengths)
    if form in ("concatenated", "projected"):
        rows = random_like(layer, sum(lengths), layer.input_size)
        projected = form == "projected"
        call = call._replace(input=layer.project(rows) if projected else rows, projected=projected)
    assert_parity(layer, call)


@every_cell
def test_gradcheck(device, cell):
    layer = make_layer(cell, device, 2, 2, recurrent_dropout=0.3)
    call = layer.with_mask(padded_call(layer, [3, 0, 2]))

    def run(*tensors):
        results = autograd.run(call.with_differentiable(tensors))
        return tuple(result for result in results if result is not None)

    assert torch.autograd.gradcheck(run, call.differentiable(), check_batched_grad=True)
    assert torch.autograd.gradgradcheck(run, call.differentiable(), fast_mode=True)


@pytest.mark.parametrize("shape", [(), (0,), (3,), (7, 11), (400,)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_project_is_the_first_input_product(kernels, set_threads, shape, dtype):
    set_threads(2)
    layer = make_layer("gru", kernels, 150, 37, dtype=dtype)
    vectors, weights = (
        random_like(layer, *shape, 150),
        [layer.weight_ih_l0, layer.weight_ih_l0_reverse],
    )
    results = []
    for product in (layer.project(vectors), vectors.double() @ torch.cat(weights).double().T):
        (slope,) = torch.autograd.grad(product.sin().sum(), vectors, create_graph=True)
        results.append(with_gradients([product, slope], vectors, weights))
    assert max(map(relative_error, *results)) <= TOLERANCES[dtype]


def test_gated_step_worked_out():
    layer = nn.GatedRNN(1, 1, bias=False, dtype=torch.float64)
    layer.weight_ih_l0.data = torch.tensor([[0.0], [1.0], [2.0]], dtype=torch.float64)
    layer.weight_hh_l0.data = torch.tensor([[0.0], [-2.0], [-2.0]], dtype=torch.float64)
    output, _ = layer(torch.ones(1, 1).double(), torch.full((1, 1), 0.5).double())
    # i = f = 1/2 and g = tanh(1), so h' = tanh(tanh(1) / 2 + 1 / 4).
    assert output.item() == pytest.approx(0.558600, abs=1e-6)


@pytest.mark.parametrize("name", native.instruction_sets())
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_activations_are_within_four_last_places(name, dtype):
    magnitudes = torch.cat([torch.logspace(-30, 0, 3000), torch.linspace(0.01, 80, 9000)]).to(dtype)
    values = torch.cat([magnitudes, -magnitudes])
    zeros, ones = torch.zeros_like(values), torch.ones(1, len(values), 1, dtype=dtype)
    lengths = [1] * len(values)
    tanh, lstm = (
        make_layer(cell, "cpu", 1, 1, 1, bidirectional=False, bias=False, dtype=dtype)
        for cell in ("tanh", "lstm")
    )
    with instruction_set(name):
        squashed = tanh.concatenated(values[:, None], lengths, projected=True)[0]
        # With g = tanh(0), the new c is the forget gate times 1.
        terms = torch.stack([zeros, values, zeros, zeros], 1)
        gate = lstm.concatenated(terms, lengths, (ones * 0, ones), projected=True)[1][1]
    for actual, exact in ((squashed, values.double().tanh()), (gate, values.double().sigmoid())):
        assert ((actual.flatten() - exact) / exact).abs().max() <= 4 * torch.finfo(dtype).eps


@every_cell
def test_bits_repeat(kernels, cell):
    layer = make_layer(cell, kernels, 30, 40, dtype=torch.float32)
    input, lengths = make_input(layer, 9, 250), torch.randint(10, (250,))

    def run():
        output, _ = layer(input, lengths=lengths)
        return [output, *torch.autograd.grad(output.square().sum(), [input, *layer.parameters()])]

    assert all(map(torch.equal, run(), run()))
