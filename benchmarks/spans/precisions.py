"""The time that a tagger takes over a corpus, and its scores, in float32 and in bfloat16.

python benchmarks/spans/precisions.py MODEL CORPUS
"""

import argparse
import time

import torch

import pyopinion


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("corpus")
    args = parser.parse_args()
    for precision in ("float32", "bfloat16"):
        model = pyopinion.load(args.model, "cpu", precision=precision)
        model.predict(["A first call sets things up."])
        started = time.perf_counter()
        scores = model.evaluate(args.corpus)
        seconds = time.perf_counter() - started
        print(f"{precision}, {torch.get_num_threads()} threads: {seconds:.2f} s\n{scores}\n")


if __name__ == "__main__":
    main()
