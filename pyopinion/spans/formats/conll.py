"""CoNLL columns: a token a line, its tags last, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from pyopinion.errors import FilePath, InputError
from pyopinion.spans.tags import BARE_LABEL, Tag, parse_tag, spans_from_tags, tags_from_spans
from pyopinion.spans.types import Sentence, TokenSpan

_METADATA = re.compile(r"# ?[\w.-]+( \w+)? ?[=:] ")
_NEW_DOCUMENT = re.compile(r"-DOCSTART-|# ?newdoc\b", re.IGNORECASE)
_HEADER = re.compile(
    r"(tokens?|words?|forms?|id)\s(.*\s)?\w*(tags?|labels?|bio|iob)", re.IGNORECASE
)
_SAMPLE = 1000  # sentences that decide the number of columns


class _Block(NamedTuple):
    """One sentence's lines."""

    numbers: list[int]
    lines: list[str]
    document: str | None


def parse_conll(text: str, path: FilePath, bare_label: str = BARE_LABEL) -> list[Sentence]:
    blocks = list(_blocks(text))
    if blocks and _HEADER.fullmatch(blocks[0].lines[0]):
        del blocks[0].lines[0], blocks[0].numbers[0]
        blocks = [block for block in blocks if block.lines]
    if not blocks:
        return []
    widths = Counter(len(_fields(line)) for block in blocks[:_SAMPLE] for line in block.lines)
    width = max(2, max(widths, key=lambda count: (widths[count], -count)))
    tables = [_columns(block, width, path) for block in blocks]
    numbered = width > 2 and all(map(_counts_tokens, (table[0] for table in tables)))
    tagged = _tag_columns(tables, range(width - 1, numbered, -1), path)
    sentences = []
    for block, table in zip(blocks, tables, strict=True):
        spans = [
            TokenSpan(start, end, bare_label if label == BARE_LABEL else label)
            for column, tags in tagged.items()
            for start, end, label in spans_from_tags(map(tags.__getitem__, table[column]))
        ]
        sentences.append(Sentence(table[numbered], tuple(sorted(spans)), block.document))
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


def _fields(line: str) -> list[str]:
    if "\t" not in line:
        return line.split()
    return [field.strip() for field in line.split("\t")] if " " in line else line.split("\t")


def _columns(block: _Block, width: int, path: FilePath) -> list[tuple[str, ...]]:
    rows = list(map(_fields, block.lines))
    for number, line, row in zip(block.numbers, block.lines, rows, strict=True):
        if len(row) < 2 or parse_tag(row[-1]) is None:
            cause = "expected a token and, last on the line, a tag such as O, B, I or B-LABEL"
            raise InputError(f"{cause}, not {line!r:.60}", path, number)
        if len(row) < width or (len(row) > width and "\t" in line):
            cause = f"the line has {len(row)} columns where most have {width}"
            raise InputError(cause, path, number)
        if len(row) > width:  # the token holds a space
            row[: 1 - width] = [" ".join(row[: 1 - width])]
    return list(zip(*rows, strict=True))


def _counts_tokens(column: tuple[str, ...]) -> bool:
    return any(column == tuple(map(str, range(first, first + len(column)))) for first in (1, 0))


def _tag_columns(
    tables: list[list[tuple[str, ...]]], candidates: range, path: FilePath
) -> dict[int, dict[str, Tag]]:
    """The last column and those before it that hold one label each, with their distinct tags.

    That reads a column per label, and passes over parts of speech and syntactic chunks.
    """
    found: dict[int, dict[str, Tag]] = {}
    seen: set[str] = set()
    for column in candidates:
        spellings = {spelling for table in tables for spelling in table[column]}
        tags = {spelling: tag for spelling in spellings if (tag := parse_tag(spelling))}
        labels = {label for _, label in tags.values() if label}
        if found and (len(tags) < len(spellings) or len(labels) > 1):
            break
        if labels & seen:
            cause = "two columns hold tags of the same label: keep one, or write B-NAME and I-NAME"
            raise InputError(f"{cause} with another name in each", path)
        found[column] = tags
        seen |= labels
    return found
