"""Test accuracy against training size. Word vectors are learned anew from each sample.

example:
  python benchmarks/ratings/curve.py DATA/imdb --plot docs/figures/curve.png
"""

from pathlib import Path

from accuracy import scores_of
from data import Data, parser_for
from matplotlib.figure import Figure

SYSTEMS = {
    "SVM, bigrams": "svm-bigrams",
    "Conv-GRNN": "conv/bi-gated-mean",
    "LSTM-GRNN": "lstm/bi-gated-mean",
}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=(2500, 7500))
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    curve = {}
    for size in (*args.sizes, None):
        data = Data(args.corpus, args.work, size)
        curve[len(data.train.texts)] = [scores_of(row, data) for row in SYSTEMS.values()]
    print("| Training documents |", *(f"{name} |" for name in SYSTEMS))
    print("|---" * (1 + len(SYSTEMS)) + "|")
    for size, row in curve.items():
        print(f"| {size:,} |", *(f"{own['accuracy']:.3f} / {own['mse']:.2f} |" for own in row))
    if args.plot:
        figure = Figure(figsize=(5, 3), layout="constrained")
        axes = figure.subplots()
        accuracies = [[scores["accuracy"] for scores in row] for row in curve.values()]
        axes.semilogx(list(curve), accuracies, marker="o", label=list(SYSTEMS))
        axes.set_xticks(list(curve), [f"{size:,}" for size in curve])
        axes.set(xlabel="training documents", ylabel="test accuracy")
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend()
        figure.savefig(args.plot, dpi=110)


if __name__ == "__main__":
    main()
