"""The modules among torch's other tools."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from layers import (
    CELLS,
    LENGTHS,
    assert_same,
    by_reference,
    every_cell,
    loss_of,
    make_input,
    make_layer,
    pack,
    tensors_in,
    with_gradients,
)
from torch.nn.utils import parametrizations, prune

import pyopinion
from pyopinion import nn
from pyopinion.nn.backends import cpu as cpu_backend
from pyopinion.nn.backends import fused
from pyopinion.nn.conversion import torch_twin


@every_cell
def test_weight_edits_take_effect_at_once(device, cell):
    layer = make_layer(cell, device)
    input = make_input(layer, 9, 9)
    before = layer(input)[0]
    layer.weight_hh_l0.data.mul_(2)
    if device == "cpu":
        layer.weight_ih_l1.detach().numpy()[:] += 0.5
    assert not torch.allclose(layer(input)[0], before)
    assert_same(layer(input), by_reference(layer, input))


def drop_weights(layer, name):
    layer.raw = layer._parameters.pop(name)
    layer.register_forward_pre_hook(
        lambda module, _: setattr(module, name, torch.nn.functional.dropout(module.raw, 0.1))
    )


REWRITES = {
    "weight_norm": parametrizations.weight_norm,
    "hooked weight_norm": torch.nn.utils.weight_norm,
    "orthogonal": parametrizations.orthogonal,
    "pruning": lambda layer, name: prune.l1_unstructured(layer, name, 0.3),
    "weight dropout": drop_weights,
}


@every_cell
@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_rewritten_weights_train(device, cell, rewrite):
    layer = make_layer(cell, device, hidden=8, layers=1)
    REWRITES[rewrite](layer, "weight_hh_l0")
    input, optimizer, losses = make_input(layer), torch.optim.Adam(layer.parameters(), 0.02), []
    for _ in range(12):
        optimizer.zero_grad()
        loss = (layer(input)[0] - 0.3).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert all(weight.grad.any() for weight in layer.parameters())
    assert losses[-1] < 0.7 * losses[0]


@every_cell
def test_deepcopy_and_pickle(device, cell):
    layer = make_layer(cell, device, recurrent_dropout=0.25).eval()
    input = make_input(layer)
    for duplicate in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert repr(duplicate) == repr(layer)
        assert_same(duplicate(input), layer(input))
        duplicate.weight_hh_l0.data.zero_()
        assert layer.weight_hh_l0.all()


@every_cell
def test_meta_device(cell):
    layer = make_layer(cell, "meta")
    results = with_gradients(layer(make_input(layer), lengths=LENGTHS), layer.weight_hh_l0)
    assert all(tensor.is_meta for tensor in results)
    assert (results[0].shape, results[1].shape) == ((6, 4, 8), (4, 4, 4))
    layer.to_empty(device="cpu").reset_parameters()
    input = make_input(layer)
    assert_same(layer(input), by_reference(layer, input))


@every_cell
def test_calls_from_several_threads(device, cell):
    layer = make_layer(cell, device, 20, 30)
    inputs = [make_input(layer, 8, batch) for batch in range(1, 48, 4)]

    def run(input):
        return with_gradients(layer(input), input, layer.weight_hh_l0)

    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(run, inputs)), list(map(run, inputs)))


def test_floating_point_mode_is_left_alone():
    layer = make_layer("lstm", features=30, hidden=60, dtype=torch.float32)
    loss_of(layer(make_input(layer, 9, 50))).backward()
    assert (torch.full((200_000,), 1e-30) * 1e-10).all()  # large enough for every thread
    assert sys.float_info.min / 2 > 0


def test_distributed_data_parallel(tmp_path):
    worker = Path(__file__).with_name("distributed_worker.py")
    ranks = [subprocess.Popen([sys.executable, worker, tmp_path, str(rank)]) for rank in range(2)]
    assert [rank.wait(120) for rank in ranks] == [0, 0]
    weights, input, averaged = torch.load(tmp_path / "result.pt")
    for cell in CELLS:
        layer = make_layer(cell)
        layer.load_state_dict(weights[cell])
        loss = layer(input)[0].square().mean()
        assert_same(averaged[cell], torch.autograd.grad(loss, list(layer.parameters())))


class Custom(torch.nn.GRU):
    pass


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = self.again = torch.nn.LSTM(3, 3)
        self.rest = torch.nn.ModuleList(
            [torch.nn.RNN(3, 3, nonlinearity="relu"), torch.nn.GRU(3, 3), Custom(3, 3)]
        )
        parametrizations.weight_norm(self.rest[1], "weight_hh_l0")

    def forward(self, values):
        for layer in (self.first, self.again, *self.rest):
            layer.flatten_parameters()
            values = layer(values)[0]
        return values


def test_accelerate_and_restore(device):
    model, input, calls = (
        Model().to(device, torch.float64),
        torch.randn(5, 2, 3).to(device, torch.float64),
        [],
    )
    model.first.register_forward_hook(lambda *_: calls.append(1))
    parameters, names = list(model.parameters()), list(model.state_dict())
    expected = with_gradients(model(input), parameters)
    model.rest[0].eval()

    assert pyopinion.accelerate(model) is model
    assert [isinstance(layer, nn.Recurrent) for layer in (model.first, *model.rest)] == [
        True,
        True,
        True,
        False,
    ]
    assert model.first is model.again
    assert (model.first.training, model.rest[0].training) == (True, False)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert list(model.state_dict()) == names
    assert_same(with_gradients(model(input), parameters), expected)
    assert len(calls) == 4

    pyopinion.restore(model)
    assert (type(model.first), type(model.rest[0])) == (torch.nn.LSTM, torch.nn.RNN)
    assert isinstance(model.rest[1], torch.nn.GRU)
    assert_same(model(input), expected[0])


def test_a_bare_layer_converts_and_gated_stays():
    assert isinstance(pyopinion.accelerate(torch.nn.GRU(3, 4)), nn.GRU)
    assert type(pyopinion.restore(nn.GatedRNN(3, 4))) is nn.GatedRNN
    with pytest.warns(UserWarning, match="ignore recurrent_dropout"):
        pyopinion.restore(nn.GRU(3, 4, recurrent_dropout=0.1))


def test_explain():
    layer = make_layer("lstm", proj_size=2, recurrent_dropout=0.5)
    input = pack(make_input(layer))
    generator = torch.get_rng_state()
    text = pyopinion.explain(layer, input)
    assert text.startswith("fused CPU scan") and text.endswith("proj_size is folded into the scan")
    assert torch.equal(torch.get_rng_state(), generator)
    assert "accelerate" in pyopinion.explain(torch.nn.GRU(3, 4), input)
    complex_layer = nn.RNN(3, 4, dtype=torch.complex64)
    assert "no kernels for torch.complex64" in pyopinion.explain(
        complex_layer, make_input(complex_layer)
    )


@pytest.mark.parametrize("cell", ["gated", "lstm"])
def test_unusable_kernels_warn_once_and_give_the_right_answer(monkeypatch, cell):
    layer = make_layer(cell)
    input = make_input(layer)
    expected = with_gradients(layer(input), input)
    monkeypatch.setattr(fused, "_warned", set())
    monkeypatch.setattr(cpu_backend, "unusable", lambda _: "the driver is too old")
    monkeypatch.setattr(cpu_backend, "forward", None)
    with pytest.warns(UserWarning, match="the driver is too old") as caught:
        for _ in range(2):
            assert_same(with_gradients(layer(input), input), expected)
    assert len(caught) == 1


class OutputOnly(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, input):
        return self.layer(input)[0]


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("cell", ["relu", "lstm", "gru"])
def test_torchscript(cell):
    layer = make_layer(cell)
    other = make_input(layer, 9, 2)
    expected = tensors_in(torch_twin(layer)(other))
    assert_same(torch.jit.script(OutputOnly(layer))(other), expected[0])
    assert_same(torch.jit.trace(layer, make_input(layer))(other), expected)


@pytest.mark.parametrize(
    "private", ["_C._are_functorch_transforms_active", "_C._len_torch_dispatch_stack"]
)
def test_a_torch_without_a_private_function_still_gets_right_answers(private):
    code = f"""
import torch
kept = torch.{private}
del torch.{private}
import pyopinion.nn
torch.{private} = kept
ours, theirs, input = pyopinion.nn.LSTM(3, 4), torch.nn.LSTM(3, 4), torch.randn(5, 2, 3)
theirs.load_state_dict(ours.state_dict())
torch.testing.assert_close(ours(input), theirs(input))
torch.testing.assert_close(torch.vmap(ours, 1)(input)[0], theirs(input)[0].transpose(0, 1))
print(pyopinion.explain(ours, input))
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert result.stdout.startswith(f"the plain-torch reference: this torch has no torch.{private}")
