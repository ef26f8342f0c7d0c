"""Two cross-validations side by side, with the two-sided paired t-test."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pyopinion.errors import FilePath, InputError
from pyopinion.spans.crossval import CrossValidation
from pyopinion.spans.metrics import MEASURES

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Difference:
    """Both runs' mean F1 over the shared folds, and the p-value of their difference."""

    first: float
    second: float
    p: float


@dataclass(frozen=True)
class Comparison:
    folds: list[int]
    labels: dict[str, dict[str, Difference]]  # by label, then by measure

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        width = max(map(len, self.labels))
        lines = [f"{'':{width}}  {'F1':12}   first  second  change       p"]
        for label, differences in self.labels.items():
            for measure, d in differences.items():
                figures = (
                    f"{100 * d.first:8.2f}{100 * d.second:8.2f}{100 * (d.second - d.first):+8.2f}"
                )
                mark = " *" if d.p < SIGNIFICANCE else ""
                lines.append(f"{label:{width}}  {measure:12}{figures}{d.p:8.4f}{mark}")
        return "\n".join(
            [*lines, f"* p < {SIGNIFICANCE}: paired t-test over {len(self.folds)} folds"]
        )


def compare(first: CrossValidation | FilePath, second: CrossValidation | FilePath) -> Comparison:
    """Compare two runs, or their result files, on the folds that both have finished."""
    runs = [
        r if isinstance(r, CrossValidation) else CrossValidation.read(r) for r in (first, second)
    ]
    if any(runs[0].settings[key] != runs[1].settings[key] for key in ("data", "folds")):
        raise InputError("the two runs used different data or folds, so they cannot be paired")
    folds = sorted(runs[0].folds.keys() & runs[1].folds.keys())
    labels = {}
    for label in runs[0].mean:
        pairs = [
            [run.folds[k][label] for run in runs]
            for k in folds
            if all(label in run.folds[k] for run in runs)
        ]
        if len(pairs) > 1:
            labels[label] = {
                name: _difference([[getattr(scores, name).f1 for scores in pair] for pair in pairs])
                for name in MEASURES
            }
    if not labels:
        raise InputError(f"a t-test needs two folds in both runs, and they share {len(folds)}")
    return Comparison(folds, labels)


def _difference(pairs: list[list[float]]) -> Difference:
    from scipy.stats import ttest_rel

    first, second = np.array(pairs).T
    if np.allclose(second - first, second[0] - first[0], rtol=0, atol=1e-12):  # t is undefined
        p = float(np.allclose(first, second, rtol=0, atol=1e-12))
    else:
        p = float(ttest_rel(first, second).pvalue)
    return Difference(float(first.mean()), float(second.mean()), p)
