"""Finding a table's text and label columns by name."""

from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import NamedTuple

from pyopinion.errors import FilePath, InputError

# For each role, such as "text" or "label": the name that the user gave, or None for a usual one.
Wanted = Mapping[str, str | None]

# A later tier counts only where no column has a name of an earlier one.
_USUAL_NAMES = {
    "text": [
        "text",
        "reviewtext reviewstext reviewbody reviewcontent fulltext",
        "review reviews body content comment comments feedback sentence document message tweet",
    ],
    "label": [
        "label labels rating ratings stars star starrating overall overallrating"
        " reviewrating reviewsrating reviewscore",
        "score sentiment polarity class target",
        "category",
    ],
}


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def matches(columns: Sequence[str], role: str, name: str | None) -> list[int]:
    """The columns that could be meant. Letter case, spaces and punctuation do not count."""
    if name in columns:
        return [index for index, column in enumerate(columns) if column == name]
    plain = [_plain(column) if len(column) < 200 else "" for column in columns]
    tiers = [tier.split() for tier in _USUAL_NAMES[role]] if name is None else [[_plain(name)]]
    for tier in tiers:
        if found := [index for index, column in enumerate(plain) if column and column in tier]:
            return found
    return []


def has_all(columns: Sequence[str], wanted: Wanted) -> bool:
    return all(matches(columns, role, name) for role, name in wanted.items())


def find(
    columns: Sequence[str], wanted: Wanted, path: FilePath | None, line: int | None
) -> list[int]:
    """The column of each role, or an error that lists the choices."""
    indices = []
    for role, name in wanted.items():
        found = matches(columns, role, name)
        if len(found) != 1:
            choices = [columns[index] for index in found] or columns
            listed = ", ".join(repr(column[:40]) for column in choices[:40])
            if found:
                cause = f"several columns could be the {role}: {listed}"
            else:
                missing = f"no {role} column found" if name is None else f"no column {name!r}"
                cause = f"{missing} among {listed}"
            cure = f"choose one with --{role} NAME, or by number if there is no header"
            raise InputError(f"{cause}; {cure}", path, line)
        indices += found
    for role, index in zip(list(wanted)[1:], indices[1:], strict=True):
        if index == indices[0]:
            raise InputError(f"{columns[index]!r} cannot be both text and {role}", path, line)
    return indices


def width(cells: Sequence[str]) -> int:
    """Up to the last cell that holds something. After a comma and a space, that is prose."""
    return max((n for n, cell in enumerate(cells, 1) if cell[:1].strip()), default=0)


class Header(NamedTuple):
    """A row taken for a table's first. Of two readings of one file, the greater is the likelier."""

    labelled: bool  # it names a label as well as the wanted columns
    several: bool  # it names the wanted columns, and has more than one
    usual_width: int
    named: bool  # it names the wanted columns
    row: int


def find_header(rows: Sequence[Sequence[str]], wanted: Wanted) -> Header:
    """The first row that names the wanted columns and can be neither a title nor a text.

    Without one it is the first row as wide as most, for the error to list or to number columns by.
    """
    widths = [width(cells) or any(map(str.strip, cells)) for cells in rows]

    def usual(first: int) -> int:
        return median_low([own for own in widths[first:] if own] or [0])

    found = []
    for row, cells in enumerate(rows):
        if has_all(cells, wanted) and not by_position(wanted):
            labelled = bool(matches(cells, "label", wanted.get("label")))
            several, above = widths[row] > 1, max(widths[:row], default=0)
            stands_out = widths[row] > above or any(wanted.values())
            fits = several == (usual(row + 1) > 1) if above else several or usual(row) == 1
            if labelled or (stands_out and fits):
                found.append(Header(labelled, several, usual(row), True, row))
    if found:
        return max(found, key=lambda header: (header.labelled, widths[header.row]))
    first = next((row for row, own in enumerate(widths) if own >= usual(0)), 0)
    return Header(False, False, usual(0), False, first)


def by_position(wanted: Wanted) -> bool:
    """Whether the columns are given as numbers, as for a table without a header."""
    return all(name is not None and name.isdecimal() for name in wanted.values())
