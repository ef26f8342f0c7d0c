"""Ratings as cells, terminal text and HTML."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from pyopinion.output.renderer import Record, Renderer, Styled, pieces
from pyopinion.output.report import DOWN_HUE, UP_HUE, mark, safe
from pyopinion.output.terminal import BOLD, DIM, DOWN, UP
from pyopinion.ratings.labels import Labels
from pyopinion.ratings.types import Rating, SentenceEffect

_NOTABLE = 0.1  # of the largest possible effect
_UNRATED = "not rated"
_NO_SENTENCE = SentenceEffect(0, 0, "", 0)


class RatingRenderer(Renderer[Rating]):
    title = "Ratings"
    gold_is_a_label = True

    def __init__(self, classes: Labels, explain: bool) -> None:
        self.labels, self.explain = classes.names, explain
        values = classes.values
        self.ordered = values is not None
        # The largest possible effect, so that a shade means the same in every text.
        self.scale = 1 - 1 / len(classes) if values is None else abs(values - values.mean()).max()
        self.columns = ["predicted", "expected", *(f"probability {name}" for name in self.labels)]
        self.columns += ["most up", "most down"] * explain

    def cells(self, prediction: Rating) -> Iterator[Any]:
        if prediction.label is None:
            yield from [None] * len(self.columns)
            return
        yield from (prediction.label, prediction.expected, *prediction.probabilities.values())
        if self.explain:
            sentences = [_NO_SENTENCE, *(prediction.sentences or ())]
            yield from (pick(sentences, key=lambda s: s.effect).text for pick in (max, min))

    def styled(self, record: Record) -> Iterator[Styled]:
        text, _, prediction, number, gold = record
        if gold is not None:
            yield f"row {number}: gold {gold}, predicted ", DIM
        yield prediction.label or "-", BOLD
        yield f" ({_confidence(prediction)})  ", DIM
        notable = _NOTABLE * self.scale
        for piece, over, _ in pieces(text, prediction.sentences or ()):
            effect = over[0].effect if over else 0
            yield piece, "" if abs(effect) < notable else UP if effect > 0 else DOWN
            if over:
                yield f" [{effect:+.2f}]", DIM

    def html(self, record: Record) -> Iterator[str]:
        text, _, prediction, _, gold = record
        given = f"<br>given: <strong>{safe(gold)}</strong>" if gold else ""
        label = safe(prediction.label or "-")
        yield f'<div class="rating"><b>{label}</b>{_confidence(prediction)}{given}</div>'
        yield '<p dir="auto">'
        for piece, over, _ in pieces(text, prediction.sentences or ()):
            if over:
                effect = over[0].effect
                hue = UP_HUE if effect > 0 else DOWN_HUE
                yield mark(piece, hue, abs(effect) / self.scale, f"{effect:+.2f}")
            else:
                yield safe(piece)
        yield "</p>"

    def counted(self, prediction: Rating) -> list[str]:
        return [prediction.label or ""]

    def legend(self, counts: Counter[str]) -> Iterator[str]:
        yield from (f"<b>{safe(label)}</b> × {counts[label]:,}" for label in self.labels)
        if counts[""]:
            yield f"{_UNRATED} × {counts['']:,}"
        up, down = ("praise", "complaint") if self.ordered else ("for the label", "against it")
        yield f"{mark(up, UP_HUE)} {mark(down, DOWN_HUE)}"


def _confidence(rating: Rating) -> str:
    if rating.label is None:
        return _UNRATED
    chance = f"{max(rating.probabilities.values()):.0%}"
    return chance if rating.expected is None else f"{chance}, expected {rating.expected:.1f}"
