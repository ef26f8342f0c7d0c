"""What only a GPU can show: streams, graphs, devices and the absence of waiting."""

import pytest
import torch
from cuda_cases import FORMS, call_for, excess_errors, layer_for, running
from layers import assert_same, by_reference, make_input, make_layer, pack, with_gradients

import pyopinion
from pyopinion.nn.backends import autograd
from pyopinion.nn.backends import cuda as cuda_backend
from pyopinion.nn.backends.cuda.shapes import (
    CLUSTER,
    KINDS,
    Format,
)

HALF = Format.FLOAT16  # which every kind takes
LENGTHS = [9, 0, 4, 1, 9, 7, 3, 8, 2, 5]

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
every_kind = pytest.mark.parametrize("kind", KINDS)


def train(call):
    return with_gradients(autograd.run(call), call.differentiable())


def problem(form, device="cuda", **options):
    layer = layer_for("lstm", device, HALF, 50, layers=2, **options)
    return layer, call_for(layer, LENGTHS, form)


@every_kind
def test_the_kernels_are_usable(kind):
    assert cuda_backend.unusable(torch.device("cuda", torch.cuda.current_device())) is None
    with running(kind, HALF):
        assert kind in cuda_backend.describe(problem("dense")[1])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("with_resets", [False, True])
@every_kind
def test_the_host_never_waits_and_bits_repeat(kind, form, with_resets):
    _, call = problem(form, bidirectional=not with_resets)
    if with_resets:
        call = call._replace(resets=(torch.rand(call.input.shape[:-1]) < 0.2).cuda())
    with running(kind, HALF):
        expected = train(call)
        torch.cuda.set_sync_debug_mode("error")
        try:
            actual = train(call)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert_same(actual, expected, tolerance=0)


@every_kind
def test_work_joins_the_current_stream(kind):
    _, call = problem("packed")
    with running(kind, HALF):
        expected = train(call)
        values = call.input.detach().clone()
        call = call._replace(input=torch.zeros_like(values, requires_grad=True))
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)  # a kernel on another stream would overtake the copy
            call.input.data.copy_(values)
            actual = train(call)
        torch.cuda.synchronize()
    assert_same(actual, expected, tolerance=0)


@every_kind
def test_a_graph_follows_lengths_on_the_device(kind):
    _, call = problem("device lengths")
    call.input.data.copy_(torch.randn(call.input.shape))
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with running(kind, HALF):
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            train(call)  # the first call loads kernels, which a capture cannot
        with torch.cuda.graph(graph, stream=stream):
            captured = [tensor.detach() for tensor in train(call)]
        call.lengths.copy_(call.lengths.flip(0))
        graph.replay()
        assert_same(captured, train(call), tolerance=1e-3)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@every_kind
def test_a_device_that_is_not_current(kind):
    layer, call = problem("padded", "cuda:1")
    with running(kind, HALF):
        assert excess_errors(layer, call, HALF) == {}
    assert torch.cuda.current_device() == 0


@every_kind
def test_more_blocks_and_steps_than_16_bits_count(kind):
    layer = layer_for("gru", "cuda", HALF, 8, bidirectional=False)
    terms = torch.randn(1, 1, 5).to("cuda", torch.float16)
    with running(kind, HALF), torch.no_grad():
        wide = layer(terms.expand(2, 600_000, 5))[0]
        long = layer(terms.expand(70_000, 1, 5))[0]
    assert_same(wide[:, -1], long[:2, 0], tolerance=2e-3)
    assert_same(long[-1], long[1000], tolerance=2e-3)  # a constant input has settled by then


@pytest.mark.parametrize(("format", "hidden"), [(HALF, 512), (HALF, 300), (Format.FLOAT32, 256)])
def test_clusters_repeat_their_bits_over_many_barriers(format, hidden):
    """A write that another block saw too late would show as a difference between runs."""
    layer = layer_for("lstm", "cuda", format, hidden)
    call = call_for(layer, [400] * 70, "dense")
    with running(CLUSTER, format):
        runs = [train(call) for _ in range(5)]
    assert all(all(map(torch.equal, run, runs[0])) for run in runs[1:])


@pytest.mark.filterwarnings("error:RNN module weights are not part of single contiguous chunk")
@pytest.mark.parametrize("bias", [False, True])
def test_cudnn_takes_weights_cast_by_autocast_without_copying_them(bias):
    layer = make_layer("lstm", "cuda", hidden=530, bias=bias, dtype=torch.float32)
    input = make_input(layer)
    with torch.autocast("cuda", torch.float16):
        if not pyopinion.explain(layer, input).startswith("torch's own kernel"):
            pytest.skip("this card's table prefers our kernels")
        output, _ = layer(input)
    output.sum().backward()
    assert_same(output.float(), by_reference(layer, input)[0], tolerance=5e-3)


@pytest.mark.parametrize("packed", [False, True])
def test_reduce_overhead_follows_lengths_on_the_host(packed):
    layer = make_layer("gru", "cuda", dtype=torch.float32)
    compiled, input = torch.compile(layer, mode="reduce-overhead"), make_input(layer).detach()
    for lengths in (
        [6, 2, 3, 1],
        [6, 4, 1, 1],
        [6, 2, 2, 2],
        [6, 3, 2, 1],
    ):  # the second is recorded
        torch.compiler.cudagraph_mark_step_begin()
        given, counts = (pack(input, lengths), None) if packed else (input, torch.tensor(lengths))
        runs = [
            with_gradients(module(given, lengths=counts), *layer.parameters(), retain_graph=False)
            for module in (layer, compiled)
        ]
        assert_same(*runs, tolerance=1e-5)
