"""Labelled examples from a file, a folder or memory, and their division into parts."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import xxhash

from pyopinion.errors import FilePath, InputError
from pyopinion.io.files import read_text
from pyopinion.spans.formats.conll import parse_conll
from pyopinion.spans.formats.mpqa import Fold, Mpqa
from pyopinion.spans.formats.offsets import from_record, parse_records
from pyopinion.spans.tags import parse_tag, spans_from_tags
from pyopinion.spans.types import Example, Sentence, TaggedText, TokenSpan

Data = FilePath | Iterable[Example | Mapping[str, Any] | Sequence[Any]]
"""A corpus's path, or examples: (text, spans), (tokens, tags), JSON records or our own types."""

_HELD_OUT_PARTS = 10


def is_folder(data: object) -> TypeGuard[FilePath]:
    return isinstance(data, str | os.PathLike) and Path(data).is_dir()


def read_corpus(data: Data, fold: int | None = None, split: str | None = None) -> list[Example]:
    """Read any format. `fold` and `split` (by default "test") choose from an MPQA folder."""
    path = data if isinstance(data, str | os.PathLike) else None
    if is_folder(path):
        if split not in (None, *Fold._fields):
            raise InputError(f"the split must be train, dev or test, not {split!r}")
        examples = list(getattr(Mpqa(path).fold(fold), split or "test"))
    elif fold is not None or split is not None:
        raise InputError("--fold and --split apply only to an MPQA folder", path)
    elif isinstance(data, str | os.PathLike):
        examples = _read_file(data)
    else:
        examples = [_example(item, index) for index, item in enumerate(data)]
    if not examples:
        raise InputError("there are no examples", path)
    return examples


def _read_file(path: FilePath) -> list[Example]:
    text = read_text(path)
    opening = text.lstrip().partition("\n")[0]
    # A CoNLL file can start with a bracket too.
    if opening.startswith(("{", "[")) and parse_tag(opening.rsplit(None, 1)[-1]) is None:
        return list(parse_records(text, path))
    return list(parse_conll(text, path))


def _example(item: Any, index: int) -> Example:
    try:
        match item:
            case Sentence():
                return _checked(item)
            case TaggedText(text, spans, document):
                return from_record({"text": text, "spans": spans, "document": document})
            case Mapping():
                return from_record(item)
            case (str(text), Mapping() as fields):
                return from_record({**fields, "text": text})
            case (str(text), [*spans]):
                return from_record({"text": text, "spans": spans})
            case ([*tokens], [*tags]):
                return _checked(_tagged_sentence(tokens, tags))
        raise InputError(f"expected (text, spans) or (tokens, tags), not {item!r:.60}")
    except InputError as error:
        raise InputError(f"example {index}: {error.cause}") from None


def _tagged_sentence(tokens: list[str], spellings: list[object]) -> Sentence:
    if len(tokens) != len(spellings):
        raise InputError(f"there are {len(tokens)} tokens and {len(spellings)} tags")
    tags = []
    for spelling in spellings:
        if (tag := parse_tag(str(spelling))) is None:
            raise InputError(f"expected a tag such as O, B, I or B-LABEL, not {spelling!r:.40}")
        tags.append(tag)
    return Sentence(tuple(tokens), tuple(spans_from_tags(tags)))


def _checked(sentence: Sentence) -> Sentence:
    tokens = sentence.tokens
    if isinstance(tokens, str) or not all(isinstance(token, str) for token in tokens):
        raise InputError("the tokens must be a list of strings")
    spans = tuple(TokenSpan(*span) for span in sentence.spans)
    for start, end, _ in spans:
        if not 0 <= start < end <= len(tokens):
            raise InputError(f"the span {start}:{end} is empty or outside the {len(tokens)} tokens")
    return Sentence(tuple(tokens), spans, sentence.document)


def _content(example: Example) -> str | tuple[str, ...]:
    return example.tokens if isinstance(example, Sentence) else example.text


def digest(examples: Sequence[Example]) -> str:
    """Tells whether a resumed run has the data that it started with."""
    fields = [(_content(example), example.spans, example.document) for example in examples]
    return xxhash.xxh3_64_hexdigest(json.dumps(fields, default=int).encode())


def partition(examples: Sequence[Example], parts: int, seed: int) -> list[int]:
    """A part for each example. A document stays whole, and so do copies of an unplaced example."""
    keys = [_content(e) if e.document is None else (None, e.document) for e in examples]
    groups = list(dict.fromkeys(keys))
    order = np.random.default_rng(seed).permutation(len(groups)) % parts
    part_of = dict(zip(groups, order.tolist(), strict=True))
    return [part_of[key] for key in keys]


def hold_out(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Train and dev. Dev is about a tenth: of the documents or, if they are few, the examples."""
    parts = partition(examples, _HELD_OUT_PARTS, seed)
    if len(set(parts)) < _HELD_OUT_PARTS:
        parts = (np.random.default_rng(seed).permutation(len(examples)) % _HELD_OUT_PARTS).tolist()
    if len(examples) < 2:
        raise InputError(
            "there is only one example, so none can be held out for dev."
            " In a CoNLL file, a blank line must follow each sentence"
        )
    # A part without spans could not tell one epoch from another.
    annotated = {part for part, example in zip(parts, examples, strict=True) if example.spans}
    held = min(annotated) if len(annotated) > 1 else min(set(parts) - annotated)
    train = [example for part, example in zip(parts, examples, strict=True) if part != held]
    return train, [example for part, example in zip(parts, examples, strict=True) if part == held]
