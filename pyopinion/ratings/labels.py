"""The classes of a rating task: numbers with their own values, or names."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

_NUMBER = re.compile(r"[-+]?(\d{1,15}([.,]\d{0,20})?|\.\d{1,20})(e[-+]?\d{1,2})?", re.IGNORECASE)
_NO_NUMBER = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "\\n"}


def number(label: str) -> float | None:
    """The value of "4", "4.0" or "4,5"; None for a name."""
    label = label.strip().replace("−", "-")
    return float(label.replace(",", ".")) + 0.0 if _NUMBER.fullmatch(label) else None


def marks_no_number(label: str) -> bool:
    """Whether the label is how tables write a missing number."""
    return label.strip().lower() in _NO_NUMBER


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
        values = [number(name) for name in self.names]
        return None if None in values else np.array(values, np.float64)

    def indices(self, spellings: Iterable[str]) -> NDArray[np.int64]:
        """Each spelling's class, or -1."""
        classes = {key(name): index for index, name in enumerate(self.names)}
        return np.array([classes.get(key(spelling), -1) for spelling in spellings], np.int64)
