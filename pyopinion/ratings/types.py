"""What the classifier returns."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class SentenceEffect:
    """The polarity of `text[start:end]` or, for named classes, its evidence for the predicted."""

    start: int
    end: int
    text: str
    effect: float


@dataclass(slots=True)
class Rating:
    """The most probable label. `expected` needs numeric labels, and `sentences` needs `explain`.

    A text without a word that the model knows has no label, and the training shares.
    """

    label: str | None
    probabilities: dict[str, float]
    expected: float | None = None
    sentences: tuple[SentenceEffect, ...] | None = None

    def to_json(self) -> dict[str, Any]:
        record: dict[str, Any] = {"label": self.label, "probabilities": self.probabilities}
        if self.expected is not None or self.label is None:
            record["expected"] = self.expected
        if self.sentences is not None:
            record["sentences"] = [
                {"start": s.start, "end": s.end, "text": s.text, "effect": s.effect}
                for s in self.sentences
            ]
        return record
