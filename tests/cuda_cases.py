"""What the CUDA tests share: calls in every form, and their comparison with the reference."""

from contextlib import contextmanager

import torch
from layers import make_input, make_layer, make_state, pack, random_like

from pyopinion.diagnostics.parity import TOLERANCES, call_errors
from pyopinion.nn.backends.cuda import plan as cuda_plan
from pyopinion.nn.backends.cuda.plan import DTYPES
from pyopinion.nn.backends.cuda.shapes import CLUSTER, FMA, STEPWISE, TENSOR_CORES, THIN, Format

FORMATS_OF = {
    FMA: [Format.FLOAT32, Format.FLOAT16, Format.BFLOAT16],
    TENSOR_CORES: [Format.TF32, Format.FLOAT16, Format.BFLOAT16],
    THIN: [Format.TF32, Format.FLOAT16, Format.BFLOAT16],
    CLUSTER: [Format.FLOAT32, Format.TF32, Format.FLOAT16, Format.BFLOAT16],
    STEPWISE: list(Format),
}
FORMS = ["dense", "padded", "device lengths", "packed", "concatenated", "projected"]


class _Elsewhere(torch.Tensor):
    """Under the emulator every tensor is on the host, so lengths must pretend."""

    is_cpu = False
    __torch_function__ = torch._C._disabled_torch_function_impl


def on_device(lengths, device):
    return lengths.as_subclass(_Elsewhere) if str(device) == "cpu" else lengths.to(device)


def tolerance_of(format):
    """tf32 keeps as many bits as float16."""
    return TOLERANCES[torch.float16 if format == Format.TF32 else DTYPES[format]]


@contextmanager
def running(kind, format=Format.FLOAT32):
    matmul = torch.backends.cuda.matmul
    before = matmul.fp32_precision
    matmul.fp32_precision = "tf32" if format == Format.TF32 else "ieee"
    try:
        with cuda_plan.forced(kind):
            yield
    finally:
        matmul.fp32_precision = before


def layer_for(cell, target, format, hidden, layers=1, features=5, **options):
    layer = make_layer(cell, target, features, hidden, layers, dtype=DTYPES[format], **options)
    if cell == "relu" and tolerance_of(format) > 1e-3:
        # Rounding would move some sums across zero, where the gradient jumps. So each unit is
        # kept clearly on or off.
        for w_ih, w_hh, b_ih, _ in layer.all_weights:
            w_ih.data /= 8 * w_ih.norm(dim=1, keepdim=True).data
            w_hh.data /= 6
            b_ih.data = torch.where(torch.arange(hidden) % 3 == 1, -3, 2).to(b_ih)
    return layer


def call_for(layer, lengths, form="padded", with_state=True):
    """Padding holds NaN."""
    input = make_input(layer, max(1, *lengths), len(lengths))
    state = make_state(layer, len(lengths)) if with_state else None
    given = None if form in ("dense", "packed") else torch.tensor(lengths)
    if form == "packed":
        input = pack(input, [max(1, length) for length in lengths])
    elif given is not None:
        input.data[torch.arange(len(input))[:, None] >= given] = torch.nan
        given = on_device(given, input.device) if form == "device lengths" else given
    call = layer.describe_call(input, state, given)
    if form in ("concatenated", "projected"):
        rows = random_like(layer, sum(lengths), layer.input_size)
        projected = form == "projected"
        call = call._replace(input=layer.project(rows) if projected else rows, projected=projected)
    return layer.with_mask(call)


def excess_errors(layer, call, format):
    """The results and gradients that are out of tolerance, with their errors."""
    errors = call_errors(layer, call)
    return {name: error for name, error in errors.items() if not error <= tolerance_of(format)}
