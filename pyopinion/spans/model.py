"""A trained tagger: prediction, evaluation and its model file."""

from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch

from pyopinion.errors import InputError
from pyopinion.io.model_file import ModelFile
from pyopinion.model import Model
from pyopinion.output.renderer import Record
from pyopinion.spans.corpus import Data, read_corpus
from pyopinion.spans.decoding import TAGS, Decoded, Floats, Thresholds, decode
from pyopinion.spans.encoder import Encoder
from pyopinion.spans.inputs import Inputs, Sources
from pyopinion.spans.metrics import Scores, check_shared_label, score_tables
from pyopinion.spans.mistakes import mistakes
from pyopinion.spans.network import Architecture, Dropout, Networks
from pyopinion.spans.render import SpanRenderer
from pyopinion.spans.tokenized import Style, Tokenized, flatten, labels_of
from pyopinion.spans.types import Span, TaggedText
from pyopinion.spans.words import Spellings, WordVectors
from pyopinion.text.ragged import edges
from pyopinion.text.vocabulary import Vocabulary

_FINGERPRINT_TOLERANCE = 0.05  # far above the difference between devices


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

    @property
    def device(self) -> torch.device:
        return self.network.parts[0].head.weight.device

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
        return score_tables(gold, self._tag(tokens).spans, labels)

    def mistakes(self, data: Data, /, **options: Any) -> list[Record]:
        return mistakes(self, read_corpus(data, **options))

    def renderer(self, explain: bool = False) -> SpanRenderer:
        return SpanRenderer(self.labels, self.style, self.overlapping)

    def predict_chunk(self, texts: list[str], explain: bool) -> list[TaggedText]:
        forms = Vocabulary()
        tokens = self.style.split(texts, forms)
        found, scores = self._tag(Tokenized(forms.words(), tokens.ids, tokens.sentence_lengths))
        order = np.argsort(found.start, kind="stable")
        text_ends = edges(tokens.sentence_lengths)[np.cumsum(tokens.sentence_counts)]
        owners = np.searchsorted(text_ends, found.start[order], side="right")
        labels = self.labels
        spans = [
            Span(start, end, texts[owner][start:end], labels[label], score)
            for owner, start, end, label, score in zip(
                owners.tolist(),
                tokens.starts[found.start[order]].tolist(),
                tokens.ends[found.end[order] - 1].tolist(),
                found.label[order].tolist(),
                scores[order].round(4).tolist(),
                strict=True,
            )
        ]
        bounds = pairwise(np.searchsorted(owners, np.arange(len(texts) + 1)).tolist())
        return [
            TaggedText(text, tuple(spans[first:end]))
            for text, (first, end) in zip(texts, bounds, strict=True)
        ]

    @torch.inference_mode()
    def probabilities(self, inputs: Inputs) -> Floats:
        """[labels, tags, tokens]."""
        parts = [self.network.probabilities(batch) for batch in inputs.in_order()]
        if not parts:
            return np.zeros((len(self.labels), TAGS, 0), dtype=np.float32)
        return torch.cat(parts, dim=2).cpu().numpy()

    def _tag(self, tokens: Tokenized) -> Decoded:
        probabilities = self.probabilities(Inputs(tokens, self.sources, self.device))
        return decode(probabilities, tokens.lengths, self.thresholds, self.overlapping)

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
            "encoder": encoder and {"name": encoder.name, "fingerprint": encoder.fingerprint()},
        }
        strings = {"spellings": spellings.names} if spellings else {}
        return ModelFile(self.task, settings, tensors, strings)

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
            encoder = _same_encoder(**settings["encoder"], device=device)
        sources = Sources(vectors, spellings, encoder)
        architecture = Architecture(**settings["architecture"])
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
            network = Networks(
                architecture, sources, len(settings["labels"]), settings["overlapping"], Dropout()
            )
        network.load_state_dict(tensors)
        thresholds = settings["thresholds"]
        return cls(
            tuple(settings["labels"]),
            settings["overlapping"],
            Style(**settings["style"]),
            architecture,
            sources,
            network.to(device).eval().requires_grad_(False),
            thresholds and Thresholds(*np.array(thresholds, dtype=np.float32)),
        )


def _same_encoder(name: str, fingerprint: list[float], device: torch.device) -> Encoder:
    encoder = Encoder(name, device)
    found = encoder.fingerprint()
    if len(found) != len(fingerprint) or not np.allclose(
        found, fingerprint, atol=_FINGERPRINT_TOLERANCE
    ):
        raise InputError(f"the encoder {name!r} has changed since this model was trained on it")
    return encoder
