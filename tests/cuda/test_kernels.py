"""Every kernel against the float64 reference: under the emulator, and on a GPU if there is one."""

import random

import pytest
import torch
from cuda_cases import FORMATS_OF, FORMS, call_for, excess_errors, layer_for, running
from cuda_host import forget_devices
from layers import CELLS, every_cell, with_gradients

from pyopinion.nn.backends import autograd
from pyopinion.nn.backends.cuda.shapes import (
    CLUSTER,
    FMA,
    STEPWISE,
    TENSOR_CORES,
    THIN,
    Format,
)
from pyopinion.nn.cells import CELL_BY_NAME

every_kind = pytest.mark.parametrize(
    ("kind", "format"),
    [
        (FMA, Format.FLOAT32),
        (TENSOR_CORES, Format.FLOAT16),
        (THIN, Format.FLOAT16),
        (CLUSTER, Format.FLOAT16),
        (STEPWISE, Format.FLOAT32),
    ],
)

# A size for each width that a kind is compiled for: the widest, and ones that leave padding.
# First for cells of one gate, and then for the others.
SIZES = {
    FMA: ([1, 21, 25, 64, 77, 100, 200, 256], [1, 25, 50, 77, 128]),
    TENSOR_CORES: ([2, 50, 100, 256], [2, 50, 128]),
    THIN: ([77, 256], [21, 128]),
    CLUSTER: ([301], [77, 257]),
    STEPWISE: ([1, 257], [21, 77]),
}


INSTANTIATIONS = [
    pytest.param(kind, cell, format, hidden, id=f"{kind}-{cell}-{format.name}-{hidden}")
    for kind, formats in FORMATS_OF.items()
    for cell in CELLS
    for format in formats
    for hidden in SIZES[kind][CELL_BY_NAME[cell].gates > 1]
]


@pytest.mark.parametrize(("kind", "cell", "format", "hidden"), INSTANTIATIONS)
def test_every_instantiation(target, kind, cell, format, hidden):
    layer = layer_for(cell, target, format, hidden, recurrent_dropout=0.2)
    call = call_for(layer, [3, 0, 1, 2, 3] if kind in (TENSOR_CORES, STEPWISE) else [3, 0, 1])
    with running(kind, format):
        assert excess_errors(layer, call, format) == {}


@pytest.mark.parametrize(
    ("cell", "format", "hidden"),
    [
        ("lstm", Format.BFLOAT16, 512),
        ("gru", Format.FLOAT16, 256),
        ("gated", Format.TF32, 256),
        ("lstm", Format.FLOAT32, 256),
        ("lstm", Format.FLOAT32, 512),
    ],
)
def test_full_clusters(target, cell, format, hidden):
    layer = layer_for(cell, target, format, hidden, bidirectional=False)
    with running(CLUSTER, format):
        assert excess_errors(layer, call_for(layer, [3, 3, 2, 1, 3, 0, 2, 3]), format) == {}


@pytest.mark.parametrize("format", [Format.FLOAT32, Format.FLOAT16])
def test_bits_do_not_depend_on_how_clusters_share_the_batch(emulator, format):
    layer = layer_for("gru", "cpu", format, 40, bidirectional=False)
    call = call_for(layer, [3, 1, 2, 0, 3, 2, 1, 3, 2, 2, 1, 3, 3, 1, 2, 3])
    results = []
    for emulator.multiprocessors in (2, 6, 132):  # so tiles of 8, 6 and 1
        forget_devices()
        with running(CLUSTER, format):
            assert excess_errors(layer, call, format) == {}
            results.append(with_gradients(autograd.run(call), call.differentiable()))
    assert all(all(map(torch.equal, other, results[0])) for other in results[1:])


@every_kind
@every_cell
@pytest.mark.parametrize("form", ["dense", "padded", "device lengths", "packed"])
def test_resets(target, kind, format, cell, form):
    layer = layer_for(cell, target, format, 6, 2, bidirectional=False, recurrent_dropout=0.3)
    call = call_for(layer, [11, 0, 4], form)
    resets = torch.rand(call.input.shape[:-1]) < 0.3
    resets.view(-1)[[0, -1]] = True  # which cuts off an initial state
    with running(kind, format):
        assert excess_errors(layer, call._replace(resets=resets.to(target)), format) == {}


@every_kind
@every_cell
def test_nan_does_not_cross_a_reset(target, kind, format, cell):
    layer = layer_for(cell, target, format, 6, bidirectional=False)
    input = call_for(layer, [4], "dense").input
    resets = torch.tensor([[False], [False], [True], [False]], device=target)
    with running(kind, format):
        output, _ = layer(input, resets=resets)
        d_output = torch.ones_like(output)
        d_output[3] = torch.nan
        assert torch.autograd.grad(output, input, d_output)[0][:2].isfinite().all()
        input.data[0] = torch.nan
        assert torch.equal(layer(input, resets=resets)[0][2:], output[2:])


