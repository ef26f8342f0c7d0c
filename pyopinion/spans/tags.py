"""Tags as corpora write them (BIO, IOB1, IOE, BIOES, BILOU), to and from spans."""

import re
from collections.abc import Iterable
from functools import lru_cache

from pyopinion.spans.types import TokenSpan

BARE_LABEL = "OPINION"
_TAG = re.compile(r"O|([BIESLU])(?:[-_](\S.*))?", re.IGNORECASE)

Tag = tuple[str, str]
"""A prefix and a label; O is ("O", "")."""


@lru_cache(maxsize=4096)
def parse_tag(text: str) -> Tag | None:
    """The tag that `text` spells, or None."""
    match = _TAG.fullmatch(text)
    if match is None:
        return None
    return (match[1].upper(), match[2] or BARE_LABEL) if match[1] else ("O", "")


def spans_from_tags(tags: Iterable[Tag]) -> list[TokenSpan]:
    """An I or E with no open span of its label opens one, which also reads IOB1 and IOE."""
    spans: list[TokenSpan] = []
    open_label = ""
    for position, (prefix, label) in enumerate(tags):
        if label and label == open_label and prefix in "IEL":
            spans[-1] = TokenSpan(spans[-1].start, position + 1, label)
        elif label:
            spans.append(TokenSpan(position, position + 1, label))
        open_label = label if prefix in "BI" else ""
    return spans


def tags_from_spans(spans: Iterable[TokenSpan], tokens: int) -> list[str]:
    """Typed BIO tags for spans that do not overlap."""
    tags = ["O"] * tokens
    for start, end, label in spans:
        name = "_".join(label.split())
        tags[start:end] = [f"B-{name}"] + [f"I-{name}"] * (end - start - 1)
    return tags
