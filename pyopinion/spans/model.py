"""A trained tagger: prediction, evaluation and its model file."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from pyopinion.io.model_file import ModelFile
from pyopinion.model import Model
from pyopinion.output.renderer import Record
from pyopinion.spans.corpus import Data, read_corpus
from pyopinion.spans.decoding import TAGS, Floats, Thresholds, decode
from pyopinion.spans.inputs import Batch, Inputs, Sources
from pyopinion.spans.link_metrics import Matching, linked_texts
from pyopinion.spans.links import LIKELY, Linking, Links, opinions_of, pairs_of
from pyopinion.spans.metrics import Scores, check_shared_label, score_tables
from pyopinion.spans.mistakes import mistakes
from pyopinion.spans.network import Architecture, Dropout, Networks
from pyopinion.spans.render import SpanRenderer
from pyopinion.spans.table import SpanTable
from pyopinion.spans.tokenized import Style, Tokenized, flatten, labels_of
from pyopinion.spans.types import Example, Opinion, Span, TaggedText
from pyopinion.spans.words import Spellings, WordVectors
from pyopinion.text.encoder import Encoder
from pyopinion.text.ragged import edges
from pyopinion.text.tokens import Tokens
from pyopinion.text.vocabulary import Vocabulary


class Found(NamedTuple):
    """Spans in the order of their starts, and the links between them that could count."""

    spans: SpanTable
    scores: NDArray[np.float64]
    links: Links


@dataclass(eq=False, repr=False)
class SpanTagger(Model[TaggedText]):
    """Made by `pyopinion.spans.train` or `pyopinion.load`."""

    task = "spans"

    labels: tuple[str, ...]
    overlapping: bool  # whether a token can lie in spans of two labels
    style: Style
    architecture: Architecture
    sources: Sources
    network: Networks
    thresholds: Thresholds | None = None
    linking: Linking | None = None

    def __post_init__(self) -> None:
        self.encoder = self.sources.encoder

    @property
    def linked(self) -> bool:
        """Whether predictions have `opinions`."""
        return self.linking is not None

    def evaluate(
        self,
        data: Data,
        *,
        fold: int | None = None,
        split: str | None = None,
        encoding: str | None = None,
    ) -> Scores:
        """Score the model on labelled examples, a corpus file, or a split of an MPQA fold."""
        examples = read_corpus(data, fold, split, encoding)
        gold_labels = labels_of(examples)
        check_shared_label(gold_labels, self.labels)
        labels = list(dict.fromkeys([*self.labels, *gold_labels]))
        tokens, gold = flatten(examples, labels, self.style)
        found = self.tag(Inputs(tokens, self.sources, self.device))
        scores = score_tables(gold, found.spans, labels)
        matching = self.matching(examples, found)
        return replace(scores, opinions=matching.scores() if matching else None)

    def matching(self, examples: Sequence[Example], found: Found) -> Matching | None:
        """The examples' opinions beside those found in their tokens, if both have links."""
        gold = linked_texts(examples)
        if gold is None or not self.linked:
            return None
        texts = [example.text for example in gold]
        return Matching(gold, self._in_texts(found, texts, self.style.split(texts, Vocabulary())))

    def mistakes(self, data: Data, /, **options: Any) -> list[Record]:
        return mistakes(self, read_corpus(data, **options))

    def renderer(self, explain: bool = False) -> SpanRenderer:
        return SpanRenderer(self.labels, self.style, self.overlapping, self.linked)

    def predict_chunk(self, texts: list[str], explain: bool) -> list[TaggedText]:
        forms = Vocabulary()
        tokens = self.style.split(texts, forms)
        words = Tokenized(forms.words(), tokens.ids, tokens.sentence_lengths)
        return self._in_texts(self.tag(Inputs(words, self.sources, self.device)), texts, tokens)

    def _in_texts(self, found: Found, texts: list[str], tokens: Tokens) -> list[TaggedText]:
        text_ends = edges(tokens.sentence_lengths)[np.cumsum(tokens.sentence_counts)]
        owners = np.searchsorted(text_ends, found.spans.start, side="right").tolist()
        labels = self.labels
        spans = [
            Span(start, end, texts[owner][start:end], labels[label], score)
            for owner, start, end, label, score in zip(
                owners,
                tokens.starts[found.spans.start].tolist(),
                tokens.ends[found.spans.end - 1].tolist(),
                found.spans.label.tolist(),
                found.scores.round(4).tolist(),
                strict=True,
            )
        ]
        opinions: list[list[Opinion]] = [[] for _ in texts]
        if self.linking:
            for row, opinion in opinions_of(spans, found.links, self.linking.least_score):
                opinions[owners[row]].append(opinion)
        bounds = pairwise(np.searchsorted(owners, np.arange(len(texts) + 1)).tolist())
        return [
            TaggedText(text, tuple(spans[first:end]), None, tuple(own) if self.linking else None)
            for text, (first, end), own in zip(texts, bounds, opinions, strict=True)
        ]

    @torch.inference_mode()
    def probabilities(self, inputs: Inputs) -> Floats:
        """[labels, tags, tokens]."""
        parts = [self.network.probabilities(batch)[0] for batch in inputs.in_order()]
        if not parts:
            return np.zeros((len(self.labels), TAGS, 0), dtype=np.float32)
        return torch.cat(parts, dim=2).cpu().numpy()

    @torch.inference_mode()
    def tag(self, inputs: Inputs) -> Found:
        """A batch at a time, since links are judged from the states that gave the spans."""
        none = np.zeros(0, np.int64)
        parts = [(none, none, none, np.zeros(0), none, none, np.zeros(0, np.float32))]
        tokens = rows = 0
        for batch in inputs.in_order():
            (start, end, label), scores, (first, second, chance) = self._tag_batch(batch)
            parts.append(
                (start + tokens, end + tokens, label, scores, first + rows, second + rows, chance)
            )
            tokens, rows = tokens + len(batch.words), rows + len(start)
        start, end, label, scores, *links = map(np.concatenate, zip(*parts, strict=True))
        return Found(SpanTable(start, end, label), scores, Links(*links))

    def _tag_batch(self, batch: Batch) -> Found:
        probabilities, outputs = self.network.probabilities(batch)
        lengths = batch.lengths.numpy()
        spans, scores = decode(
            probabilities.cpu().numpy(), lengths, self.thresholds, self.overlapping
        )
        order = np.argsort(spans.start, kind="stable")
        spans = spans.where(order)
        links = Links(order[:0], order[:0], np.zeros(0, np.float32))
        if self.linking and len(order):
            pairs = pairs_of(spans, self.linking.roles(self.labels), lengths)
            chance = self.network.link_logits(outputs, spans, pairs).mean(0).sigmoid().cpu().numpy()
            keep = chance >= min(self.linking.least_score, LIKELY)
            links = Links(pairs.first[keep], pairs.second[keep], chance[keep])
        return Found(spans, scores[order], links)

    def to_file(self) -> ModelFile:
        vectors, spellings, encoder = self.sources
        tensors = dict(self.network.state_dict())
        if vectors:
            tensors["vectors.words"] = vectors.vocabulary.to_tensor()
            tensors["vectors.values"] = vectors.values
            tensors["vectors.scales"] = vectors.scales
        settings = {
            "labels": self.labels,
            "overlapping": self.overlapping,
            "style": asdict(self.style),
            "architecture": asdict(self.architecture),
            "thresholds": self.thresholds and np.stack(self.thresholds).tolist(),
            "encoder": encoder and encoder.settings(),
        }
        if self.linking:
            settings["links"] = self.linking._asdict()
        strings = {"spellings": spellings.names} if spellings else {}
        return ModelFile(self.task, settings, tensors, strings, 2 if self.linking else 1)

    @classmethod
    def from_file(cls, saved: ModelFile, device: torch.device) -> Self:
        settings, tensors = saved.settings, dict(saved.tensors)
        vectors = spellings = encoder = None
        if "vectors.words" in tensors:
            vectors = WordVectors(
                Vocabulary.from_tensor(tensors.pop("vectors.words")),
                tensors.pop("vectors.values"),
                tensors.pop("vectors.scales"),
            )
        if "spellings" in saved.strings:
            spellings = Spellings(saved.strings["spellings"])
        if settings["encoder"]:
            encoder = Encoder.reopen(**settings["encoder"], device=device)
        sources = Sources(vectors, spellings, encoder)
        architecture = Architecture(**settings["architecture"])
        labels, overlapping = tuple(settings["labels"]), settings["overlapping"]
        linked = "links" in settings
        network = Networks(architecture, sources, len(labels), overlapping, Dropout(), linked)
        network.load_state_dict(tensors)
        thresholds = settings["thresholds"]
        return cls(
            labels,
            overlapping,
            Style(**settings["style"]),
            architecture,
            sources,
            network.to(device).eval().requires_grad_(False),
            thresholds and Thresholds(*np.array(thresholds, dtype=np.float32)),
            Linking(**settings["links"]) if linked else None,
        )