@every_kind
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_every_form_of_a_stack(target, kind, format, form, cell):
    layer = layer_for(cell, target, format, 6, layers=3, recurrent_dropout=0.3)
    call = call_for(layer, [4, 0, 1, 5, 3, 5, 2, 1, 4, 2], form)
    with running(kind, format):
        assert excess_errors(layer, call, format) == {}


@pytest.mark.parametrize("kind", FORMATS_OF)
@pytest.mark.parametrize("seed", range(25))
def test_random_calls(target, kind, seed):
    draw = random.Random(f"{kind} {seed}")
    cell, format, form = map(draw.choice, (CELLS, FORMATS_OF[kind], FORMS))
    hidden = draw.randrange(4, 40, 2 if kind == TENSOR_CORES else 1)
    lengths = [draw.randint(0, 11) for _ in range(draw.randint(1, 10))]
    bias, bidirectional, with_state = (draw.random() < 0.6 for _ in range(3))
    options = {
        "bias": bias or CELL_BY_NAME[cell].has_kink,
        "bidirectional": bidirectional,
    }  # see layer_for
    layer = layer_for(
        cell, target, format, hidden, draw.randint(1, 2), draw.randint(2, 9), **options
    )
    with running(kind, format):
        assert excess_errors(layer, call_for(layer, lengths, form, with_state), format) == {}


@every_kind
@pytest.mark.parametrize("form", ["packed", "device lengths"])
def test_many_tiles(target, kind, format, form):
    layer = layer_for("gated", target, format, 18)
    call = call_for(layer, torch.randint(5, (71,)).tolist(), form)
    with running(kind, format):
        assert excess_errors(layer, call, format) == {}


@every_kind
def test_many_more_steps_than_the_queues_hold(target, kind, format):
    layer = layer_for("lstm", target, format, 4)
    with running(kind, format):
        assert excess_errors(layer, call_for(layer, [70, 41], "packed"), format) == {}


@pytest.mark.parametrize("format", [Format.FLOAT32, Format.FLOAT16, Format.FLOAT64])
def test_stepwise_with_more_chunks_than_its_queues_hold(target, format):
    layer = layer_for("lstm", target, format, 300, bidirectional=False)
    with running(STEPWISE, format):
        assert excess_errors(layer, call_for(layer, [2, 1]), format) == {}


@every_kind
@every_cell
def test_bits_do_not_depend_on_the_order_of_threads(emulator, kind, format, cell):
    layer = layer_for(cell, "cpu", format, 40)
    call = call_for(layer, [3, 4, 0, 2, 4, 1, 3, 3, 2])
    results = []
    for emulator.order in range(4):
        with running(kind, format):
            results.append(with_gradients(autograd.run(call), call.differentiable()))
    assert not any(tensor.isnan().any() for tensor in results[0])
    assert all(all(map(torch.equal, other, results[0])) for other in results[1:])


@every_kind
@every_cell
def test_nan_stays_in_its_sequence(target, kind, format, cell):
    layer = layer_for(cell, target, format, 6, bidirectional=False)
    input = call_for(layer, [4, 4, 4], "dense").input
    input.data[1, 1] = torch.nan
    with running(kind, format):
        output, _ = layer(input)
    expected = torch.zeros(4, 3, 6, dtype=torch.bool)
    expected[1:, 1] = True
    assert torch.equal(output.isnan().cpu(), expected)


def test_activations_keep_their_stated_bounds(target):
    magnitudes = torch.cat([torch.logspace(-30, 0, 500), torch.linspace(0.01, 12, 2059)])
    magnitudes = torch.cat([magnitudes, torch.tensor([torch.inf])])
    values = torch.cat([magnitudes, -magnitudes]).view(-1, 32).to(target)
    lengths, zeros, ones = [1] * len(values), torch.zeros_like(values), torch.ones_like(values)
    tanh, lstm = (
        layer_for(cell, target, Format.FLOAT32, 32, bidirectional=False, bias=False)
        for cell in ("tanh", "lstm")
    )
    with running(FMA):
        squashed = tanh.concatenated(values, lengths, projected=True)[0]
        # With g = tanh(0), the new c is the forget gate times 1.
        terms = torch.cat([zeros, values, zeros, zeros], 1)
        gate = lstm.concatenated(terms, lengths, (zeros[None], ones[None]), projected=True)[1][1]
    assert (squashed / values.double().tanh() - 1).abs().max() <= 2e-6
    assert (gate[0] - values.double().sigmoid()).abs().max() <= 3e-7
