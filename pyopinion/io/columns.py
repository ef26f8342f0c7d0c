"""Finding a table's text and label columns by name."""

from collections.abc import Mapping, Sequence

from pyopinion.errors import FilePath, InputError

# For each role, "text" or "label": the name that the user gave, or None to find a usual one.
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


def find(columns: Sequence[str], wanted: Wanted, path: FilePath, line: int | None) -> list[int]:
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
    if len(set(indices)) < len(indices):
        raise InputError(f"{columns[indices[0]]!r} cannot be both text and label", path, line)
    return indices


def filled(cells: Sequence[str]) -> int:
    """How many cells hold something. After a comma and a space, it is more likely prose."""
    return sum(bool(cell) and not cell.startswith(" ") for cell in cells)


def likeliest_header(rows: Sequence[Sequence[str]], wanted: Wanted) -> tuple[int, int]:
    """The rank and index of the row that looks most like the header.

    Rank 3 names the text and the label, 2 the text among others, 1 the text alone (as a title such
    as "Reviews" does), and 0 lacks a wanted column.
    """
    ranks = []
    fullest = 0
    for cells in rows:
        if by_position(wanted) or not has_all(cells, wanted):
            ranks.append(0)
        elif matches(cells, "label", wanted.get("label")):
            ranks.append(3)
        elif max(filled(cells), 2) <= fullest and not any(wanted.values()):
            ranks.append(0)  # below a row as full: a value such as "review", not a name
        else:
            ranks.append(2 if filled(cells) > 1 else 1)
        fullest = max(fullest, filled(cells))
    return max(ranks), ranks.index(max(ranks))


def by_position(wanted: Wanted) -> bool:
    """Whether the columns are given as numbers, as for a table without a header."""
    return all(name is not None and name.isdecimal() for name in wanted.values())
