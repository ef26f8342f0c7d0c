"""How often a sentence's effect has the sign that SPOT's annotators gave it.

python benchmarks/ratings/effects.py MODEL SPOT.txt
"""

import sys
from pathlib import Path

import pyopinion

BREAK = "<br />"


def main() -> None:
    model, reviews = pyopinion.load(sys.argv[1]), []
    for line in filter(None, Path(sys.argv[2]).read_text("utf-8").splitlines()):
        if "\t" in line:
            reviews[-1].append(line.split("\t", 1))
        else:
            reviews.append([])
    texts = [BREAK.join(sentence for _, sentence in review) for review in reviews]
    right = []
    for review, rating in zip(reviews, model.predict(texts, explain=True), strict=True):
        start = 0
        for sign, sentence in review:
            end = start + len(sentence)
            # Our splitter may cut a labelled sentence further.
            effect = sum(s.effect * len(s.text) for s in rating.sentences if start <= s.start < end)
            start = end + len(BREAK)
            if sign != "0":
                right.append(effect > 0 if sign == "+" else effect < 0)
    print(f"{sum(right) / len(right):.1%} of {len(right)} polar sentences")


if __name__ == "__main__":
    main()
