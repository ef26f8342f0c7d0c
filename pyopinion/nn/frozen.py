"""`freeze`: a copy of a model for inference, whose recurrent weights are packed once."""

import copy
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, Literal, NoReturn, cast, get_args

import torch
from torch import Tensor
from torch.nn import functional

from pyopinion.nn import forms, internals, route
from pyopinion.nn.backends import cpu, fused
from pyopinion.nn.call import Call, Outputs, cast_outputs
from pyopinion.nn.conversion import accelerate, is_ours
from pyopinion.nn.extension import native
from pyopinion.nn.modules import Recurrent
from pyopinion.nn.validation import Sizes

Precision = Literal["float32", "bfloat16", "int8"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)

_requires_grad = attrgetter("requires_grad")


def freeze[Model: torch.nn.Module](model: Model, precision: Precision = "float32") -> Model:
    """An inference copy of a model, layer or cell, ours or torch's. It takes and returns what
    `model` does, and multiplies by its recurrent weights in `precision`."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but is {type(model).__name__}")
    if precision not in PRECISIONS:
        raise ValueError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    return freeze_in_place(accelerate(_copy_of(model)), precision)


def freeze_in_place[Model: torch.nn.Module](model: Model, precision: Precision) -> Model:
    """For a model that nothing else uses, and whose recurrent layers are ours already."""
    for module in filter(is_ours, model.modules()):
        for parameter in module.parameters():
            _check_device(parameter.device, precision)
        if module.frozen_weights is None:
            module.frozen_hook = module.register_load_state_dict_post_hook(_pack_again)  # type: ignore[no-untyped-call, unused-ignore]
        module.frozen_weights = FrozenWeights(precision)  # type: ignore[assignment]
    return model.eval().requires_grad_(False)


def look_up(
    layers: Sequence[Recurrent], table: Tensor, ids: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """The top output and h_n of layers of one kind and size, the first of which takes `table[ids]`
    as projected rows laid end to end. Frozen layers read the table in place and run as one stack:
    the rows' trips through memory would take as long as their scans."""
    frozen = [layer.frozen_weights for layer in layers]
    if None not in frozen:
        weights = [weight for layer in layers for weight in internals.weights_of(layer)]
        call = forms.call_of(layers[0], weights, table, lengths=lengths)
        if _is_routine(call) and not call.needs_gradient():
            output, h_n = frozen[0].look_up(call, ids, frozen[1:])
            return output, h_n[-call.directions :]
    rows = functional.embedding(ids, table)
    for layer in layers:
        rows, state = layer.concatenated(rows, lengths, projected=layer is layers[0])
    return rows, state[0] if isinstance(state, tuple) else state


def _copy_of[Model: torch.nn.Module](model: Model) -> Model:
    """Pruning, weight_norm and kept states leave tensors with a history, which deepcopy refuses."""
    copies: dict[int, Any] = {}
    for module in model.modules():
        for value in (*vars(module).values(), *module.buffers(recurse=False)):
            for tensor in value if isinstance(value, list | tuple) else (value,):
                if isinstance(tensor, Tensor) and not tensor.is_leaf:
                    copies[id(tensor)] = tensor.detach().clone()
    return copy.deepcopy(model, copies)


def _pack_again(module: Any, _: object) -> None:
    if getattr(module, "frozen_weights", None) is not None:  # the hook outlasts `restore`
        module.frozen_weights = FrozenWeights(module.frozen_weights.precision)


def _check_device(device: torch.device, precision: Precision) -> None:
    if precision == "int8" and device.type not in ("cpu", "meta"):
        raise ValueError(f"int8 runs only on the CPU; on {device.type}, freeze in bfloat16")


