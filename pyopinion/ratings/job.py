"""What the shared training loop runs: first the n-gram model, then the network."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pyopinion.io.model_file import ModelFile, checksum
from pyopinion.ratings.documents import Documents
from pyopinion.ratings.labels import Labels
from pyopinion.ratings.metrics import RatingScores
from pyopinion.ratings.model import RatingClassifier
from pyopinion.ratings.recipes import Recipe
from pyopinion.text.ragged import Integers
from pyopinion.training.job import Job
from pyopinion.training.optimiser import Group

_NGRAM_BATCH = 64


@dataclass(frozen=True)
class Split:
    """Some of a corpus's documents."""

    documents: Documents
    chosen: Integers
    targets: Integers  # for all the documents
    labels: Labels

    def batches(self, size: int, random: np.random.Generator) -> list[Integers]:
        return np.array_split(random.permutation(self.chosen), -(-len(self.chosen) // size))

    def digest(self) -> str:
        arrays = self.documents.ids, self.documents.sentence_lengths, self.chosen, self.targets
        return checksum({}, {str(index): torch.from_numpy(a) for index, a in enumerate(arrays)})

    def gold(self, examples: Integers, device: torch.device) -> Tensor:
        return torch.from_numpy(self.targets[examples]).to(device)


class NgramJob(Job):
    """A convex problem, run to the end of its schedule without looking at dev."""

    def __init__(self, model: RatingClassifier, training: Split) -> None:
        assert model.scorer.ngrams is not None
        self.network = model.scorer.ngrams
        self.model, self.training = model, training

    def batches(self, random: np.random.Generator) -> list[Integers]:
        return self.training.batches(_NGRAM_BATCH, random)

    def loss(self, examples: Integers) -> Tensor:
        logits = (
            self.network(self.training.documents.select(examples)) + self.model.scorer.log_prior
        )
        return functional.cross_entropy(
            logits, self.training.gold(examples, logits.device), reduction="sum"
        )

    def divisor(self, batch: Integers) -> float:
        return 1

    def evaluate(self) -> dict[str, float]:
        return {"tie": 0}  # so the last epoch is kept

    def criteria(self) -> dict[str, torch.nn.Module]:
        return {"tie": self.network}

    def groups(self) -> list[Group]:
        return [Group(list(self.network.parameters()), sparse=True)]

    def to_file(self) -> ModelFile:
        return self.model.to_file()


class NetworkJob(Job):
    """The network learns alone, and is judged together with the n-gram model.

    Under a joint loss the n-grams would memorise the corpus and leave the network no gradient.
    """

    def __init__(
        self, model: RatingClassifier, recipe: Recipe, training: Split, dev: Split
    ) -> None:
        self.network = self.scorer = model.scorer
        self.model, self.recipe, self.training, self.dev = model, recipe, training, dev

    def batches(self, random: np.random.Generator) -> list[Integers]:
        return self.training.batches(self.recipe.batch_size, random)

    def loss(self, examples: Integers) -> Tensor:
        logits = self.scorer.network(self.training.documents.select(examples))
        gold = self.training.gold(examples, logits.device)
        return functional.cross_entropy(logits, gold, reduction="sum")

    def divisor(self, batch: Integers) -> float:
        return 1 if self.recipe.summed_loss else len(batch)

    def evaluate(self) -> dict[str, float]:
        """Calibrates first, so that a model saved after any epoch is calibrated."""
        dev, labels = self.dev, self.training.labels
        evidence = torch.cat(
            [self.scorer.evidence(part) for _, part in dev.documents.parts(dev.chosen)]
        )
        targets = dev.targets[dev.chosen]
        classes = labels.indices(dev.labels.names)[targets]
        known = np.flatnonzero(classes >= 0)
        self.scorer.calibrate(evidence[torch.from_numpy(known)], classes[known])
        log_probabilities = self.scorer.combine(evidence).cpu().numpy()
        scores = RatingScores.of(np.exp(log_probabilities), labels, targets, dev.labels)
        return {
            "log-likelihood": float(log_probabilities[known, classes[known]].mean()),
            "accuracy": scores.accuracy,
        } | ({} if scores.mse is None else {"mse": scores.mse})

    def criteria(self) -> dict[str, torch.nn.Module]:
        return {"log-likelihood": self.scorer}  # far steadier than accuracy on a small dev set

    def groups(self) -> list[Group]:
        network = self.scorer.network
        return [Group([p for p in network.parameters() if p.requires_grad])]

    def identity(self) -> dict[str, object]:
        return {"recipe": str(self.recipe), "data": self.training.digest() + self.dev.digest()}

    def finish(self) -> None:
        with torch.no_grad():
            self.evaluate()

    def to_file(self) -> ModelFile:
        return self.model.to_file()
