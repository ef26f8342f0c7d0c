"""What the tagger reads and returns."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class Span(NamedTuple):
    """A labelled stretch of a text: `text == whole[start:end]`, and `score` is from 0 to 1."""

    start: int
    end: int
    text: str
    label: str
    score: float = 1.0


@dataclass(frozen=True, slots=True)
class TaggedText:
    """Raw text with its spans, in the order of their starts."""

    text: str
    spans: tuple[Span, ...] = ()
    document: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {"spans": [span._asdict() for span in self.spans]}


class TokenSpan(NamedTuple):
    """The tokens `start` to `end - 1` of a sentence."""

    start: int
    end: int
    label: str


@dataclass(frozen=True, slots=True)
class Sentence:
    """Tokens with their spans. Sentences of one `document` stay together when a corpus is split."""

    tokens: tuple[str, ...]
    spans: tuple[TokenSpan, ...] = ()
    document: str | None = None


Example = Sentence | TaggedText
