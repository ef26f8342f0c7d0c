"""Accuracy, mean squared error and the confusion matrix."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyopinion.ratings.labels import Labels
from pyopinion.text.ragged import Integers


@dataclass(frozen=True)
class RatingScores:
    """The errors are None unless the labels are numbers. `confusion[gold][predicted]` counts."""

    accuracy: float
    mse: float | None  # of the most probable rating
    expected_mse: float | None  # of the expected rating
    documents: int
    labels: tuple[str, ...]
    confusion: list[list[int]]
    skipped: int = 0  # rows without a text or a label
    unrated: int = 0  # texts without a word that the model knows

    @classmethod
    def of(
        cls,
        probabilities: NDArray[np.float64],
        model_labels: Labels,
        targets: Integers,
        gold_labels: Labels,
    ) -> RatingScores:
        """A gold class that the model lacks counts as wrong, at its own value."""
        labels = Labels.of(model_labels.names + gold_labels.names)
        columns = labels.indices(model_labels.names)
        gold = labels.indices(gold_labels.names)[targets]
        predicted = columns[probabilities.argmax(1)]
        confusion = np.zeros((len(labels), len(labels)), np.int64)
        np.add.at(confusion, (gold, predicted), 1)
        mse = expected_mse = None
        if (values := labels.values) is not None:
            mse = float(np.mean((values[predicted] - values[gold]) ** 2))
            expected_mse = float(np.mean((probabilities @ values[columns] - values[gold]) ** 2))
        accuracy = float(np.mean(predicted == gold))
        return cls(accuracy, mse, expected_mse, len(gold), labels.names, confusion.tolist())

    @property
    def recall(self) -> dict[str, float]:
        """The share of each gold class that was predicted right."""
        rows = enumerate(zip(self.labels, self.confusion, strict=True))
        return {label: row[index] / sum(row) for index, (label, row) in rows if any(row)}

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "labels": list(self.labels), "recall": self.recall}

    def __str__(self) -> str:
        note = f" ({self.skipped:,} rows without text or label skipped)" if self.skipped else ""
        note += f" ({self.unrated:,} with no known word not rated)" if self.unrated else ""
        lines = [f"documents  {self.documents:,}{note}", f"accuracy   {self.accuracy:.4f}"]
        if self.mse is not None:
            lines.append(
                f"MSE        {self.mse:.4f} ({self.expected_mse:.4f} for the expected rating)"
            )
        recall = self.recall
        table = [["gold \\ predicted", *self.labels, "recall"]] + [
            [label, *map(str, row), f"{recall[label]:.3f}"]
            for label, row in zip(self.labels, self.confusion, strict=True)
            if label in recall
        ]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join([*lines, "", *("  ".join(map(str.rjust, row, widths)) for row in table)])
