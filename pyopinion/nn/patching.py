"""Puts our kernels behind torch's own recurrent operators, for the whole process."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyopinion.nn import forms, internals, route, steps
from pyopinion.nn.backends import autograd, cpu, cpu_step, fused
from pyopinion.nn.call import Call
from pyopinion.nn.cells import CELL_BY_NAME
from pyopinion.nn.validation import Sizes


class Sighting(NamedTuple):
    """One call of one of torch's operators."""

    operator: str
    w_hh: Tensor  # the first layer's
    obstacle: str | None  # why torch's kernel ran it, if it did
    seconds: float
    call: Callable[[], Call]  # describes it


Watcher = Callable[[Sighting], None]
Clock = Callable[[], float]
Function = Callable[..., Any]
UNPATCHED = "it is torch's own; convert it with pyopinion.accelerate, or call pyopinion.patch_torch"

STEP_OBSTACLE = "our cells take plain float32 and float64 CPU tensors, outside autocast and tracers"

_patches: list["Patch"] = []
_watchers: list[tuple[Watcher, Clock]] = []
_library: torch.library.Library | None = None
_lock = threading.Lock()


class Patch:
    """Lasts until `undo`, or the end of its `with` block. Patches nest."""

    def undo(self) -> None:
        if self in _patches:
            _patches.remove(self)
            _update()

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def patch_torch() -> Patch:
    """From now on, torch's recurrent layers and cells run on our kernels where those win."""
    patch = Patch()
    _patches.append(patch)
    _update()
    return patch


def is_patched() -> bool:
    return bool(_patches)


@contextmanager
def watching(watcher: Watcher, clock: Clock = time.perf_counter) -> Iterator[None]:
    """Reports every call of the operators, patched or not. The newest watcher's clock times it."""
    _watchers.append((watcher, clock))
    _update()
    try:
        yield
    finally:
        _watchers.remove((watcher, clock))
        _update()


def _update() -> None:
    global _library
    with _lock:
        if not (_patches or _watchers):
            _library = None  # which unregisters its kernels
        elif _library is None:
            _library = torch.library.Library("aten", "IMPL")
            for name, cell in CELL_BY_NAME.items():
                if cell.twin is not None:
                    _register(_library, name, cell.twin.mode.lower())


def _register(library: torch.library.Library, cell: str, operator: str) -> None:
    forms_of_call: dict[str, tuple[Function, Function]] = {
        f"{operator}.input": (_run_dense, _describe_dense),
        f"{operator}.data": (partial(_run_stack, _describe_packed), _describe_packed),
        f"{operator}_cell": (_run_step, _describe_step),
    }
    for name, (run, describe) in forms_of_call.items():
        torchs = torch.library.get_kernel(f"aten::{name}", "CPU")  # one function for every device
        kernel = _kernel(name, cell, run, describe, torchs.call_boxed)
        # Inference mode skips the autograd keys. On a GPU, torch's step is one fused kernel too.
        for device in ("CPU",) if run is _run_step else ("CPU", "CUDA"):
            for key in (device, f"Autograd{device}"):
                library.impl(name, kernel, key, with_keyset=True)


def _kernel(name: str, cell: str, run: Function, describe: Function, torchs: Function) -> Function:
    def kernel(keys: Any, *arguments: Any) -> Any:
        clock = _watchers[-1][1] if _watchers else None
        started = clock() if clock else 0.0
        results = obstacle = run(cell, *arguments) if _patches else UNPATCHED
        if type(obstacle) is str:
            results = torchs(keys, *arguments)
        else:
            obstacle = None
        if clock and not internals.is_traced():
            seconds = clock() - started
            w_hh = arguments[3] if run is _run_step else arguments[3 - (run is _run_dense)][1]
            sighting = Sighting(name, w_hh, obstacle, seconds, lambda: describe(cell, *arguments))
            for watcher, _ in _watchers:
                watcher(sighting)
        return results

    return internals.hidden_from_dynamo(kernel)


# Each `_run` function takes its operator's arguments. It returns the results or, if torch's kernel
# must run, the reason. That includes bad calls, which so get torch's own errors.


def _describe_packed(
    cell: str,
    input: Tensor,
    batch_sizes: Tensor | None,
    hx: Any,
    weights: Sequence[Tensor],
    bias: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> Call:
    directions = 1 + bidirectional
    w_hr: Sequence[Tensor] = ()
    if len(weights) != layers * directions * (4 if bias else 2):
        weights, w_hr = forms.split_w_hr(weights, bias)
    h0, c0 = forms.as_states(cell, hx, 3)
    call = Call(input, weights, h0, c0, None, batch_sizes, None, cell, directions, bias, False)
    dropout = dropout if train and layers > 1 else 0.0
    return call._replace(w_hr=w_hr, dropout=dropout) if w_hr or dropout else call


def _describe_dense(cell: str, input: Tensor, *rest: Any) -> Call:
    *options, batch_first = rest
    return _describe_packed(cell, input.transpose(0, 1) if batch_first else input, None, *options)


def _describe_step(cell: str, input: Tensor, hx: Any, *weights: Tensor) -> Call:
    return steps.describe_step(cell, weights, input, hx)


def _run_stack(describe: Callable[..., Call], cell: str, *arguments: Any) -> Any:
    if internals.is_traced() or internals.is_transformed():
        return "a tracer or torch.func must see torch's operator"
    if internals.any_autocast():
        return "autocast would give other dtypes; pyopinion.accelerate accepts that"
    try:
        call = describe(cell, *arguments)
        if call.rows() == 0 or not internals.are_plain(call.differentiable()):
            return "the input is empty, or a tensor subclass"
        size, hidden = call.w_hr[0].shape if call.w_hr else (0, call.hidden())
        sizes = Sizes(call.input.shape[-1], hidden, size)
        if fused.takes_unchecked(call):
            outputs = autograd.run(call)
        elif (chosen := route.choose(call, sizes)).reason is None:
            outputs = route.follow(chosen)
        else:
            return chosen.reason
    except (TypeError, ValueError, RuntimeError, IndexError) as error:
        return f"our kernels refuse it ({error})"
    return outputs[:2] if outputs[2] is None else outputs


def _run_dense(cell: str, *arguments: Any) -> Any:
    input, hx, weights, bias, layers, dropout, train, both_ways, batch_first = arguments
    if not (train and dropout) and len(weights) == layers * (1 + both_ways) * (4 if bias else 2):
        given = (1 + both_ways, bias, input, tuple(hx) if type(hx) is list else hx, batch_first)
        if input.dim() == 3 and (done := cpu.infer_dense(cell, weights, *given)):
            return (done[0], *done[1]) if type(hx) is list else done
    results = _run_stack(_describe_dense, cell, *arguments)
    if batch_first and type(results) is not str:
        return results[0].transpose(0, 1), *results[1:]
    return results


def _run_step(cell: str, input: Tensor, hx: Any, *weights: Tensor) -> Any:
    state = cpu_step.run(cell, list(weights), input, tuple(hx) if type(hx) is list else hx)
    return STEP_OBSTACLE if state is None else state
