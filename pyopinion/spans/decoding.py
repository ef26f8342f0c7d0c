"""Between spans and the network's tags. Each label has its own O, B and I."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pyopinion.spans.table import SpanTable, covered
from pyopinion.text.ragged import Integers, edges

OUTSIDE, BEGIN, INSIDE = range(3)
TAGS = 3

Floats = NDArray[np.float32]


class Decoded(NamedTuple):
    spans: SpanTable
    score: NDArray[np.float64]
    """The mean probability that the span's tokens lie in a span of its label."""

    def above(self, least_scores: Floats) -> "Decoded":
        """The spans whose score reaches their label's least one."""
        keep = self.score >= least_scores[self.spans.label]
        return Decoded(self.spans.where(keep), self.score[keep])


class Thresholds(NamedTuple):
    """For each label: a low bar sets a span's extent, and a higher one decides if it stays."""

    token: Floats
    span: Floats


def encode_tags(spans: SpanTable, tokens: int, labels: int) -> Integers:
    """Targets, [labels, tokens]. A span that starts inside another of its label joins it."""
    tags = np.empty((labels, tokens), dtype=np.int64)
    for label in range(labels):
        own = spans.of_label(label)
        continued = covered(own._replace(start=own.start + 1), tokens)
        tags[label] = np.where(continued, INSIDE, np.where(covered(own, tokens), BEGIN, OUTSIDE))
    return tags


def decode(
    probabilities: Floats, lengths: Integers, thresholds: Thresholds | None, overlapping: bool
) -> Decoded:
    """Well-formed spans, ordered by label and start, from [labels, tags, tokens] probabilities.

    A token is in a span when B and I together pass its label's threshold or, without thresholds,
    when either beats O. It opens a span when B beats I or none is open. Unless labels are
    `overlapping`, a token can only take its likeliest label.
    """
    labels, _, tokens = probabilities.shape
    outside, begin, inside = probabilities.transpose(1, 0, 2)
    within = begin + inside
    if thresholds is None:
        chosen = np.maximum(begin, inside) > outside
    else:
        chosen = within > thresholds.token[:, None]
    if not overlapping and labels > 1:
        chosen &= within.argmax(axis=0) == np.arange(labels)[:, None]
    breaks = begin > inside
    if thresholds is not None:  # much of a B is only the chance that the token before is outside
        breaks[:, 1:] = begin[:, 1:] - outside[:, :-1] > inside[:, 1:]
    breaks[:, edges(lengths)[:-1][lengths > 0]] = True

    position = np.flatnonzero(chosen)
    first = np.flatnonzero(breaks.ravel()[position] | (np.diff(position, prepend=-2) > 1))
    size = np.diff(first, append=len(position))
    label, start = np.divmod(position[first], max(tokens, 1))
    score = np.add.reduceat(within.ravel()[position], first, dtype=np.float64) / size
    found = Decoded(SpanTable(start, start + size, label), np.minimum(score, 1.0))
    return found if thresholds is None else found.above(thresholds.span)
