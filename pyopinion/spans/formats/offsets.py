"""JSON records with character offsets: annotation tools' exports, and SemEval-2022 task 10."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pyopinion.errors import FilePath, InputError
from pyopinion.io.files import json_objects, parse_json
from pyopinion.spans.tags import BARE_LABEL
from pyopinion.spans.types import Span, TaggedText

_SPAN_KEYS = ("spans", "entities", "opinions", "annotations", "labels", "label")
_DOCUMENT_KEYS = ("document", "doc_id", "document_id")
_SEMEVAL_OFFSETS = re.compile(r"([0-9]{1,12}):([0-9]{1,12})")


def parse_records(text: str, path: FilePath) -> list[TaggedText]:
    """A JSON array or JSON lines. Records that Prodigy marks as not accepted are left out."""
    is_array = text.lstrip().startswith("[")
    if is_array:
        records = list(enumerate(parse_json(text, path), 1))
    else:
        records = list(json_objects(enumerate(text.split("\n"), 1), path))
    texts, annotated = [], False
    for number, record in records:
        try:
            fields = _fields(record)
            annotated |= any(isinstance(fields.get(key), list) for key in _SPAN_KEYS)
            if fields.get("answer") not in ("reject", "ignore"):
                texts.append(from_record(fields))
        except InputError as error:
            if is_array:
                raise InputError(f"record {number}: {error.cause}", path) from None
            raise InputError(error.cause, path, number) from None
    if texts and not annotated:
        raise InputError(f"no record has a list named {' or '.join(_SPAN_KEYS)}", path)
    return texts


def from_record(record: Mapping[str, Any]) -> TaggedText:
    fields = _fields(record)
    data = fields.get("data")  # Label Studio nests the text
    text = fields.get("text", _fields(data).get("text") if isinstance(data, Mapping) else data)
    if not isinstance(text, str):
        raise InputError('expected a string named "text"')
    key = next((key for key in _SPAN_KEYS if fields.get(key) and _is_list(fields[key])), None)
    if key is None and any(fields.get(name) for name in ("spans", "entities", "opinions")):
        raise InputError("the spans must be a list")
    items = fields[key] if key else []
    document = next((fields[k] for k in _DOCUMENT_KEYS if fields.get(k) is not None), None)
    if document is None and "sent_id" in fields:  # SemEval: the document, then a number
        document = re.sub(r"[-_]\d+$", "", str(fields["sent_id"]))
    if key == "opinions":
        items = [item for opinion in items for item in _semeval_spans(_fields(opinion))]
    elif key == "annotations" and isinstance(items[0], Mapping) and "result" in items[0]:
        results = map(_fields, _list(items[0]["result"]))  # Label Studio's first annotator
        items = [result.get("value") for result in results if result.get("type") == "labels"]
    spans = {span for item in items for span in _spans(item, text)}
    return TaggedText(text, tuple(sorted(spans)), None if document is None else str(document))


def _fields(record: object) -> dict[str, Any]:
    if not isinstance(record, Mapping):
        raise InputError(f"expected an object with named fields, not {record!r:.60}")
    return {str(key).strip().lower(): value for key, value in record.items()}


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def _list(value: Any) -> list[Any]:
    if not _is_list(value):
        raise InputError(f"expected a list, not {value!r:.60}")
    return list(value)


def _semeval_spans(opinion: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each piece of a discontinuous expression is a span of its own."""
    if "polar_expression" not in opinion:
        raise InputError('an opinion needs a "Polar_expression"')
    polarity = str(opinion.get("polarity") or "Expression").capitalize()
    for role, label in (("polar_expression", polarity), ("target", "Target"), ("source", "Holder")):
        pair = _list(opinion.get(role) or [[], []])
        if len(pair) != 2 or len(_list(pair[0])) != len(_list(pair[1])):
            raise InputError(f"{role} must be a list of texts and a list of as many offsets")
        for text, offsets in zip(*pair, strict=True):
            match = _SEMEVAL_OFFSETS.fullmatch(str(offsets))
            if match is None:
                raise InputError(f'expected offsets such as "4:9", not {offsets!r:.40}')
            yield {"start": int(match[1]), "end": int(match[2]), "label": label, "text": text}


def _spans(item: Any, text: str) -> Iterator[Span]:
    if isinstance(item, Span):
        item = item._asdict()
    elif _is_list(item) and len(item) in (2, 3):
        item = dict(zip(("start", "end", "label"), item, strict=False))
    elif not isinstance(item, Mapping):
        raise InputError(f"expected a span with a start, an end and a label, not {item!r:.60}")
    fields = _fields(item)
    start, end = (_offset(fields, name) for name in ("start", "end"))
    if not 0 <= start < end <= len(text) or text[start:end].isspace():
        cause = f"the span {start}:{end} is empty or outside the text's {len(text)} characters"
        raise InputError(cause)
    stated = fields.get("text")
    if isinstance(stated, str) and stated.split() != text[start:end].split():
        raise InputError(
            f"the text at {start}:{end} is {text[start:end]!r:.60}, not {stated!r:.60}:"
            " offsets must count Unicode characters from 0, and leave out the end"
        )
    labels = next(
        (fields[k] for k in ("label", "labels", "type", "tag") if k in fields), BARE_LABEL
    )
    for label in labels if _is_list(labels) else [labels]:
        if not isinstance(label, str | int) or not str(label).strip():
            raise InputError(f"the span {start}:{end} has {label!r:.40} for a label")
        yield Span(start, end, text[start:end], str(label).strip())


def _offset(fields: dict[str, Any], name: str) -> int:
    """Data frames write whole numbers as 4.0, and some tools as "4"."""
    value = fields.get(name, fields.get(f"{name}_offset"))
    match = re.fullmatch(r"\s*(-?[0-9]{1,12})(\.0*)?\s*", str(value))
    if match is None:
        raise InputError(f"a span's {name} must be a whole number, not {value!r:.40}")
    return int(match[1])
