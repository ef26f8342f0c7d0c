"""What a tagger loses when MPQA comes as ordinary prose, a document a text, and not as tokens.

python benchmarks/spans/prose.py MODEL MPQA [--fold K]
"""

import argparse
import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import pyopinion
from pyopinion.spans import Sentence, read_corpus, score

_SPELLINGS = {"``": "“", "''": "”", "`": "‘", "--": "—"} | {
    f"-{side}{kind}B-": bracket
    for kind, pair in {"R": "()", "S": "[]", "C": "{}"}.items()
    for side, bracket in zip("LR", pair, strict=True)
}
_NEEDLESS_SPACE = re.compile(
    r" (?=[,.;:!?%)\]}”]|n't\b|'(s|re|ve|ll|m|d)?( |$))|(?<=[(\[{“‘$]) ", re.IGNORECASE
)


def documents_of(sentences: Sequence[Sentence]) -> list[str]:
    """With curly quotes, and nothing but a space between sentences."""
    texts = (
        " ".join(_SPELLINGS.get(token, token) for sentence in own for token in sentence.tokens)
        for _, own in groupby(sentences, lambda sentence: sentence.document)
    )
    return [_NEEDLESS_SPACE.sub("", text).replace("'", "’") for text in texts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("mpqa", type=Path)
    parser.add_argument("--fold", type=int, default=0, help="the one that MODEL was trained on")
    args = parser.parse_args()
    model = pyopinion.load(args.model)
    for split in ("dev", "test"):
        gold = read_corpus(args.mpqa, args.fold, split)
        tokens, prose = model.evaluate(gold), score(gold, model.predict(documents_of(gold)))
        for label in model.labels:
            before, after = (100 * scores[label].proportional.f1 for scores in (tokens, prose))
            print(f"{split:5}{label}: gold tokens {before:.2f}, raw text {after:.2f}")


if __name__ == "__main__":
    main()
