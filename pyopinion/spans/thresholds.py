"""Choosing each label's decoding thresholds on dev."""

import numpy as np

from pyopinion.spans.decoding import Floats, Thresholds, decode
from pyopinion.spans.metrics import credit, label_scores
from pyopinion.spans.table import Integers, SpanTable

# The usual best first, since the first of equally good thresholds wins.
_TOKEN = (0.45, 0.5, 0.4, 0.55, 0.35, 0.6, 0.3, 0.2)
_SPAN = (0.55, 0.6, 0.5, 0.65, 0.45, 0.7, 0.0)
_EXACT_WEIGHT = 0.25  # proportional F1 alone hardly minds ragged edges


def best_thresholds(
    probabilities: Floats, lengths: Integers, overlapping: bool, gold: SpanTable
) -> Thresholds:
    labels = len(probabilities)
    best = Thresholds(*np.zeros((2, labels), dtype=np.float32))
    best_merits = [-1.0] * labels
    for token in _TOKEN:
        trial = Thresholds(np.full(labels, token, np.float32), np.zeros(labels, np.float32))
        found, scores = decode(probabilities, lengths, trial, overlapping)
        for label in range(labels):
            own_gold, own = gold.of_label(label), found.label == label
            for span in _SPAN:
                result = label_scores(credit(own_gold, found.where(own & (scores >= span))))
                merit = result.proportional.f1 + _EXACT_WEIGHT * result.exact.f1
                if merit > best_merits[label]:
                    best_merits[label], best.token[label], best.span[label] = merit, token, span
    return best
