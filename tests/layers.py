"""What the layers' tests share."""

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from pyopinion import nn
from pyopinion.nn.backends import reference
from pyopinion.nn.cells import CELL_BY_NAME

CELLS = list(nn.CELLS)
TORCH_CELLS = [cell for cell in CELLS if CELL_BY_NAME[cell].twin]
every_cell = pytest.mark.parametrize("cell", CELLS)
torch_cells = pytest.mark.parametrize("cell", TORCH_CELLS)
LENGTHS = [5, 2, 6, 1]


def make_layer(cell, device="cpu", features=3, hidden=4, layers=2, **options):
    options = {"bidirectional": True, "dtype": torch.float64, **options}
    # Drawn on the CPU, so that a GPU sees the numbers that the host harness saw.
    return nn.CELLS[cell](features, hidden, layers, **options).to(device)


def make_input(layer, steps=6, batch=4):
    shape = (batch, steps) if layer.batch_first else (steps, batch)
    return random_like(layer, *shape, layer.input_size)


def random_like(layer, *shape):
    weight = next(layer.parameters())
    return torch.randn(shape, dtype=weight.dtype).to(weight.device).requires_grad_()


def has_pair(layer):
    return CELL_BY_NAME[layer.cell].states == 2


def make_state(layer, *batch):
    scans = len(layer.all_weights)
    h0 = random_like(layer, scans, *batch, layer.proj_size or layer.hidden_size)
    return (h0, random_like(layer, scans, *batch, layer.hidden_size)) if has_pair(layer) else h0


def pack(input, lengths=LENGTHS, **options):
    return pack_padded_sequence(
        input, torch.as_tensor(lengths), **{"enforce_sorted": False, **options}
    )


def tensors_in(*values):
    """Every floating-point tensor of nested results or arguments."""
    found = []
    for value in values:
        if isinstance(value, PackedSequence):
            found.append(value.data)
        elif isinstance(value, tuple | list):
            found += tensors_in(*value)
        elif value is not None:
            found.append(value)
    return found


def loss_of(results):
    """Depends on every element, each in its own way."""
    return sum((tensor * 1.5 + 0.3).sin().sum() for tensor in tensors_in(results))


def with_gradients(results, *leaves, retain_graph=True):
    gradients = torch.autograd.grad(
        loss_of(results), tensors_in(*leaves), retain_graph=retain_graph, materialize_grads=True
    )
    return [*tensors_in(results), *gradients]


def by_reference(layer, input, hx=None, lengths=None):
    """Time-major results of the plain-torch reference, with the mask that the layer would draw."""
    return reference.run(layer.with_mask(layer.describe_call(input, hx, lengths)))


def assert_same(actual, expected, tolerance=1e-10):
    torch.testing.assert_close(
        tensors_in(actual), tensors_in(expected), rtol=tolerance, atol=tolerance
    )
