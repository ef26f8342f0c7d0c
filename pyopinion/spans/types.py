"""What the tagger reads and returns."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

ROLES = ("expression", "target", "holder")
TARGET, HOLDER = "Target", "Holder"  # in a corpus with links, every other label is a polarity


class Span(NamedTuple):
    """A labelled stretch of a text: `text == whole[start:end]`, and `score` is from 0 to 1."""

    start: int
    end: int
    text: str
    label: str
    score: float = 1.0


class Opinion(NamedTuple):
    """Who feels what about what. Each part is its pieces in order: none where it is absent."""

    expression: tuple[Span, ...]
    target: tuple[Span, ...]
    holder: tuple[Span, ...]
    polarity: str  # the label of the expression's spans, such as "Positive"
    score: float = 1.0

    def to_json(self) -> dict[str, Any]:
        parts = {role: [span._asdict() for span in getattr(self, role)] for role in ROLES}
        return {"polarity": self.polarity, "score": self.score, **parts}


@dataclass(frozen=True, slots=True)
class TaggedText:
    """Raw text with its spans, in the order of their starts."""

    text: str
    spans: tuple[Span, ...] = ()
    document: str | None = None
    opinions: tuple[Opinion, ...] | None = None  # None where the model or corpus has no links
    name: str | None = field(default=None, compare=False)  # SemEval's sent_id

    def to_json(self) -> dict[str, Any]:
        found = {"text": self.text, "spans": [span._asdict() for span in self.spans]}
        if self.opinions is not None:
            found["opinions"] = [opinion.to_json() for opinion in self.opinions]
        return found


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
