"""What the shared training loop runs: first the n-gram model, then the network."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pyopinion.io.model_file import ModelFile, checksum
from pyopinion.ratings.documents import PASSAGE_TOKENS, Documents
from pyopinion.ratings.labels import Labels
from pyopinion.ratings.metrics import RatingScores
from pyopinion.ratings.model import RatingClassifier
from pyopinion.ratings.ngrams import NgramModel
from pyopinion.ratings.recipes import Recipe
from pyopinion.ratings.scopes import marked
from pyopinion.ratings.scorer import Scorer
from pyopinion.text.ragged import Integers, cuts, edges
from pyopinion.training.descent import minimise
from pyopinion.training.devices import upload
from pyopinion.training.job import Job, Objective
from pyopinion.training.optimiser import Group, Optimisation
from pyopinion.training.run import Run

_NGRAM_BATCH = 64
_NGRAM_RATE = 3.0
_NGRAM_EPOCHS = 3
_NGRAM_DOCUMENTS = 600_000  # over all epochs; more than this needs fewer of them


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
        return upload(self.targets[examples], device)


class NgramObjective(Objective):
    """A convex problem, run to the end of its schedule without looking at dev."""

    network: NgramModel

    def __init__(self, ngrams: NgramModel, log_prior: Tensor, training: Split) -> None:
        self.network, self.log_prior, self.training = ngrams, log_prior, training

    def fit(self, seed: int) -> None:
        training = self.training
        self.network.weigh(training.documents, training.chosen, training.targets)
        epochs = min(_NGRAM_EPOCHS, max(1, _NGRAM_DOCUMENTS // len(training.chosen)))
        minimise(self, Optimisation(epochs, _NGRAM_RATE, method="sgd", anneal=1.0), seed)

    def batches(self, random: np.random.Generator) -> list[Integers]:
        return self.training.batches(_NGRAM_BATCH, random)

    def loss(self, examples: Integers) -> Tensor:
        documents = marked(self.training.documents.select(examples), self.network.scopes)
        logits = self.network(documents) + self.log_prior
        return functional.cross_entropy(
            logits, self.training.gold(examples, logits.device), reduction="sum"
        )

    def divisor(self, batch: Integers) -> float:
        return 1

    def groups(self) -> list[Group]:
        return [Group(list(self.network.parameters()), sparse=True)]


class Learner(NamedTuple):
    scorer: Scorer
    training: Split
    judged: Integers  # the dev documents that it answers for


class NetworkJob(Job):
    """The network learns alone, and is judged together with the n-gram model.

    Under a joint loss the n-grams would memorise the corpus and leave the network no gradient.

    With `folds` [documents] the model learns from every document, and beside it a twin for each
    fold learns from the others. The twins' answers on their folds score and calibrate each epoch.
    """

    def __init__(
        self,
        model: RatingClassifier,
        recipe: Recipe,
        training: Split,
        dev: Split,
        folds: Integers | None,
        run: Run,
        learn_vectors: Callable[[], Tensor] | None,
    ) -> None:
        self.scorer = model.scorer
        self.model, self.recipe, self.training, self.dev = model, recipe, training, dev
        self.run, self.learn_vectors = run, learn_vectors
        own = dev.chosen if folds is None else dev.chosen[:0]
        self.learners = [Learner(self.scorer, training, own)]
        if folds is not None:
            fixed = {id(p): p for p in self.scorer.parameters() if not p.requires_grad}
            for fold in np.unique(folds[dev.chosen]):
                others = replace(training, chosen=training.chosen[folds[training.chosen] != fold])
                twin = copy.deepcopy(self.scorer, dict(fixed))
                self.learners.append(Learner(twin, others, np.flatnonzero(folds == fold)))
        self.network = torch.nn.ModuleList(learner.scorer for learner in self.learners)

    def prepare(self) -> None:
        if self.learn_vectors:
            self.scorer.network.get_parameter("vectors").copy_(self.learn_vectors())
        if self.scorer.ngrams is not None:
            self.run.say("fitting the n-gram model")
        for scorer, training, _ in self.learners:
            if scorer.ngrams is not None:
                NgramObjective(scorer.ngrams, scorer.log_prior, training).fit(self.run.seed)

    def batches(self, random: np.random.Generator) -> list[Integers]:
        return self.training.batches(self.recipe.batch_size, random)

    def loss(self, examples: Integers) -> Tensor:
        loss = self._loss(self.scorer, examples)
        for twin, _, judged in self.learners[1:]:
            if len(own := examples[~np.isin(examples, judged)]):
                extra = self._loss(twin, own)
                loss = loss + (extra - extra.detach())  # its gradient, but the model's own value
        return loss

    def _loss(self, scorer: Scorer, examples: Integers) -> Tensor:
        documents = self.training.documents.select(examples)
        passages, pieces = documents.passages()
        if passages is not documents:  # a long document shows another passage in each epoch
            drawn = torch.randint(2**31, pieces.shape).numpy() % pieces
            documents = passages.select(edges(pieces)[:-1] + drawn)
        logits = scorer.network(marked(documents, scorer.scopes))
        gold = self.training.gold(examples, logits.device)
        return functional.cross_entropy(logits, gold, reduction="sum")

    def parts(self, examples: Integers) -> list[Integers]:
        tokens = self.training.documents.token_counts[examples].clip(max=PASSAGE_TOKENS)
        size = PASSAGE_TOKENS // len(self.learners)
        return [examples[first:end] for first, end in cuts(edges(tokens), size)]

    def divisor(self, batch: Integers) -> float:
        return 1 if self.recipe.summed_loss else len(batch)

    def evaluate(self) -> dict[str, float]:
        """Calibrates first, so that a model saved after any epoch is calibrated."""
        dev, labels = self.dev, self.training.labels
        evidence = torch.cat(
            [
                scorer.evidence(part)
                for scorer, _, judged in self.learners
                for _, part in dev.documents.parts(judged)
            ]
        )
        targets = dev.targets[np.concatenate([learner.judged for learner in self.learners])]
        classes = labels.indices(dev.labels.names)[targets]
        known = np.flatnonzero(classes >= 0)
        if dev is not self.training:  # which would only teach it confidence
            self.scorer.calibrate(evidence[torch.from_numpy(known)], classes[known])
        log_probabilities = self.scorer.combine(evidence).cpu().numpy()
        scores = RatingScores.of(np.exp(log_probabilities), labels, targets, dev.labels)
        return {
            "log-likelihood": float(log_probabilities[known, classes[known]].mean()),
            "accuracy": scores.accuracy,
        } | ({} if scores.mse is None else {"mse": scores.mse})

    def criteria(self) -> dict[str, torch.nn.Module]:
        return {"log-likelihood": self.network}  # far steadier than accuracy on a small dev set

    def groups(self) -> list[Group]:
        networks = (learner.scorer.network for learner in self.learners)
        return [Group([p for network in networks for p in network.parameters() if p.requires_grad])]

    def identity(self) -> dict[str, object]:
        return {"recipe": str(self.recipe), "data": self.training.digest() + self.dev.digest()}

    def finish(self) -> None:
        with torch.no_grad():
            self.accuracy = self.evaluate()["accuracy"]

    def to_file(self) -> ModelFile:
        return self.model.to_file()
