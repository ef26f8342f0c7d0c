"""Train on three random samples of a corpus, with no dev data, and give the mean test scores.

examples:
  python benchmarks/ratings/few_labels.py DATA/clothing
  python benchmarks/ratings/few_labels.py DATA/clothing --encoder NAME --precision bfloat16
"""

import numpy as np
from data import Data, parser_for
from probes import probe

from pyopinion.ratings import train

SAMPLES = 3


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--size", type=int, default=500, help="of a sample")
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--encoder")
    parser.add_argument("--precision", default="float32")
    args = parser.parse_args()
    data = Data(args.corpus, args.work)
    options = {name: getattr(args, name) for name in ("recipe", "encoder", "precision")}
    rows = []
    for seed in range(SAMPLES):
        chosen = np.random.default_rng(seed).permutation(len(data.train.texts))[: args.size]
        model = train(data.train.take(chosen).pairs, seed=seed, quiet=True, **options)
        scores = model.evaluate(data.test.pairs)
        lowest = np.sum(scores.confusion[:2], axis=0)
        row = {"accuracy": scores.accuracy, "mse": scores.mse}
        rows.append(row | {"lowest two called highest": lowest[-1] / lowest.sum()} | probe(model))
        print(f"sample {seed}:", *(f"{value:.3f}" for value in rows[-1].values()), flush=True)
    for name in rows[0]:
        print(f"{name:26}{np.mean([row[name] for row in rows]):.3f}")


if __name__ == "__main__":
    main()
