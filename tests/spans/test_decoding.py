import numpy as np
import pytest

from pyopinion.spans.decoding import Thresholds, decode, encode_tags
from pyopinion.spans.table import SpanTable
from pyopinion.spans.tags import spans_from_tags
from pyopinion.spans.thresholds import best_thresholds


def rows(table):
    return list(zip(*(column.tolist() for column in table), strict=True))


@pytest.mark.parametrize("seed", range(5))
def test_best_tags_agree_with_a_loop_over_sentences(seed):
    random = np.random.default_rng(seed)
    lengths = random.integers(0, 6, 30)
    probabilities = random.dirichlet([1, 1, 1], (2, lengths.sum())).transpose(0, 2, 1)
    expected = []
    for label, best in enumerate(probabilities.argmax(axis=1)):
        for first, length in zip(np.cumsum(lengths) - lengths, lengths, strict=True):
            tags = [
                [("O", ""), ("B", "X"), ("I", "X")][tag] for tag in best[first : first + length]
            ]
            expected += [(first + a, first + b, label) for a, b, _ in spans_from_tags(tags)]
    found, scores = decode(probabilities, lengths, None, overlapping=True)
    assert rows(found) == expected
    assert scores == pytest.approx([1 - probabilities[k, 0, a:b].mean() for a, b, k in expected])


def test_thresholds_add_begin_and_inside_and_rivals_exclude_each_other():
    first = [[0.4, 0.35, 0.25], [0.4, 0.25, 0.35], [0.9, 0.1, 0.0]]
    second = [[0.9, 0.1, 0.0], [0.2, 0.7, 0.1], [0.6, 0.1, 0.3]]
    probabilities = np.array([first, second]).transpose(0, 2, 1)
    lengths, thresholds = np.array([3]), Thresholds(np.array([0.5, 0.3]), np.zeros(2))
    assert rows(decode(probabilities, lengths, thresholds, True).spans) == [(0, 2, 0), (1, 3, 1)]
    assert rows(decode(probabilities, lengths, thresholds, False).spans) == [(0, 1, 0), (1, 3, 1)]
    strict = thresholds._replace(span=np.array([0.59, 0.61]))  # both spans score 0.6
    assert rows(decode(probabilities, lengths, strict, True).spans) == [(0, 2, 0)]


def test_tuning_keeps_a_faint_edge_and_drops_a_faint_span():
    within = np.array([0.99, 0.38, 0.0, 0.52, 0.0], dtype=np.float32)
    probabilities = np.stack([1 - within, 0 * within, within])[None]
    gold, lengths = SpanTable(*np.array([(0, 2, 0)]).T), np.array([5])
    thresholds = best_thresholds(probabilities, lengths, True, gold)
    assert rows(decode(probabilities, lengths, thresholds, True).spans) == rows(gold)


def test_targets_keep_neighbours_apart_and_join_overlaps():
    table = SpanTable(*np.array([(0, 2, 0), (2, 3, 0), (1, 3, 1), (2, 5, 1)]).T)
    assert encode_tags(table, 6, 2).tolist() == [[1, 2, 1, 0, 0, 0], [0, 1, 2, 2, 2, 0]]
