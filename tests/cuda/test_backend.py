"""What the CUDA back end promises around its kernels."""

import math
from collections import Counter
from unittest import mock

import pytest
import torch
from cuda_cases import FORMS, call_for, excess_errors, layer_for, on_device, running
from layers import assert_same, every_cell, make_input, with_gradients
from torch.utils._python_dispatch import TorchDispatchMode

import pyopinion
from pyopinion.nn.backends import autograd, reference
from pyopinion.nn.backends import cuda as cuda_backend
from pyopinion.nn.backends.cuda import passes
from pyopinion.nn.backends.cuda.devices import native
from pyopinion.nn.backends.cuda.layout import Layout
from pyopinion.nn.backends.cuda.shapes import (
    CLUSTER,
    FMA,
    KINDS,
    STEPWISE,
    TENSOR_CORES,
    THIN,
    Format,
)
from pyopinion.nn.call import Wanted

EVERYTHING = Wanted(input=True, weights=True, state=True)
in_half = pytest.mark.parametrize("kind", KINDS)  # every kind takes float16
HALF = Format.FLOAT16


@in_half
@pytest.mark.parametrize("form", ["padded", "device lengths"])
def test_padding_is_zero_whatever_arrives_there(target, kind, form):
    layer = layer_for("gru", target, HALF, 6, layers=2)
    call = call_for(layer, [2, 0, 4, 1], form)
    padding = call.input.isnan()[..., 0]
    with running(kind, HALF):
        output = autograd.run(call)[0]
        d_output = torch.randn(output.shape).to(output).masked_fill(padding[..., None], torch.nan)
        d_input, *d_weights = torch.autograd.grad(output, [call.input, *call.weights], d_output)
    assert not output[padding].any() and not d_input[padding].any()
    assert all(tensor.isfinite().all() for tensor in (output, d_input, *d_weights))


@in_half
def test_lengths_on_the_device_are_clamped(target, kind):
    layer = layer_for("lstm", target, HALF, 6)
    call = call_for(layer, [4, 0, 4, 2, 0], "device lengths")
    wild = on_device(torch.tensor([5, -1, 2**40 + 1, 2, -(2**62)]), target)
    with running(kind, HALF):
        results = [
            with_gradients(autograd.run(each), call.differentiable())
            for each in (call, call._replace(lengths=wild))
        ]
    assert_same(*results, tolerance=0)


def test_sequences_end_to_end_need_host_lengths(target):
    call = call_for(layer_for("tanh", target, HALF, 4), [2, 1], "concatenated")
    call = call._replace(lengths=on_device(call.lengths, target))
    with running(FMA, HALF), pytest.raises(ValueError, match="on the host"):
        autograd.run(call)


@in_half
def test_strided_and_misaligned_arguments(target, kind):
    def shifted(tensor):
        flat = torch.cat([tensor.new_zeros(1), tensor.detach().flatten()])
        return flat[1:].view(tensor.shape)

    def spread(tensor):
        return torch.stack([tensor.detach()] * 2, -1)[..., 1]

    layer = layer_for("lstm", target, HALF, 6, layers=2, recurrent_dropout=0.3)
    for form in ("projected", "padded", "dense"):
        call = call_for(layer, [2, 3, 1], form)
        for change in (shifted, spread, lambda tensor: torch._neg_view(-tensor)):
            changed = call.with_differentiable(list(map(change, call.differentiable())))
            with running(kind, HALF):
                assert excess_errors(layer, changed._replace(mask=change(call.mask)), HALF) == {}


@pytest.mark.parametrize("kind", [FMA, THIN, CLUSTER, STEPWISE])
def test_an_odd_number_of_16_bit_elements(target, kind):
    layer = layer_for("gated", target, HALF, 5, layers=2, bidirectional=False)
    with running(kind, HALF):
        assert excess_errors(layer, call_for(layer, [3], "dense"), HALF) == {}


@in_half
@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_nothing_to_scan_returns_the_initial_state(target, kind, lengths):
    layer = layer_for("lstm", target, HALF, 4, layers=2)
    input = make_input(layer, 3, len(lengths))
    state = tuple(torch.randn(4, len(lengths), 4).to(input).requires_grad_() for _ in range(2))
    with running(kind, HALF):
        output, final = layer(input, state, lengths=lengths)
        gradients = torch.autograd.grad(final, [*state, *layer.parameters()], state)
    assert not output.any()
    assert_same([final, gradients[:2]], [state, state], tolerance=0)
    assert not any(gradient.any() for gradient in gradients[2:])


