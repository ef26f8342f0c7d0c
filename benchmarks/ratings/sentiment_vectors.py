"""Sentiment-specific word vectors: the unified model of Tang et al. (2014).

A small network gives a window of three words two scores. One must fall when the middle word is
replaced at random; the other must then move away from the polarity of the window's document.
"""

import numpy as np
import torch
from torch import Tensor

from pyopinion.text.ragged import Integers
from pyopinion.training.descent import minimise
from pyopinion.training.job import Objective
from pyopinion.training.optimiser import Optimisation

WIDTH, HIDDEN, WINDOW = 50, 20, 3
BATCH = 4096
TRAINING = Optimisation(epochs=2, rate=0.01, anneal=1.0)


class Ranking(Objective):
    def __init__(self, documents: list[Tensor], polarities: Tensor, words: int) -> None:
        self.table = torch.nn.Embedding(words, WIDTH)
        torch.nn.init.uniform_(self.table.weight, -0.01, 0.01)
        self.network = torch.nn.Sequential(
            self.table,
            torch.nn.Flatten(-2),
            torch.nn.Linear(WINDOW * WIDTH, HIDDEN),
            torch.nn.Hardtanh(),
            torch.nn.Linear(HIDDEN, 2),
        )
        self.windows = torch.cat(documents).remainder(words).unfold(0, WINDOW, 1)
        self.polarities = polarities.repeat_interleave(torch.tensor(list(map(len, documents))))[1:]

    def batches(self, random: np.random.Generator) -> list[Integers]:
        return np.array_split(random.permutation(len(self.windows)), len(self.windows) // BATCH + 1)

    def loss(self, examples: Integers) -> Tensor:
        true = self.windows[examples]
        false = true.clone()
        false[:, WINDOW // 2] = torch.randint(len(self.table.weight), (len(true),))
        fluency, sentiment = (self.network(true) - self.network(false)).unbind(1)
        return (1 - fluency).relu().sum() + (1 - self.polarities[examples] * sentiment).relu().sum()


def learn(documents: list[Tensor], ratings: np.ndarray, words: int) -> Tensor:
    """[words, WIDTH]. A rating in the middle of the scale has no polarity, and teaches none."""
    torch.manual_seed(0)
    polarities = np.sign(ratings - (ratings.min() + ratings.max()) / 2)
    ranking = Ranking(documents, torch.from_numpy(polarities).float(), words)
    minimise(ranking, TRAINING, seed=0)
    return ranking.table.weight.detach()