class FrozenWeights:
    """What runs a frozen module's calls. The first call packs the weights that it finds, so a
    pickle holds no machine's layout."""

    def __init__(self, precision: Precision) -> None:
        self.precision = precision
        self._packed: native.Frozen | None = None
        self._sources: Sequence[Tensor] = ()
        self._stack: tuple[list[FrozenWeights], FrozenWeights] | None = None
        self._rounded: dict[torch.device, list[Tensor]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenWeights, (self.precision,)

    def __str__(self) -> str:
        """For the module's repr."""
        return f", frozen={self.precision}"

    def run_dense(self, input: Any, hx: Any, is_cell: bool, batch_first: bool) -> Any:
        """The whole of a usual `forward` in one native call, or None for `run` to take it."""
        if not internals.is_routine(()) or self._packed is None:
            return None
        records = torch.is_grad_enabled()
        if records and any(map(_requires_grad, self._sources)):
            return None
        return self._packed.run_dense(
            input, hx, is_cell, batch_first, records, torch.get_num_threads()
        )

    def run(self, module: Any, call: Call) -> Outputs:
        sizes = module.declared_sizes()
        chosen = route.choose(call._replace(dropout=0.0), sizes)
        if internals.is_traced() or internals.is_transformed():
            return route.follow(chosen)
        outputs = _without_gradients(lambda: self._follow(chosen, sizes), call.differentiable())
        return cast_outputs(outputs, chosen.dtype)

    def project(self, call: Call) -> Tensor | None:
        """The first layer's input product with `call.input`, or None for the usual way."""
        vectors, (width, features) = call.input, call.weights[0].shape
        if vectors.shape[-1:] != (features,) or not _is_routine(call):
            return None

        def multiply() -> Tensor:
            rows = vectors.reshape(-1, features).contiguous().resolve_neg()
            output = rows.new_empty((*vectors.shape[:-1], call.directions * width))
            flat = output.view(len(rows), output.shape[-1])
            self._packed_from(call).project(rows, torch.get_num_threads(), flat)
            return output

        projected: Tensor = _without_gradients(multiply, call.differentiable())
        return projected

    def look_up(
        self, call: Call, ids: Tensor, above: list["FrozenWeights"]
    ) -> tuple[Tensor, Tensor]:
        """For a call whose input is a table, and whose weights go on with those of `above`."""
        if self._stack is None or self._stack[0] != above:
            self._stack = above, FrozenWeights(self.precision)
        packed = (self._stack[1] if above else self)._packed_from(call)
        table, lengths = call.input, cast(Tensor, call.lengths)
        output = table.new_empty((len(ids), call.directions * call.hidden()))
        h_n = table.new_empty((call.scans(), len(lengths), call.hidden()))
        tensors = table.contiguous(), ids.long().contiguous(), lengths.long().contiguous()
        packed.look_up(*tensors, torch.get_num_threads(), output, h_n)
        return output, h_n

    def describe(self, module: Any, call: Call) -> str:
        chosen = route.choose(call._replace(dropout=0.0), module.declared_sizes())
        call = chosen.call
        if not _can_pack(call):
            usual = chosen.describe()
            return f"frozen, but only CPU layers without proj_size are packed: {usual}"
        packed = self._packed_from(call)
        plan = cpu.describe(_in_float32(call), packed)
        return f"frozen in {self.precision}, with the {packed.product} product: {plan}"

    def _follow(self, chosen: route.Route, sizes: Sizes) -> Outputs:
        call = chosen.call
        if _can_pack(call):
            return cpu.forward(_in_float32(call), False, self._packed_from(call))[:3]
        device = call.input.device
        _check_device(device, self.precision)
        if self.precision == "bfloat16" and device.type != "cpu":
            if device not in self._rounded:
                self._rounded[device] = [weight.bfloat16() for weight in call.weights]
            call = call._replace(weights=self._rounded[device]).to(torch.bfloat16)
            chosen = route.choose(call, sizes)
        return route.follow(chosen)

    def _packed_from(self, call: Call) -> native.Frozen:
        if self._packed is None:
            self._sources = call.weights
            self._packed = cpu.pack(call, native.products()[self.precision][0])
        return self._packed


def _can_pack(call: Call) -> bool:
    plain = internals.are_plain(call.differentiable()) and call.input.dtype in fused.DTYPES
    return plain and call.input.is_cpu and not call.w_hr


def _is_routine(call: Call) -> bool:
    return call.input.dtype == torch.float32 and internals.is_routine(()) and _can_pack(call)


def _in_float32(call: Call) -> Call:
    """All but the weights, which are not read."""
    h0, c0 = (None if state is None else state.float() for state in (call.h0, call.c0))
    return call._replace(input=call.input.float(), h0=h0, c0=c0)


def _without_gradients(run: Callable[[], Any], tensors: Sequence[Tensor | None]) -> Any:
    """Inference after a trainable part, outside no_grad, is no fault: only backward is."""
    if torch.is_grad_enabled() and any(map(_requires_grad, filter(torch.is_tensor, tensors))):
        return _NoBackward.apply(run, *tensors)  # type: ignore[no-untyped-call, unused-ignore]
    return run()


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Callable[[], Any], *_: Tensor | None) -> Any:
        return run()

    @staticmethod
    def backward(ctx: Any, *_: Tensor | None) -> NoReturn:
        raise RuntimeError(
            "a frozen layer is for inference and has no gradients: train the model that "
            "pyopinion.freeze copied, and freeze it again"
        )
