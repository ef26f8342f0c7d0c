"""What torch is doing around a call. Every question put to its private state is here."""

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad
from torch.jit._trace import TracerWarning

Function = TypeVar("Function", bound=Callable[..., Any])

FULL_PRECISION = (torch.float32, torch.float64)
HALF_PRECISION = (torch.float16, torch.bfloat16)
_PLAIN_TYPES = frozenset((Tensor, torch.nn.Parameter, type(None)))

# As torch does for its own layers: checking shapes is no reason to doubt a trace.
warnings.filterwarnings("ignore", category=TracerWarning, module=r"pyopinion\.nn\.")


def constant_when_compiled(function: Function) -> Function:
    """torch.compiler.assume_constant_result, without the second that importing Dynamo takes."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def is_traced() -> bool:
    """Whether tensors may hold no values, or their operations are being recorded."""
    return (
        torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() > 0 or is_jit_traced()
    )


def is_jit_traced() -> bool:
    return not torch.compiler.is_compiling() and torch._C._is_tracing()


@constant_when_compiled
def is_exporting_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def is_transformed() -> bool:
    """Under torch.func or forward-mode AD."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_mapped(tensor: Tensor | None) -> bool:
    return tensor is not None and _functorch.is_functorch_wrapped_tensor(tensor)


def any_autocast() -> bool:
    return torch._C._is_any_autocast_enabled()


def are_plain(tensors: Sequence[Tensor | None]) -> bool:
    """No subclasses, whose memory may be elsewhere."""
    return _PLAIN_TYPES.issuperset(map(type, tensors))


def is_routine(tensors: Sequence[Any]) -> bool:
    """Whether an untraced call can go straight to the CPU kernels. The input comes first."""
    input = tensors[0]
    return (
        input.is_cpu
        and input.dtype in FULL_PRECISION
        and are_plain(tensors)
        and not (any_autocast() or is_transformed())
    )


def backward_needs_torch(gradients: Sequence[Tensor | None]) -> bool:
    """Whether this backward pass is itself differentiated, or mapped as in a Jacobian."""
    if torch.is_grad_enabled() or is_transformed():
        return True
    return any(d is not None and _functorch.is_legacy_batchedtensor(d) for d in gradients)
