"""Holding out dev data, for any task."""

import numpy as np
from numpy.typing import NDArray

from pyopinion.text.ragged import Integers, edges

FOLDS = 5
_MOST_HELD = 10_000
_RUNS = 50
_ENOUGH = 2 / 3  # of the wanted size; with less, documents are split after all


def held_out(
    contents: Integers,
    labelled: Integers,
    labels: Integers,
    seed: int,
    documents: Integers | None = None,
    at_least: int = 0,
) -> NDArray[np.bool_]:
    """Which examples are dev: a tenth of them or, where all are needed for training, none.

    Examples with equal `contents` are copies, and dev never has a copy of a training example.
    Those with equal `documents` stay together too, unless documents are too few. Example
    `labelled[k]` has the label `labels[k]`, and training keeps at least half of every label.
    """
    size = max(at_least, min(len(contents) // 10, _MOST_HELD))
    for groups in [contents] if documents is None else [documents, contents]:
        held = _runs(groups, labelled, labels, size, np.random.default_rng(seed))
        held &= ~np.isin(contents, contents[~held])
        if held.sum() >= _ENOUGH * size:
            break
    return held


def folds(contents: Integers, labels: Integers, seed: int) -> Integers:
    """Each example's fold, or -1 if it is never held out, as its label's only text.

    Each label is dealt evenly, in runs of neighbours, and copies stay together.
    """
    _, firsts, group_of = np.unique(contents, return_index=True, return_inverse=True)
    order, random = np.argsort(firsts), np.random.default_rng(seed)
    numbers: Integers = np.full(len(firsts), -1)
    for label in np.unique(labels):
        own = order[labels[firsts[order]] == label]
        if len(own) > 1:
            turned = np.roll(own, random.integers(len(own)))
            numbers[turned] = random.permutation(FOLDS)[np.arange(len(own)) * FOLDS // len(own)]
    return numbers[group_of]


def _runs(
    groups: Integers, labelled: Integers, labels: Integers, size: int, random: np.random.Generator
) -> NDArray[np.bool_]:
    """Whole groups, as runs of neighbours from all over the corpus.

    Files are often ordered by product, and a dev set that shares products with training rewards
    remembering their names.
    """
    _, firsts, group_of, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    label_counts = np.bincount(group_of[labelled], minlength=len(sizes))
    by_group, bounds = labels[np.argsort(group_of[labelled])], edges(label_counts)
    spare = np.bincount(labels) // 2
    held = np.zeros(len(sizes), bool)

    def take(group: np.int64, room: int) -> int:
        if sizes[group] > 2 * room:  # leaving it out comes nearer
            return 0
        own = np.bincount(by_group[bounds[group] : bounds[group + 1]], minlength=len(spare))
        if (own > spare).any():
            return 0
        spare[:] -= own
        held[group] = True
        return int(sizes[group])

    runs = min(max(size * len(sizes) // len(groups), 1), _RUNS)
    order, taken = np.argsort(firsts), 0
    for run in range(runs):
        window = order[run * len(order) // runs : (run + 1) * len(order) // runs]
        quota = (run + 1) * size // runs
        for group in np.roll(window, random.integers(len(window))):
            if taken >= quota:
                break
            taken += take(group, quota - taken)
    if not label_counts[held].any():  # such a dev set could not tell one epoch from another
        for group in random.permutation(np.flatnonzero(label_counts)):
            if take(group, size):
                break
    return held[group_of]
