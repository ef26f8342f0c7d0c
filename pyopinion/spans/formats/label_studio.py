"""Label Studio's exports, JSON and JSON-MIN. A project names its own fields and controls."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from pyopinion.errors import InputError
from pyopinion.io.columns import matches
from pyopinion.spans.formats.fields import Fields, fields_of, is_list, list_of, marks_of
from pyopinion.spans.formats.marks import Mark

Task = tuple[dict[str, str], dict[str, list[Mark]]]
"""The texts by their fields' names, and the marks by the name of what they were made on."""

_KINDS = ("hypertextlabels", "taxonomy", "choices")  # other controls that can label a region
_BOOKKEEPING = {"annotator", "created_at", "updated_at"}  # beside the texts in JSON-MIN


def is_task(fields: Fields) -> bool:
    if isinstance(fields.get("data"), Mapping):
        annotations = fields.get("annotations", fields.get("completions"))
        return is_list(annotations) and all(_has(item, "result") for item in annotations)
    return "annotation_id" in fields or any(map(_is_control, fields.values()))


def read_task(fields: Fields) -> Task | None:
    """The first annotator's work, or None if all skipped the task or none has seen it."""
    marks: dict[str, list[Mark]] = defaultdict(list)
    if not isinstance(fields.get("data"), Mapping):  # JSON-MIN has a key for each control
        for name, items in fields.items():
            if _is_control(items):
                marks[name] = [mark for item in items for mark in marks_of(item)]
        return _strings({k: v for k, v in fields.items() if k not in _BOOKKEEPING}), marks
    annotations = map(fields_of, list_of(fields.get("annotations", fields.get("completions"))))
    done = [own for own in annotations if not own.get("was_cancelled") and not own.get("skipped")]
    if not done:
        return None
    chosen = max(done, key=lambda own: own.get("ground_truth") is True)
    for result in map(fields_of, list_of(chosen["result"])):
        value = result.get("value")
        if result.get("type") == "labels" or (
            _has(value, "start") and result.get("type") in _KINDS
        ):
            marks[str(result.get("to_name")).lower()] += marks_of(value)
    return _strings(fields_of(fields["data"])), marks


def text_fields(tasks: Sequence[Task]) -> dict[str, str]:
    """The field that each name's marks lie on: an export states the marked words, not the field."""
    found: dict[str, Counter[str]] = defaultdict(Counter)
    sizes: Counter[str] = Counter()
    for texts, marks in tasks:
        sizes.update({field: len(text) for field, text in texts.items()})
        for name, own in marks.items():
            for field, text in texts.items():
                found[name][field] += sum(
                    (mark.stated in text) + text.startswith(mark.stated, mark.start)
                    for mark in own
                    if mark.stated
                )
    names = list(sizes)
    usual = {names[index] for index in matches(names, "text", None)}

    def best(name: str) -> str:
        return max(names, key=lambda f: (found[name][f], f == name, f in usual, sizes[f]))

    return {name: best(name) for name in list(found) or [""]}


def _strings(fields: Fields) -> dict[str, str]:
    if texts := {name: value for name, value in fields.items() if isinstance(value, str)}:
        return texts
    raise InputError('expected a string named "text"')


def _has(item: Any, *keys: str) -> bool:
    return isinstance(item, Mapping) and all(key in item for key in keys)


def _is_control(items: Any) -> bool:
    return is_list(items) and bool(items) and all(_has(i, "start", "text", "labels") for i in items)
