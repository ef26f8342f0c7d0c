"""What a task provides so that its predictions can be written in every format."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from pyopinion.errors import InputError


class Result(Protocol):
    """A prediction for one text, or the scores on a corpus (which also print as a table)."""

    def to_json(self) -> dict[str, Any]: ...


class Stretch(Protocol):
    """A span or a sentence."""

    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...


Styled = tuple[str, str]  # a text, and its SGR codes for a terminal or ""


class Record(NamedTuple):
    text: str
    cells: Sequence[Any]  # the input's whole row
    prediction: Any
    number: int = 0  # of the row, from 1
    gold: Any = None  # what the input itself says: a label, or spans


Records = Iterable[Record]


class Renderer[Prediction: Result](ABC):
    """One model's predictions as cells, terminal text and HTML."""

    title: str
    columns: Sequence[str]  # what a CSV row gains
    gold_is_a_label = False  # and so can be read from a column of the input

    @abstractmethod
    def cells(self, prediction: Prediction) -> Iterable[Any]: ...

    @abstractmethod
    def styled(self, record: Record) -> Iterable[Styled]: ...

    @abstractmethod
    def html(self, record: Record) -> Iterable[str]: ...

    @abstractmethod
    def counted(self, prediction: Prediction) -> Iterable[str]:
        """The labels that a page's totals count."""

    @abstractmethod
    def legend(self, counts: Counter[str]) -> Iterable[str]:
        """A page's totals and colours, each as HTML."""

    def gold_columns(self) -> Sequence[str]:
        """Those of a mistake's cells, after its row and text."""
        return ["gold"]

    def own_format(self, form: str, records: Records, columns: Sequence[str]) -> Iterable[str]:
        """The text of a format that only this task has. `columns` are the input's."""
        raise InputError(f"{self.title.lower()} cannot be written as {form}")


def pieces[Mark: Stretch](
    text: str, marks: Sequence[Mark]
) -> Iterator[tuple[str, list[Mark], list[Mark]]]:
    """Cut a text wherever a mark starts or ends, since marks may overlap.

    Yields each piece, the marks over it, and those of them that end with it.
    """
    starting: dict[int, list[Mark]] = {}
    for mark in marks:
        starting.setdefault(mark.start, []).append(mark)
    active: list[Mark] = []
    for start, end in pairwise(sorted({0, len(text), *starting, *(m.end for m in marks)})):
        active = [mark for mark in active + starting.get(start, []) if mark.end > start]
        yield text[start:end], active, [mark for mark in active if mark.end == end]
