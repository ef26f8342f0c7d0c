"""A small job with dense weights and a sparse table. As a script, it trains to the given file."""

import os
import signal
import sys

import numpy as np
import torch

from pyopinion.io.model_file import ModelFile
from pyopinion.training.job import Job
from pyopinion.training.loop import fit
from pyopinion.training.optimiser import Optimisation
from pyopinion.training.run import Run

SETTINGS = Optimisation(epochs=4, rate=0.05, anneal=0.5, clip=0.5, average=1)


class ToyJob(Job):
    """`on_evaluate(epoch)` may interrupt the run, or return scores to use."""

    def __init__(self, dropout=0.2, on_evaluate=lambda epoch: None):
        random = np.random.default_rng(0)
        self.words = torch.from_numpy(random.integers(0, 30, (65, 4)))  # a last batch of one
        self.labels = (self.words[:, 0] < 15).long()
        self.network = torch.nn.Sequential(
            torch.nn.Embedding(30, 5, sparse=True),
            torch.nn.Flatten(),
            torch.nn.Dropout(dropout),
            torch.nn.Linear(20, 2),
        )
        self.on_evaluate = on_evaluate
        self.evaluated = []

    def batches(self, random):
        return np.split(random.permutation(65), range(16, 65, 16))

    def loss(self, examples):
        logits = self.network(self.words[examples])
        return torch.nn.functional.cross_entropy(logits, self.labels[examples], reduction="sum")

    def evaluate(self):
        self.evaluated.append({k: v.clone() for k, v in self.network.state_dict().items()})
        return self.on_evaluate(len(self.evaluated)) or {"fit": -float(self.loss(np.arange(65)))}

    def criteria(self):
        return {"fit": self.network}

    def to_file(self):
        return ModelFile("toy", {}, self.network.state_dict())


def train(out=None, settings=SETTINGS, job=ToyJob, run=None, **options):
    run = Run(out, device="cpu", **(run or {}))
    with run.started():
        job = job(**options)
        job.history = fit(job, settings, run)
    return job


if __name__ == "__main__":
    if sys.argv[2:] == ["kill"]:
        train(
            sys.argv[1],
            on_evaluate=lambda epoch: epoch == 3 and os.kill(os.getpid(), signal.SIGKILL),
        )
    train(sys.argv[1], dropout=0)
