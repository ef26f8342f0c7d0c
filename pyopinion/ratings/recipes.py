"""The settings of a training run."""

import math
from dataclasses import dataclass, replace

from pyopinion.ratings.features import Cloze
from pyopinion.training.optimiser import Length, Optimisation

_LENGTH = Length(fewest_updates=400, most_epochs=40, most_updates=100_000)
_PLATEAU = 3000  # updates for which an LSTM with the paper's tiny weights can seem to learn nothing


@dataclass(frozen=True)
class Recipe:
    optimisation: Optimisation
    encoder: str
    composer: str = "bi-gated-mean"
    hidden_size: int = 50
    vector_size: int = 200  # of learned word vectors
    projection_size: int = 0  # of a layer between a pretrained encoder and the composer
    cloze: Cloze = ()  # follows each review, for a pretrained encoder that can fill blanks
    batch_size: int = 32
    summed_loss: bool = False  # else a batch's loss is its mean
    initial_range: float | None = None  # weights start in U(-range, range); None keeps torch's
    dropout: float = 0.0
    word_dropout: float = 0.0
    ngrams: bool = False
    scopes_below: int = 0  # training tokens; with fewer, in English, negation and "but" are marked
    folds_below: int = 3000  # reviews; with fewer and no dev data, a run cross-validates
    length: Length = _LENGTH
    patience: float = math.inf  # epochs without a better dev score that end a run

    def patience_for(self, batches: int) -> float:
        return max(self.patience, _PLATEAU / batches)


RECIPES = {
    "default": Recipe(
        Optimisation(epochs=5, rate=0.003, anneal=0.6, clip=1.0),
        encoder="bilstm",
        hidden_size=64,
        dropout=0.2,
        word_dropout=0.1,
        ngrams=True,
        scopes_below=2_000_000,  # at 1.3 million they cost no dev accuracy; on IMDB, a point
    ),
    # The paper's rate is for one document a step, so a batch's loss is summed.
    "paper": Recipe(
        Optimisation(epochs=100, rate=0.03, method="sgd"),
        encoder="conv",
        batch_size=16,
        summed_loss=True,
        initial_range=0.01,
        patience=5,
    ),
}
PRETRAINED_RECIPES = RECIPES | {
    "default": replace(
        RECIPES["default"],
        optimisation=Optimisation(epochs=8, rate=0.001, anneal=0.6, clip=1.0),
        projection_size=256,
        cloze=("It was", None, ". I give it", None, "stars."),
        dropout=0.5,
        length=replace(_LENGTH, fewest_updates=120),
    )
}
