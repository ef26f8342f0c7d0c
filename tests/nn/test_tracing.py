"""torch.compile, torch.export, the registered ops and ONNX."""

import io
from functools import partial

import layers
import pytest
import torch
from layers import (
    CELLS,
    LENGTHS,
    assert_same,
    every_cell,
    has_pair,
    make_input,
    make_layer,
    make_state,
    pack,
    tensors_in,
)
from torch.export import Dim

from pyopinion.nn.backends.ops import arguments_of

with_gradients = partial(layers.with_gradients, retain_graph=False)  # compiled graphs run once

VARIANTS = [*((cell, {}) for cell in CELLS), ("lstm", {"proj_size": 2})]
every_variant = pytest.mark.parametrize(("cell", "options"), VARIANTS)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    yield
    torch.compiler.set_stance("default")


def random_lengths(steps, batch, least=0):
    return torch.cat([torch.tensor([steps]), torch.randint(least, steps + 1, (batch - 1,))])


@every_variant
def test_compile_makes_one_graph_for_all_lengths(device, cell, options):
    layer = make_layer(cell, device, batch_first=True, **options)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for steps, batch in ((7, 5), (11, 6), (2, 9)):
        input, lengths = make_input(layer, steps, batch), random_lengths(steps, batch)
        runs = (module(input, lengths=lengths) for module in (compiled, layer))
        assert_same(*(with_gradients(results, input, *layer.parameters()) for results in runs))
        torch.compiler.set_stance("fail_on_recompile")


@pytest.mark.parametrize("in_order", [False, True])
def test_compile_takes_packed_input(device, in_order):
    layer = make_layer("lstm", device)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for lengths in ([7, 5, 5, 2, 1], [9, 8, 3, 3, 2, 2]):
        packed = pack(
            make_input(layer, lengths[0], len(lengths)).detach(), lengths, enforce_sorted=in_order
        )
        assert_same(*(with_gradients(m(packed), *layer.parameters()) for m in (compiled, layer)))
        torch.compiler.set_stance("fail_on_recompile")


def test_inductor_with_dropout_and_autocast(device):
    layer = make_layer("gru", device, dtype=torch.float32, dropout=0.3, recurrent_dropout=0.3)
    input, results = make_input(layer), []
    for module in (torch.compile(layer, fullgraph=True, options={"fallback_random": True}), layer):
        torch.manual_seed(1)
        with torch.autocast(device, torch.bfloat16):
            output = module(input, lengths=LENGTHS)[0]
        results.append(with_gradients(output, input))
    assert_same(*results, tolerance=2e-2)


def test_a_compiled_layer_still_refuses_bad_lengths():
    layer = make_layer("relu")
    with pytest.raises(ValueError, match=r"lengths\[1\] is 9"):
        torch.compile(layer, backend="aot_eager", fullgraph=True)(
            make_input(layer), lengths=torch.tensor([1, 9, 2, 2])
        )


class Ragged(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, input, lengths, state):
        state = tuple(state) if len(state) == 2 else state[0]
        return tensors_in(self.layer(input, state, lengths=lengths))

    def example(self, steps, batch):
        state = [tensor.detach() for tensor in tensors_in(make_state(self.layer, batch))]
        lengths = random_lengths(steps, batch)
        lengths[-1] = 0
        return make_input(self.layer, steps, batch).detach(), lengths, state

    def dynamic_shapes(self):
        batch, states = Dim("batch"), 2 if has_pair(self.layer) else 1
        return {0: Dim("steps"), 1: batch}, {0: batch}, [{1: batch}] * states


@every_variant
def test_export_with_dynamic_shapes_runs_and_trains(device, cell, options):
    model = Ragged(make_layer(cell, device, **options))
    saved = io.BytesIO()
    torch.export.save(
        torch.export.export(model, model.example(6, 5), dynamic_shapes=model.dynamic_shapes()),
        saved,
    )
    exported, other = torch.export.load(saved).module(), model.example(9, 3)
    weights = dict(exported.named_parameters())
    assert_same(
        with_gradients(exported(*other), [weights[name] for name, _ in model.named_parameters()]),
        with_gradients(model(*other), *model.parameters()),
    )


@every_cell
@pytest.mark.parametrize("packed", [False, True])
def test_opcheck(device, cell, packed):
    # It compares `saved` too, where CUDA leaves the rest of a block of 16 units unwritten.
    layer = make_layer(cell, device, hidden=16, layers=1, recurrent_dropout=0.3)
    input = pack(make_input(layer)) if packed else make_input(layer)
    call = layer.with_mask(
        layer.describe_call(input, make_state(layer, 4), None if packed else LENGTHS)
    )
    call = call.with_differentiable(
        [t if t is None else t.detach().requires_grad_() for t in call.differentiable()]
    )
    assert set(
        torch.library.opcheck(
            torch.ops.pyopinion.stack.default, (*arguments_of(call), True)
        ).values()
    ) == {"SUCCESS"}

    call = call.with_differentiable([t if t is None else t.detach() for t in call.differentiable()])
    output, h_n, _, saved = torch.ops.pyopinion.stack(*arguments_of(call), True)
    arguments = (*arguments_of(call), saved, output, h_n, None, [True, True, True])
    assert set(
        torch.library.opcheck(torch.ops.pyopinion.stack_backward.default, arguments).values()
    ) == {"SUCCESS"}


def run_onnx(path, arguments):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    feeds = {
        given.name: tensor.numpy()
        for given, tensor in zip(session.get_inputs(), tensors_in(arguments), strict=True)
    }
    return [torch.from_numpy(result) for result in session.run(None, feeds)]


@every_variant
def test_onnx_nodes_run_at_another_length_and_batch(tmp_path, cell, options):
    onnx = pytest.importorskip("onnx")
    model, path = (
        Ragged(make_layer(cell, dtype=torch.float32, **options)).eval(),
        tmp_path / "model.onnx",
    )
    torch.onnx.export(
        model, model.example(6, 5), path, dynamic_shapes=model.dynamic_shapes(), verbose=False
    )
    nodes = onnx.load(path).graph.node
    expected = {"relu": "RNN", "tanh": "RNN", "lstm": "LSTM", "gru": "GRU"}.get(cell, "Scan")
    assert sum(node.op_type == expected for node in nodes) == (4 if expected == "Scan" else 2)
    assert {node.domain for node in nodes} == {""}
    other = model.example(9, 3)
    assert_same(run_onnx(path, other), model(*other), tolerance=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("cell", "dynamo"), [("lstm", True), ("gated", True), ("lstm", False)])
def test_onnx_of_a_dense_layer(tmp_path, cell, dynamo):
    pytest.importorskip("onnx")
    layer = make_layer(
        cell, dtype=torch.float32, batch_first=True, bidirectional=False, bias=False
    ).eval()
    layer = torch.nn.Sequential(layer)
    axes = {0: "batch", 1: "steps"}
    dynamic = {"dynamic_shapes": (axes,)} if dynamo else {"dynamic_axes": {"input": axes}}
    example, path = (make_input(layer[0], 6, 5).detach(),), tmp_path / "model.onnx"
    torch.onnx.export(
        layer, example, path, input_names=["input"], dynamo=dynamo, verbose=False, **dynamic
    )
    other = make_input(layer[0], 9, 2).detach()
    assert_same(run_onnx(path, other), layer(other), tolerance=1e-5)
