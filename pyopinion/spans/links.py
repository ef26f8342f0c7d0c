"""Which spans belong to one opinion: the pairs to judge, and the opinions that they add up to.

A linked pair is an expression with its target or holder, or two pieces of one part. An expression
that is linked to itself has no target.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyopinion.spans.table import SpanTable
from pyopinion.spans.types import HOLDER, TARGET, Example, Opinion, Span, TaggedText
from pyopinion.text.ragged import Integers, edges, ranges

_EXPRESSION, _TARGET, _HOLDER, _NO_ROLE = range(4)
LIKELY = 0.5  # the chance above which a holder or a further piece is taken
_REACH = 16  # spans; a pair is at most this far apart, which keeps time linear in the text
_GAPS = np.array([0, 1, 2, 3, 4, 5, 7, 10, 15, 25])  # tokens between two spans, in classes
_MOST_BETWEEN = 3
_KINDS = 3 * 3 + 1  # the two roles in order, or an expression alone
FEATURES = _KINDS * (1 + len(_GAPS) + 1 + 2 * (_MOST_BETWEEN + 1))


class Pairs(NamedTuple):
    """Rows of a span table that could be linked, with `first <= second`."""

    first: Integers
    second: Integers
    features: Integers  # [pairs, 4], each below FEATURES


class Links(NamedTuple):
    """Pairs of rows of a span table, and the chance that each is linked."""

    first: Integers
    second: Integers
    chance: NDArray[np.float32]


class Linking(NamedTuple):
    """How a tagger's labels make opinions."""

    polarities: Sequence[str]  # the labels of expressions
    least_score: float = 0.4  # of an opinion

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Linking | None":
        """None for a corpus without links."""
        found = {
            opinion.polarity
            for example in examples
            if isinstance(example, TaggedText)
            for opinion in example.opinions or ()
            if opinion.expression
        }
        return cls(sorted(found)) if found else None

    def roles(self, labels: Sequence[str]) -> Integers:
        known = {TARGET: _TARGET, HOLDER: _HOLDER} | dict.fromkeys(self.polarities, _EXPRESSION)
        return np.array([known.get(label, _NO_ROLE) for label in labels])


def pairs_of(spans: SpanTable, roles: Integers, lengths: Integers) -> Pairs:
    """The candidates within each sentence. `spans` are in the order of their starts."""
    rows, role = np.arange(len(spans.start)), roles[spans.label]
    sentence = np.searchsorted(lengths.cumsum(), spans.start, side="right")
    counts = np.minimum(np.searchsorted(sentence, sentence, side="right") - rows, _REACH + 1)
    first, second = np.repeat(rows, counts), ranges(rows, counts)
    low, high = np.minimum(role[first], role[second]), np.maximum(role[first], role[second])
    pieces = (spans.label[first] == spans.label[second]) & (first != second)
    keep = (high != _NO_ROLE) & (
        pieces | ((low == _EXPRESSION) & ((low != high) | (first == second)))
    )
    first, second = first[keep], second[keep]

    columns = [np.zeros_like(first)]
    columns.append(1 + np.searchsorted(_GAPS, spans.start[second] - spans.end[first], side="right"))
    offset = 2 + len(_GAPS)
    for counted in (_EXPRESSION, _TARGET):
        before = edges((role == counted).astype(np.int64))
        columns.append(offset + np.clip(before[second] - before[first + 1], 0, _MOST_BETWEEN))
        offset += _MOST_BETWEEN + 1
    kind = np.where(first == second, _KINDS - 1, 3 * role[first] + role[second])
    return Pairs(first, second, np.stack(columns, 1) + offset * kind[:, None])


class GoldLinks:
    """A corpus's spans and [links, 2] of their rows, a batch of sentences at a time."""

    def __init__(
        self, spans: SpanTable, links: Integers, roles: Integers, lengths: Integers
    ) -> None:
        self._roles, self._lengths = roles, lengths
        starts = edges(lengths)
        self._first_rows = np.searchsorted(spans.start, starts)
        sentence = np.searchsorted(starts, spans.start, side="right") - 1
        ends = np.minimum(spans.end, starts[sentence + 1])  # a span may cross a sentence's end
        self._spans = SpanTable(
            spans.start - starts[sentence], ends - starts[sentence], spans.label
        )
        self._links = set(map(tuple, links.tolist()))

    def batch(self, sentences: Integers) -> tuple[SpanTable, Pairs, NDArray[np.bool_]]:
        """Their spans as they lie in the batch, the pairs, and which of those are linked."""
        counts = self._first_rows[sentences + 1] - self._first_rows[sentences]
        rows, lengths = ranges(self._first_rows[sentences], counts), self._lengths[sentences]
        start, end, label = self._spans.where(rows)
        shifts = np.repeat(edges(lengths)[:-1], counts)
        spans = SpanTable(start + shifts, end + shifts, label)
        pairs = pairs_of(spans, self._roles, lengths)
        candidates = zip(rows[pairs.first].tolist(), rows[pairs.second].tolist(), strict=True)
        return spans, pairs, np.array([pair in self._links for pair in candidates], bool)


def linked_spans(opinion: Opinion) -> Iterator[tuple[Span, Span]]:
    """The pairs that an opinion links, in either order."""
    for part in opinion.expression, opinion.target, opinion.holder:
        yield from combinations(part, 2)
    for piece in opinion.expression:
        yield from ((piece, other) for other in (opinion.target or (piece,)) + opinion.holder)


def opinions_of(
    spans: Sequence[Span], links: Links, least_score: float
) -> Iterator[tuple[int, Opinion]]:
    """Each opinion after the row of its expression's first piece, in the order of those rows.

    Its score is the product of its expression's, its target's and the link's.
    """
    pairs = list(zip(*(column.tolist() for column in links), strict=True))
    leaders: dict[int, int] = {}
    parts: dict[int, tuple[Span, ...]] = {}  # by leader, where there are several pieces
    for first, second, chance in pairs:
        pieces = first != second and spans[first].label == spans[second].label
        if pieces and chance > LIKELY and second not in leaders:
            leader = leaders[second] = leaders.get(first, first)
            parts[leader] = tuple(sorted((*parts.get(leader, (spans[leader],)), spans[second])))

    scores: dict[tuple[int, int], float] = {}  # by the leaders of expression and target
    holders: dict[int, tuple[float, int]] = {}
    for first, second, chance in pairs:
        if spans[first].label in (TARGET, HOLDER):
            first, second = second, first
        own, other = spans[first], spans[second]
        key = leaders.get(first, first), leaders.get(second, second)
        if first == second:
            if first not in leaders:
                scores[key] = chance * own.score
        elif own.label == other.label:
            continue
        elif other.label == TARGET:
            scores[key] = max(chance * own.score * other.score, scores.get(key, 0))
        elif chance > LIKELY:
            holders[key[0]] = max((chance, key[1]), holders.get(key[0], (0, 0)))

    def part(leader: int) -> tuple[Span, ...]:
        return parts.get(leader) or (spans[leader],)

    for (own_row, target), score in sorted(scores.items()):
        if score >= least_score:
            holder = part(holders[own_row][1]) if own_row in holders else ()
            about = () if target == own_row else part(target)
            polarity = spans[own_row].label
            yield own_row, Opinion(part(own_row), about, holder, polarity, round(score, 4))
