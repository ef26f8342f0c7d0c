"""What the CUDA tests share: calls in every form, and their comparison with the reference."""

from contextlib import contextmanager

import torch
from layers import make_input, make_layer, make_state, pack, random_like

from pyopinion.diagnostics.parity import call_errors, steady_relus
from pyopinion.diagnostics.tuning import computing_in, tolerance_of
from pyopinion.nn.backends.cuda import plan as cuda_plan
from pyopinion.nn.backends.cuda.plan import DTYPES
from pyopinion.nn.backends.cuda.shapes import CLUSTER, FMA, STEPWISE, TENSOR_CORES, THIN, Format
from pyopinion.nn.cells import CELL_BY_NAME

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

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        with torch._C.DisableTorchFunctionSubclass():
            result = function(*arguments, **(options or {}))
        return result.as_subclass(cls) if function is torch.Tensor.clone else result


def on_device(lengths, device):
    return lengths.as_subclass(_Elsewhere) if str(device) == "cpu" else lengths.to(device)


@contextmanager
def running(kind, format=Format.FLOAT32):
    with computing_in(format), cuda_plan.forced(kind):
        yield


def layer_for(cell, target, format, hidden, layers=1, features=5, **options):
    layer = make_layer(cell, target, features, hidden, layers, dtype=DTYPES[format], **options)
    if CELL_BY_NAME[cell].has_kink and tolerance_of(format) > 1e-3:
        steady_relus(layer)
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
