"""The one-step modules, and loops over single steps."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from layers import assert_same, loss_of, make_layer, tensors_in, with_gradients
from torch.utils.checkpoint import checkpoint

from pyopinion import nn
from pyopinion.nn.backends import loops

KINDS = {
    "relu": lambda library: partial(library.RNNCell, nonlinearity="relu"),
    "tanh": lambda library: library.RNNCell,
    "lstm": lambda library: library.LSTMCell,
    "gru": lambda library: library.GRUCell,
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def pair(kind, device="cpu", **options):
    """Ours and torch's, from one seed."""
    modules = []
    for library in (nn, torch.nn):
        torch.manual_seed(3)
        modules.append(KINDS[kind](library)(3, 5, **options).to(device, torch.float64))
    return modules


def unroll(cell, inputs, state=None):
    states = []
    for input in inputs:
        state = cell(input, state)
        states.append(state)
    return states


def draw(*shape, device="cpu"):
    return torch.randn(shape, dtype=torch.float64).to(device).requires_grad_()


@every_kind
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("batch", [(), (0,), (4,), (100,)])
def test_a_loop_matches_torchs(device, kind, bias, batch):
    ours, theirs = pair(kind, device, bias=bias)
    assert repr(ours) == repr(theirs) and isinstance(ours, type(theirs))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    inputs = draw(6, *batch, 3, device=device)
    assert_same(
        *(with_gradients(unroll(m, inputs), inputs, *m.parameters()) for m in (ours, theirs))
    )
    with torch.no_grad():
        assert_same(unroll(ours, inputs), unroll(theirs, inputs))


@pytest.mark.parametrize("autocast", [False, True])
def test_the_gated_cell_is_a_step_of_the_gated_layer(device, autocast):
    cell, layer = nn.GatedCell(3, 5).to(device), nn.GatedRNN(3, 5).to(device)
    layer.load_state_dict({f"{name}_l0": weight for name, weight in cell.state_dict().items()})
    inputs = draw(6, 4, 3, device=device).float()
    with torch.autocast(device, torch.float16, enabled=autocast):
        stepped, whole = torch.stack(unroll(cell, inputs)), layer(inputs)[0]
    assert_same(
        with_gradients(stepped, *cell.parameters()),
        with_gradients(whole, *layer.parameters()),
        2e-2 if autocast else 1e-5,
    )
    with pytest.raises(RuntimeError, match="must be input_size, 3, but is 2"):
        cell(inputs[0, :, :2])


def by_partial_passes(cell, inputs):
    loss, weights = loss_of(unroll(cell, inputs)), list(cell.parameters())
    d_inputs = torch.autograd.grad(loss, inputs, retain_graph=True)
    one = torch.autograd.grad(loss, weights[1], retain_graph=True)
    loss.backward(retain_graph=True)
    loss.backward()
    return d_inputs, one, [weight.grad for weight in weights]


def by_two_losses(cell, inputs):
    first, second = (loss_of(unroll(cell, part)[-1]) for part in inputs.chunk(2))
    return [torch.autograd.grad(loss, list(cell.parameters())) for loss in (second, first)]


def by_second_derivatives(cell, inputs):
    leaves = [inputs, *cell.parameters()]
    first = torch.autograd.grad(loss_of(unroll(cell, inputs)), leaves, create_graph=True)
    return with_gradients(first, leaves)


def by_checkpoints(cell, inputs):
    def part(values):
        return tensors_in(unroll(cell, values)[-1])[0]

    halves = [checkpoint(part, inputs[:3], use_reentrant=flag) for flag in (True, False)]
    loss_of([halves, unroll(cell, inputs[3:])]).backward()
    return [weight.grad for weight in cell.parameters()]