def test_more_scans_than_one_launch_packs(target):
    layer = layer_for("gru", target, Format.FLOAT32, 4, layers=9)
    with running(FMA):
        assert excess_errors(layer, call_for(layer, [2, 1]), Format.FLOAT32) == {}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("format", [HALF, Format.FLOAT64])
def test_results_own_their_memory_and_saved_is_left_alone(target, form, format):
    layer = layer_for("gru", target, format, 5, layers=2)
    call = call_for(layer, [3, 1, 2], form)
    with running(STEPWISE, format), torch.no_grad():
        *results, saved, _ = cuda_backend.forward(call, True)
        assert len(saved) <= cuda_backend.saved_size(call)
        assert_same(cuda_backend.forward(call, False)[:3], results, tolerance=0)
        before = saved.view(torch.uint8).clone()
        gradients = cuda_backend.backward(call, saved, (*results[:2], None), EVERYTHING)
    assert torch.equal(saved.view(torch.uint8), before)
    assert results[0]._base is None
    tensors = [*results[:2], gradients.input, gradients.h0, *gradients.weights]
    tensors = [tensor for tensor in tensors if tensor is not None]
    assert all(tensor.is_contiguous() for tensor in tensors)
    assert len({tensor.untyped_storage().data_ptr() for tensor in tensors}) == len(tensors)


@every_cell
def test_modules_explain_their_kind_and_match_under_autocast(target, cell):
    layer = layer_for(cell, target, Format.FLOAT32, 6)
    input = make_input(layer)
    assert FMA in str(pyopinion.explain(layer, input))
    with torch.autocast(target, torch.float16):
        output, _ = layer(input)
        output.sum().backward()
    assert (output.dtype, input.grad.dtype) == (torch.float16, torch.float32)
    expected = reference.run(layer.describe_call(input, None, None))[0]
    assert_same(output.float(), expected, tolerance=5e-3)


class Work(TorchDispatchMode):
    """Counts the torch operations that would launch a kernel. Scalars come from batch_sizes."""

    def __init__(self):
        super().__init__()
        self.names = Counter()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name = function.overloadpacket.__name__
        if not (function.is_view or "empty" in name or name == "_local_scalar_dense"):
            self.names[name] += 1
        return function(*arguments, **(options or {}))


def test_launches_of_the_papers_tagger(emulator):
    layer = layer_for("relu", "cpu", Format.FLOAT32, 25, layers=3)
    call = call_for(layer, [3, 1, 2], "packed", with_state=False)
    with torch.no_grad():
        emulator.launches = 0
        with Work() as work:
            output, _, _, saved, context = cuda_backend.forward(call, True)
        assert (emulator.launches, work.names) == (1 + 3, {"mm": 3})
        results = []
        for packs in (0, 1):  # the first backward pass takes the weights that forward packed
            emulator.launches = 0
            with Work() as work:
                wanted = Wanted(False, True, False)
                gradients = cuda_backend.backward(
                    call, saved, (output, None, None), wanted, context
                )
            assert (emulator.launches, work.names) == (packs + 3 + 1, {"mm": 3 * 2 + 2})
            results.append(gradients.weights)
    assert_same(*results, tolerance=0)


def test_short_calls_keep_no_copy_of_large_weights(emulator):
    layer = layer_for("lstm", "cpu", Format.FLOAT32, 160, bidirectional=False)
    with torch.no_grad():
        assert not cuda_backend.forward(call_for(layer, [2], "dense"), True).context.kept


def test_large_calls_multiply_each_direction_apart(emulator):
    layer = layer_for("gru", "cpu", HALF, 128)
    call = call_for(layer, [11] * 128, "dense")
    with running(TENSOR_CORES, HALF):
        assert excess_errors(layer, call, HALF) == {}
        with torch.no_grad(), Work() as work:
            output, _, _, saved, _ = cuda_backend.forward(call, True)
            cuda_backend.backward(call, saved, (output, None, None), Wanted(False, True, False))
    assert work.names["mm"] == 2 + 2  # for w_ih in each pass, and for each w_hh


