"""Predictions in colour."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out the characters that would command a terminal rather than show on it."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
