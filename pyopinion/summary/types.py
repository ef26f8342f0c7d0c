"""What a summary is made from, and what it holds."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pyopinion.errors import FilePath, InputError
from pyopinion.io.atomic import text_file
from pyopinion.output.terminal import text_line
from pyopinion.summary.render import table_lines, write_summary


class Mention(NamedTuple):
    text: int  # its place in the chunk
    key: str  # what the spellings of one aspect share
    name: str  # as written, in lower case
    sign: int  # 1 for praise, -1 for complaint, 0 for neither
    merit: float  # as a quote
    start: int  # of the quote, in characters
    end: int


@dataclass(frozen=True)
class Quote:
    row: int  # counts the input's texts from 1
    polarity: str  # "positive" or "negative"
    text: str


@dataclass(frozen=True)
class Aspect:
    """Mentions that are neither positive nor negative are neutral."""

    name: str
    mentions: int
    positive: int
    negative: int
    quotes: list[Quote]

    @property
    def complaints(self) -> float:
        """The negative share of the polar mentions."""
        return self.negative / max(self.positive + self.negative, 1)


@dataclass(frozen=True)
class GroupAspect(Aspect):
    elsewhere: float | None  # `complaints` in all other groups
    contrast: float  # how much of the gap to `elsewhere` is beyond chance; 0 for none


@dataclass(frozen=True)
class Group:
    name: str
    texts: int
    aspects: list[GroupAspect]  # by contrast, then by mentions


@dataclass(frozen=True)
class Summary:
    """Prints as a table."""

    texts: int
    aspects: list[Aspect]  # most mentioned first
    by: str | None
    groups: list[Group]  # by their largest contrast, then by size

    def differences(self) -> list[tuple[Group, GroupAspect]]:
        """Where a group differs from the rest beyond chance, most first."""
        pairs = [(group, own) for group in self.groups for own in group.aspects if own.contrast]
        return sorted(pairs, key=lambda pair: -pair[1].contrast)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return "".join(text_line(line, colour=False) for line in table_lines(self)).rstrip()

    def save(self, path: FilePath, name: str = "the reviews") -> None:
        """Write a .html, .json, .csv or .txt file. A page's title says that it is of `name`."""
        form = Path(path).suffix.lower().removeprefix(".").replace("txt", "text")
        if form not in ("html", "json", "csv", "text"):
            raise InputError("end the name in .html, .json, .csv or .txt", path)
        with text_file(path, form) as out:
            write_summary(self, out, form, name)
