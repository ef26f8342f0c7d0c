"""The one training loop."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import torch

from pyopinion.errors import InputError, TrainingError
from pyopinion.io.model_file import checksum
from pyopinion.text.ragged import Integers
from pyopinion.training import processes, weights
from pyopinion.training.checkpoint import Checkpoint
from pyopinion.training.curves import Epoch, plot
from pyopinion.training.job import Job
from pyopinion.training.optimiser import Optimisation, Optimiser
from pyopinion.training.progress import Bar, advance, progress_bar
from pyopinion.training.run import Run

_UPDATES_PER_CHECK = 32  # reading the loss waits for a GPU


def fit(job: Job, settings: Optimisation, run: Run) -> list[Epoch]:
    """Train, leave the network in eval mode with its best weights, and save it to `run.out`."""
    return _Trainer(job, settings, run).fit()


class _Trainer:
    def __init__(self, job: Job, settings: Optimisation, run: Run) -> None:
        self.job, self.settings, self.run = job, settings, run
        processes.copy_from_first(job.network.state_dict().values())
        self.optimiser = Optimiser(job.groups(), settings)
        self.parameters = self.optimiser.dense + self.optimiser.sparse
        self.history: list[Epoch] = []
        self.updates = torch.zeros((), dtype=torch.int64)
        batches = self.begin_epoch(1)
        if not len(batches):
            raise InputError("there are no examples to train on")
        self.average = weights.MovingAverage(self.parameters, settings.average * len(batches))
        self.best = weights.copy_of(self.parameters)
        self.checkpoint = None
        if run.out is not None:
            start = {**job.network.state_dict(), "": torch.from_numpy(np.concatenate(batches))}
            identity = asdict(settings) | {"seed": run.seed, "data or network": checksum({}, start)}
            copies = [*self.average.copies.values(), *self.best.values()]
            state = [self.updates, *self.parameters, *self.optimiser.state(), *copies]
            self.checkpoint = Checkpoint(run.out, state, identity | job.identity())

    def fit(self) -> list[Epoch]:
        if self.checkpoint and self.run.resume:
            if self.checkpoint.path.exists():
                self.history = self.checkpoint.restore()
                self.run.say(f"resuming after epoch {len(self.history)}")
            else:
                self.run.say(f"{self.checkpoint.path} does not exist: starting at epoch 1")
        elif self.checkpoint and self.checkpoint.path.exists():
            self.run.say(f"starting afresh; --resume would continue from {self.checkpoint.path}")
        try:
            share_done = len(self.history) / self.settings.epochs
            with progress_bar("training", self.run.speaks, share_done) as bar:
                while not self.done():
                    self.epoch(bar)
        except (KeyboardInterrupt, TrainingError):
            if self.checkpoint and self.history and self.checkpoint.best_path.exists():
                self.run.say(f"the best model so far is in {self.checkpoint.best_path}")
            raise
        self.finish()
        return self.history

    def best_epochs(self) -> dict[str, Epoch]:
        # Of equal scores the latest wins, since a tiny dev set ties often.
        return {
            name: max(reversed(self.history), key=lambda epoch: epoch.scores[name])
            for name in self.job.criteria()
        }

    def done(self) -> bool:
        return len(self.history) >= self.settings.epochs

    def begin_epoch(self, number: int) -> Sequence[Integers]:
        """Each epoch has its own seeds, so that resuming needs no generator's state."""
        dropout_seed = np.random.SeedSequence([self.run.seed, number, processes.rank() + 1])
        torch.manual_seed(int(dropout_seed.generate_state(1)[0]))
        return self.job.batches(np.random.default_rng([self.run.seed, number]))

    def epoch(self, bar: Bar) -> None:
        number = len(self.history) + 1
        started = time.perf_counter()
        loss = self.learn(number, bar)
        seconds = time.perf_counter() - started
        self.job.network.eval()
        with torch.no_grad(), weights.using(self.average.copies):
            epoch = Epoch(number, loss, processes.from_first(self.job.evaluate()), seconds)
            self.history.append(epoch)
            improved = [name for name, best in self.best_epochs().items() if best is epoch]
            for name in improved:
                for parameter in self.job.criteria()[name].parameters():
                    if parameter in self.best:
                        self.best[parameter].copy_(parameter)
        if self.checkpoint and processes.rank() == 0:
            if improved and not self.done():
                with weights.using(self.best):
                    self.job.to_file().write(self.checkpoint.best_path)
            self.checkpoint.write(self.history)
        bar.clear()
        self.run.say(f"{epoch}{'  *' if improved else ''}")

    def learn(self, number: int, bar: Bar) -> float:
        """Make one epoch's updates, and return their mean loss."""
        self.job.network.train()
        batches = self.begin_epoch(number)
        rank, count = processes.rank(), processes.count()
        updates = int(self.updates)
        dense, sparse = self.optimiser.dense, self.optimiser.sparse
        total = self.parameters[0].new_zeros(())
        for index, batch in enumerate(batches):
            if len(share := batch[rank::count]):
                loss = self.job.loss(share) / self.job.divisor(batch)
                torch.autograd.backward(loss)
            else:
                loss = torch.zeros_like(total)
            total += processes.sum_gradients(dense, sparse, loss.detach())
            share_done = (number - 1 + index / len(batches)) / self.settings.epochs
            self.optimiser.step(self.settings.rate_at(updates, share_done))
            updates += 1
            self.average.observe(updates)
            if index % _UPDATES_PER_CHECK == 0:
                self.check_finite(total, number)
            advance(bar, share_done)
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

    def finish(self) -> None:
        weights.swap(self.best)
        self.job.network.eval()
        self.job.finish()
        for name, epoch in self.best_epochs().items():
            self.run.say(f"kept epoch {epoch.number}, with dev {name} {epoch.scores[name]:.4f}")
        if processes.rank() == 0:
            if self.checkpoint and self.run.out is not None:
                self.job.to_file().write(self.run.out)
                self.checkpoint.remove()
                self.run.say(f"saved {self.run.out}")
            if self.run.plot is not None:
                plot(self.history, self.run.plot)
        processes.from_first(None)  # no process returns before the model is on disk
