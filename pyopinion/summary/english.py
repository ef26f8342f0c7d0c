"""The little English that finding and naming aspects needs."""

import re
from functools import lru_cache


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


CONTRASTS = _words("but however although though whereas except ;")
DEFINITE = _words("the its their")
DEMONSTRATIVES = _words("this these")
LINKING_VERBS = _words("is was are were seems seemed feels felt")
DETERMINERS = (
    DEFINITE
    | DEMONSTRATIVES
    | _words("a an that those my our your his her all some any each every")
)
PRONOUNS = _words(
    "i me you he him she it we us they them one ones here there which what who itself"
    " everything anything something nothing everyone everybody"
)
# Mostly adverbs, as in "sent it back": they name something only after "the" or "in".
ADVERBS = _words("back home inside outside overall")
# They fill "the ... is" without naming anything.
VAGUE = PRONOUNS | _words(
    "thing things problem problems issue issues reason fact truth point way rest part result"
    " downside drawback complaint other others first second last latter former only same best"
    " worst good bad small medium large regular petite"
)

_IRREGULAR = {"children": "child", "feet": "foot", "men": "man", "women": "woman"}
_IRREGULAR |= {f"{stem}ves": f"{stem}f" for stem in ("scar", "shel", "cal", "hal", "lea")}
_IRREGULAR |= {"knives": "knife"}
_NO_SINGULAR = _words("shorts tights news glasses goods")


@lru_cache(maxsize=1 << 16)
def stem(word: str) -> str:
    """What a noun's singular and plural have in common, which need not be a word."""
    if word in _NO_SINGULAR:
        return word
    word = re.sub(r"(?<=..[^su])s$|(?<=menu)s$", "", _IRREGULAR.get(word, word))
    return re.sub(r"(?:(?<=[sxzio])|(?<=[cs]h))e$", "", re.sub(r"y$", "i", word))
