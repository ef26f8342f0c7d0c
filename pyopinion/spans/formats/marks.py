"""From offsets as a tool wrote them to spans. Tools differ in what an offset counts."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate, product
from typing import NamedTuple

from pyopinion.errors import FilePath, InputError
from pyopinion.spans.types import Opinion, Span, TaggedText

Place = int | str | None  # a line, or words such as "record 3"

_MOST_CUT = 0.25  # of the spans; careless annotators stay well below it
_FEW_CUT = 2
_NEAR = 2  # characters by which a stated text may miss its offsets
_ALIKE = 0.6  # difflib's ratio between a stale stated text and the text at its offsets
_ADVICE = "offsets must count Unicode characters from 0, and leave out the end"


class Mark(NamedTuple):
    """A span as a file has it, with the text that the file says it covers, if it says."""

    start: int
    end: int
    label: str
    stated: str | None = None


class Link(NamedTuple):
    expression: list[Mark]
    target: list[Mark]
    holder: list[Mark]
    polarity: str


@dataclass
class Marked:
    """A text whose offsets are still in their file's unit. `marks` includes those of `links`."""

    text: str
    marks: list[Mark]
    place: Place = None
    document: str | None = None
    links: list[Link] | None = None
    name: str | None = None


class _Unit(NamedTuple):
    encoding: str
    size: int  # bytes of that encoding
    crlf_as_one: bool

    def indices(self, text: str) -> Sequence[int] | dict[int, int]:
        """The character at each offset."""
        if (text.isascii() or self.size == 4) and not (self.crlf_as_one and "\r\n" in text):
            return range(len(text) + 1)
        sizes = [len(c.encode(self.encoding, "surrogatepass")) // self.size for c in text]
        for line_end in re.finditer("\r\n", text) if self.crlf_as_one else ():
            sizes[line_end.end() - 1] = 0
        return {offset: index for index, offset in enumerate(accumulate(sizes, initial=0))}


# Characters first, since the first of equally good units wins. JavaScript counts UTF-16.
_UNITS = [
    _Unit(encoding, size, crlf_as_one)
    for (encoding, size), crlf_as_one in product(
        [("utf-32-le", 4), ("utf-16-le", 2), ("utf-8", 1)], [False, True]
    )
]


class _Faults(NamedTuple):
    """Of some spans under one unit, the gravest first."""

    impossible: int = 0  # outside the text, or unlike the stated text
    cut: int = 0  # starting or ending inside a word
    padded: int = 0  # starting or ending with a space


@contextmanager
def reading(path: FilePath | None, place: Place) -> Iterator[None]:
    """Say where the errors of the block lie."""
    try:
        yield
    except InputError as error:
        if isinstance(place, str):
            raise InputError(f"{place}: {error.cause}", path) from None
        raise InputError(error.cause, path, place) from None


def note(message: str, path: FilePath | None) -> None:
    warnings.warn(str(InputError(message, path)), stacklevel=1)


def settle(texts: Sequence[Marked], path: FilePath | None) -> list[TaggedText]:
    """Read offsets in the unit that best fits the stated texts and the words' edges."""
    units = _UNITS[:1]
    if any(any(_faults(marked, units[0])) for marked in texts):
        totals = {
            unit: [sum(kind) for kind in zip(*(_faults(m, unit) for m in texts), strict=True)]
            for unit in _UNITS
        }
        # A stray space alone is too usual to speak against characters.
        units = sorted(_UNITS, key=totals.__getitem__) if any(totals[units[0]][:2]) else units
    counts: Counter[str] = Counter()
    settled = []
    for marked in texts:
        unit = units[0]
        if len(units) > 1 and _faults(marked, unit).impossible:  # files get joined
            unit = min(units, key=lambda own: _faults(marked, own).impossible)
        indices = unit.indices(marked.text)
        with reading(path, marked.place):
            spans = {mark: _span(mark, marked.text, indices, counts) for mark in marked.marks}
        settled.append(_tagged(marked, spans))
    if counts["cut"] > max(_FEW_CUT, _MOST_CUT * counts["all"]):
        cause = f"{counts['cut']:,} of {counts['all']:,} spans start or end inside a word"
        raise InputError(f"{cause}: {_ADVICE}. Was the text changed after it was labelled?", path)
    if counts["stale"]:
        note(f"{counts['stale']:,} of the stated texts differ a little from their offsets", path)
    return settled


def _tagged(marked: Marked, spans: dict[Mark, Span]) -> TaggedText:
    def pieces(marks: list[Mark]) -> tuple[Span, ...]:
        return tuple(sorted({spans[mark] for mark in marks}))

    opinions = None
    if marked.links is not None:
        opinions = tuple(
            Opinion(
                pieces(link.expression), pieces(link.target), pieces(link.holder), link.polarity
            )
            for link in marked.links
        )
    return TaggedText(marked.text, pieces(marked.marks), marked.document, opinions, marked.name)


def _bounds(mark: Mark, text: str, indices: Sequence[int] | dict[int, int]) -> slice | None:
    if mark.start < mark.end and mark.start in indices and mark.end in indices:
        bounds = slice(indices[mark.start], indices[mark.end])
        return None if text[bounds].isspace() else bounds
    return None


def _agrees(stated: str, found: str) -> bool:
    """Label Studio writes a line's end as a backslash and an n."""
    return stated == found or found.split() in (stated.split(), stated.replace("\\n", " ").split())


def _cuts(text: str, bounds: slice) -> bool:
    """Only scripts with letter case count: the others join words, or their particles."""
    pairs = (text[max(edge - 1, 0) : edge + 1] for edge in (bounds.start, bounds.stop))
    return any(sum(c.islower() or c.isupper() for c in pair) == 2 for pair in pairs)


def _faults(marked: Marked, unit: _Unit) -> _Faults:
    impossible = cut = padded = 0
    text, indices = marked.text, unit.indices(marked.text)
    for mark in marked.marks:
        bounds = _bounds(mark, text, indices)
        if bounds is None or (mark.stated is not None and not _agrees(mark.stated, text[bounds])):
            impossible += 1
        elif mark.stated is None:
            cut += _cuts(text, bounds)
            padded += text[bounds] != text[bounds].strip()
    return _Faults(impossible, cut, padded)


def _span(
    mark: Mark, text: str, indices: Sequence[int] | dict[int, int], counts: Counter[str]
) -> Span:
    bounds, stated = _bounds(mark, text, indices), mark.stated
    where = f"{mark.start}:{mark.end}"
    if bounds is None:
        raise InputError(f"the span {where} is empty or outside the text's {len(text)} characters")
    counts["all"] += 1
    if stated is None:
        counts["cut"] += _cuts(text, bounds)
    elif not _agrees(stated, found := text[bounds]):
        # Dragging a span's edge leaves the stated text behind. Whole words show which is right.
        counts["stale"] += 1
        near = text.find(stated, max(bounds.start - _NEAR, 0), bounds.stop + _NEAR)
        own = slice(near, near + len(stated))
        if _cuts(text, bounds) and near >= 0 and stated.strip() and not _cuts(text, own):
            bounds = own
        elif SequenceMatcher(None, stated[:200], found[:200]).ratio() < _ALIKE:
            raise InputError(f"the text at {where} is {found!r:.60}, not {stated!r:.60}: {_ADVICE}")
        else:
            counts["cut"] += _cuts(text, bounds)
    return Span(bounds.start, bounds.stop, text[bounds], mark.label)
