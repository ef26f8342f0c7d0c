"""What every output format is written from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

Json = dict[str, Any]


@dataclass(frozen=True)
class Source:
    """What a whole output is about."""

    name: str  # of the input
    columns: Sequence[str]  # of the input
    task: str
    labels: Sequence[str]


class Record(NamedTuple):
    text: str
    cells: Sequence[Any]  # the input's whole row
    prediction: Json  # as `to_json` gives it


def pieces(text: str, marks: Sequence[Json]) -> Iterator[tuple[str, list[Json], list[Json]]]:
    """Cut a text wherever a mark (a span or a sentence) starts or ends, since marks may overlap.

    Yields each piece, the marks over it, and those of them that end with it.
    """
    starting: dict[int, list[Json]] = {}
    for mark in marks:
        starting.setdefault(mark["start"], []).append(mark)
    active: list[Json] = []
    for start, end in pairwise(sorted({0, len(text), *starting, *(m["end"] for m in marks)})):
        active = [mark for mark in active + starting.get(start, []) if mark["end"] > start]
        yield text[start:end], active, [mark for mark in active if mark["end"] == end]


def strongest_effect(sentences: Sequence[Json]) -> float:
    """What a text's effects are shown relative to; never 0."""
    return float(max((abs(sentence["effect"]) for sentence in sentences), default=0)) or 1.0


def verdict(prediction: Json) -> str:
    """How sure a rating is, in a few words."""
    chance = f"{max(prediction['probabilities'].values()):.0%}"
    expected = prediction.get("expected")
    return chance if expected is None else f"{chance}, expected {expected:.1f}"
