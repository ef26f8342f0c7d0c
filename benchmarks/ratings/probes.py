"""How often models read negation and contrast rightly.

    python benchmarks/ratings/probes.py MODEL...

probes.csv is model-written and model-labelled, and never for training. Each row has a positive
sentence and a negative one, which is right if its `effect` has that sign. Chance is a half.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

import pyopinion
from pyopinion.ratings import RatingClassifier


def probe(model: RatingClassifier) -> dict[str, float]:
    """The share that is right, of each kind."""
    right = defaultdict(list)
    with Path(__file__).with_name("probes.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            ratings = model.predict([row["positive"], row["negative"]], explain=True)
            positive, negative = (rating.sentences[0].effect for rating in ratings)
            right[row["kind"]] += [positive > 0, negative < 0]
    return {kind: float(np.mean(own)) for kind, own in right.items()}


if __name__ == "__main__":
    for path in sys.argv[1:]:
        scores = probe(pyopinion.load(path))
        print(path, *(f"{kind} {share:.2f}" for kind, share in scores.items()), sep="  ")
