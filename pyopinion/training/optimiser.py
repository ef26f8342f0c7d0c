"""SGD and Adam with a schedule and clipping, for dense weights and for sparse tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch.nn.utils import get_total_norm
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from pyopinion.errors import InputError


@dataclass(frozen=True)
class Optimisation:
    """The part of a recipe that the training loop carries out."""

    epochs: int
    rate: float
    method: Literal["adam", "sgd"] = "adam"
    momentum: float = 0.0  # SGD only
    l2: float = 0.0  # l2 * weight joins the gradient
    rate_decay: float = 1.0  # multiplies the rate after each update
    anneal: float = 0.0  # over this last share of the run, the rate falls linearly to zero
    clip: float | None = None  # the largest norm of the whole gradient
    average: float = 0.0  # epochs spanned by a moving average of the weights; 0 for none

    def __post_init__(self) -> None:
        if self.epochs < 1:
            raise InputError(f"epochs must be at least 1, not {self.epochs}")
        if not 0 < self.rate < math.inf:
            raise InputError(f"the learning rate must be above 0, not {self.rate}")

    def rate_at(self, update: int, share_done: float) -> float:
        annealing = min(1.0, (1 - share_done) / self.anneal) if self.anneal else 1.0
        return self.rate * self.rate_decay**update * annealing


@dataclass(frozen=True)
class Length:
    """How a recipe's epochs change for a corpus that gives unusually few or many updates."""

    fewest_updates: int = 0
    most_epochs: int = 0  # in reaching `fewest_updates`
    most_updates: int = 2**62  # but two epochs at least

    def fitted(self, settings: Optimisation, batches: int) -> Optimisation:
        fewest = min(math.ceil(self.fewest_updates / batches), self.most_epochs)
        most = max(2, self.most_updates // batches)
        return replace(settings, epochs=max(fewest, min(settings.epochs, most)))


GIVEN_LENGTH = Length()


@dataclass(frozen=True)
class Group:
    """Parameters that share a rate."""

    parameters: Sequence[torch.Tensor]
    rate_scale: float = 1.0
    l2_scale: float = 1.0
    sparse: bool = False  # their gradients are sparse; only the rows a batch used are updated


class Optimiser:
    """Calls torch's fused update functions directly.

    torch.optim's classes import the compiler at their first step, which takes as long as an epoch,
    and update sparse tables by slow sparse arithmetic.
    """

    def __init__(self, groups: Sequence[Group], settings: Optimisation) -> None:
        self.groups = groups
        self.settings = settings
        self.dense = [p for group in groups if not group.sparse for p in group.parameters]
        self.sparse = [p for group in groups if group.sparse for p in group.parameters]
        moments = 2 if settings.method == "adam" else int(settings.momentum > 0)
        parameters = self.dense + self.sparse
        self._moments = {p: [torch.zeros_like(p) for _ in range(moments)] for p in parameters}
        self._steps = {p: torch.zeros((), device=p.device) for p in parameters}

    def state(self) -> list[torch.Tensor]:
        """The live tensors that a resumed run has to restore."""
        return [*(m for moments in self._moments.values() for m in moments), *self._steps.values()]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients and clear them."""
        gradients = {p: p.grad for p in self.dense if p.grad is not None}
        whole_gradients, rows = list(gradients.values()), {}
        for table in self.sparse:
            if table.grad is not None:
                rows[table], gradients[table], each_once = _used_rows(table.grad)
                whole_gradients.append(each_once)
        shrink = None
        if self.settings.clip is not None:
            # An exploding gradient's squares overflow, which would clip it to zero and leave
            # nothing to pull the weights back. Its absolute sum then stands in.
            norm = get_total_norm(whole_gradients).minimum(get_total_norm(whole_gradients, 1))
            shrink = (norm / self.settings.clip).clamp_(min=1).float()
        for group in self.groups:
            used = [p for p in group.parameters if p in gradients]
            whole = [[p, *self._moments[p]] for p in used]
            parts = whole
            if group.sparse:
                parts = [[t.index_select(0, rows[own[0]]) for t in own] for own in whole]
            if used:
                self._update(group, rate, used, parts, [gradients[p] for p in used], shrink)
            if group.sparse:
                for own, changed in zip(whole, parts, strict=True):
                    for tensor, part in zip(own, changed, strict=True):
                        tensor.index_copy_(0, rows[own[0]], part)
        for parameter in gradients:
            parameter.grad = None

    def _update(
        self,
        group: Group,
        rate: float,
        parameters: list[torch.Tensor],
        parts: list[list[torch.Tensor]],
        gradients: list[torch.Tensor],
        shrink: torch.Tensor | None,
    ) -> None:
        weights, *moments = map(list, zip(*parts, strict=True))
        gradients = [own.contiguous() for own in gradients]  # fused kernels ignore strides
        rate *= group.rate_scale
        l2 = self.settings.l2 * group.l2_scale
        if self.settings.method == "adam":
            steps = [self._steps[p] for p in parameters]
            adam(
                weights, gradients, moments[0], moments[1], [], steps,
                fused=True, grad_scale=shrink, lr=rate, weight_decay=l2,
                beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, maximize=False,
            )  # fmt: skip
        else:
            sgd(
                weights, gradients, moments[0] if moments else [None] * len(weights),
                fused=True, grad_scale=shrink, lr=rate, weight_decay=l2,
                momentum=self.settings.momentum, dampening=0.0, nesterov=False, maximize=False,
            )  # fmt: skip


def _used_rows(gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """A sparse gradient's rows, their summed gradients, and the same with no row repeated.

    Counting the distinct rows would wait for a GPU. There a row that was used twice is listed
    twice, and both copies get the same update.
    """
    if gradient.is_cpu:
        summed = gradient.coalesce()
        return summed.indices()[0], summed.values(), summed.values()
    rows, values = gradient._indices()[0], gradient._values()
    dense = values.new_zeros(gradient.shape).index_add_(0, rows, values)
    return rows, dense.index_select(0, rows), dense
