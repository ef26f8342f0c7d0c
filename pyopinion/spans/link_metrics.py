"""Precision, recall and F1 of whole opinions: SemEval-2022 task 10's Sentiment Graph, and exact."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pyopinion.spans.metrics import Measure, OpinionScores
from pyopinion.spans.types import ROLES, Example, Opinion, Span, TaggedText


class _Tuple(NamedTuple):
    polarity: str
    tokens: tuple[frozenset[int], ...]  # of each part, between spaces; {-1} for an absent one
    words: tuple[frozenset[tuple[int, int]], ...]  # of each part, as offsets that may cut tokens
    score: float


def linked_texts(examples: Sequence[Example]) -> list[TaggedText] | None:
    """The examples, if they have links: where one has spans but no `opinions`, they have not."""
    texts = [
        e for e in examples if isinstance(e, TaggedText) and (e.opinions is not None or not e.spans)
    ]
    return (
        texts
        if len(texts) == len(examples) and any(e.opinions is not None for e in texts)
        else None
    )


class Matching:
    """Two annotations of the same texts, which can be scored at any threshold."""

    def __init__(self, gold: Iterable[TaggedText], predicted: Iterable[TaggedText]) -> None:
        self._sides = [(_tuples(a), _tuples(b)) for a, b in zip(gold, predicted, strict=True)]

    def scores(self, least_score: float = 0.0) -> OpinionScores:
        sums = np.zeros((2, 4))  # [predicted, gold] by [graph, tuples, exact, distinct tuples]
        for gold, found in self._sides:
            predicted = [own for own in found if own.score >= least_score]
            for row, (own, other) in enumerate(((predicted, gold), (gold, predicted))):
                distinct = [{(t.polarity, t.words) for t in side} for side in (own, other)]
                sums[row] += (
                    _credits(own, other),
                    len(own),
                    len(distinct[0] & distinct[1]),
                    len(distinct[0]),
                )
        graph, exact = (sums[:, ::2] / np.maximum(sums[:, 1::2], 1)).T.tolist()
        return OpinionScores(Measure.of(*graph), Measure.of(*exact))


def _tuples(tagged: TaggedText) -> list[_Tuple]:
    spaces = [space.start() for space in re.finditer(" ", tagged.text)]

    def words(spans: Sequence[Span]) -> frozenset[tuple[int, int]]:
        return frozenset(
            (span.start + word.start(), span.start + word.end())
            for span in spans
            for word in re.finditer(r"\S+", span.text)
        )

    def of(opinion: Opinion) -> _Tuple:
        parts = tuple(words(getattr(opinion, role)) for role in ROLES)
        expression, *others = (frozenset(bisect_left(spaces, a) for a, _ in p) for p in parts)
        tokens = (expression, *(part or frozenset([-1]) for part in others))
        return _Tuple(opinion.polarity, tokens, parts, opinion.score)

    return list(map(of, tagged.opinions or ()))


def _credits(own: Sequence[_Tuple], others: Sequence[_Tuple]) -> float:
    """Only tuples whose expressions share a token are compared, so that long texts stay quick."""
    at_token = defaultdict(list)
    for other in others:
        for token in other.tokens[0]:
            at_token[token].append(other)
    return sum(_credit(one, {o for token in one.tokens[0] for o in at_token[token]}) for one in own)


def _credit(own: _Tuple, others: Iterable[_Tuple]) -> float:
    """The best overlap with any tuple, if one of the same polarity overlaps in every part."""
    best, matched = 0.0, False
    for other in others:
        shared = [len(a & b) for a, b in zip(own.tokens, other.tokens, strict=True)]
        if all(shared):
            matched |= other.polarity == own.polarity
            shares = (count / len(part) for count, part in zip(shared, own.tokens, strict=True))
            best = max(best, sum(shares) / len(ROLES))
    return best if matched else 0.0
