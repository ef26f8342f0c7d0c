"""What a GPU owner's process would do, on the host: `python -m gpu_owner check` runs a command.

"cuda" becomes the CPU, whose tensors go to the CUDA kernels in the harness, and a stand-in takes
cuDNN's place.
"""

import sys
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from unittest import mock

import torch
from cuda_host import emulating
from torch.overrides import TorchFunctionMode

from pyopinion.cli.main import main
from pyopinion.diagnostics import cases, report, tuning
from pyopinion.nn.backends import cpu, reference
from pyopinion.nn.backends.autograd import KERNELS
from pyopinion.nn.backends.cuda.shapes import Format
from pyopinion.nn.call import Call
from pyopinion.nn.cells import CELL_OF_MODE
from pyopinion.nn.forms import split_w_hr

RECOPIED = "RNN module weights are not part of single contiguous chunk of memory"


def _in_tf32(tensor):
    """Rounds to ten bits of mantissa, and passes the gradient straight through."""
    bits = (tensor.detach().contiguous().view(torch.int32) + 0x1000) & ~0x1FFF
    return tensor + (bits.view(torch.float32) - tensor.detach())


def _tf32_linear(input, weight, bias):
    return torch.nn.functional.linear(_in_tf32(input), _in_tf32(weight), bias)


def _cudnn_order(weights):
    return [w for w in weights if w.dim() == 2] + [w for w in weights if w.dim() == 1]


def _buffer_size(weights, bias, scans):
    return sum(w.numel() for w in weights) + (0 if bias else 2 * scans * len(weights[0]))


def _is_one_buffer(weights, bias, scans):
    storage, offset = weights[0].untyped_storage(), 0
    for weight in _cudnn_order(weights):
        if weight.data_ptr() != storage.data_ptr() + offset:
            return False
        offset += weight.nbytes
    return storage.nbytes() >= _buffer_size(weights, bias, scans) * weights[0].itemsize


def _flatten_parameters(layer):
    weights = _cudnn_order(layer._flat_weights)
    if len({weight.dtype for weight in weights}) == 1 and weights[0].is_cpu:
        buffer = weights[0].new_zeros(_buffer_size(weights, layer.bias, len(layer.all_weights)))
        for weight in weights:
            part, buffer = buffer[: weight.numel()], buffer[weight.numel() :]
            weight.data = part.view_as(weight).copy_(weight.detach())


def _cudnn(mode, calls, input, *arguments):
    packed = not isinstance(arguments[1], list | tuple) or arguments[1][0].dim() == 3
    sizes, state, weights, bias, layers, dropout, train, both, batch_first = (
        (*arguments, False) if packed else (None, *arguments)
    )
    calls.append(mode)
    assert {weight.dtype for weight in weights} == {input.dtype}
    if not _is_one_buffer(weights, bias, layers * (1 + both)):
        warnings.warn(RECOPIED, stacklevel=2)
    w_hr = ()
    if len(weights) > layers * (1 + both) * (4 if bias else 2):
        weights, w_hr = split_w_hr(weights, bias)
    h0, c0 = state if mode == "LSTM" else (state, None)
    input = input.transpose(0, 1) if batch_first else input
    call = Call(
        input, weights, h0, c0, None, sizes, None, CELL_OF_MODE[mode], 1 + both, bias, False
    )
    rounds = input.dtype == torch.float32 and torch.backends.cudnn.allow_tf32
    with mock.patch.object(reference, "linear", _tf32_linear if rounds else reference.linear):
        output, *final = reference.run(call._replace(w_hr=w_hr, dropout=dropout * train))
    return output.transpose(0, 1) if batch_first else output, *final[: 1 + (mode == "LSTM")]


@contextmanager
def with_cudnn():
    """Torch's recurrent operators round and warn as cuDNN does. Yields a list of their calls."""
    calls = []
    torch.overrides.get_overridable_functions()  # Dynamo needs this list of the real ones
    with ExitStack() as stack:
        for mode in CELL_OF_MODE:
            for owner in (torch, torch._VF):
                stack.enter_context(
                    mock.patch.object(owner, mode.lower(), partial(_cudnn, mode, calls))
                )
        stack.enter_context(mock.patch("torch.backends.cudnn.version", lambda: 99999))
        stack.enter_context(mock.patch("torch.nn.RNNBase.flatten_parameters", _flatten_parameters))
        yield calls


class _CudaIsTheHost(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        def moved(value):
            is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
            return "cpu" if is_cuda else value

        options = {name: moved(value) for name, value in (options or {}).items()}
        return function(*map(moved, arguments), **options)


@contextmanager
def on_the_harness():
    """Yields the emulator's controls."""
    with emulating() as controls, with_cudnn(), _CudaIsTheHost():
        yield controls


@contextmanager
def as_gpu_owner():
    """The same, and torch says that it has a GPU."""
    answers = {"is_available": True, "current_device": 0, "get_device_name": "the host harness"}
    choose_instruction_set = report.instruction_set

    @contextmanager
    def on_the_real_cpu(name):
        with choose_instruction_set(name), mock.patch.dict(KERNELS, cpu=cpu):
            yield

    with ExitStack() as stack:
        controls = stack.enter_context(on_the_harness())
        for name, answer in answers.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, return_value=answer))
        stack.enter_context(mock.patch.object(report, "instruction_set", on_the_real_cpu))
        yield controls


@contextmanager
def timing_little():
    """`bench` and `tune` on tiny cases, since times mean nothing here."""
    survey = tuning.Survey((Format.FLOAT16,), (6,), widths=(8,), scans=(2,), steps=4, seconds=0)
    quick = [replace(case, features=4, hidden=6, batch=2, steps=2) for case in cases.QUICK_CASES]
    with (
        mock.patch.object(tuning, "SURVEY", survey),
        mock.patch.object(cases, "QUICK_CASES", quick),
        mock.patch.object(report, "race", partial(report.race, seconds=0, rounds=1)),
    ):
        yield


if __name__ == "__main__":
    with as_gpu_owner(), timing_little():
        sys.exit(main())
