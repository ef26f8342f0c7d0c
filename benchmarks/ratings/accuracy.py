"""Rebuild Tang, Qin and Liu's two tables on a corpus. A finished row is never run again.

examples:
  python benchmarks/ratings/accuracy.py DATA/clothing
  python benchmarks/ratings/accuracy.py DATA/imdb --only default 'conv/*'
"""

import json
import time
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
from baselines import BASELINES
from data import Data, parser_for

from pyopinion.ratings import train
from pyopinion.ratings.composers import COMPOSERS

# Accuracy / MSE on the paper's Yelp 2013 and IMDB, each about 340,000 documents.
PUBLISHED = {
    "majority": (".356 / 3.06", ".179 / 17.46"),
    "svm-unigrams": (".589 / 0.79", ".399 / 4.23"),
    "svm-bigrams": (".576 / 0.75", ".409 / 3.74"),
    "svm-word-and-character-ngrams": (".598 / 0.68", ".405 / 3.56"),
    "svm-mean-vector": (".543 / 1.11", ".319 / 5.57"),
    "svm-sentiment-vectors": (".535 / 1.12", ".262 / 9.16"),
    "paragraph-vector": (".577 / 0.86", ".341 / 4.69"),
    "flat-cnn": (".597 / 0.76", ".376 / 3.30"),
    "conv/average": (".598 / 0.65", ".366 / 3.91"),
    "conv/recurrent": (".377 / 1.37", ".176 / 12.29"),
    "conv/recurrent-mean": (".582 / 0.69", ".344 / 3.71"),
    "conv/bi-recurrent-mean": (".587 / 0.73", ".372 / 3.32"),
    "conv/gated": (".636 / 0.58", ".430 / 2.95"),
    "conv/gated-mean": (".635 / 0.57", ".416 / 2.78"),
    "conv/bi-gated-mean": (".637 / 0.56", ".425 / 2.71"),
    "lstm/bi-gated-mean": (".651 / 0.50", ".453 / 3.00"),
}
ROWS = [*BASELINES, *(f"{e}/{c}" for e in ("conv", "lstm") for c in COMPOSERS), "default"]


def measure(row: str, data: Data, epochs: int | None) -> dict[str, Any]:
    if row in BASELINES:
        errors = BASELINES[row](data) - data.test.ratings
        return {"accuracy": np.mean(errors == 0), "mse": np.mean(errors**2)}
    if row == "default":
        model = train(data.files["train"], data.files.get("dev"), out=data.work / "default.model")
    else:
        encoder, composer = row.split("/")
        model = train(
            data.train.pairs,
            data.dev.pairs,
            vectors=data.vectors,
            recipe="paper",
            encoder=encoder,
            composer=composer,
            epochs=epochs,
        )
        if composer == "bi-gated-mean":
            model.save(data.work / f"{encoder}-grnn.model")
    return model.evaluate(data.test.pairs).to_json()


def result_of(row: str, data: Data) -> Path:
    return data.work / f"{row.replace('/', '.')}.json"


def scores_of(row: str, data: Data, epochs: int | None = None) -> dict[str, Any]:
    result = result_of(row, data)
    if not result.exists():
        print(row, flush=True)
        started = time.process_time()
        scores = measure(row, data, epochs)
        result.write_text(json.dumps(scores | {"seconds": time.process_time() - started}))
    return json.loads(result.read_text())


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of the rows to run")
    parser.add_argument("--epochs", type=int, help="for the paper's networks")
    args = parser.parse_args()
    data = Data(args.corpus, args.work)
    table = [
        "| System | Accuracy / MSE | CPU seconds | Published: Yelp 2013 | IMDB |",
        "|---" * 5 + "|",
    ]
    for row in ROWS:
        if result_of(row, data).exists() or any(fnmatch(row, pattern) for pattern in args.only):
            scores = scores_of(row, data, args.epochs)
            figures = f"{scores['accuracy']:.3f} / {scores['mse']:.2f}", f"{scores['seconds']:.0f}"
            table.append(f"| {' | '.join([row, *figures, *PUBLISHED.get(row, ('', ''))])} |")
    print("\n".join(table))


if __name__ == "__main__":
    main()
