"""Everything that the layers ask of torch's private parts.

Where a torch lacks one of them, `MISSING` names it and every call takes the reference.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from operator import attrgetter
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

MISSING: list[str] = []
_PLAIN_TYPES = frozenset((Tensor, torch.nn.Parameter, type(None)))

# As torch does for its own layers: checking shapes is no reason to doubt a trace.
warnings.filterwarnings("ignore", ".*might cause the trace", module=r"pyopinion\.nn\.")


def _find(path: str, answer: object) -> Any:
    try:
        return attrgetter(path)(torch)
    except AttributeError:
        MISSING.append(f"torch.{path}")
        return lambda *_: answer


_dispatch_modes = _find("_C._len_torch_dispatch_stack", 0)
_is_tracing = _find("_C._is_tracing", False)
_transforms_active = _find("_C._are_functorch_transforms_active", True)
_is_wrapped = _find("_C._functorch.is_functorch_wrapped_tensor", False)
_is_batched = _find("_C._functorch.is_legacy_batchedtensor", True)
_find("autograd.forward_ad._current_level", 0)
_exclude_key = _find("_C._SetExcludeDispatchKeyGuard", None)
_AUTOGRAD = _find("_C.DispatchKey.AutogradFunctionality", None)
_VIEWS = _find("_C.DispatchKey.ADInplaceOrView", None)
current_backward: Callable[[], int] = _find("_C._current_graph_task_id", 0)
will_run: Callable[[Any], bool] = _find("_C._will_engine_execute_node", True)  # an autograd node
any_autocast: Callable[[], bool] = _find("_C._is_any_autocast_enabled", True)
assume: Callable[[bool], None] = _find("_check", None)  # tells a tracer about a size


def constant_when_compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """torch.compiler.assume_constant_result, without the second that importing Dynamo takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def hidden_from_dynamo[Function: Callable[..., Any]](function: Function) -> Function:
    """torch.compiler.disable, without its import or its cost in each call."""
    with suppress(AttributeError):
        frames = torch._C._dynamo.eval_frame
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
        return function
    return cast(Function, torch.compiler.disable(function))


def scan(*arguments: Any, **options: Any) -> Any:
    """The loop that ONNX export turns into a Scan."""
    from torch._higher_order_ops.scan import scan

    return scan(*arguments, **options)


def holds(condition: bool) -> bool:
    """A test of sizes. While compiling, one that depends on a tensor's values counts as false."""
    if not torch.compiler.is_compiling():
        return bool(condition)
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return guard_or_false(condition)


def is_traced() -> bool:
    """Whether tensors may hold no values, or their operations are being recorded."""
    return bool(torch.compiler.is_compiling() or _dispatch_modes() or _is_tracing())


def is_jit_traced() -> bool:
    return not torch.compiler.is_compiling() and _is_tracing()


@constant_when_compiled
def is_exporting() -> bool:
    """Asked outside the trace, where torch 2.10 would answer yes for torch.compile too."""
    return torch.compiler.is_exporting()


@constant_when_compiled
def is_exporting_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def is_transformed() -> bool:
    """Whether torch.func or forward-mode AD is at work, or may be."""
    return bool(MISSING or _transforms_active() or forward_ad._current_level >= 0)


def is_mapped(tensor: Tensor | None) -> bool:
    return tensor is not None and _is_wrapped(tensor)


def are_plain(tensors: Sequence[Tensor | None]) -> bool:
    """No subclasses, whose memory may be elsewhere."""
    return _PLAIN_TYPES.issuperset(map(type, tensors))


def is_routine(tensors: Sequence[Tensor | None]) -> bool:
    """Whether nothing stands between these tensors and a kernel."""
    return not (is_traced() or any_autocast() or is_transformed()) and are_plain(tensors)


def backward_needs_torch(gradients: Sequence[Tensor | None]) -> bool:
    """Whether this backward pass is itself differentiated, or mapped as in a Jacobian."""
    if torch.is_grad_enabled() or is_transformed():
        return True
    return any(d is not None and _is_batched(d) for d in gradients)


def parameters_of(module: torch.nn.Module, names: Sequence[str]) -> list[Tensor]:
    """By name at each call: parametrisations, pruning and weight dropout replace the attributes."""
    own: dict[str, Any] = getattr(module, "_parameters", {})  # several times as quick as getattr
    return [own[name] if name in own else getattr(module, name) for name in names]


def weights_of(layer: torch.nn.RNNBase) -> list[Tensor]:
    names = getattr(layer, "_flat_weights_names", None)
    if names is None:
        return [weight for scan in layer.all_weights for weight in scan]
    return parameters_of(layer, names)


def weights_as_torch_reads_them(layer: Any) -> list[Tensor]:
    """Subclasses of torch's layers often put their own tensors in this list."""
    if not hasattr(layer, "_update_flat_weights"):
        return weights_of(layer)
    layer._update_flat_weights()
    return list(layer._flat_weights)


def has_forward_hooks(module: torch.nn.Module) -> bool:
    return any(getattr(module, name, True) for name in ("_forward_hooks", "_forward_pre_hooks"))


@cache
def let_dynamo_trace(kind: type) -> None:
    """Dynamo breaks its graph at any instance of torch's layers. This lifts that for `kind` alone;
    where it cannot, the graph breaks and the answer stands."""
    with suppress(ImportError, AttributeError):
        from torch._dynamo import config
        from torch._dynamo.variables.builder import VariableBuilder

        wrap, allowing = VariableBuilder.wrap_module, partial(config.patch, allow_rnn=True)
        config.allow_rnn  # noqa: B018

        def wrap_module(builder: Any, module: torch.nn.Module) -> Any:
            with allowing() if isinstance(module, kind) else nullcontext():
                return wrap(builder, module)

        VariableBuilder.wrap_module = wrap_module  # type: ignore[method-assign, assignment]


@contextmanager
def recording_inside_an_op() -> Iterator[None]:
    """An op runs below autograd, where even torch.enable_grad records nothing."""
    with _exclude_key(_AUTOGRAD, False), _exclude_key(_VIEWS, False), torch.enable_grad():
        yield