def test_backward_keeps_the_kernels_that_forward_chose(target):
    layer = layer_for("gru", target, HALF, 6)
    call = call_for(layer, [3, 1, 2], "device lengths")
    with running(FMA, HALF):
        results = autograd.run(call)
        expected = with_gradients(autograd.run(call), call.differentiable())
    with running(TENSOR_CORES, HALF):
        assert_same(with_gradients(results, call.differentiable()), expected, tolerance=0)


@in_half
def test_offsets_past_32_bits(target, kind, tmp_path):
    """One short sequence at the far end of tensors that are never touched elsewhere."""
    hidden, steps, far = 64, 3, 2**25 + 1  # so 2**31 elements and 2**32 bytes lie before it
    if target == "cuda" and torch.cuda.mem_get_info()[0] < 32 * 2**30:
        pytest.skip("needs 32 GiB of free GPU memory")
    layer = layer_for("tanh", target, HALF, hidden, bidirectional=False)
    terms = torch.randn(steps, hidden).to(target, torch.float16)

    new_empty = torch.Tensor.new_empty

    def untouched(like, *shape, dtype=torch.float16):
        if target == "cuda" or math.prod(shape) < far:
            return new_empty(like, shape, dtype=dtype)
        sparse = torch.from_file(str(tmp_path / "sparse"), True, math.prod(shape), dtype=dtype)
        (tmp_path / "sparse").unlink()
        return sparse.view(shape)

    def run(start):
        rows, starts = start + steps, torch.tensor([start], device=target)
        call = call_for(layer, [steps], "projected", with_state=False)
        context = passes._context_of(call)._replace(layout=Layout(rows, 1, steps, 1, starts=starts))
        call = call._replace(input=untouched(terms, rows, hidden))
        call.input[start:] = terms
        arguments = passes._arguments(call, context)
        h, _, _, saved = native.forward(*arguments, True)
        dx, *_ = native.backward(*arguments, saved, (h, None, None), Wanted(True, False, False))
        previous = saved.view(torch.float16)[-steps * hidden :]
        return [tensor.clone() for tensor in (dx[start:], h[start:], previous)]

    with running(kind, HALF), mock.patch.object(torch.Tensor, "new_empty", untouched):
        assert_same(run(far), run(0), tolerance=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda call: call._replace(h0=call.h0[:, :1]), "the initial h has the wrong shape"),
        (lambda call: call._replace(mask=call.h0.double()), "mask has the wrong dtype"),
        (lambda call: call._replace(projected=True), "input has the wrong width"),
        (lambda call: call._replace(cell="lstm"), "w_ih has the wrong shape"),
        (lambda call: call._replace(weights=[call.weights[1]] * 8), "w_ih has the wrong shape"),
        (
            lambda call: call._replace(
                weights=[*call.weights[:5], call.weights[0], *call.weights[6:]]
            ),
            "w_hh has the wrong shape",
        ),
        (lambda call: call._replace(resets=torch.ones(2, 2).bool()), "needs one direction"),
    ],
)
def test_the_binding_refuses_what_would_go_out_of_bounds(target, change, message):
    call = call_for(layer_for("gru", target, Format.FLOAT32, 4), [2, 2], "dense")
    with pytest.raises(ValueError, match=message), torch.no_grad():
        cuda_backend.forward(change(call), False)


def test_cudnn_is_preferred_only_where_torch_has_it(emulator, monkeypatch):
    call = call_for(layer_for("lstm", "cpu", Format.BFLOAT16, 130), [2], "dense")
    for version, offered in ((None, False), (91200, False), (91300, True)):
        monkeypatch.setattr(torch.backends.cudnn, "version", lambda version=version: version)
        assert (cuda_backend.prefers_torch(call) is not None) == offered


def test_a_single_step_goes_to_torch_if_it_has_the_cell(emulator):
    def reason(cell, steps):
        layer = layer_for(cell, "cpu", Format.FLOAT32, 8)
        return cuda_backend.prefers_torch(call_for(layer, [steps] * 2, "dense"))

    assert "single step" in reason("lstm", 1)
    assert reason("lstm", 2) is None and reason("gated", 1) is None
