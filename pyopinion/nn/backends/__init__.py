"""What can run a call: `fused` (on `cpu` or `cuda`), `torch_kernel`, `reference` and `onnx`."""

from typing import Any, Protocol

import torch
from torch import Tensor

from pyopinion.nn.call import Call, Gradients, Optionals, Outputs, Results, Wanted


class Backend(Protocol):
    """Its calls are valid. The input has the dtype to compute in; other tensors may not yet.

    Each but the reference also has `objection(call)`: why it cannot or should not run the call.
    """

    def describe(self, call: Call) -> str: ...

    def run(self, call: Call) -> Outputs:
        """Differentiably."""


class Kernels(Protocol):
    """What `fused` asks of a kind of device. Its binding must refuse every bad call."""

    def working_dtype(self, call: Call, dtype: torch.dtype) -> torch.dtype:
        """What to cast the call to, for results in `dtype`."""

    def unusable(self, device: torch.device) -> str | None:
        """The cause and the cure, if the kernels cannot run there."""

    def prefers_torch(self, call: Call) -> str | None:
        """The reason, if torch's own kernel is expected to be faster."""

    def describe(self, call: Call) -> str:
        """The kernel that would run, and why."""

    def saved_size(self, call: Call) -> int:
        """From shapes alone, which may be symbolic."""

    def forward(self, call: Call, save: bool) -> Results: ...

    def backward(
        self, call: Call, saved: Tensor, d_results: Optionals, wanted: Wanted, context: Any = None
    ) -> Gradients: ...
