"""Backward in unusual circumstances, torch.func, recurrent dropout and low precision."""

import pytest
import torch
from layers import (
    LENGTHS,
    assert_same,
    by_reference,
    every_cell,
    loss_of,
    make_input,
    make_layer,
    make_state,
    pack,
    tensors_in,
    with_gradients,
)
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

from pyopinion.diagnostics.parity import TOLERANCES, relative_error, worst_error


@every_cell
def test_backward_in_eval_mode_twice_after_editing_the_results(device, cell):
    layer = make_layer(cell, device, dropout=0.5, recurrent_dropout=0.5).eval()
    input = make_input(layer)
    leaves = [input, *layer.parameters()]
    edited = [tensor.mul_(3) for tensor in tensors_in(layer(input))]
    expected = with_gradients(
        [tensor * 3 for tensor in tensors_in(by_reference(layer, input))], leaves
    )
    assert_same(with_gradients(edited, leaves), expected)
    assert_same(with_gradients(edited, leaves), expected)


@every_cell
def test_each_gradient_has_its_own_storage(device, cell):
    layer = make_layer(cell, device)
    gradients = torch.autograd.grad(loss_of(layer(make_input(layer))), list(layer.parameters()))
    assert len({gradient.untyped_storage().data_ptr() for gradient in gradients}) == 16


@every_cell
@pytest.mark.parametrize("wanted", ["input", "state", "bias"])
@pytest.mark.parametrize("result", [0, -1])
def test_some_gradients_of_one_result(device, cell, wanted, result):
    layer = make_layer(cell, device).requires_grad_(False)
    input, state = make_input(layer), make_state(layer, 4)
    leaves = {"input": input, "state": tensors_in(state)[-1], "bias": layer.bias_hh_l1}
    for tensor in tensors_in(input, state, layer.bias_hh_l1):
        tensor.requires_grad_(tensor is leaves[wanted])
    ours, expected = (
        layer(input, state, lengths=LENGTHS),
        by_reference(layer, input, state, LENGTHS),
    )
    assert_same(*(with_gradients(tensors_in(r)[result], leaves[wanted]) for r in (ours, expected)))


@every_cell
@pytest.mark.parametrize("packed", [False, True])
def test_second_derivatives_of_a_shared_layer_with_tied_weights(device, cell, packed):
    layer = make_layer(cell, device, features=8, layers=1)
    layer.weight_hh_l0_reverse = layer.weight_hh_l0
    leaves = [make_input(layer), *layer.parameters()]

    def penalty_gradients(run):
        values = pack(leaves[0]) if packed else leaves[0]
        for _ in range(2):
            output = tensors_in(run(values))[0]
            values = values._replace(data=output) if packed else output
        first = torch.autograd.grad(loss_of(values), leaves, create_graph=True)
        return with_gradients(first, leaves)

    assert_same(
        penalty_gradients(layer), penalty_gradients(lambda values: by_reference(layer, values))
    )


@every_cell
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_replays_dropout(device, cell, reentrant):
    layer = make_layer(cell, device, dropout=0.3, recurrent_dropout=0.3)
    input = make_input(layer)

    def gradients(wrap):
        torch.manual_seed(1)
        layer.zero_grad()
        loss_of(wrap(lambda values: layer(values, lengths=LENGTHS)[0], input)).backward()
        return [weight.grad for weight in layer.parameters()]

    plain = gradients(lambda run, values: run(values))
    assert_same(
        gradients(lambda run, values: checkpoint(run, values, use_reentrant=reentrant)), plain
    )


@every_cell
def test_per_sample_gradients_with_mapped_lengths(device, cell):
    layer = make_layer(cell, device)
    input, weights = make_input(layer), dict(layer.named_parameters())

    def loss(weights, sequence, length):
        return loss_of(torch.func.functional_call(layer, weights, (sequence,), {"lengths": length}))

    mapped = torch.func.vmap(torch.func.grad(loss), (None, 1, 0))(
        weights, input, torch.tensor(LENGTHS)
    )
    for index, length in enumerate(LENGTHS):
        alone = torch.autograd.grad(loss(weights, input[:, index], length), list(weights.values()))
        assert_same([gradient[index] for gradient in mapped.values()], alone)


@every_cell
def test_jvp_forward_mode_and_jacobians_agree(device, cell):
    layer = make_layer(cell, device)
    input, tangent = make_input(layer, 3, 2).detach(), make_input(layer, 3, 2).detach()

    def run(values):
        return layer(values, lengths=[3, 2])[0]

    jacobian = torch.autograd.functional.jacobian(run, input)
    expected = (jacobian * tangent).sum((3, 4, 5))
    assert_same(torch.func.jvp(run, (input,), (tangent,))[1], expected)
    with forward_ad.dual_level():
        assert_same(
            forward_ad.unpack_dual(run(forward_ad.make_dual(input, tangent))).tangent, expected
        )
    assert_same(torch.autograd.functional.jacobian(run, input, vectorize=True), jacobian)
    assert_same(torch.func.jacrev(run)(input), jacobian)

    output = run(input.requires_grad_())
    basis = torch.eye(output.numel()).to(output).unflatten(1, output.shape)
    rows = torch.func.vmap(lambda d: torch.autograd.grad(output, input, d, retain_graph=True)[0])(
        basis
    )
    assert_same(rows.view_as(jacobian), jacobian)


@every_cell
def test_recurrent_dropout_is_one_seeded_mask_a_sequence(device, cell):
    layer = make_layer(cell, device, hidden=50, layers=1, recurrent_dropout=0.3)
    if cell == "relu":  # so that only dropout makes a zero
        layer.bias_ih_l0.data += 20
        layer.weight_hh_l0.data.abs_()
    input = make_input(layer, 5, 40)
    torch.manual_seed(1)
    output, final = layer(input)
    dropped = output[..., :50] == 0
    assert torch.equal(dropped, dropped[:1].expand_as(dropped))
    assert not torch.equal(dropped[0, 0], dropped[0, 1])
    assert dropped.double().mean().item() == pytest.approx(0.3, abs=0.04)
    assert torch.equal(tensors_in(final)[0][0], output[-1, :, :50])
    assert not torch.equal(layer(input)[0], output)
    torch.manual_seed(1)
    assert torch.equal(layer(input)[0], output)

    undropped = layer.eval()(input)[0][..., :50]
    assert undropped.all()
    assert_same(output[0, :, :50], undropped[0] * ~dropped[0] / 0.7)


@every_cell
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sixteen_bit_tensors(device, cell, dtype):
    assert worst_error(cell, device, dtype, hidden=21) <= TOLERANCES[dtype]
    layer = make_layer(cell, device, dtype=dtype)
    results = with_gradients(layer(make_input(layer)), *layer.parameters())
    assert {tensor.dtype for tensor in results} == {dtype}


@every_cell
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("cast_already", [False, True])
def test_autocast_gives_its_dtype(device, cell, dtype, cast_already):
    layer = make_layer(cell, device, dtype=torch.float32)
    input, state = make_input(layer), make_state(layer, 4)
    expected = with_gradients(layer(input, state, lengths=LENGTHS), layer.weight_hh_l0)
    with torch.autocast(device, dtype):
        results = layer(input.to(dtype) if cast_already else input, state, lengths=LENGTHS)
        actual = with_gradients(results, layer.weight_hh_l0)
        assert make_layer(cell, device)(input.double())[0].dtype == torch.float64
    assert [tensor.dtype for tensor in actual] == [dtype] * (len(actual) - 1) + [torch.float32]
    assert max(map(relative_error, actual, expected)) <= TOLERANCES[dtype]
