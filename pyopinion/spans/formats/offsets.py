"""JSON records: texts with character offsets, as annotation tools export them, or tagged tokens."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyopinion.errors import FilePath, InputError
from pyopinion.io.files import json_objects, parse_json
from pyopinion.spans.formats import label_studio
from pyopinion.spans.formats.fields import Fields, fields_of, is_list, marks_of
from pyopinion.spans.formats.marks import Marked, Place, note, reading, settle
from pyopinion.spans.formats.semeval import read_link
from pyopinion.spans.tags import parse_tag, spans_from_tags
from pyopinion.spans.types import Example, Sentence

_SPAN_KEYS = ("spans", "entities", "opinions", "annotations", "labels", "label")
_TAG_KEYS = ("ner_tags", "tags", "labels", "ner", "label")
_DOCUMENT_KEYS = ("document", "doc_id", "document_id")


def parse_records(text: str, path: FilePath) -> list[Example]:
    """A JSON array or JSON lines."""
    records: list[tuple[Place, Any]]
    if text.lstrip().startswith("["):
        records = [(f"record {n}", record) for n, record in enumerate(parse_json(text, path), 1)]
    elif text.lstrip().partition("\n")[0].strip() == "{":  # one object, on many lines
        records = [(None, parse_json(text, path))]
    else:
        records = list(json_objects(enumerate(text.split("\n"), 1), path))
    examples = from_records(records, path)
    if not any(example.spans for example in examples) and not any(
        is_list(fields_of(record).get(key)) or "annotation_id" in record
        for _, record in records
        for key in _SPAN_KEYS + _TAG_KEYS
    ):
        raise InputError(f"no record has a list named {' or '.join(_SPAN_KEYS)}", path)
    return examples


def from_records(records: Iterable[tuple[Place, Any]], path: FilePath | None) -> list[Example]:
    """What Prodigy marks as not accepted, and what nobody labelled in Label Studio, is left out."""
    found: list[Sentence | Marked] = []
    tasks: dict[int, label_studio.Task] = {}  # by their place in `found`
    left_out = 0
    for place, record in records:
        with reading(path, place):
            if isinstance(record, Sentence):
                found.append(record)
            elif (fields := fields_of(record)).get("answer") in ("reject", "ignore"):
                left_out += 1
            elif not label_studio.is_task(fields):
                found.append(_record(fields, place))
            elif task := label_studio.read_task(fields):
                tasks[len(found)] = task
                found.append(Marked("", [], place, _document(fields)))
            else:
                left_out += 1
    if left_out:
        note(f"{left_out:,} skipped, rejected or unlabelled tasks are left out", path)
    if tasks:
        found = list(_with_tasks(found, tasks, path))
    settled = iter(settle([own for own in found if isinstance(own, Marked)], path))
    return [next(settled) if isinstance(own, Marked) else own for own in found]


def _with_tasks(
    found: list[Sentence | Marked], tasks: dict[int, label_studio.Task], path: FilePath | None
) -> Iterable[Sentence | Marked]:
    """A task gives a text for each field that the project labels."""
    field_of = label_studio.text_fields(list(tasks.values()))
    for index, own in enumerate(found):
        if index not in tasks or isinstance(own, Sentence):
            yield own
            continue
        texts, marks = tasks[index]
        for field in dict.fromkeys(field_of.values()):
            on_it = [mark for name in marks if field_of[name] == field for mark in marks[name]]
            if field in texts:
                yield Marked(texts[field], on_it, own.place, own.document)
            elif on_it:
                with reading(path, own.place):
                    raise InputError(f"expected a string named {field!r}, as in the other tasks")


def _record(fields: Fields, place: Place) -> Sentence | Marked:
    tokens = fields.get("tokens", fields.get("words"))
    tags = next((fields[key] for key in _TAG_KEYS if is_list(fields.get(key))), None)
    if (
        is_list(tokens)
        and tags is not None
        and all(isinstance(t, str | int) for t in [*tags, *tokens])
    ):
        return tagged_sentence(tokens, tags, _document(fields))
    data = fields.get("data")
    text = fields.get("text", fields_of(data).get("text") if isinstance(data, Mapping) else data)
    if not isinstance(text, str):
        raise InputError('expected a string named "text", or lists named "tokens" and "ner_tags"')
    key = next((key for key in _SPAN_KEYS if fields.get(key) and is_list(fields[key])), None)
    if key is None and any(fields.get(name) for name in ("spans", "entities", "opinions")):
        raise InputError("the spans must be a list")
    marks = [] if key in (None, "opinions") else [m for i in fields[key] for m in marks_of(i)]
    links = None
    if is_list(fields.get("opinions")):
        links = [read_link(fields_of(opinion)) for opinion in fields["opinions"]]
        marks += [mark for link in links for mark in link.expression + link.target + link.holder]
    name = None if fields.get("sent_id") is None else str(fields["sent_id"])
    return Marked(text, marks, place, _document(fields), links, name)


def _document(fields: Fields) -> str | None:
    document = next((fields[key] for key in _DOCUMENT_KEYS if fields.get(key) is not None), None)
    if document is None and fields.get("sent_id") is not None:  # SemEval: document, then a number
        return re.sub(r"[-_]\d+$", "", str(fields["sent_id"]))
    return None if document is None else str(document)


def tagged_sentence(
    tokens: Sequence[Any], spellings: Sequence[object], document: str | None = None
) -> Sentence:
    if len(tokens) != len(spellings):
        raise InputError(f"there are {len(tokens)} tokens and {len(spellings)} tags")
    if not all(isinstance(token, str) for token in tokens):
        raise InputError("the tokens must be a list of strings")
    tags = []
    for spelling in spellings:
        if (tag := parse_tag(str(spelling))) is None:
            cause = f"expected a tag such as O, B, I or B-LABEL, not {spelling!r:.40}"
            cure = ": write each tag's name, as ClassLabel.int2str gives it"
            raise InputError(cause + cure * isinstance(spelling, int))
        tags.append(tag)
    return Sentence(tuple(tokens), tuple(spans_from_tags(tags)), document)
