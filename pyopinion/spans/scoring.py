"""Scoring any system's output, even where it splits tokens and sentences differently."""

import os
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pyopinion.errors import InputError
from pyopinion.spans.corpus import Data, read_corpus
from pyopinion.spans.link_metrics import Matching, linked_texts
from pyopinion.spans.metrics import Scores, check_shared_label, score_tables
from pyopinion.spans.table import Integers, SpanTable
from pyopinion.spans.tokenized import Style, Tokenized, flatten, labels_of
from pyopinion.spans.types import Example, TaggedText

_STYLE = Style(lowercase=True)


def score(
    gold: Data,
    predicted: Data,
    *,
    fold: int | None = None,
    split: str | None = None,
    encoding: str | None = None,
) -> Scores:
    """Compare two annotations of the same text, on the gold tokens."""
    gold_examples = read_corpus(gold, fold, split, encoding)
    predicted_examples = read_corpus(predicted, encoding=encoding)
    predicted_examples = _in_gold_order(predicted_examples, gold_examples)
    check_shared_label(labels_of(gold_examples), labels_of(predicted_examples))
    labels = labels_of(gold_examples + predicted_examples)
    gold_tokens, gold_spans = flatten(gold_examples, labels, _STYLE)
    tokens, spans = flatten(predicted_examples, labels, _STYLE)
    scores = score_tables(gold_spans, _moved(spans, _places(tokens), _places(gold_tokens)), labels)
    gold_texts, texts = linked_texts(gold_examples), linked_texts(predicted_examples)
    if gold_texts is None or texts is None:
        return scores
    if [own.text for own in gold_texts] != [own.text for own in texts]:
        warnings.warn(
            "opinions are scored only where both files have the very same texts", stacklevel=2
        )
        return scores
    return replace(scores, opinions=Matching(gold_texts, texts).scores())


def _in_gold_order(predicted: list[Example], gold: list[Example]) -> list[Example]:
    """SemEval's files may list their sentences in any order."""
    by_name = {own.name: own for own in predicted if isinstance(own, TaggedText)}
    names = [own.name for own in gold if isinstance(own, TaggedText) and own.name is not None]
    if len(gold) == len(names) == len(predicted) == len(by_name) and set(names) == by_name.keys():
        return [by_name[name] for name in names]
    return predicted


class _Places(NamedTuple):
    """Each token's first and last character, counted so that punctuation cannot shift words."""

    first: Integers
    last: Integers
    letters: str


def _places(tokens: Tokenized) -> _Places:
    forms = ["".join(form.split()) or " " for form in tokens.forms]
    sizes = np.array(list(map(len, forms)))[tokens.ids]
    text = "".join(map(forms.__getitem__, tokens.ids.tolist()))
    is_letter = np.fromiter(map(str.isalnum, text), bool, len(text))
    index = np.arange(len(text))
    since_letter = index - np.maximum.accumulate(np.where(is_letter, index, -1))
    place = (np.cumsum(is_letter) << 32) + since_letter
    ends = np.cumsum(sizes)
    return _Places(place[ends - sizes], place[ends - 1], "".join(filter(str.isalnum, text)))


def _moved(spans: SpanTable, source: _Places, target: _Places) -> SpanTable:
    if source.letters != target.letters:
        at = len(os.path.commonprefix([source.letters, target.letters]))  # noqa: RUF071
        gold, predicted = (side.letters[max(at - 20, 0) : at + 20] for side in (target, source))
        token = np.searchsorted(target.last, (at + 1) << 32) + 1
        raise InputError(
            f"gold and predicted hold different text from gold token {token:,} on: leaving out"
            f" spaces and punctuation, gold has {gold!r} and predicted has {predicted!r}"
        )
    start = np.searchsorted(target.last, source.first[spans.start])
    end = np.searchsorted(target.first, source.last[spans.end - 1], side="right")
    return SpanTable(*np.unique(np.stack([start, end, spans.label])[:, start < end], axis=1))
