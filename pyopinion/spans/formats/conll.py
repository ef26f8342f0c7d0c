"""CoNLL columns: a token a line, its tags last, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, combinations, compress, islice
from typing import NamedTuple

from pyopinion.errors import FilePath, InputError
from pyopinion.spans.tags import BARE_LABEL, Tag, parse_tag, spans_from_tags, tags_from_spans
from pyopinion.spans.types import Sentence, TokenSpan

_METADATA = re.compile(r"# ?[\w.-]+( \w+)? ?[=:] ")
_NEW_DOCUMENT = re.compile(r"-DOCSTART-|# ?newdoc\b", re.IGNORECASE)
_HEADER = re.compile(
    r"(tokens?|words?|forms?|id)\s(.*\s)?\w*(tags?|labels?|bio|iob)", re.IGNORECASE
)
_COLUMNS = re.compile(r"# ?global\.columns ?= ?(.*)")
_UNIVERSAL = re.compile(r"[\d.-]+\t[^\t]*\t[^\t]*\t[A-Z]{1,5}(\t[^\t]*){6}")
_SPACED_LABEL = re.compile(r"(.*\S) +([BIESLU]-\S.*)")  # as Label Studio writes one
_TYPED_OR_O = re.compile(r"O$|[BIESLU]-")
_EXTRA_ID = re.compile(r"\d+[-.]\d+")
_DIGIT = re.compile(r"\d")
_TOKEN_NAMES = ("form", "token", "word")
_CHUNKS = {"ADJP", "ADVP", "CONJP", "INTJ", "LST", "NP", "PP", "PRT", "SBAR", "UCP", "VP"}
_MOSTLY = 0.9  # a column with this share of tags is meant to hold nothing else
_SAMPLE = 1000  # sentences that decide the number of columns


class _Block(NamedTuple):
    """One sentence's lines."""

    numbers: list[int]
    lines: list[str]
    document: str | None


def parse_conll(text: str, path: FilePath, bare_label: str = BARE_LABEL) -> list[Sentence]:
    blocks = list(_blocks(text))
    names = declared[1].lower().split() if (declared := _COLUMNS.match(text.lstrip())) else []
    if blocks and _HEADER.fullmatch(blocks[0].lines[0]):
        names = _fields(blocks[0].lines[0].lower())
        del blocks[0].lines[0], blocks[0].numbers[0]
        blocks = [block for block in blocks if block.lines]
    if not blocks:
        return []
    if _UNIVERSAL.fullmatch(blocks[0].lines[0]) and not parse_tag(_fields(blocks[0].lines[0])[-1]):
        raise InputError("this is CoNLL-U, which has no spans: add a last column of tags", path)
    widths = Counter(len(_fields(line)) for block in blocks[:_SAMPLE] for line in block.lines)
    width = max(2, max(widths, key=lambda count: (widths[count], -count)))
    tables = [_columns(block, width, path) for block in blocks]
    columns = [list(chain.from_iterable(column)) for column in zip(*tables, strict=True)]
    token = _token_column(columns, names)
    tagged = {
        column: tags
        for column in range(token + 1, width)
        if (tags := _tags(columns[column], column == width - 1, blocks, path))
    }
    if token and any(map(str.isdecimal, columns[0])) and any(map(_EXTRA_ID.fullmatch, columns[0])):
        tables = list(map(_without_extras, tables))
    layers = [
        [spans_from_tags(map(tags.__getitem__, table[column])) for table in tables]
        for column, tags in tagged.items()
    ]
    _check_layers(layers, path)
    sentences = []
    for block, table, *own in zip(blocks, tables, *layers, strict=True):
        spans = [
            TokenSpan(start, end, bare_label if label == BARE_LABEL else label)
            for start, end, label in _outermost(chain(*own))
        ]
        sentences.append(Sentence(table[token], tuple(spans), block.document))
    return sentences


def format_conll(
    tokens: Sequence[str], columns: Sequence[Sequence[TokenSpan]], lengths: Sequence[int]
) -> str:
    """Sentences of these lengths, with a column of tags for each list of spans."""
    tags = [tags_from_spans(spans, len(tokens)) for spans in columns]
    lines = ("\t".join(row) + "\n" for row in zip(tokens, *tags, strict=True))
    return "".join("".join(islice(lines, length)) + "\n" for length in lengths)


