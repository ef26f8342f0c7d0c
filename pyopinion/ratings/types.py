"""What the classifier returns."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class SentenceEffect:
    """How far `text[start:end]` raised the expected rating, or the predicted name's probability."""

    start: int
    end: int
    text: str
    effect: float


@dataclass(slots=True)
class Rating:
    """The most probable label. `expected` needs numeric labels, and `sentences` needs `explain`."""

    label: str
    probabilities: dict[str, float]
    expected: float | None = None
    sentences: tuple[SentenceEffect, ...] | None = None

    def to_json(self) -> dict[str, Any]:
        record: dict[str, Any] = {"label": self.label, "probabilities": self.probabilities}
        if self.expected is not None:
            record["expected"] = self.expected
        if self.sentences is not None:
            record["sentences"] = [asdict(sentence) for sentence in self.sentences]
        return record
