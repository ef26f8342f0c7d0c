"""Ratings as cells, terminal text and HTML."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from pyopinion.output.renderer import Renderer, Styled, pieces
from pyopinion.output.report import DOWN_HUE, UP_HUE, mark, safe
from pyopinion.output.terminal import BOLD, DIM, DOWN, UP
from pyopinion.ratings.labels import Labels
from pyopinion.ratings.types import Rating, SentenceEffect

_NOTABLE = 0.25  # of the strongest effect in the text
_NO_SENTENCE = SentenceEffect(0, 0, "", 0)


class RatingRenderer(Renderer[Rating]):
    title = "Ratings"

    def __init__(self, classes: Labels, explain: bool) -> None:
        self.labels, self.explain = classes.names, explain
        self.columns = ["predicted", "expected", *(f"probability {name}" for name in self.labels)]
        self.columns += ["most up", "most down"] * explain

    def cells(self, prediction: Rating) -> Iterator[Any]:
        yield from (prediction.label, prediction.expected, *prediction.probabilities.values())
        if self.explain:
            sentences = [_NO_SENTENCE, *(prediction.sentences or ())]
            yield from (pick(sentences, key=lambda s: s.effect).text for pick in (max, min))

    def styled(self, text: str, prediction: Rating) -> Iterator[Styled]:
        yield prediction.label, BOLD
        yield f" ({_confidence(prediction)})  ", DIM
        notable = _NOTABLE * _strongest(prediction)
        for piece, over, _ in pieces(text, prediction.sentences or ()):
            effect = over[0].effect if over else 0
            yield piece, "" if abs(effect) < notable else UP if effect > 0 else DOWN
            if over:
                yield f" [{effect:+.2f}]", DIM

    def html(self, text: str, prediction: Rating) -> Iterator[str]:
        yield f'<div class="rating"><b>{safe(prediction.label)}</b>{_confidence(prediction)}</div>'
        yield '<p dir="auto">'
        strongest = _strongest(prediction)
        for piece, over, _ in pieces(text, prediction.sentences or ()):
            if over:
                effect = over[0].effect
                hue = UP_HUE if effect > 0 else DOWN_HUE
                yield mark(piece, hue, abs(effect) / strongest, f"{effect:+.2f}")
            else:
                yield safe(piece)
        yield "</p>"

    def counted(self, prediction: Rating) -> list[str]:
        return [prediction.label]

    def legend(self, counts: Counter[str]) -> Iterator[str]:
        yield from (f"<b>{safe(label)}</b> × {counts[label]:,}" for label in self.labels)
        yield f"{mark('pushes up', UP_HUE)} {mark('pushes down', DOWN_HUE)}"


def _strongest(rating: Rating) -> float:
    return max((abs(sentence.effect) for sentence in rating.sentences or ()), default=0) or 1.0


def _confidence(rating: Rating) -> str:
    chance = f"{max(rating.probabilities.values()):.0%}"
    return chance if rating.expected is None else f"{chance}, expected {rating.expected:.1f}"
