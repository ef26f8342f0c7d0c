"""The settings of a training run."""

from dataclasses import dataclass, replace

from pyopinion.training.optimiser import Optimisation

_FEWEST_UPDATES = 400
_MOST_EPOCHS = 40
_MOST_UPDATES = 100_000


@dataclass(frozen=True)
class Recipe:
    """`optimisation.epochs` is for a corpus of usual size: see `epochs_for`."""

    optimisation: Optimisation
    encoder: str
    composer: str = "bi-gated-mean"
    hidden_size: int = 50
    vector_size: int = 200  # of skip-gram vectors
    batch_size: int = 32
    summed_loss: bool = False  # else a batch's loss is its mean
    initial_range: float | None = None  # weights start in U(-range, range); None keeps torch's
    vector_rate: float = 0.0  # as a share of the learning rate; 0 keeps the vectors fixed
    dropout: float = 0.0
    word_dropout: float = 0.0
    ordinal_loss: float = 0.0  # the weight of the loss on "is the rating above k?"
    ngrams: bool = False

    def epochs_for(self, documents: int) -> int:
        """More epochs for a small corpus, which gives few updates, and fewer for a huge one."""
        batches = -(-documents // self.batch_size)
        fewest = min(-(-_FEWEST_UPDATES // batches), _MOST_EPOCHS)
        return max(fewest, min(self.optimisation.epochs, max(2, _MOST_UPDATES // batches)))

    def for_epochs(self, epochs: int) -> "Recipe":
        return replace(self, optimisation=replace(self.optimisation, epochs=epochs))


RECIPES = {
    "default": Recipe(
        Optimisation(epochs=5, rate=0.003, anneal=0.6, clip=1.0),
        encoder="bilstm",
        hidden_size=64,
        dropout=0.2,
        word_dropout=0.1,
        ngrams=True,
    ),
    # The paper's rate is for one document a step, so a batch's loss is summed.
    "paper": Recipe(
        Optimisation(epochs=10, rate=0.03, method="sgd"),
        encoder="conv",
        batch_size=16,
        summed_loss=True,
        initial_range=0.01,
    ),
}
