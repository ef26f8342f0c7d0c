"""Everything that the layers ask of torch's private parts.

Where a torch lacks one of them, `MISSING` names it and every call takes the reference.
"""

import sys
import warnings
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

Function = TypeVar("Function", bound=Callable[..., Any])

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
any_autocast: Callable[[], bool] = _find("_C._is_any_autocast_enabled", True)
assume: Callable[[bool], None] = _find("_check", None)  # tells a tracer about a size


def constant_when_compiled(function: Function) -> Function:
    """torch.compiler.assume_constant_result, without the second that importing Dynamo takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def is_traced() -> bool:
    """Whether tensors may hold no values, or their operations are being recorded."""
    return bool(torch.compiler.is_compiling() or _dispatch_modes() or _is_tracing())


def is_jit_traced() -> bool:
    return not torch.compiler.is_compiling() and _is_tracing()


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


def weights_of(layer: torch.nn.RNNBase) -> list[Tensor]:
    """By name at each call: parametrisations, pruning and weight dropout replace the attributes."""
    try:
        own: dict[str, Any] = layer._parameters  # several times as quick as getattr
        names = layer._flat_weights_names
    except AttributeError:
        return [weight for scan in layer.all_weights for weight in scan]
    return [own[name] if name in own else getattr(layer, name) for name in names]
