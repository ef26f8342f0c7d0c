"""The back end of each kind of device."""

from typing import Protocol

import torch
from torch import Tensor

from pyopinion.nn.backends import cpu as cpu_backend
from pyopinion.nn.backends.cuda import passes as cuda_backend
from pyopinion.nn.call import Call, Gradients, Results, Wanted


class Backend(Protocol):
    def forward(self, call: Call, save: bool) -> Results: ...

    def backward(
        self,
        call: Call,
        saved: Tensor,
        d_output: Tensor | None,
        d_h_n: Tensor | None,
        d_c_n: Tensor | None,
        wanted: Wanted,
    ) -> Gradients: ...

    def saved_size(self, call: Call) -> int:
        """From shapes alone, which may be symbolic."""

    def unusable(self, device: torch.device) -> str | None:
        """The cause and the cure, if the kernels cannot run there."""

    def prefers_cudnn(self, call: Call) -> str | None:
        """The reason, if torch's own kernel is expected to be faster."""

    def describe(self, call: Call) -> str:
        """The kernel that would run, and why."""


BACKENDS: dict[str, Backend] = {"cpu": cpu_backend, "cuda": cuda_backend}
