"""Second copies of the trainable weights: the moving average, and the best so far."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch

Copies = Mapping[torch.Tensor, torch.Tensor]  # from each parameter to its copy

_SAMPLES_PER_SPAN = 16


def copy_of(parameters: Sequence[torch.Tensor]) -> Copies:
    return {parameter: parameter.detach().clone() for parameter in parameters}


def swap(copies: Copies) -> None:
    """Exchange the parameters' values with their copies', moving no data."""
    for parameter, copy in copies.items():
        parameter.data, copy.data = copy.data, parameter.data


@contextmanager
def using(copies: Copies) -> Iterator[None]:
    swap(copies)
    try:
        yield
    finally:
        swap(copies)


class MovingAverage:
    """An exponential average over about `span` updates; with a span of 0 it holds nothing.

    It samples the weights a few times a span, since a word table costs far more than an update.
    """

    def __init__(self, parameters: Sequence[torch.Tensor], span: float) -> None:
        self.copies = copy_of(parameters if span else [])
        self._span = max(span, 1)
        self._interval = max(1, int(span / _SAMPLES_PER_SPAN))

    def observe(self, updates: int) -> None:
        if updates % self._interval == 0:
            # A plain mean until a span has passed, so that the initial weights leave no trace.
            share = self._interval / min(updates, self._span)
            for parameter, copy in self.copies.items():
                copy.lerp_(parameter.detach(), share)
