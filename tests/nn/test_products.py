"""Each bfloat16 and int8 product, against an exact reference of its own rounding."""

import copy
import shutil
import subprocess
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layers import CELLS, every_cell, make_input, make_layer, make_state, tensors_in, with_gradients
from rounding import expected_scan, product_of
from sanitizers import ROOT

from pyopinion import freeze
from pyopinion.diagnostics.parity import relative_error
from pyopinion.diagnostics.report import instruction_set
from pyopinion.nn.extension import native

EXACT = 1e-6  # float32's sums


def all_products():
    found = {}
    for vectors in native.instruction_sets():
        with instruction_set(vectors):
            for precision, names in native.products().items():
                found |= {(vectors, name): precision for name in names}
    return [(*key, precision) for key, precision in found.items()]


@contextmanager
def using(vectors, name, precision):
    with (
        instruction_set(vectors),
        mock.patch.object(native, "products", lambda: {precision: [name]}),
    ):
        yield


every_product = pytest.mark.parametrize("product", all_products(), ids=lambda p: f"{p[0]}-{p[1]}")
every_int8_product = pytest.mark.parametrize(
    "product", [p for p in all_products() if p[1] != "plain" and p[2] == "int8"], ids=lambda p: p[1]
)
needs_bfloat16 = pytest.mark.skipif(
    native.products()["bfloat16"] == ["plain"], reason="this CPU has no bfloat16 product"
)


def wider_than(product):
    with instruction_set(product[0]):
        return native.products()["bfloat16"][0]


def float_layer(cell, features, hidden, layers=1, **options):
    return make_layer(cell, "cpu", features, hidden, layers, dtype=torch.float32, **options)


def assert_same_steps(actual, expected):
    """The activations that go with narrow products are good to 7e-5."""
    torch.testing.assert_close(actual.double(), expected, rtol=2e-4, atol=2e-4)


def assert_scan(product, layer, steps, batch):
    input = torch.randn(steps, batch, layer.input_size)
    input[::2, ::3] *= torch.logspace(2, -5, layer.input_size)
    hx = make_state(layer, batch)
    with using(*product), torch.no_grad():
        output, final = freeze(layer, product[2])(input, hx)
    for direction, weights in enumerate(layer.all_weights):
        own = output.chunk(len(layer.all_weights), -1)[direction]
        values, own = (part.flip(0) if direction else part for part in (input, own))
        state = [part[direction].detach() for part in tensors_in(hx)]
        expected, last = expected_scan(
            product[1], wider_than(product), layer.cell, weights, values, state, own
        )
        assert_same_steps(own, expected)
        for actual, wanted in zip(tensors_in(final), last, strict=True):
            assert_same_steps(actual[direction], wanted)


@every_product
@pytest.mark.parametrize(
    ("rows", "features", "hidden"),
    [(1, 1, 1), (2, 3, 17), (7, 33, 64), (8, 64, 95), (150, 130, 50), (5, 2100, 40)],
)
def test_a_product_is_exact(product, rows, features, hidden):
    layer = float_layer("relu", features, hidden)
    values = torch.randn(rows, features) * torch.logspace(-6, 6, rows)[:, None]
    values[1::3].abs_()
    values[2::4] *= torch.logspace(0, -5, features)
    with using(*product):
        actual = freeze(layer, product[2]).project(values)
    directions = (weights[0].detach() for weights in layer.all_weights)
    terms = [product_of(product[1], values, weights, wider_than(product)) for weights in directions]
    for row, expected in zip(actual, torch.cat(terms, 1), strict=True):
        assert relative_error(row, expected) < EXACT


@every_int8_product
def test_the_largest_levels_neither_saturate_nor_overflow(product):
    layer = float_layer("relu", 70_000, 2, bidirectional=False)
    layer.weight_ih_l0.data[:] = torch.tensor([[1.0], [-1.0]])
    with using(*product):
        actual = freeze(layer, "int8").project(torch.ones(1, 70_000))
    torch.testing.assert_close(actual, torch.tensor([[70_000.0, -70_000.0]]), rtol=1e-4, atol=0)


@every_product
@pytest.mark.parametrize("bad", [float("nan"), -float("nan"), float("inf"), -float("inf")])
def test_a_row_that_is_not_finite_spoils_itself_alone(product, bad):
    layer, values = float_layer("relu", 37, 9), torch.randn(4, 37)
    values[1, 35], values[2] = bad, 0
    with using(*product):
        actual = freeze(layer, product[2]).project(values)
    assert not actual[1].isfinite().any()
    assert actual[[0, 3]].isfinite().all() and not actual[2].any()


@every_product
@every_cell
def test_a_scan_is_exact(product, cell):
    assert_scan(product, float_layer(cell, 19, 41), 5, 7)


@settings(max_examples=60)
@given(
    product=st.sampled_from(all_products()),
    cell=st.sampled_from(CELLS),
    sizes=st.tuples(st.integers(1, 70), st.integers(2, 90), st.integers(1, 9), st.integers(1, 20)),
)
def test_any_sizes(product, cell, sizes):
    assert_scan(product, float_layer(cell, *sizes[:2]), *sizes[2:])


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("threads", [2, 3, 40])
@pytest.mark.parametrize(
    "sizes", [(9, 13, 16, 300), (900, 12, 330, 1), (20, 530, 6, 2), (600, 601, 1, 1)]
)
def test_threads_share_a_scan(set_threads, precision, threads, sizes):
    set_threads(threads)
    product = (native.instruction_set(), native.products()[precision][0], precision)
    assert_scan(product, float_layer("lstm", *sizes[:2], bidirectional=False), *sizes[2:])


