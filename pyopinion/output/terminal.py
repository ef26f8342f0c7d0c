"""Text to read in a terminal."""

import re
from collections.abc import Iterable

from pyopinion.output.renderer import Styled

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
BOLD, DIM, UP, DOWN = "1", "2", "32", "31"
NEW_LINE = ("\n", DIM)  # this very object: any other line end is shown as a space


def printable(text: str) -> str:
    """Spell out the characters that would command a terminal rather than show on it."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def text_line(parts: Iterable[Styled], colour: bool) -> str:
    shown = (
        ("\n", "") if part is NEW_LINE else (printable(part[0].replace("\n", " ")), part[1])
        for part in parts
    )
    return "".join(f"\x1b[{s}m{text}\x1b[0m" if colour and s else text for text, s in shown) + "\n"
