"""The one training loop."""

import math
import time
from dataclasses import asdict
from functools import partial

import numpy as np
import torch

from pyopinion.errors import TrainingError
from pyopinion.io.model_file import checksum
from pyopinion.training import processes, weights
from pyopinion.training.checkpoint import Checkpoint
from pyopinion.training.curves import Epoch, plot
from pyopinion.training.descent import Descent
from pyopinion.training.job import Job
from pyopinion.training.optimiser import Optimisation
from pyopinion.training.progress import Bar, advance, progress_bar
from pyopinion.training.run import Run


def fit(job: Job, settings: Optimisation, run: Run, patience: float = math.inf) -> list[Epoch]:
    """Train, leave the network in eval mode with its best weights, and save it to `run.out`.

    The run ends early after `patience` epochs in which no dev score was its best.
    """
    return _Trainer(job, settings, run, patience).fit()


class _Trainer:
    def __init__(self, job: Job, settings: Optimisation, run: Run, patience: float) -> None:
        self.job, self.settings, self.run, self.patience = job, settings, run, patience
        processes.copy_from_first(job.network.state_dict().values())
        self.descent = Descent(job, settings, run.seed)
        self.history: list[Epoch] = []
        self.best = weights.copy_of(self.descent.parameters)
        self.checkpoint = None
        if run.out is not None:
            order = torch.from_numpy(np.concatenate(self.descent.begin_epoch(1)))
            start = checksum({}, {**job.network.state_dict(), "": order})
            identity = asdict(settings) | {"seed": run.seed, "data or network": start}
            network = [*job.network.parameters(), *job.network.buffers()]
            state = [*network, *self.descent.state(), *self.best.values()]
            self.checkpoint = Checkpoint(run.out, state, identity | job.identity())

    def fit(self) -> list[Epoch]:
        if self.checkpoint and self.run.resume:
            if self.checkpoint.path.exists():
                self.history = self.checkpoint.restore()
                self.run.say(f"resuming after epoch {len(self.history)}")
            else:
                self.run.say(f"{self.checkpoint.path} does not exist: starting at epoch 1")
        if not self.history:
            self.job.prepare()
        try:
            share_done = len(self.history) / self.settings.epochs
            with progress_bar("training", self.run.speaks, share_done) as bar:
                while not self.done():
                    self.epoch(bar)
        except (KeyboardInterrupt, TrainingError) as error:
            if self.checkpoint and isinstance(error, TrainingError):  # it would only fail again
                self.checkpoint.path.unlink(missing_ok=True)
            if self.checkpoint and self.history and self.checkpoint.best_path.exists():
                more = "; --resume continues the run" * self.checkpoint.path.exists()
                self.run.say(f"the best model so far is in {self.checkpoint.best_path}{more}")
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
        best = max(epoch.number for epoch in self.best_epochs().values()) if self.history else 0
        return len(self.history) >= min(self.settings.epochs, best + self.patience)

    def epoch(self, bar: Bar) -> None:
        number = len(self.history) + 1
        started = time.perf_counter()
        loss = self.descent.learn(number, partial(advance, bar))
        seconds = time.perf_counter() - started
        self.job.network.eval()
        with torch.no_grad(), weights.using(self.descent.average.copies):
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
