"""The parts of a JSON record, checked."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from pyopinion.errors import InputError
from pyopinion.spans.formats.marks import Mark
from pyopinion.spans.tags import BARE_LABEL
from pyopinion.spans.types import Span

Fields = dict[str, Any]

_LABEL_KEYS = ("label", "labels", "type", "tag", "hypertextlabels", "taxonomy", "choices")


def fields_of(record: object) -> Fields:
    if not isinstance(record, Mapping):
        raise InputError(f"expected an object with named fields, not {record!r:.60}")
    return {str(key).strip().lower(): value for key, value in record.items()}


def is_list(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, list | tuple)


def list_of(value: Any) -> list[Any]:
    if not is_list(value):
        raise InputError(f"expected a list, not {value!r:.60}")
    return list(value)


def marks_of(item: Any) -> list[Mark]:
    """A span as an object or a triple: a mark for each of its labels."""
    if isinstance(item, Span):
        item = item._asdict()
    elif is_list(item) and len(item) in (2, 3):
        item = dict(zip(("start", "end", "label"), item, strict=False))
    elif not isinstance(item, Mapping):
        raise InputError(f"expected a span with a start, an end and a label, not {item!r:.60}")
    fields = fields_of(item)
    start, end = (_offset(fields, name) for name in ("start", "end"))
    stated = fields["text"] if isinstance(fields.get("text"), str) else None
    labels = next((fields[key] for key in _LABEL_KEYS if key in fields), BARE_LABEL)
    marks = []
    for label in labels if is_list(labels) else [labels]:
        if "taxonomy" in fields and is_list(label):  # a path from the root
            label = "/".join(map(str, label))
        if not isinstance(label, str | int) or not str(label).strip():
            raise InputError(f"the span {start}:{end} has {label!r:.40} for a label")
        marks.append(Mark(start, end, str(label).strip(), stated))
    return marks


def _offset(fields: Fields, name: str) -> int:
    """Data frames write whole numbers as 4.0, and some tools as "4"."""
    value = fields.get(name, fields.get(f"{name}_offset"))
    match = re.fullmatch(r"\s*(-?[0-9]{1,12})(\.0*)?\s*", str(value))
    if match is None:
        raise InputError(f"a span's {name} must be a whole number, not {value!r:.40}")
    return int(match[1])
