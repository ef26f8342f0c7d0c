"""The tagger as the training loop sees it: batches, loss and dev scores."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from pyopinion.errors import InputError
from pyopinion.io.model_file import ModelFile, checksum
from pyopinion.spans.corpus import digest
from pyopinion.spans.decoding import BEGIN, OUTSIDE, decode, encode_tags
from pyopinion.spans.inputs import Inputs, Sources
from pyopinion.spans.link_metrics import linked_texts
from pyopinion.spans.links import GoldLinks, Linking
from pyopinion.spans.metrics import check_labels, check_shared_label, score_tables
from pyopinion.spans.model import SpanTagger
from pyopinion.spans.network import Networks
from pyopinion.spans.recipes import Recipe
from pyopinion.spans.table import SpanTable
from pyopinion.spans.thresholds import best_thresholds
from pyopinion.spans.tokenized import Style, flatten, flatten_links, labels_of
from pyopinion.spans.types import Example
from pyopinion.spans.words import Spellings, WordVectors
from pyopinion.text.encoder import Encoder
from pyopinion.text.ragged import Integers
from pyopinion.training.devices import upload
from pyopinion.training.job import Job
from pyopinion.training.optimiser import Group
from pyopinion.training.run import Run

MAX_LABELS = 256
_MEAN = "mean F1"
_FEW_UPDATES, _FEW_SPANS = 300, 100
# Each layer of small initial weights shrinks the signal, and past this many nothing is learned.
_SMALL_LAYERS = 3
_LINK_WEIGHT = 1.0
_LEAST_SCORES = (0.4, 0.5, 0.3, 0.6, 0.2)  # of an opinion; the first of equally good ones wins


class TaggerJob(Job):
    found: SpanTable  # on dev, by the last `evaluate`

    def __init__(
        self,
        train: Sequence[Example],
        dev: Sequence[Example],
        vectors: WordVectors | None,
        encoder: Encoder | None,
        recipe: Recipe,
        run: Run,
        device: torch.device,
    ) -> None:
        self.recipe, self.examples = recipe, (train, dev)
        self.labels = labels = _checked_labels(train, dev)
        style = Style.of(train)
        tokens, spans = flatten(train, labels, style)
        dev_tokens, self.dev_spans = flatten(dev, labels, style)
        if not len(tokens.ids) or not len(dev_tokens.ids):
            raise InputError(f"the {'dev' if len(tokens.ids) else 'training'} data has no words")
        spellings = None
        if recipe.always_spellings or vectors is None:
            spellings = Spellings.learn(
                tokens.forms, np.bincount(tokens.ids, minlength=len(tokens.forms)).tolist()
            )
        if vectors:
            known = (vectors.vocabulary.lookup(tokens.forms) > 0)[tokens.ids].mean()
            run.say(f"{known:.1%} of the training tokens have a vector")
        sources = Sources(vectors, spellings, encoder)
        self.train, self.dev = (
            Inputs(part, sources, device, cache=True, progress=run.speaks)
            for part in (tokens, dev_tokens)
        )
        tags = encode_tags(spans, len(tokens.ids), len(labels))
        overlapping = bool(((tags != OUTSIDE).sum(axis=0) > 1).any())
        self.tags = tags
        self.tag_weights = torch.tensor([recipe.outside_weight, 1.0, 1.0], device=device)
        self.batch_count = math.ceil(len(self.train.lengths) / recipe.batch_size)
        self.optimisation = recipe.length.fitted(recipe.optimisation, self.batch_count)
        torch.manual_seed(run.seed)
        linking = Linking.of(train)
        network = _initialised(recipe, sources, len(labels), overlapping, bool(linking)).to(device)
        self.network = network
        self.tagger = SpanTagger(
            tuple(labels), overlapping, style, recipe.architecture, sources, network, None, linking
        )
        self.links = None
        if linking:
            spans, links = flatten_links(train, labels, style)
            self.links = GoldLinks(spans, links, linking.roles(labels), self.train.lengths)
            if encoder:
                network.standardise(self.train.sampled_context())

    def batches(self, random: np.random.Generator) -> Sequence[Integers]:
        order = random.permutation(len(self.train.lengths))
        size = self.recipe.batch_size
        return [order[start : start + size] for start in range(0, len(order), size)]

    def loss(self, examples: Integers) -> torch.Tensor:
        batch = self.train.batch(examples)
        logits, outputs = self.network(batch)
        tags = upload(self.tags.take(self.train.positions(examples), axis=1), logits.device)
        if self.recipe.activation_l2:
            for output in outputs:  # one pass, where a term in the loss would take four
                output.register_hook(
                    partial(torch.add, other=output.detach(), alpha=self.recipe.activation_l2)
                )
        if crf := self.tagger.network.crf:
            loss = crf.loss(logits, tags, batch.lengths, -math.log(self.recipe.outside_weight))
        else:
            loss = torch.nn.functional.cross_entropy(
                logits.flatten(0, 1), tags.repeat(len(logits), 1), self.tag_weights, reduction="sum"
            )
        if self.links:
            loss = loss + _LINK_WEIGHT * self._link_loss(self.links, examples, outputs)
        return loss / len(logits) if self.recipe.mean_loss else loss

    def _link_loss(
        self, links: GoldLinks, examples: Integers, outputs: list[torch.Tensor]
    ) -> torch.Tensor | float:
        spans, pairs, linked = links.batch(examples)
        if not len(linked):
            return 0.0
        logits = self.tagger.network.link_logits(outputs, spans, pairs)
        truth = upload(linked, logits.device).to(logits.dtype).expand_as(logits)
        return binary_cross_entropy_with_logits(logits, truth, reduction="sum")

    def divisor(self, batch: Integers) -> float:
        return float(self.train.lengths[batch].sum()) if self.recipe.mean_loss else 1.0

    def groups(self) -> list[Group]:
        heads = [p for part in self.tagger.network.parts for p in part.head.parameters()]
        dense, sparse = super().groups()
        others = [p for p in dense.parameters if not any(p is head for head in heads)]
        return [Group(others), Group(heads, self.recipe.head_rate), sparse]

    def criteria(self) -> dict[str, torch.nn.Module]:
        if self.recipe.architecture.network_per_label:
            parts = self.tagger.network.parts
            return {
                f"{label} F1": torch.nn.ModuleList(parts[index :: len(self.labels)])
                for index, label in enumerate(self.labels)
            }
        return {_MEAN: self.network}

    def evaluate(self) -> dict[str, float]:
        """Proportional F1s. It also sets the thresholds that suit the present weights."""
        probabilities, lengths = self.tagger.probabilities(self.dev), self.dev.lengths
        overlapping = self.tagger.overlapping
        if self.recipe.tune_thresholds:
            self.tagger.thresholds = best_thresholds(
                probabilities, lengths, overlapping, self.dev_spans
            )
        self.found = decode(probabilities, lengths, self.tagger.thresholds, overlapping).spans
        scores = score_tables(self.dev_spans, self.found, self.labels)
        figures = {f"{label} F1": scores[label].proportional.f1 for label in self.labels}
        mean = float(np.mean(list(figures.values())))
        if (linked := self._tune_links()) is not None:
            figures["opinions F1"], mean = linked, (mean + linked) / 2
        return figures | {_MEAN: mean}

    def _tune_links(self) -> float | None:
        """Set the least score of an opinion, and return the mean of its two F1s."""
        tagger = self.tagger
        if not (linking := tagger.linking) or not linked_texts(self.examples[1]):
            return None
        tagger.linking = linking._replace(least_score=min(_LEAST_SCORES))
        matching = tagger.matching(self.examples[1], tagger.tag(self.dev))
        assert matching is not None
        scores = {least: matching.scores(least) for least in _LEAST_SCORES}
        merits = {least: (own.graph.f1 + own.exact.f1) / 2 for least, own in scores.items()}
        tagger.linking = linking._replace(least_score=max(merits, key=merits.__getitem__))
        return max(merits.values())

    def identity(self) -> dict[str, object]:
        vectors, _, encoder = self.tagger.sources
        return {
            "recipe": asdict(self.recipe),
            "examples": list(map(digest, self.examples)),
            "vectors": vectors and checksum({}, {"scales": vectors.scales}),
            "encoder": encoder and encoder.name,
        }

    def finish(self) -> None:
        self.evaluate()

    def to_file(self) -> ModelFile:
        return self.tagger.to_file()

    def complaint(self) -> str | None:
        """Why the trained model finds no span of some label, if that is so."""
        expected = self.dev_spans.label if len(self.dev_spans.label) else range(len(self.labels))
        missed = sorted(set(expected) - set(self.found.label))
        if not missed:
            return None
        names = ", ".join(self.labels[label] for label in missed)
        spans = int((self.tags[missed] == BEGIN).sum())
        updates = self.optimisation.epochs * self.batch_count
        if not len(self.dev_spans.label):
            why = "dev has no spans, so it cannot show what was learned. Give other dev data"
        elif updates < _FEW_UPDATES:
            why = f"training made only {updates} updates. Give it more epochs"
        elif spans < _FEW_SPANS * len(missed):
            why = f"training saw only {spans} such spans. Label more"
        else:
            why = "the network settled on the commonest tag. Try another rate, or fewer layers"
        if self.recipe.initial_range:
            why += ", or use the default recipe: the paper's small initial weights are slow to grow"
        return f"for {names} the model predicts nothing but O on dev: {why}"


def _checked_labels(train: Sequence[Example], dev: Sequence[Example]) -> list[str]:
    labels = labels_of(train)
    if not labels:
        raise InputError("the training data has no spans, so a model could predict nothing but O")
    if len(labels) > MAX_LABELS:
        raise InputError(f"the training data has {len(labels):,} labels; the limit is {MAX_LABELS}")
    check_labels(labels)
    check_shared_label(labels_of(dev), labels)
    return labels


def _initialised(
    recipe: Recipe, sources: Sources, labels: int, overlapping: bool, linked: bool
) -> Networks:
    network = Networks(recipe.architecture, sources, labels, overlapping, recipe.dropout, linked)
    for name, parameter in network.named_parameters():
        if recipe.one_bias and "bias_hh" in name:
            parameter.requires_grad_(False).zero_()
        elif "spellings" in name:
            torch.nn.init.normal_(parameter, std=0.1)
        elif recipe.initial_range:
            torch.nn.init.uniform_(parameter, -recipe.initial_range, recipe.initial_range)
    if recipe.initial_range:
        for part in network.parts:
            for name, parameter in part.layers[_SMALL_LAYERS:].named_parameters():
                if "weight_ih" in name:
                    torch.nn.init.kaiming_uniform_(parameter, nonlinearity="relu")
    return network