def _blocks(text: str) -> Iterator[_Block]:
    documents = 0
    block = _Block([], [], None)
    for number, line in enumerate([*map(str.strip, text.split("\n")), ""], 1):
        if line[:1] in "#-":  # blank lines too
            new_document = _NEW_DOCUMENT.match(line)
            if new_document or not line:
                if block.lines:
                    yield block
                documents += bool(new_document)
                block = _Block([], [], str(documents) if documents else None)
                continue
            if line[0] == "#" and not block.lines and _is_comment(line):
                continue
        block.numbers.append(number)
        block.lines.append(line)


def _is_comment(line: str) -> bool:
    """Tokens may start with # too, but their lines end with a tag."""
    return parse_tag(_fields(line)[-1]) is None or _METADATA.match(line) is not None


@lru_cache(maxsize=4096)
def _as_tag(field: str) -> Tag | None:
    return parse_tag("O" if field == "_" else field)


def _fields(line: str) -> list[str]:
    if "\t" in line:
        return [field.strip() for field in line.split("\t")] if " " in line else line.split("\t")
    fields = line.split()
    if not _as_tag(fields[-1]) and (spaced := _SPACED_LABEL.fullmatch(line)):
        return [*spaced[1].split(), spaced[2]]
    return fields


def _columns(block: _Block, width: int, path: FilePath) -> list[tuple[str, ...]]:
    rows = list(map(_fields, block.lines))
    for number, line, row in zip(block.numbers, block.lines, rows, strict=True):
        if len(row) < 2 or not _as_tag(row[-1]):
            cause = "expected a token and, last on the line, a tag such as O, B, I or B-LABEL"
            raise InputError(f"{cause}, not {line!r:.60}", path, number)
        if len(row) < width or (len(row) > width and "\t" in line):
            cause = f"the line has {len(row)} columns where most have {width}"
            raise InputError(cause, path, number)
        if len(row) > width:  # the token holds a space
            row[: 1 - width] = [" ".join(row[: 1 - width])]
    return list(zip(*rows, strict=True))


def _without_extras(table: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Beside its words, CoNLL-U lists the contraction ("1-2") and the word left unsaid ("1.1")."""
    words = [not _EXTRA_ID.fullmatch(number) for number in table[0]]
    return [tuple(compress(column, words)) for column in table]


def _token_column(columns: list[list[str]], names: list[str]) -> int:
    """The one so named, or else the first that is not an id, whose every value has a digit."""
    named = (k for k, name in enumerate(names) if name.removesuffix("s") in _TOKEN_NAMES)
    wordy = (k for k, column in enumerate(columns) if not all(map(_DIGIT.search, column)))
    found = next(chain(named, wordy), 0)
    is_tags = found >= len(columns) - 1 or all(map(_TYPED_OR_O.match, columns[found]))
    return 0 if is_tags else found


def _tags(
    column: list[str], last: bool, blocks: list[_Block], path: FilePath
) -> dict[str, Tag] | None:
    """A column's distinct tags, unless it holds parts of speech, syntactic chunks or the like."""
    counts = Counter(column)
    tags = {s: tag for s in counts if (tag := _as_tag(s))}
    labels = {label for _, label in tags.values() if label}
    if not last and (labels <= _CHUNKS or counts.total() * _MOSTLY > sum(counts[s] for s in tags)):
        return None
    if len(tags) < len(counts):
        if labels == {BARE_LABEL} and "O" not in counts:  # lemmas or features, nearly all unset
            return None
        index = next(k for k, spelling in enumerate(column) if spelling not in tags)
        numbers = [number for block in blocks for number in block.numbers]
        cause = f"expected a tag, as elsewhere in its column, not {column[index]!r:.40}"
        raise InputError(cause, path, numbers[index])
    return tags


def _outermost(spans: Iterable[TokenSpan]) -> list[TokenSpan]:
    """In order, without those that lie inside another of their label."""
    ends: dict[str, int] = {}
    kept = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if span.end > ends.get(span.label, 0):
            ends[span.label] = span.end
            kept.append(span)
    return sorted(kept)


def _check_layers(layers: list[list[list[TokenSpan]]], path: FilePath) -> None:
    """Columns may nest spans. Bare tags in two, or gold tags beside predicted ones, cannot mix."""
    columns = [
        {(sentence, span) for sentence, spans in enumerate(column) for span in spans}
        for column in layers
    ]
    for pair in combinations(columns, 2):
        bare = all(any(span.label == BARE_LABEL for _, span in own) for own in pair)
        if bare or 2 * len(pair[0] & pair[1]) > min(map(len, pair)):
            cause = "two columns hold tags of the same label: keep one, or write B-NAME and I-NAME"
            raise InputError(f"{cause} with another name in each", path)
