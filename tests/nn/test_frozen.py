"""`freeze` as its users meet it. test_products.py has its arithmetic."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from layers import LENGTHS, every_cell, make_input, make_layer, make_state, pack, tensors_in
from torch.nn.utils import parametrizations, prune

import pyopinion
from pyopinion import freeze, nn
from pyopinion.diagnostics.parity import relative_error
from pyopinion.diagnostics.report import instruction_set
from pyopinion.nn.extension import native
from pyopinion.nn.frozen import look_up

TOLERANCES = {"float32": 2e-6, "bfloat16": 1e-2, "int8": 3e-2}
every_precision = pytest.mark.parametrize("precision", TOLERANCES)


def float_layer(cell="lstm", **options):
    return make_layer(cell, features=21, hidden=19, **{"dtype": torch.float32, **options})


def assert_close(actual, expected, precision):
    assert type(actual) is type(expected)
    for own, wanted in zip(tensors_in(actual), tensors_in(expected), strict=True):
        assert own.dtype == wanted.dtype
        assert relative_error(own, wanted) < TOLERANCES[precision]


def assert_equal(actual, expected):
    torch.testing.assert_close(tensors_in(actual), tensors_in(expected), rtol=0, atol=0)


def assert_stands_in(frozen, model, precision, *arguments, **options):
    """Twice: the first call packs the weights, and a later one may take the short way."""
    with torch.no_grad():
        expected = model(*arguments, **options)
        first, second = frozen(*arguments, **options), frozen(*arguments, **options)
    assert_close(first, expected, precision)
    assert_equal(second, first)
    assert [t.stride() for t in tensors_in(second)] == [t.stride() for t in tensors_in(first)]


@every_precision
@every_cell
@pytest.mark.parametrize(
    "options", [{}, {"batch_first": True, "bidirectional": False, "bias": False}]
)
def test_every_form_of_input(cell, precision, options):
    layer = float_layer(cell, **options)
    input, hx = make_input(layer), make_state(layer, 4)
    strided = torch.randn(*input.shape[:2], 42)[..., ::2]
    calls = [
        ((input,), {}),
        ((input, hx), {}),
        ((strided, hx), {}),
        ((input.transpose(0, 1),), {}),
        ((input[0], make_state(layer)), {}),
        ((input, hx), {"lengths": [5, 0, 6, 1]}),
        ((pack(input, batch_first=layer.batch_first), hx), {}),
    ]
    if not layer.bidirectional:
        calls.append(((input, hx), {"resets": torch.rand(input.shape[:2]) < 0.3}))
    for arguments, keywords in calls:
        assert_stands_in(freeze(layer, precision), layer, precision, *arguments, **keywords)


@every_precision
def test_rows_laid_end_to_end_and_projected(precision):
    layer, rows = float_layer(), torch.randn(sum(LENGTHS), 21)
    frozen = freeze(layer, precision)
    whole = frozen.concatenated(rows, LENGTHS)
    assert_close(whole, layer.concatenated(rows, LENGTHS), precision)
    assert_close(
        frozen.concatenated(frozen.project(rows), LENGTHS, projected=True), whole, precision
    )
    assert frozen.project(rows[:0]).shape == (0, 152) and frozen.project(rows[0]).shape == (152,)


@every_precision
def test_a_table_is_read_in_place(precision):
    layers = torch.nn.ModuleList(
        make_layer("lstm", "cpu", size, 19, 1, dtype=None) for size in (21, 38)
    )
    frozen, lengths = freeze(layers, precision), torch.tensor([5, 0, 8, 1])
    table, ids = layers[0].project(torch.randn(9, 21)).detach(), torch.randint(9, (14,)).int()
    output, (h_n, _) = frozen[0].concatenated(table[ids], lengths, projected=True)
    assert_equal(look_up(frozen[:1], table, ids, lengths), (output, h_n))
    for _ in range(2):
        assert_close(*(look_up(each, table, ids, lengths) for each in (frozen, layers)), precision)
        layers[1].reset_parameters()
        frozen[1].load_state_dict(layers[1].state_dict())
    with pytest.raises(ValueError, match="row that the table lacks"):
        look_up(frozen, table, ids + 9, lengths)


@every_precision
@pytest.mark.parametrize(
    "kind", [torch.nn.RNNCell, torch.nn.LSTMCell, torch.nn.GRUCell, nn.LSTMCell, nn.GatedCell]
)
def test_cells(kind, precision):
    cell = kind(21, 19)
    for input in (torch.randn(3, 21), torch.randn(21)):
        frozen = freeze(cell, precision)
        assert isinstance(frozen, kind) and f"frozen={precision}" in repr(frozen)
        assert_stands_in(frozen, cell, precision, input)
        assert_stands_in(frozen, cell, precision, input, cell(input))


class Halved(torch.nn.LSTM):
    def forward(self, input):
        return super().forward(input)[0] * self.factor


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words = torch.nn.Embedding(10, 21)
        self.first, self.second = Halved(21, 19, 2, dropout=0.5), torch.nn.GRU(19, 19)
        self.first.factor = 0.5

    def forward(self, ids):
        self.state = self.second(self.first(self.words(ids)))[1]
        return self.state


@every_precision
def test_a_model_is_copied_whole_and_left_as_it_was(precision):
    model, ids = Model(), torch.randint(10, (6, 4))
    model(ids)  # leaves a tensor with a history on the model
    frozen = freeze(model, precision)
    assert model.training and type(model.second) is torch.nn.GRU
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert isinstance(frozen.first, Halved) and not frozen.training
    assert list(frozen.state_dict()) == list(model.state_dict())
    before = copy.deepcopy(model.state_dict())
    for parameter in model.parameters():
        parameter.data.zero_()
    result = frozen(ids)
    model.load_state_dict(before)
    assert not result.requires_grad
    assert_close(result, model.eval()(ids), precision)
    assert_equal(frozen.train()(ids), result)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda layer: parametrizations.weight_norm(layer, "weight_hh_l0"),
        lambda layer: prune.l1_unstructured(layer, "weight_hh_l0", 0.5),
    ],
)
def test_computed_weights(wrap):
    layer = wrap(torch.nn.LSTM(21, 19))
    assert_stands_in(freeze(layer, "int8"), layer, "int8", torch.randn(6, 4, 21))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_other_dtypes_come_back_as_they_went_in(dtype):
    layer = float_layer(dtype=dtype)
    assert_stands_in(freeze(layer, "int8"), layer, "int8", make_input(layer), make_state(layer, 4))


def test_autocast_and_proj_size():
    for layer in (float_layer(), float_layer(proj_size=7)):
        frozen, input = freeze(layer, "bfloat16"), make_input(layer)
        assert_stands_in(frozen, layer, "bfloat16", input, make_state(layer, 4))
        with torch.autocast("cpu"):
            assert_stands_in(frozen, layer, "bfloat16", input)


def test_int8_keeps_features_of_very_different_sizes():
    layer, sizes = float_layer(), torch.logspace(1, -3, 21)
    for weights in layer.all_weights[:2]:
        weights[0].data /= sizes
    assert_stands_in(freeze(layer, "int8"), layer, "int8", torch.randn(6, 4, 21) * sizes)


def test_in_int8_a_sequence_depends_on_neither_its_batch_nor_its_chunks():
    frozen = freeze(float_layer(bidirectional=False), "int8")
    input = torch.randn(9, 8, 21) * torch.logspace(-2, 2, 8)[:, None]
    output, _ = frozen(input)
    state, steps = None, []
    for values in input[:, 2:3].split(1):
        step, state = frozen(values, state)
        steps.append(step)
    if native.products()["int8"] == ["plain"]:
        pytest.skip("this CPU has no int8 product")
    assert_equal(torch.cat(steps), output[:, 2:3])


@every_precision
def test_it_pickles_and_loads_under_any_instruction_set(precision):
    model, ids = Model().eval(), torch.randint(10, (6, 4))
    frozen = freeze(model, precision)
    result, file = frozen(ids), io.BytesIO()
    assert_equal(pickle.loads(pickle.dumps(frozen))(ids), result)
    assert_equal(copy.deepcopy(frozen)(ids), result)
    torch.save(frozen, file)
    for name in native.instruction_sets():
        with instruction_set(name):
            loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
            assert_close(loaded(ids), model(ids), precision)
            assert_equal(frozen(ids), result)


def test_loading_weights_packs_them_anew_and_restore_thaws():
    frozen, other, input = freeze(float_layer(), "int8"), float_layer(), torch.randn(6, 4, 21)
    frozen(input)
    frozen.load_state_dict(other.state_dict())
    assert_equal(frozen(input), freeze(other, "int8")(input))
    assert_stands_in(freeze(frozen), other, "float32", input)
    assert_stands_in(pyopinion.restore(frozen), other, "float32", input)
    frozen.load_state_dict(other.state_dict())


@every_precision
def test_many_threads_at_once(precision):
    layer = float_layer()
    inputs = [torch.randn(1 + index % 9, 1 + index % 5, 21) for index in range(200)]
    expected = list(map(freeze(layer, precision), inputs))
    with ThreadPoolExecutor(8) as pool:
        assert_equal(list(pool.map(freeze(layer, precision), inputs)), expected)


@pytest.mark.parametrize("module", [torch.nn.LSTM(21, 19), torch.nn.LSTMCell(21, 19)])
def test_gradients_are_refused(module):
    frozen, input = freeze(module), torch.randn(4, 21)
    expected = frozen(input)
    results = [frozen(input.clone().requires_grad_()), frozen.requires_grad_()(input)]
    for result in results:
        assert_equal(result, expected)
        with pytest.raises(RuntimeError, match="frozen layer is for inference"):
            result[0].sum().backward()


def test_bad_calls_get_the_original_s_errors():
    layer = float_layer()
    frozen, input, (h0, c0) = freeze(layer, "int8"), torch.randn(6, 4, 21), make_state(layer, 4)
    frozen(input)
    for arguments in [
        (input[..., :20],),
        (input[:0],),
        (input[None],),
        (input.double(),),
        (input.tolist(),),
        (input.to("meta"),),
        (input, h0),
        (input, (h0, c0[:, :3])),
        (input, (h0[0], c0[0])),
        (input, (h0, None)),
    ]:
        with pytest.raises((TypeError, ValueError, RuntimeError)) as expected, torch.no_grad():
            layer(*arguments)
        with pytest.raises(expected.type) as actual, torch.no_grad():
            frozen(*arguments)
        assert str(actual.value) == str(expected.value)
    with pytest.raises(ValueError, match="float32, bfloat16, int8, not 'int4'"):
        freeze(layer, "int4")


def test_unusual_tensors_and_empty_batches():
    layer = float_layer(bidirectional=False)
    frozen, input = freeze(layer), torch.randn(6, 4, 21)
    states = tuple(torch.randn(2, 19, 4).transpose(1, 2) for _ in range(2))
    assert_stands_in(frozen, layer, "float32", input, states)
    assert_stands_in(frozen, layer, "float32", input, [state.contiguous() for state in states])
    assert_stands_in(frozen, layer, "float32", torch._neg_view(input))
    assert_stands_in(frozen, layer, "float32", input[:1, :1].expand(6, 4, 21))
    assert frozen(input[:, :0])[0].shape == (6, 0, 19)


def test_tracers_and_transforms_still_work():
    layer, input = float_layer(), torch.randn(6, 4, 21)
    frozen, expected = freeze(layer, "int8"), layer(input)
    frozen(input)
    assert_close(torch.export.export(frozen, (input,)).module()(input), expected, "int8")
    assert_close(torch.vmap(lambda one: frozen(one)[0], 1, 1)(input), expected[0], "int8")
    assert_close(
        torch.compile(frozen, backend="aot_eager", fullgraph=True)(input), expected, "int8"
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu():
    layer, input = float_layer().cuda(), torch.randn(6, 4, 21, device="cuda")
    for precision in ("float32", "bfloat16"):
        assert_close(freeze(layer, precision)(input), layer(input), "bfloat16")
    with pytest.raises(ValueError, match="int8 runs only on the CPU"):
        freeze(layer, "int8")
    with pytest.raises(ValueError, match="int8 runs only on the CPU"):
        freeze(float_layer(), "int8").cuda()(input)
