"""Rebuild the tables of Irsoy and Cardie (2014) on MPQA, beside the published figures.

    python benchmarks/spans/accuracy.py MPQA VECTORS --results FOLDER [--only 0] [--rows 3x100 crf]

Each row's folds are kept in FOLDER, so a run can be interrupted, and extended by further folds.
"""

import argparse
from pathlib import Path

from crf import Crf
from semi_crf import SemiCrf

from pyopinion.spans import cross_validate
from pyopinion.spans.crossval import CrossValidation
from pyopinion.spans.formats.mpqa import FOLDS
from pyopinion.spans.words import MAX_VECTORS, WordVectors

# Layers x units. F1 of DSE proportional and binary, then of ESE proportional and binary.
PUBLISHED = {
    "1x65-one-way": (60.35, 68.31, 51.51, 63.65),
    "1x36": (63.83, 69.62, 54.22, 65.44),
    "2x29": (64.70, 70.52, 55.63, 66.64),
    "3x25": (64.57, 70.55, 55.40, 66.36),
    "4x22": (64.96, 70.69, 54.94, 66.15),
    "5x21": (58.60, 65.06, 49.25, 61.61),
    "1x200": (64.09, 69.85, 54.75, 65.75),
    "2x125": (64.47, 70.36, 55.77, 66.79),
    "3x100": (66.01, 71.72, 56.26, 67.18),
    "4x86": (62.56, 69.01, 51.98, 63.60),
    "5x77": (61.93, 68.25, 51.01, 62.89),
    "crf": (57.74, 64.45, 48.10, 58.85),
    "crf-vectors": (59.59, 66.44, 50.01, 61.01),
    "semi-crf": (64.27, 71.15, 50.95, 66.37),
    "semi-crf-vectors": (63.30, 69.91, 53.10, 65.73),
}
COLUMNS = [(label, measure) for label in ("DSE", "ESE") for measure in ("proportional", "binary")]
SMALL_NETWORK = 65  # units; the paper uses dropout only in its larger networks


def network_row(row: str, args: argparse.Namespace, out: Path) -> CrossValidation:
    size, _, one_way = row.partition("-")
    layers, hidden = map(int, size.split("x"))
    return cross_validate(
        args.mpqa,
        only=args.only,
        vectors=args.vectors,
        recipe="paper",
        layers=layers,
        hidden=hidden,
        bidirectional=not one_way,
        dropout=0.0 if hidden <= SMALL_NETWORK else None,
        out=out,
    )


def crf_row(row: str, args: argparse.Namespace, out: Path) -> CrossValidation:
    settings = {"data": args.mpqa.name, "folds": FOLDS}
    result = CrossValidation.read(out) if out.exists() else CrossValidation(settings, {})
    if remaining := [number for number in args.only if number not in result.folds]:
        vectors = WordVectors.read(args.vectors, (), MAX_VECTORS) if "vectors" in row else None
        crf = (SemiCrf if row.startswith("semi") else Crf)(args.mpqa, vectors)
        for number in remaining:
            _, result.folds[number] = crf.scores(number)
            result.write(out)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mpqa", type=Path)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--only", type=int, nargs="+", default=range(FOLDS), help="folds")
    parser.add_argument("--rows", nargs="+", choices=PUBLISHED, default=PUBLISHED)
    args = parser.parse_args()
    args.results.mkdir(parents=True, exist_ok=True)
    print("| System | Folds |", *(f"{label} {measure} |" for label, measure in COLUMNS))
    print("|---" * (2 + len(COLUMNS)) + "|")
    for row in args.rows:
        run = crf_row if "crf" in row else network_row
        result = run(row, args, args.results / f"{row}.json")
        mean = CrossValidation(result.settings, {k: result.folds[k] for k in args.only}).mean
        cells = [
            f"{100 * getattr(mean[label], measure).f1:.1f} ({published:.1f}) |"
            for (label, measure), published in zip(COLUMNS, PUBLISHED[row], strict=True)
        ]
        print(f"| {row} | {len(args.only)} |", *cells, flush=True)


if __name__ == "__main__":
    main()
