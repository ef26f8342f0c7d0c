"""A converted model is still, to its own code and to torch's tools, the model that it was."""

import abc
import copy
import io
import pickle
import subprocess
import sys

import pytest
import torch
from layers import assert_same, with_gradients

import pyopinion
from pyopinion import nn

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::UserWarning:torch", "ignore::torch.jit.TracerWarning"
)
needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this torch has no TorchScript"
)
LAYERS = [torch.nn.RNN, torch.nn.LSTM, torch.nn.GRU]
CELLS = [torch.nn.RNNCell, torch.nn.LSTMCell, torch.nn.GRUCell]


class Branching(torch.nn.Module):
    """Both branches run for an LSTM, and give different answers."""

    def __init__(self, kind=torch.nn.LSTM):
        super().__init__()
        self.rnn = kind(3, 4)

    def forward(self, input):
        state = self.rnn(input)[1]
        by_instance = state[0] if isinstance(self.rnn, torch.nn.LSTM) else state[-1]
        by_table = state[0] if type(self.rnn) in (torch.nn.LSTM,) else state[-1]
        return by_instance + 2 * by_table


class Own(torch.nn.LSTM, abc.ABC):
    """Its names are also those of pyopinion.nn.LSTM, and it hands torch weights of its own."""

    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.cell, self.project, self.recurrent_dropout = "mine", torch.nn.Linear(4, 4), 0.9

    def forward(self, input):
        self._flat_weights[1] = self.weight_hh_l0 * 0.5
        output, state = super().forward(input)
        self._flat_weights[1] = self.weight_hh_l0
        return self.project(output), state


class OwnCell(torch.nn.GRUCell):
    def forward(self, input):
        return super().forward(input[0]) * 2


def ran_on_our_kernels(tensor):
    nodes, names = [tensor.grad_fn], set()
    while nodes:
        node = nodes.pop()
        names.add(node.name())
        nodes += [below for below, _ in node.next_functions if below]
    return bool(names & {"_DirectBackward", "_StepBackward"})


@pytest.mark.parametrize("kind", [*LAYERS, *CELLS, Own, OwnCell])
def test_a_converted_module_keeps_its_class_and_answers(kind):
    module = kind(3, 4).double()
    input = torch.randn(2, 3).double() if kind in CELLS else torch.randn(5, 2, 3).double()
    expected, text = with_gradients(module(input), *module.parameters()), repr(module)
    pyopinion.accelerate(module)
    assert isinstance(module, kind)
    assert type(module) in {kind} or kind in (Own, OwnCell)
    assert type(module).__name__ == kind.__name__
    assert repr(module).replace(", kernels=pyopinion", "") == text != repr(module)
    for same in (module, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        results = with_gradients(same(input), *same.parameters())
        assert ran_on_our_kernels(results[0])
        assert_same(results, expected)
    assert type(pyopinion.restore(module)) is kind
    assert not ran_on_our_kernels(with_gradients(module(input), *module.parameters())[0])


@pytest.mark.parametrize("kind", [torch.nn.LSTM, Own])
def test_code_that_asks_the_class_takes_the_same_branch_and_compiles_whole(kind):
    torch.compiler.reset()
    model, input = Branching(kind), torch.randn(5, 2, 3)
    expected = model(input)
    with pytest.raises(Exception, match="RNN"):
        torch.compile(model, backend="eager", fullgraph=True)(input)
    pyopinion.accelerate(model)
    assert_same(model(input), expected, 1e-5)
    whole = kind is not Own  # which edits its module
    assert_same(torch.compile(model, backend="aot_eager", fullgraph=whole)(input), expected, 1e-5)
    with pytest.raises(Exception, match="RNN"):
        torch.compile(Branching(), backend="eager", fullgraph=True)(input)


def test_converting_nothing_warns():
    with pytest.warns(UserWarning, match="nothing to convert in Linear.*patch_torch"):
        pyopinion.accelerate(torch.nn.Linear(2, 2))


class Plain(torch.nn.Module):
    def __init__(self, library=torch.nn):
        super().__init__()
        self.rnn, self.step = library.LSTM(3, 4), library.GRUCell(4, 4)

    def forward(self, input):
        output, _ = self.rnn(input)
        return self.step(output[-1])


@pytest.fixture(params=["converted", "built"])
def model(request):
    return pyopinion.accelerate(Plain()) if request.param == "converted" else Plain(nn)


@pytest.mark.parametrize("hooked", [False, True])
def test_fx_keeps_the_modules_whole(model, hooked):
    if hooked:
        model.step.register_forward_hook(lambda module, arguments, output: output + 1)
    graph, input = torch.fx.symbolic_trace(model), torch.randn(5, 2, 3)
    assert_same(graph(input), model(input), 0)
    called = [node.target for node in graph.graph.nodes if node.op == "call_module"]
    assert called == (["rnn"] if hooked else ["rnn", "step"])


def test_quantize_dynamic_quantises_them(model):
    quantization = pytest.importorskip("torch.ao.quantization")
    input = torch.randn(5, 2, 3)
    ours, theirs = map(
        quantization.quantize_dynamic, (model, pyopinion.restore(copy.deepcopy(model)))
    )
    assert "DynamicQuantizedLSTM" in repr(ours) and repr(ours) == repr(theirs)
    assert_same(ours(input), theirs(input), 0)


@needs_torchscript
def test_torchscript_files_load_in_plain_torch(model, tmp_path):
    input = torch.randn(7, 3, 3)
    torch.jit.trace(model, torch.randn(5, 2, 3)).save(tmp_path / "traced.pt")
    torch.jit.script(model).save(tmp_path / "scripted.pt")
    torch.save((input, model(input).detach()), tmp_path / "answer.pt")
    code = """
import sys, torch
input, answer = torch.load("answer.pt")
for name in ("traced.pt", "scripted.pt"):
    torch.testing.assert_close(torch.jit.load(name)(input), answer)
assert "pyopinion" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_export(model):
    input, saved = torch.randn(5, 2, 3), io.BytesIO()
    torch.export.save(torch.export.export(model, (input,)), saved)
    assert_same(torch.export.load(saved).module()(input), model(input), 1e-5)


def test_a_gated_layer_pickled_as_a_gru_stays_gated():
    layer, input = nn.GatedRNN(3, 4), torch.randn(5, 2, 3)
    expected = layer(input)
    layer.mode = "GRU"
    assert_same(pickle.loads(pickle.dumps(layer))(input), expected, 0)


def test_a_restored_frozen_model_pickles_as_plain_torch():
    frozen = pickle.loads(pickle.dumps(pyopinion.freeze(torch.nn.LSTM(3, 4))))
    assert b"pyopinion" not in pickle.dumps(pyopinion.restore(frozen))
