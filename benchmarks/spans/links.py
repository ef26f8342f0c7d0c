"""What links add to a tagger's prediction time: the same model, with and without them.

python benchmarks/spans/links.py MODEL CORPUS
"""

import argparse
import time
from dataclasses import replace

import pyopinion
from pyopinion.spans import read_corpus

TEXTS, ROUNDS = 2000, 7


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a tagger that was trained on linked opinions")
    parser.add_argument("corpus")
    args = parser.parse_args()
    linked = pyopinion.load(args.model, "cpu")
    models = {"spans alone": replace(linked, linking=None), "with links": linked}
    texts = [example.text for example in read_corpus(args.corpus)]
    texts = (texts * -(-TEXTS // len(texts)))[:TEXTS]
    first, second = ([found.spans for found in own.predict(texts)] for own in models.values())
    assert first == second
    best = dict.fromkeys(models, float("inf"))
    for _ in range(ROUNDS):
        for name, model in models.items():
            started = time.perf_counter()
            model.predict(texts)
            best[name] = min(best[name], time.perf_counter() - started)
    for name, seconds in best.items():
        print(f"{name}: {TEXTS / seconds:,.0f} texts a second, {seconds / min(best.values()):.2f}x")


if __name__ == "__main__":
    main()
