"""JSON objects as a table's rows. Records need not agree on their keys."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from tempfile import SpooledTemporaryFile
from typing import Any

from pyopinion.errors import FilePath, InputError
from pyopinion.io import columns, files

Record = tuple[int, dict[str, Any]]  # its line or its place in an array, and its fields

_IN_MEMORY = 1 << 24  # bytes of records held back, beyond which they wait on disk


def of_array(text: str, path: FilePath) -> Iterator[Record]:
    for number, record in enumerate(files.parse_json(text, path), 1):
        if not isinstance(record, dict):
            raise InputError(f"item {number} of the array is not a JSON object", path)
        yield number, record


def with_keys(
    records: Iterator[Record], enough: Callable[[int, int, Iterable[str]], bool]
) -> tuple[list[str], Iterator[Record]]:
    """The keys seen until `enough(count, line, keys)`, and all the records again."""
    keys: dict[str, Any] = {}

    def held() -> Iterator[Any]:
        with SpooledTemporaryFile(_IN_MEMORY) as spool:
            count = 0
            for count, record in enumerate(records, 1):
                pickle.dump(record, spool)
                keys.update(record[1])
                if enough(count, record[0], keys):
                    break
            spool.seek(0)
            yield
            yield from (pickle.load(spool) for _ in range(count))

    next(head := held())
    return list(keys), chain(head, records)


def rows(
    records: Iterable[Record],
    names: Sequence[str],
    chosen: dict[str, str],
    path: FilePath,
    late_keys: set[str],
) -> Iterator[tuple[int, list[Any]]]:
    """A value for each name. `chosen` is each role's key, which a record may call otherwise."""
    known = set(names)
    beside: dict[str, set[str]] = {role: set() for role in chosen}  # keys met with the role's own
    for line, record in records:
        for role, key in chosen.items():
            if record.get(key) is not None:
                beside[role].update(record)
                continue
            others = [k for k, v in record.items() if v is not None and k not in beside[role]]
            found = columns.matches(others, role, key)
            if not found and role in ("text", "label"):
                found = columns.matches(others, role, None)
            if found:
                record[key] = record.pop(others[found[0]])
            elif role == "text" and key not in record and beside[role]:
                texts = [k for k in others if isinstance(record[k], str) and record[k].strip()]
                if texts:
                    cause = f"the record has {texts[0]!r} where those above have {key!r}"
                    raise InputError(f"{cause}: give the text one name throughout", path, line)
        if not record.keys() <= known:
            late_keys.update(record.keys() - known)
        yield line, [record.get(name) for name in names]
