"""Tagging opinion expressions. docs/spans.md describes these names."""

from pyopinion.spans.comparison import compare
from pyopinion.spans.corpus import read_corpus
from pyopinion.spans.crossval import cross_validate
from pyopinion.spans.metrics import Scores
from pyopinion.spans.model import SpanTagger
from pyopinion.spans.scoring import score
from pyopinion.spans.train import train
from pyopinion.spans.types import Opinion, Sentence, Span, TaggedText, TokenSpan

__all__ = [
    "Opinion",
    "Scores",
    "Sentence",
    "Span",
    "SpanTagger",
    "TaggedText",
    "TokenSpan",
    "compare",
    "cross_validate",
    "read_corpus",
    "score",
    "train",
]
