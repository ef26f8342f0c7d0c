"""Linked opinions in JSON: SemEval-2022 task 10's, and those that `predict` writes."""

import re
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

from pyopinion.errors import InputError
from pyopinion.spans.formats.fields import Fields, list_of, marks_of
from pyopinion.spans.formats.marks import Link, Mark
from pyopinion.spans.types import HOLDER, TARGET, Span, TaggedText

_ROLES = {"expression": "Polar_expression", "target": "Target", "holder": "Source"}
_OFFSETS = re.compile(r"([0-9]{1,12}):([0-9]{1,12})")


def read_link(opinion: Fields) -> Link:
    """Each piece of a part is a mark of its own. An expression's label is its polarity."""
    if "polar_expression" not in opinion and "expression" not in opinion:
        raise InputError('an opinion needs a "Polar_expression"')
    polarity = normalize("NFKC", str(opinion.get("polarity") or "")).strip(" .").capitalize()
    polarity = polarity or "Expression"
    parts = []
    for (role, name), label in zip(_ROLES.items(), (polarity, TARGET, HOLDER), strict=True):
        if "polar_expression" in opinion:
            parts.append(_marks(opinion.get(name.lower()), name, label))
        else:
            items = list_of(opinion.get(role) or [])
            parts.append([mark._replace(label=label) for item in items for mark in marks_of(item)])
    return Link(parts[0], parts[1], parts[2], polarity)


def _marks(part: Any, name: str, label: str) -> list[Mark]:
    pair = list_of(part or [[], []])
    if len(pair) != 2 or len(list_of(pair[0])) != len(list_of(pair[1])):
        raise InputError(f"{name} must be a list of texts and a list of as many offsets")
    marks = []
    for text, offsets in zip(*pair, strict=True):
        if (match := _OFFSETS.fullmatch(str(offsets))) is None:
            raise InputError(f'expected offsets such as "4:9", not {offsets!r:.40}')
        marks.append(Mark(int(match[1]), int(match[2]), label, str(text)))
    return marks


def semeval_record(tagged: TaggedText, name: object) -> dict[str, Any]:
    """Spans grow to whole space-separated tokens: the task's scorer misreads any other offset."""
    text = tagged.text

    def part(spans: Sequence[Span]) -> list[list[str]]:
        bounds = dict.fromkeys(
            (text.rfind(" ", 0, span.start) + 1, text.find(" ", span.end) % (len(text) + 1))
            for span in spans
        )
        return [[text[start:end] for start, end in bounds], [f"{a}:{b}" for a, b in bounds]]

    opinions = [
        {key: part(getattr(opinion, role)) for role, key in reversed(_ROLES.items())}
        | {"Polarity": opinion.polarity, "Intensity": "Standard"}
        for opinion in tagged.opinions or ()
    ]
    return {"sent_id": name, "text": text, "opinions": opinions}
