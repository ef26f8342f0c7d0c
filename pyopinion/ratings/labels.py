"""The classes of a rating task: numbers with their own values, or names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from pyopinion.errors import FilePath, InputError

MAX_CLASSES = 1000

_THOUSANDS = r"[-+]?[1-9]\d{0,2}(?:,\d{3}){1,4}(?:\.\d{0,20})?"
_DIGITS = rf"{_THOUSANDS}|[-+]?(?:\d{{1,15}}(?:[.,]\d{{0,20}})?|\.\d{{1,20}})(?:e[-+]?\d{{1,2}})?"
_NUMBER = re.compile(_DIGITS, re.IGNORECASE)
_FULL_STARS, _HALF_STARS, _EMPTY_STARS = "★⭐🌟✭✮*", "½⯨⯪", "☆✩"
_STAR_SIGNS = re.compile(f"([{_FULL_STARS}]*)([{_HALF_STARS}]?)([{_EMPTY_STARS}]*)")
_UNITS = (
    rf"stars?|points?|pts|sterne?n?|étoiles?|estrel+as?|stell[ae]|ster(?:ren)?|[%星{_FULL_STARS}]"
)
_ON_A_SCALE = re.compile(
    rf"(?:rat(?:ed|ing):? ?)?(?P<value>{_DIGITS})(?:[ -]?(?:{_UNITS}))?"
    rf"(?: ?(?:/|out of|of|von|sur|de|su|van|av) ?(?P<top>{_DIGITS})(?: ?(?:{_UNITS}))?)?"
    r"(?: [-–=] [^\W\d]\D*| \(\D+\))?",  # a survey's "5 - Excellent"
    re.IGNORECASE,
)
_FORMULA_ERROR = re.compile(r"#[A-Z/0]+[!?]")  # a spreadsheet's, such as #DIV/0!
_NO_NUMBER = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "\\n"}


def _plain_number(text: str) -> float:
    comma = "" if re.fullmatch(_THOUSANDS, text) else "."
    return float(text.replace(",", comma)) + 0.0


def _rating(label: str) -> tuple[float | None, float | None]:
    """A label's value, and the top of its scale. None stands for what it does not state."""
    label = " ".join(label.replace("−", "-").replace("\ufe0f", "").split())
    if match := _ON_A_SCALE.fullmatch(label):
        return _plain_number(match["value"]), _plain_number(match["top"]) if match["top"] else None
    if label and (match := _STAR_SIGNS.fullmatch(label.replace(" ", ""))):
        return len(match[1]) + len(match[2]) / 2, None
    return None, None


def number(label: str) -> float | None:
    """The value of "4", "4,5", "1,000", "4.0 out of 5 stars", "8/10" or "★★☆"; None for a name."""
    return _rating(label)[0]


def marks_no_number(label: str) -> bool:
    """Whether the label is how tables write a missing number."""
    return label.strip().lower() in _NO_NUMBER or bool(_FORMULA_ERROR.fullmatch(label.strip()))


def key(label: str) -> float | str:
    """What the spellings of one class have in common."""
    value = number(label)
    return normalize("NFKC", label).strip().casefold() if value is None else value


@dataclass(frozen=True)
class Labels:
    """Class names in order: by value if all are numbers, else alphabetical."""

    names: tuple[str, ...]

    @classmethod
    def of(cls, spellings: Iterable[str]) -> Labels:
        """One class for each number, or for each name in any letter case, as first spelt."""
        classes: dict[float | str, str] = {}
        for spelling in spellings:
            classes.setdefault(key(spelling), spelling.strip())
        values = [value for value in classes if isinstance(value, float)]
        if len(values) == len(classes):
            return cls(tuple(np.format_float_positional(v, trim="-") for v in sorted(values)))
        return cls(tuple(sorted(classes.values(), key=str.casefold)))

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def values(self) -> NDArray[np.float64] | None:
        """Each class's number, if all have one."""
        # A saved model may have learned "8/10" as a name, and its classes are then in no order.
        numbers = all(map(_NUMBER.fullmatch, self.names))
        return np.array(list(map(number, self.names)), np.float64) if numbers else None

    def indices(self, spellings: Iterable[str]) -> NDArray[np.int64]:
        """Each spelling's class, or -1."""
        classes = {key(name): index for index, name in enumerate(self.names)}
        return np.array([classes.get(key(spelling), -1) for spelling in spellings], np.int64)


class Spellings:
    """The distinct labels of a corpus as written, each with its first line."""

    def __init__(self, path: FilePath | None) -> None:
        self.path = path
        self.codes: dict[str, int] = {}
        self.lines: list[int | None] = []
        self.keys: set[float | str] = set()

    def code(self, label: str, line: int | None) -> int:
        if label not in self.codes:
            if not marks_no_number(label):
                self.keys.add(key(label))
            if len(self.keys) > MAX_CLASSES:
                cause = f"there are over {MAX_CLASSES:,} different labels"
                raise InputError(f"{cause}: is this the right column?", self.path, line)
            self.codes[label] = len(self.codes)
            self.lines.append(line)
        return self.codes[label]

    def classes(
        self, codes: NDArray[np.int64], has_text: NDArray[np.bool_]
    ) -> tuple[Labels, NDArray[np.int64]]:
        """The classes of the rows with text, and each row's class or -1."""
        counts = np.bincount(codes[has_text], minlength=len(self.codes))
        rows = dict(zip(self.codes, counts, strict=True))
        present = [spelling for spelling, count in rows.items() if count and spelling.strip()]
        numbers = [spelling for spelling in present if number(spelling) is not None]
        names = [s for s in present if number(s) is None and not marks_no_number(s)]
        # A stray word must not turn a scale of numbers into unordered names.
        if names and sum(rows[s] for s in names) * 10 < sum(rows[s] for s in numbers):
            raise self._fault(names[0], "is not a number, though nearly all others are")
        scales = {top: s for s in reversed(numbers) if (top := _rating(s)[1]) is not None}
        if len(scales) > 1:
            first, second, *_ = sorted(scales.values(), key=self.codes.__getitem__)
            raise self._fault(second, f"is on another scale than {first!r:.60}: use one scale")
        labels = Labels.of(present if names else numbers)
        return labels, labels.indices(self.codes)[codes]

    def _fault(self, label: str, cause: str) -> InputError:
        line = self.lines[self.codes[label]]
        return InputError(f"the label {label!r:.60} {cause}", self.path, line)
