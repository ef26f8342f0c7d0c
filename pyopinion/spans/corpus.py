"""Labelled examples from a file, a folder or memory, and their division into parts."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, starmap
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import xxhash

from pyopinion.errors import FilePath, InputError
from pyopinion.io.files import read_text
from pyopinion.io.tables import Frame, is_frame, records_of
from pyopinion.spans.formats import aste
from pyopinion.spans.formats.absa import parse_absa
from pyopinion.spans.formats.brat import annotation_files, read_brat
from pyopinion.spans.formats.conll import parse_conll
from pyopinion.spans.formats.marks import reading, settle
from pyopinion.spans.formats.mpqa import Fold, Mpqa
from pyopinion.spans.formats.offsets import from_records, parse_records, tagged_sentence
from pyopinion.spans.tags import parse_tag
from pyopinion.spans.types import Example, Sentence, TaggedText, TokenSpan
from pyopinion.text.ragged import Integers
from pyopinion.training.split import held_out

Data = FilePath | Frame | Iterable[Example | Mapping[str, Any] | Sequence[Any]]
"""A corpus's path, or examples: (text, spans), (tokens, tags), JSON records or our own types."""


def is_folder(data: object) -> TypeGuard[FilePath]:
    """Whether this is a folder that has to hold MPQA, with its own splits."""
    is_path = isinstance(data, str | os.PathLike)
    return is_path and Path(data).is_dir() and not annotation_files(Path(data))  # type: ignore[arg-type]


def read_corpus(
    data: Data, fold: int | None = None, split: str | None = None, encoding: str | None = None
) -> list[Example]:
    """Read any format. `fold` and `split` (by default "test") choose from an MPQA folder."""
    path = data if isinstance(data, str | os.PathLike) else None
    examples: Sequence[Example]
    if is_folder(path):
        if split not in (None, *Fold._fields):
            raise InputError(f"the split must be train, dev or test, not {split!r}")
        examples = getattr(Mpqa(path, encoding).fold(fold), split or "test")
    elif fold is not None or split is not None:
        raise InputError("--fold and --split apply only to an MPQA folder", path)
    elif isinstance(data, str | os.PathLike):
        examples = _read_file(data, encoding)
    else:
        items = records_of(data) if is_frame(data) else data
        examples = from_records(starmap(_record, enumerate(items)), None)  # type: ignore[arg-type]
    if not examples:
        raise InputError("there are no examples", path)
    return list(examples)


def _read_file(path: FilePath, encoding: str | None) -> Sequence[Example]:
    if annotations := annotation_files(Path(path)):
        return settle([read_brat(file, encoding) for file in annotations], path)
    text = read_text(path, encoding)
    opening = text.lstrip().partition("\n")[0]
    if opening.startswith("#FORMAT=WebAnno"):
        raise InputError("this is WebAnno TSV: export it as CoNLL 2002 instead", path)
    if opening and parse_tag(opening.rsplit(None, 1)[-1]) is None:  # CoNLL can start with a bracket
        if aste.LINE.fullmatch(opening):
            return settle(aste.parse_aste(text, path), path)
        if opening.startswith(("{", "[")):
            return parse_records(text, path)
        if opening.startswith("<"):
            return settle(parse_absa(text, path), path)
    return parse_conll(text, path)


def _record(index: int, item: Any) -> tuple[str, Sentence | Mapping[str, Any]]:
    with reading(None, place := f"example {index}"):
        match item:
            case Sentence():
                return place, _checked(item)
            case TaggedText(text, spans, document, opinions, name):
                links = opinions and [opinion._asdict() for opinion in opinions]
                fields = {"text": text, "spans": spans, "opinions": links}
                return place, fields | {"document": document, "sent_id": name}
            case Mapping():
                return place, item
            case (str(text), Mapping() as named):
                return place, {**named, "text": text}
            case (str(text), [*marks]):
                return place, {"text": text, "spans": marks}
            case ([*tokens], [*tags]):
                return place, tagged_sentence(tokens, tags)
        raise InputError(f"expected (text, spans) or (tokens, tags), not {item!r:.60}")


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
    fields: list[object] = [
        (_content(example), example.spans, example.document) for example in examples
    ]
    fields += [e.opinions for e in examples if isinstance(e, TaggedText) and e.opinions]
    return xxhash.xxh3_64_hexdigest(json.dumps(fields, default=int).encode())


def partition(examples: Sequence[Example], parts: int, seed: int) -> list[int]:
    """A part for each example. A document stays whole, and so do copies of an unplaced example."""
    keys = [_content(e) if e.document is None else (None, e.document) for e in examples]
    groups = list(dict.fromkeys(keys))
    order = np.random.default_rng(seed).permutation(len(groups)) % parts
    part_of = dict(zip(groups, order.tolist(), strict=True))
    return [part_of[key] for key in keys]


def hold_out(examples: Sequence[Example], seed: int) -> tuple[list[Example], list[Example]]:
    """Training and dev, which is empty where the distinct examples are too few."""
    if len(examples) < 2:
        raise InputError(
            "there is only one example, so none can be held out for dev."
            " In a CoNLL file, a blank line must follow each sentence"
        )
    contents = ["".join("".join(_content(example)).casefold().split()) for example in examples]
    documents = [
        content if example.document is None else (example.document,)
        for example, content in zip(examples, contents, strict=True)
    ]
    labelled = np.repeat(np.arange(len(examples)), [len(example.spans) for example in examples])
    labels = _numbered(span.label for example in examples for span in example.spans)
    held = held_out(_numbered(contents), labelled, labels, seed, _numbered(documents), at_least=1)
    return list(compress(examples, ~held)), list(compress(examples, held))


def _numbered(keys: Iterable[object]) -> Integers:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
