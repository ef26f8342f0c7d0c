"""Says which kernel a layer's call gets and why, or does so for every layer of a model."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn import Module, RNNBase, RNNCellBase

from pyopinion.nn import forms, patching, route
from pyopinion.nn.backends import fused
from pyopinion.nn.call import Call
from pyopinion.nn.modules import FusedLayer, Recurrent
from pyopinion.nn.patching import Sighting
from pyopinion.nn.steps import FusedCell

_TORCHS = "torch's own kernel"


def explain(model: Module, *inputs: Any, **options: Any) -> str:
    """Takes a model and its arguments, and runs it once. A bare layer or cell is not run."""
    if not isinstance(model, Module):
        raise TypeError(f"model must be a torch.nn.Module, but is {type(model).__name__}")
    if type(model).forward is FusedLayer.forward or type(model).forward is FusedCell.forward:
        return _of_our_module(model, *inputs, **options)
    if isinstance(model, RNNBase | RNNCellBase) and not patching.is_patched():
        is_subclass = type(model).__module__ != RNNBase.__module__
        if not is_subclass:
            return f"{_TORCHS}: {patching.UNPATCHED}"
    return str(Survey(model, partial(model, *inputs, **options)))


def _of_our_module(module: Any, input: Any, hx: Any = None, **options: Any) -> str:
    if isinstance(module, FusedCell):
        call = module.describe_call(input, hx)
        takes = (input.is_cpu and fused.takes_unchecked(call)) or call.record().twin is None
        if module.frozen_weights is None and not takes:
            return f"{_TORCHS}: {patching.STEP_OBSTACLE}"
    else:
        call = module.describe_call(input, hx, options.pop("lengths", None), **options)
    return _of_call(module, call)


def _of_concatenated(layer: Recurrent, rows: Any, lengths: Any, *_: Any, **options: Any) -> str:
    weights = [weight for scan in layer.all_weights for weight in scan]
    counts, projected = forms.as_lengths(lengths), options.get("projected", False)
    return _of_call(layer, forms.call_of(layer, weights, rows, lengths=counts, projected=projected))


def _of_call(module: Any, call: Call) -> str:
    if module.frozen_weights is not None:
        return str(module.frozen_weights.describe(module, call))
    if isinstance(module, Recurrent) and module.training and module.recurrent_dropout:
        call = call._replace(
            mask=call.input.new_ones(call.scans(), call.batch(), module.hidden_size)
        )
    return route.choose(call, module.declared_sizes()).describe()


class Survey:
    """Times the recurrent calls of one run. Ours are seen in their methods, and all others in
    torch's operators, where their weights tell whose they are."""

    def __init__(self, model: Module, run: Callable[[], object]) -> None:
        self._names = {module: name or "(the model)" for name, module in model.named_modules()}
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.kernels: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._inside = False  # in one of our methods, which may hand its call to torch
        self._own_seconds = 0.0
        with ExitStack() as stack:
            stack.enter_context(patching.watching(self._see_operator, _now))
            stack.enter_context(self._seeing(FusedLayer, "forward", _of_our_module))
            stack.enter_context(self._seeing(FusedCell, "forward", _of_our_module))
            stack.enter_context(self._seeing(Recurrent, "concatenated", _of_concatenated))
            started = _now()
            run()
            self._total = _now() - started - self._own_seconds

    @contextmanager
    def _seeing(self, owner: type, name: str, describe: Callable[..., str]) -> Iterator[None]:
        method = getattr(owner, name)

        def seen(module: Module, *arguments: Any, **options: Any) -> Any:
            self._inside, started = True, _now()
            try:
                results = method(module, *arguments, **options)
            finally:
                self._inside = False
            name = self._names.get(module, f"a {type(module).__name__} outside the model")
            self._add(name, _now() - started, partial(describe, module, *arguments, **options))
            return results

        setattr(owner, name, seen)
        try:
            yield
        finally:
            setattr(owner, name, method)

    def _see_operator(self, sighting: Sighting) -> None:
        def describe() -> str:
            if sighting.obstacle is None:
                return fused.describe(sighting.call())
            return f"{_TORCHS}: {sighting.obstacle}"

        if not self._inside:
            self._add(self._owner_of(sighting), sighting.seconds, describe)

    def _owner_of(self, sighting: Sighting) -> str:
        started, found = _now(), f"a call of torch.{sighting.operator.partition('.')[0]}"
        for module, name in self._names.items():
            own = [*module.parameters(recurse=False), *vars(module).values()]
            if any(tensor is sighting.w_hh for tensor in own):
                found = name
                break
        self._own_seconds += _now() - started
        return found

    def _add(self, name: str, seconds: float, describe: Callable[[], str]) -> None:
        started = _now()
        self.seconds[name] += seconds
        self.kernels[name][describe()] += 1
        self._own_seconds += _now() - started

    def __str__(self) -> str:
        total = self._total
        share = sum(self.seconds.values()) / total
        lines = [f"Recurrent layers took {share:.0%} of {total * 1e3:.3g} ms."]
        for name, seconds in sorted(self.seconds.items(), key=lambda item: -item[1]):
            kernels = self.kernels[name]
            lines.append(f"{seconds / total:4.0%}  {name}, {kernels.total()} call(s)")
            lines += [f"        {kernel}" for kernel, _ in kernels.most_common()]
        for module, name in self._names.items():
            if isinstance(module, RNNBase | RNNCellBase) and name not in self.seconds:
                lines.append(f"   -  {name}, not called, or written out in plain torch")
        if len(lines) == 1:
            return (
                "No recurrent layer ran. A loop written out in plain torch, or a quantised layer, "
                "is not one: build it from pyopinion.nn's layers or cells, or use pyopinion.freeze."
            )
        return "\n".join(lines)


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
