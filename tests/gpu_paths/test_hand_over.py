"""Calls that go to cuDNN, eager and compiled, and those that a CUDA graph must leave out."""

import pytest
import torch
from cuda_host import emulating
from gpu_owner import RECOPIED, with_cudnn
from layers import (
    LENGTHS,
    assert_same,
    by_reference,
    make_input,
    make_layer,
    make_state,
    pack,
    with_gradients,
)
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.utils import get_first_incompatible_cudagraph_node

import pyopinion
from pyopinion.diagnostics.parity import TOLERANCES, relative_error
from pyopinion.nn.backends import cuda

pytestmark = pytest.mark.filterwarnings(f"error:{RECOPIED}")
WIDE = 530  # past every kernel that keeps its weights on the chip


@pytest.fixture
def cudnn_calls():
    torch.compiler.reset()
    with emulating(), with_cudnn() as calls:
        yield calls


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("compiled", [False, True])
def test_autocast_hands_cudnn_one_buffer(cudnn_calls, dtype, bias, compiled):
    layer = make_layer("lstm", hidden=WIDE, bias=bias, dtype=torch.float32)
    input, state = make_input(layer, 3, 4), make_state(layer, 4)
    leaves = [input, state, *layer.parameters()]
    module = torch.compile(layer, backend="aot_eager", fullgraph=True) if compiled else layer
    with torch.autocast("cpu", dtype):
        results = module(input, state)
    assert (cudnn_calls, results[0].dtype) == (["LSTM"], dtype)
    actual = with_gradients(results, leaves, retain_graph=False)
    expected = with_gradients(by_reference(layer, input, state), leaves)
    assert max(map(relative_error, actual, expected)) <= TOLERANCES[dtype]


@pytest.mark.parametrize(("backend", "dropout"), [("inductor", 0), ("aot_eager", 0.3)])
def test_a_compiled_wide_layer_reaches_cudnn_once(cudnn_calls, backend, dropout):
    layer = make_layer("gru", hidden=WIDE, dropout=dropout)
    compiled = torch.compile(layer, backend=backend, fullgraph=True, dynamic=True)
    for stance, steps, batch in (("default", 5, 4), ("fail_on_recompile", 7, 6)):
        input, runs = make_input(layer, steps, batch), []
        assert pyopinion.explain(layer, input).startswith("torch's own kernel")
        for module in (layer, compiled):
            cudnn_calls.clear()
            torch.manual_seed(1)
            with torch.compiler.set_stance(stance):
                results = module(input)
            runs.append(with_gradients(results, input, *layer.parameters(), retain_graph=False))
        assert len(cudnn_calls) == (2 if dropout else 1)  # backward does not repeat it
        assert_same(*runs)
    with torch.no_grad():
        assert_same(compiled.eval()(input), layer.eval()(input))


def test_a_compiled_layer_follows_the_plan_from_batch_to_batch(cudnn_calls, monkeypatch):
    monkeypatch.setattr(cuda, "prefers_torch", lambda call: "large" if call.batch() >= 64 else None)
    layer = make_layer("tanh", layers=1)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for batch, handed in ((5, 0), (70, 1), (63, 0)):
        cudnn_calls.clear()
        input = make_input(layer, 2, batch)
        assert_same(compiled(input), by_reference(layer, input))
        assert len(cudnn_calls) == handed


def test_an_exported_wide_layer_reaches_cudnn_and_trains(cudnn_calls):
    layer = make_layer("lstm", hidden=WIDE, layers=1)
    input = make_input(layer, 3, 4)
    exported = torch.export.export(layer, (input.detach(),)).module()
    results = exported(input)
    assert cudnn_calls == ["LSTM"]
    assert_same(with_gradients(results, input), with_gradients(by_reference(layer, input), input))


@pytest.mark.parametrize("form", ["dense", "lengths", "packed", "wide"])
def test_cuda_graphs_leave_out_host_counts_and_cudnn(cudnn_calls, form):
    refused = []

    def inspect(graph, _):
        refused.append(get_first_incompatible_cudagraph_node(graph) is not None)
        return graph.forward

    layer = make_layer("lstm", hidden=WIDE if form == "wide" else 4, layers=1, dtype=torch.float32)
    compiled = torch.compile(layer, backend=aot_autograd(fw_compiler=inspect), fullgraph=True)
    input = make_input(layer).detach()
    lengths = torch.tensor(LENGTHS) if form == "lengths" else None
    results = compiled(pack(input) if form == "packed" else input, lengths=lengths)
    with_gradients(results, *layer.parameters(), retain_graph=False)
    assert refused == [form != "dense"] * 2  # forward and backward
