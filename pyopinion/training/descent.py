"""Epochs of updates."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from pyopinion.errors import InputError, TrainingError
from pyopinion.text.ragged import Integers
from pyopinion.training import processes, weights
from pyopinion.training.job import Objective
from pyopinion.training.optimiser import Optimisation, Optimiser

_UPDATES_PER_CHECK = 32  # reading the loss waits for a GPU


def minimise(objective: Objective, settings: Optimisation, seed: int) -> None:
    """Run a schedule to its end, with no dev data and no files."""
    descent = Descent(objective, settings, seed)
    for number in range(1, settings.epochs + 1):
        descent.learn(number)


class Descent:
    def __init__(self, objective: Objective, settings: Optimisation, seed: int) -> None:
        self.objective, self.settings, self.seed = objective, settings, seed
        self.optimiser = Optimiser(objective.groups(), settings)
        self.parameters = self.optimiser.dense + self.optimiser.sparse
        if not (batches := len(self.begin_epoch(1))):
            raise InputError("there are no examples to train on")
        self.average = weights.MovingAverage(self.parameters, settings.average * batches)
        self.updates = torch.zeros((), dtype=torch.int64)

    def state(self) -> list[torch.Tensor]:
        """The live tensors, beside the network's, that a resumed run has to restore."""
        return [self.updates, *self.optimiser.state(), *self.average.copies.values()]

    def begin_epoch(self, number: int) -> Sequence[Integers]:
        """Each epoch has its own seeds, so that resuming needs no generator's state."""
        dropout_seed = np.random.SeedSequence([self.seed, number, processes.rank() + 1])
        torch.manual_seed(int(dropout_seed.generate_state(1)[0]))
        return self.objective.batches(np.random.default_rng([self.seed, number]))

    def learn(self, number: int, report: Callable[[float], object] = bool) -> float:
        """Make one epoch's updates, and return their mean loss. `report` gets the share done."""
        self.objective.network.train()
        batches = self.begin_epoch(number)
        rank, count = processes.rank(), processes.count()
        updates = int(self.updates)
        dense, sparse = self.optimiser.dense, self.optimiser.sparse
        total = self.parameters[0].new_zeros(())
        for index, batch in enumerate(batches):
            share, loss = batch[rank::count], torch.zeros_like(total)
            for part in self.objective.parts(share) if len(share) else ():
                own = self.objective.loss(part) / self.objective.divisor(batch)
                torch.autograd.backward(own)
                loss += own.detach()
            total += processes.sum_gradients(dense, sparse, loss)
            share_done = (number - 1 + index / len(batches)) / self.settings.epochs
            self.optimiser.step(self.settings.rate_at(updates, share_done))
            updates += 1
            self.average.observe(updates)
            if index % _UPDATES_PER_CHECK == 0:
                self.check_finite(total, number)
            report(share_done)
        self.check_finite(total + sum(p.detach().sum() for p in self.parameters), number)
        self.updates.fill_(updates)
        return float(total) / len(batches)

    def check_finite(self, value: torch.Tensor, number: int) -> None:
        if not math.isfinite(value):
            raise TrainingError(
                f"training diverged in epoch {number}: the loss or the weights are not finite."
                f" The learning rate, {self.settings.rate:g}, is too high for this network"
                " and data, or the word vectors are very large"
            )