def by_shrinking_batches_edited_in_place(cell, inputs):
    states = [cell(input[: 4 - step // 2]) for step, input in enumerate(inputs)]
    edited = [tensors_in(state)[-1].clone().mul_(2) for state in states]
    return with_gradients(edited, *cell.parameters())


def by_training(cell, inputs):
    optimiser, kept = torch.optim.SGD(cell.parameters(), 0.01), []
    for update in range(4):
        cell.weight_ih.requires_grad_(update != 2)
        kept.append(loss_of(unroll(cell, inputs)))
        optimiser.zero_grad()
        kept[-1].backward()
        optimiser.step()
    return list(cell.parameters())


def by_a_jacobian(cell, inputs):
    def run(values):
        return tensors_in(unroll(cell, values)[-1])[0]

    return torch.autograd.functional.jacobian(run, inputs, vectorize=True), torch.func.jacrev(run)(
        inputs
    )


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize("rows", [8, 1024])
@pytest.mark.parametrize(
    "way",
    [
        by_partial_passes,
        by_two_losses,
        by_second_derivatives,
        by_checkpoints,
        by_shrinking_batches_edited_in_place,
        by_training,
        by_a_jacobian,
    ],
)
def test_gradients_that_wait_for_the_loop_are_torchs(monkeypatch, kind, rows, way):
    monkeypatch.setattr(loops, "_ROWS_AT_ONCE", rows)
    inputs = draw(6, 4, 3)
    assert_same(*(way(module, inputs) for module in pair(kind)))


def test_a_weights_hook_sees_the_whole_gradient_once():
    cell, seen = pair("lstm")[0], []
    cell.weight_hh.register_hook(seen.append)
    loss_of(unroll(cell, draw(6, 4, 3))).backward()
    assert_same(seen, [cell.weight_hh.grad], 0)


def test_a_loop_keeps_nothing_alive():
    gc.disable()
    try:
        cell = pair("gru")[0]
        weight, states = weakref.ref(cell.weight_hh), unroll(cell, draw(6, 4, 3))
        del cell, states
        assert weight() is None and not loops._open
    finally:
        gc.enable()


@pytest.mark.parametrize("cell", list(nn.CELLS))
def test_a_layer_called_a_step_at_a_time(device, cell):
    layer = make_layer(cell, device, bidirectional=False)
    inputs, state, outputs = draw(6, 4, 3, device=device), None, []
    for input in inputs.split(1):
        output, state = layer(input, state)
        outputs.append(output)
    assert_same(
        with_gradients((torch.cat(outputs), state), inputs, *layer.parameters()),
        with_gradients(layer(inputs), inputs, *layer.parameters()),
    )


@every_kind
@pytest.mark.parametrize("shapes", [[(1, 4, 3)], [(4, 2)], [(4, 3), (3, 5)], [(4, 3), (4, 6)]])
def test_mistakes_get_torchs_errors(kind, shapes):
    input, *state = (draw(*shape) for shape in shapes)
    hx = [tuple(state * 2)] if kind == "lstm" and state else state
    errors = []
    for module in pair(kind):
        with pytest.raises((RuntimeError, ValueError)) as caught:
            module(input, *hx)
        errors.append(repr(caught.value))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GatedCell])
def test_a_cell_compiles_whole(kind):
    cell, inputs = kind(3, 5).double(), draw(2, 4, 3)
    compiled = torch.compile(partial(unroll, cell), backend="aot_eager", fullgraph=True)
    runs = (compiled(inputs), unroll(cell, inputs))
    assert_same(*(with_gradients(run, inputs, retain_graph=False) for run in runs))


def test_threads_that_share_a_cell_get_their_own_gradients(monkeypatch):
    """Both threads are made to meet where a loop's node is created."""
    cell, both, gather = pair("lstm")[0], threading.Barrier(2, timeout=60), loops._Gather.apply
    inputs = draw(2, 6, 4, 3).unbind(0)

    def run(values):
        return torch.autograd.grad(loss_of(unroll(cell, values)), list(cell.parameters()))

    def meeting(*arguments):
        both.wait()
        return gather(*arguments)

    expected = list(map(run, inputs))
    monkeypatch.setattr(loops._Gather, "apply", meeting)
    with ThreadPoolExecutor(2) as pool:
        assert_same(list(pool.map(run, inputs)), expected)
