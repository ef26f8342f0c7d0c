"""Proportional, binary and exact precision, recall and F1 of spans."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from pyopinion.errors import InputError
from pyopinion.spans.table import SpanTable, covered

ALL = "all"
_OPINIONS = "opinions"
MEASURES = ("proportional", "binary", "exact")


@dataclass(frozen=True)
class Measure:
    precision: float
    recall: float
    f1: float

    @classmethod
    def of(cls, precision: float, recall: float) -> "Measure":
        return cls(precision, recall, 2 * precision * recall / ((precision + recall) or 1))


@dataclass(frozen=True)
class LabelScores:
    proportional: Measure
    binary: Measure
    exact: Measure


@dataclass(frozen=True)
class OpinionScores:
    graph: Measure
    exact: Measure


@dataclass(frozen=True)
class Scores(Mapping[str, LabelScores]):
    """The scores of each label and, under "all", of their spans pooled."""

    by_label: dict[str, LabelScores]
    opinions: OpinionScores | None = None  # where both sides have links

    def __getitem__(self, label: str) -> LabelScores:
        return self.by_label[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_label)

    def __len__(self) -> int:
        return len(self.by_label)

    def to_json(self) -> dict[str, dict[str, dict[str, float]]]:
        linked = {_OPINIONS: asdict(self.opinions)} if self.opinions else {}
        return {label: asdict(scores) for label, scores in self.items()} | linked

    @classmethod
    def from_json(cls, saved: dict[str, dict[str, dict[str, float]]]) -> "Scores":
        def measure(values: dict[str, float]) -> Measure:
            return Measure(**{name: float(value) for name, value in values.items()})

        linked = saved[_OPINIONS] if "graph" in saved.get(_OPINIONS, {}) else None
        return cls(
            {
                label: LabelScores(*(measure(own[name]) for name in MEASURES))
                for label, own in saved.items()
                if own is not linked
            },
            OpinionScores(measure(linked["graph"]), measure(linked["exact"])) if linked else None,
        )

    def __str__(self) -> str:
        """Percentages as text, a line per label."""
        tables = [{label: asdict(scores) for label, scores in self.items()}]
        if self.opinions:
            tables.append({_OPINIONS: asdict(self.opinions)})
        width = max(len(label) for table in tables for label in table)
        return "\n\n".join(_table(table, width) for table in tables)


def _table(rows: dict[str, dict[str, dict[str, float]]], width: int) -> str:
    names = list(next(iter(rows.values())))
    lines = [
        " " * width + "".join(f"{name:>22}" for name in names),
        " " * width + f"{'P':>10}{'R':>6}{'F1':>6}" * len(names),
    ]
    for label, scores in rows.items():
        groups = ["".join(f"{100 * x:6.1f}" for x in own.values()) for own in scores.values()]
        lines.append("    ".join([label.ljust(width), *groups]))
    return "\n".join(lines)


def check_labels(labels: Sequence[str]) -> None:
    if ALL in labels:
        raise InputError(f'the label "{ALL}" is reserved for the pooled scores: rename it')
    spellings: dict[str, str] = {}
    for label in labels:
        if (first := spellings.setdefault(normalize("NFKC", label).casefold(), label)) != label:
            raise InputError(
                f"the labels {first!a} and {label!a} differ only in letter case or Unicode form:"
                " spell them alike, or rename one"
            )


def check_shared_label(gold: Sequence[str], predicted: Sequence[str]) -> None:
    if gold and predicted and not set(gold) & set(predicted):
        raise InputError(
            f"the gold labels ({', '.join(gold)}) and the predicted ones ({', '.join(predicted)})"
            " have none in common: write the gold tags as B-LABEL and I-LABEL with those names"
        )


def score_tables(gold: SpanTable, predicted: SpanTable, labels: Sequence[str]) -> Scores:
    check_labels(labels)
    credits = {
        label: credit(gold.of_label(number), predicted.of_label(number))
        for number, label in enumerate(labels)
    }
    credits[ALL] = sum(credits.values(), np.zeros((2, 4)))
    return Scores({label: label_scores(sums) for label, sums in credits.items()})


def credit(gold: SpanTable, predicted: SpanTable) -> NDArray[np.float64]:
    """One label's sums, [predicted, gold] by [proportional, binary, exact, spans].

    A span earns the share of its tokens that the other side covers. That is the sum over
    overlapping pairs, except that it cannot pass 1 where the other side's spans overlap.
    """
    tokens = int(max(gold.end.max(initial=0), predicted.end.max(initial=0)))
    keys = [np.unique(side.start * (tokens + 1) + side.end) for side in (gold, predicted)]
    exact = len(np.intersect1d(keys[0], keys[1], assume_unique=True))
    rows = []
    for own, other in ((predicted, gold), (gold, predicted)):
        before = np.concatenate(([0], np.cumsum(covered(other, tokens))))
        overlap = before[own.end] - before[own.start]
        share = (overlap / (own.end - own.start)).sum()
        rows.append([share, np.count_nonzero(overlap), exact, len(overlap)])
    return np.array(rows, dtype=np.float64)


def label_scores(sums: NDArray[np.float64]) -> LabelScores:
    fractions = sums[:, :3] / np.maximum(sums[:, 3:], 1)
    return LabelScores(*(Measure.of(*own) for own in fractions.T.tolist()))