@needs_bfloat16
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("tokens", "features", "hidden"), [(65, 33, 19), (401, 1100, 70)])
def test_training_multiplies_in_bfloat16(set_threads, threads, tokens, features, hidden):
    """One step of ReLUs that are all on is linear, so its gradients are bare products."""
    set_threads(threads)
    layer = float_layer("relu", features, hidden, bidirectional=False)
    layer.bias_hh_l0.data += 20
    input, h0 = (torch.randn(1, tokens, size, requires_grad=True) for size in (features, hidden))
    with torch.autocast("cpu", torch.bfloat16):
        output, _ = layer(input, h0)
    d_output = torch.randn_like(output)
    output.backward(d_output)
    terms = d_output[0].float()
    for values, weight in ((input, layer.weight_ih_l0), (h0, layer.weight_hh_l0)):
        assert relative_error(values.grad[0], product_of("bf16", terms, weight.T)) < EXACT
        assert relative_error(weight.grad, product_of("bf16", terms.T, values[0].T)) < EXACT
    assert relative_error(layer.bias_ih_l0.grad, terms.sum(0)) < EXACT


@pytest.mark.parametrize("vectors", native.instruction_sets())
@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize(
    ("features", "hidden", "lengths"),
    [
        (35, 21, [2, 0, 1]),
        (1100, 70, [1] * 40),
        (20, 150, [9, 0, 4] * 4),
        (9, 13, [1, 17, 8] * 100),
    ],
)
def test_bfloat16_tensors_are_read_as_their_float32_copies(
    set_threads, vectors, cell, features, hidden, lengths
):
    """In place, packed by blocks, packed whole, and in parts."""
    set_threads(2)
    halved = float_layer(cell, features, hidden, 2).bfloat16()
    input, hx = make_input(halved, max(lengths), len(lengths)), make_state(halved, len(lengths))
    with instruction_set(vectors):
        actual = with_gradients(halved(input, hx, lengths=lengths), input, hx, *halved.parameters())
        whole = copy.deepcopy(halved).float()
        with torch.autocast("cpu", torch.bfloat16):
            results = whole(input, hx, lengths=lengths)
        expected = with_gradients(results, input, hx, *whole.parameters())
    torch.testing.assert_close(actual, [tensor.bfloat16() for tensor in expected], rtol=0, atol=0)


@pytest.fixture(scope="module")
def arm_program(tmp_path_factory):
    compiler, emulator = shutil.which("aarch64-linux-gnu-g++"), shutil.which("qemu-aarch64")
    if not (compiler and emulator):
        pytest.skip("needs Debian's g++-aarch64-linux-gnu and qemu-user")
    folder, kernels = tmp_path_factory.mktemp("arm"), ROOT / "csrc/cpu/isa"
    command = [compiler, "-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}"]
    for name, source, features in (
        ("baseline", "kernels.cpp", "armv8-a"),
        ("neon_bf16", "bfloat16.cpp", "armv8.2-a+bf16"),
        ("neon_dot", "int8.cpp", "armv8.2-a+dotprod"),
    ):
        flags = [f"-DPYOPINION_ISA={name}", f"-march={features}", "-ffp-contract=fast"]
        flags += ["-O3"] * name.startswith("neon")  # as they ship
        subprocess.run([*command, *flags, "-c", kernels / source], cwd=folder, check=True)
    sources = [ROOT / "tests/nn/products_main.cpp", *folder.glob("*.o")]
    subprocess.run([*command, "-static", *sources], cwd=folder, check=True)
    return lambda processor: [emulator, "-cpu", processor, folder / "a.out"]


@pytest.mark.parametrize("name", ["plain", "neon_bf16", "neon_dot"])
@pytest.mark.parametrize("sizes", [(7, 5, 3, 2), (3, 13, 37, 21), (40, 1, 70, 16)])
def test_arm_under_emulation(arm_program, name, sizes):
    steps, batch, features, hidden = sizes
    weights = float_layer("lstm", features, hidden).requires_grad_(False).all_weights[0]
    rows, d_terms = torch.randn(steps * batch, features), torch.randn(steps * batch, 4 * hidden)
    rows[::4] *= torch.logspace(2, -5, features)
    given = torch.cat([tensor.flatten() for tensor in (*weights, rows, d_terms)]).numpy().tobytes()
    command = [*arm_program("max"), name, *map(str, sizes)]
    answer = subprocess.run(command, input=given, capture_output=True, check=True).stdout
    values = torch.frombuffer(bytearray(answer), dtype=torch.float32)

    terms, output, gradients = values.tensor_split([d_terms.numel(), 5 * len(rows) * hidden])
    assert relative_error(terms, product_of(name, rows, weights[0], "neon_bf16").flatten()) < EXACT
    output, zeros = output.view(steps, batch, hidden), [torch.zeros(batch, hidden)] * 2
    expected, _ = expected_scan(
        name, "neon_bf16", "lstm", weights, rows.view(steps, batch, -1), zeros, output
    )
    assert_same_steps(output, expected)
    if name != "neon_dot":
        both = product_of(name, d_terms, weights[0].T), product_of(name, d_terms.T, rows.T)
        assert relative_error(gradients, torch.cat([part.flatten() for part in both])) < EXACT


@pytest.mark.parametrize("name", ["neon_bf16", "neon_dot"])
def test_an_older_arm_core_is_not_offered_them(arm_program, name):
    assert subprocess.run([*arm_program("cortex-a72"), name], check=False).returncode == 1
