"""patch_torch, `pyopinion run`, and explain for whole models."""

import subprocess
import sys
from contextlib import contextmanager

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

import pyopinion
from pyopinion import nn
from pyopinion.nn import patching
from pyopinion.nn.cells import CELL_BY_NAME
from pyopinion.nn.conversion import torch_twin

pytestmark = pytest.mark.filterwarnings(
    "ignore:LSTM with projections", "ignore::DeprecationWarning"
)
needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this torch has no TorchScript"
)


@contextmanager
def patched():
    """Yields the obstacle of each call, which is None where our kernels ran."""
    obstacles = []
    with pyopinion.patch_torch(), patching.watching(lambda seen: obstacles.append(seen.obstacle)):
        yield obstacles


@settings(max_examples=150)
@given(
    cell=st.sampled_from(TORCH_CELLS),
    sizes=st.tuples(st.integers(1, 20), st.integers(2, 40), st.integers(1, 3)),
    lengths=st.lists(st.integers(1, 8), min_size=1, max_size=9),
    form=st.sampled_from(["dense", "unbatched", "packed"]),
    options=st.fixed_dictionaries(
        dict.fromkeys(["bias", "bidirectional", "batch_first"], st.booleans())
    ),
    with_state=st.booleans(),
    projects=st.booleans(),
    dropout=st.sampled_from([0, 0.3]),
)
def test_torchs_layers_keep_their_answers(
    cell, sizes, lengths, form, options, with_state, projects, dropout
):
    if cell == "lstm" and projects:
        options = {**options, "proj_size": sizes[1] // 2}
    ours = make_layer(cell, "cpu", *sizes, dropout=dropout * (sizes[2] > 1), **options)
    layer, batch = torch_twin(ours), () if form == "unbatched" else (len(lengths),)
    leaf = make_input(ours, max(lengths), *batch) if batch else random_like(ours, 5, sizes[0])
    input = pack(leaf, lengths, batch_first=layer.batch_first) if form == "packed" else leaf
    state = make_state(ours, *batch) if with_state else None

    def run():
        torch.manual_seed(1)
        return with_gradients(layer(input, state), leaf, state, *layer.parameters())

    expected = run()
    with patched() as obstacles:
        actual = run()
    assert obstacles == [None]
    assert_same(actual, expected)
    assert actual[0].is_contiguous() == expected[0].is_contiguous()

    for module in (layer, ours):
        torch.manual_seed(1)
        with pyopinion.patch_torch(), torch.no_grad():
            results = tensors_in(module(input, state))
        assert_same(results, expected[: len(results)])


@torch_cells
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_torchs_cells_keep_their_answers(cell, bias, mode):
    step = CELL_BY_NAME[cell].twin.cell(3, 4, bias, dtype=torch.float64)
    step.nonlinearity, inputs = cell, random_like(step, 3, 2, 3)

    def run():
        with mode():
            state = step(inputs[2], step(inputs[1], step(inputs[0])))
        return (
            with_gradients(state, inputs, *step.parameters())
            if mode is torch.enable_grad
            else state
        )

    expected = run()
    with patched() as obstacles:
        assert_same(run(), expected)
    assert obstacles == [None] * 3


@torch_cells
@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_get_torchs_own_errors(cell, mistake):
    ours = make_layer(cell)
    layer, arguments = torch_twin(ours), MISTAKES[mistake](ours, make_input(ours))
    with pytest.raises(Exception) as expected:
        layer(*arguments)
    with pyopinion.patch_torch(), pytest.raises(expected.type) as actual:
        layer(*arguments)
    assert str(actual.value) == str(expected.value)


def test_leaving_the_patch_restores_torch_exactly():
    def registrations():
        return [torch._C._dispatch_dump(f"aten::{name}") for name in ("lstm.input", "gru_cell")]

    layer, input, before = torch.nn.LSTM(3, 40), torch.randn(9, 5, 3), registrations()
    expected = layer(input)[0]
    outer = pyopinion.patch_torch()
    with pyopinion.patch_torch():
        assert registrations() != before
    assert layer(input)[0].grad_fn.name() != expected.grad_fn.name()
    outer.undo()
    assert registrations() == before
    assert torch.equal(layer(input)[0], expected)
    assert layer(input)[0].grad_fn.name() == expected.grad_fn.name()


def under_autocast(layer, input):
    with torch.autocast("cpu", torch.bfloat16):
        return layer(input)


def twice_differentiated(layer, input):
    (slope,) = torch.autograd.grad(layer(input)[0].sum(), input, create_graph=True)
    return with_gradients(slope, *layer.parameters())


WAYS = {
    "autocast": under_autocast,
    "second derivatives": twice_differentiated,
    "torch.func": lambda layer, input: torch.func.grad(lambda x: layer(x)[0].sum())(input),
    "compile": lambda layer, input: torch.compile(layer, backend="eager")(input),
    "export": lambda layer, input: torch.export.export(layer, (input,)).module()(input),
    "empty batch": lambda layer, input: layer(input[:, :0]),
    "bfloat16": lambda layer, input: layer.bfloat16()(input.bfloat16()),
}


@pytest.mark.parametrize("way", WAYS)
def test_torchs_tools_work_as_before(way):
    layer, input = torch.nn.GRU(3, 4), torch.randn(5, 2, 3, requires_grad=True)
    expected = WAYS[way](layer, input)
    with pyopinion.patch_torch():
        assert_same(WAYS[way](layer, input), expected, 3e-2 if way == "bfloat16" else 1e-5)


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.step = torch.nn.LSTMCell(4, 4)

    def forward(self, inputs):
        state = self.step(inputs[0])
        for index in range(1, inputs.shape[0]):
            state = self.step(inputs[index], state)
        return state[0]


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.ours, self.torchs, self.spare = nn.GatedRNN(3, 4), torch.nn.GRU(4, 4), nn.GRUCell(1, 1)
        self.decoder = torch.jit.script(Decoder())

    def forward(self, input, *, lengths):
        return self.decoder(self.torchs(self.ours(input, lengths=lengths)[0])[0])


@needs_torchscript
def test_torchscript_gains_too():
    decoder, inputs = torch.jit.script(Decoder()), torch.randn(3, 2, 4)
    expected = with_gradients(decoder(inputs), *decoder.parameters())
    with patched() as obstacles:
        for _ in range(4):  # it optimises its graph after the first runs
            assert_same(with_gradients(decoder(inputs), *decoder.parameters()), expected, 1e-5)
    assert obstacles == [None] * 12


@needs_torchscript
def test_explain_lists_each_layer_of_a_model():
    def kernels():
        lines = pyopinion.explain(model, torch.randn(5, 2, 3), lengths=[5, 1]).splitlines()
        assert lines[0].startswith("Recurrent layers took") and "spare, not called" in lines[-1]
        assert sum(int(line.split("%")[0]) for line in lines[1:-1:2]) <= 102
        return {
            a.split("%")[1].strip(): b.strip()
            for a, b in zip(lines[1:-1:2], lines[2::2], strict=True)
        }

    model = Mixed()
    before = kernels()
    assert set(before) == {"ours, 1 call(s)", "torchs, 1 call(s)", "decoder.step, 5 call(s)"}
    assert before["ours, 1 call(s)"].startswith("fused CPU scan")
    assert "pyopinion.patch_torch" in before["decoder.step, 5 call(s)"]
    with pyopinion.patch_torch():
        assert all(kernel.startswith("fused CPU scan") for kernel in kernels().values())
    assert patching._library is None
    assert "No recurrent layer ran" in pyopinion.explain(torch.nn.Linear(2, 2), torch.ones(2))


def test_run_keeps_the_programs_arguments_output_and_status(tmp_path):
    (tmp_path / "beside.py").write_text("UNITS = 7")
    (tmp_path / "program.py").write_text("""
import sys, torch, beside
layer = torch.nn.LSTM(3, beside.UNITS)
layer(torch.ones(2, 2, 3)), layer(torch.ones(2, 2, 3)), layer(torch.ones(2, 0, 3))
print(__name__, sys.argv[1:])
sys.exit(3)
""")
    command = [
        sys.executable,
        "-m",
        "pyopinion",
        "run",
        tmp_path / "program.py",
        "--help",
        "-m",
        "x",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (3, "__main__ ['--help', '-m', 'x']\n")
    assert [line.strip() for line in result.stderr.splitlines()] == [
        "pyopinion: 2 of 3 recurrent calls ran on its kernels",
        "2  lstm, 7 units: ours",
        "1  lstm, 7 units: torch's: the input is empty, or a tensor subclass",
    ]


@torch_cells
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_float32_inference_keeps_its_answers_and_strides(cell, batch_first, mode):
    ours = make_layer(cell, batch_first=batch_first, dtype=torch.float32)
    layer, arguments = torch_twin(ours), (make_input(ours), make_state(ours, 4))
    with mode():
        expected = layer(*arguments)
        with patched() as obstacles:
            runs = layer(*arguments), ours(*arguments)
    assert obstacles == [None]
    for results in runs:
        assert_same(results, expected, 1e-5)
        assert results[0].stride() == expected[0].stride()


def test_only_explain_waits_for_the_gpu(monkeypatch):
    waits, model, input = [], torch.nn.Sequential(torch.nn.GRU(3, 4)), torch.randn(5, 2, 3)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda *_: waits.append(1))
    with monkeypatch.context() as on_gpu, patched() as obstacles:  # as `pyopinion run` watches
        on_gpu.setattr(torch.Tensor, "is_cuda", True)
        on_gpu.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        model(input)
    assert (obstacles, waits) == ([None], [])
    pyopinion.explain(model, input)
    assert waits
