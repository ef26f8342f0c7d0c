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


class Records:
    """Records whose first ones have been seen: as many as `enough(count, line, keys)` asks for."""

    def __init__(
        self, records: Iterator[Record], enough: Callable[[int, int, Iterable[str]], bool]
    ) -> None:
        self.keys: dict[str, Any] = {}
        self.late_keys: set[str] = set()
        self._shapes: set[frozenset[str]] = set()  # the keys that have values in one record
        next(head := self._held(records, enough))
        self._records: Iterator[Record] = chain(head, records)

    def _held(
        self, records: Iterator[Record], enough: Callable[[int, int, Iterable[str]], bool]
    ) -> Iterator[Any]:
        """Yields once when they have been seen, and then the records themselves."""
        with SpooledTemporaryFile(_IN_MEMORY) as spool:
            count = 0
            for count, (line, record) in enumerate(records, 1):
                pickle.dump((line, record), spool)
                self.keys.update(record)
                self._shapes.add(frozenset(k for k, value in record.items() if value is not None))
                if enough(count, line, self.keys):
                    break
            spool.seek(0)
            yield
            yield from (pickle.load(spool) for _ in range(count))

    def rows(
        self, chosen: Sequence[str], wanted: columns.Wanted, path: FilePath
    ) -> Iterator[tuple[int, list[Any]]]:
        """A value for each key. `chosen` is each role's key, which a record may call otherwise."""
        # A key that has been met beside the chosen one is not another name for it.
        beside = {key: {k for s in self._shapes if key in s for k in s} for key in chosen}
        for line, record in self._records:
            for (role, given), key in zip(wanted.items(), chosen, strict=True):
                if record.get(key) is not None:
                    beside[key].update(record)
                    continue
                others = [k for k, v in record.items() if v is not None and k not in beside[key]]
                if found := columns.matches(others, role, given):
                    record[key] = record.pop(others[found[0]])
                elif role == "text" and key not in record:
                    for other in others:
                        if isinstance(record[other], str) and any(map(str.isalpha, record[other])):
                            cause = f"the record has {other!r} where others have {key!r}"
                            raise InputError(f"{cause}: give the text one name", path, line)
            if not record.keys() <= self.keys.keys():
                self.late_keys.update(record.keys() - self.keys.keys())
            yield line, [record.get(key) for key in self.keys]
