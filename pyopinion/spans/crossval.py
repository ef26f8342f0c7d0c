"""Cross-validation that survives interruption."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from pyopinion.errors import FilePath, InputError
from pyopinion.io.atomic import replacing
from pyopinion.io.files import parse_json, read_text
from pyopinion.spans.corpus import Data, digest, hold_out, is_folder, partition, read_corpus
from pyopinion.spans.formats.mpqa import FOLDS, Fold, Mpqa
from pyopinion.spans.metrics import LabelScores, Measure, OpinionScores, Scores
from pyopinion.spans.recipes import Changes, choose_recipe
from pyopinion.spans.train import Trainer
from pyopinion.spans.types import Example
from pyopinion.spans.words import MAX_VECTORS
from pyopinion.training import processes
from pyopinion.training.run import Run

_SPLIT_SEED = 0  # not the run's seed: runs can be compared only on the same folds


@dataclass(frozen=True)
class CrossValidation:
    """The test scores of each finished fold."""

    settings: dict[str, Any]
    folds: dict[int, Scores]

    @property
    def mean(self) -> Scores:
        """A label's mean is over the folds that have it."""
        by_label: dict[str, list[LabelScores]] = {}
        for scores in self.folds.values():
            for label, own in scores.items():
                by_label.setdefault(label, []).append(own)
        linked = [scores.opinions for scores in self.folds.values() if scores.opinions]

        def means(folds: Sequence[LabelScores | OpinionScores]) -> Iterator[Measure]:
            return (Measure(*row) for row in np.mean(list(map(astuple, folds)), axis=0).tolist())

        return Scores(
            {label: LabelScores(*means(own)) for label, own in by_label.items()},
            OpinionScores(*means(linked)) if linked else None,
        )

    def to_json(self) -> dict[str, Any]:
        folds = {str(number): scores.to_json() for number, scores in sorted(self.folds.items())}
        return {"settings": self.settings, "mean": self.mean.to_json(), "folds": folds}

    def __str__(self) -> str:
        return f"mean of {len(self.folds)} of {self.settings['folds']} test folds\n{self.mean}"

    def write(self, path: FilePath) -> None:
        with replacing(path) as scratch:
            scratch.write_text(json.dumps(self.to_json(), indent=1) + "\n")

    @classmethod
    def read(cls, path: FilePath) -> "CrossValidation":
        saved = parse_json(read_text(path), path)
        try:
            folds = {int(number): Scores.from_json(s) for number, s in saved["folds"].items()}
            return cls(
                saved["settings"] | {key: saved["settings"][key] for key in ("data", "folds")},
                folds,
            )
        except (KeyError, TypeError, ValueError, AttributeError):
            raise InputError("this is not the result of a cross-validation", path) from None


def cross_validate(
    data: Data,
    dev: Data | None = None,
    *,
    folds: int = FOLDS,
    only: Iterable[int] | None = None,
    vectors: FilePath | None = None,
    max_vectors: int = MAX_VECTORS,
    encoder: str | None = None,
    recipe: str = "default",
    encoding: str | None = None,
    out: FilePath | None = None,
    seed: int = 0,
    device: str = "auto",
    quiet: bool = False,
    **changes: Unpack[Changes],
) -> CrossValidation:
    """Train and test on each fold, or on `only` some. Folds already in the file `out` are kept."""
    chosen = choose_recipe(recipe, changes)
    run = Run(seed=seed, device=device, quiet=quiet)
    place = run.start()
    with processes.owning(out):
        given_dev = [] if dev is None else read_corpus(dev, encoding=encoding)
        examples, make_fold = _folds(data, given_dev, folds, encoding)
        numbers = list(range(folds) if only is None else only)
        if not numbers or not set(numbers) <= set(range(folds)):
            raise InputError(f"the folds to run must be from 0 to {folds - 1}, not {numbers}")
        settings = {
            "data": digest(examples),
            "folds": folds,
            "dev": digest(given_dev),
            "vectors": vectors
            and f"{Path(vectors).name}, {Path(vectors).stat().st_size} bytes, first {max_vectors}",
            "encoder": encoder,
            "seed": seed,
            "recipe": asdict(chosen),
        }
        result = _so_far(out, settings)
        if remaining := [number for number in dict.fromkeys(numbers) if number not in result.folds]:
            trainer = Trainer([*examples, *given_dev], vectors, max_vectors, encoder, run, place)
            for number in remaining:
                run.say(f"fold {number}")
                fold = make_fold(number)
                result.folds[number] = trainer.train(fold.train, fold.dev, chosen).evaluate(
                    fold.test
                )
                if out is not None and processes.rank() == 0:
                    result.write(out)
    return result


def _folds(
    data: Data, dev: Sequence[Example], count: int, encoding: str | None
) -> tuple[Sequence[Example], Callable[[int], Fold]]:
    if is_folder(data):
        if count != FOLDS or dev:
            raise InputError("MPQA has its own dev set and ten folds: --only runs some of them")
        corpus = Mpqa(data, encoding)
        return corpus.sentences, corpus.fold
    if count < 2:
        raise InputError(f"there must be at least 2 folds, not {count}")
    examples = read_corpus(data, encoding=encoding)
    parts = partition(examples, count, _SPLIT_SEED)
    if len(set(parts)) < count:
        raise InputError(f"{count} folds need as many documents, and there are {len(set(parts))}")

    def make_fold(number: int) -> Fold:
        test = [example for part, example in zip(parts, examples, strict=True) if part == number]
        rest = [example for part, example in zip(parts, examples, strict=True) if part != number]
        train, held = (rest, dev) if dev else hold_out(rest, _SPLIT_SEED)
        return Fold(train, held or train, test)

    return examples, make_fold


def _so_far(out: FilePath | None, settings: dict[str, Any]) -> CrossValidation:
    if out is None or not Path(out).exists() or not Path(out).stat().st_size:
        return CrossValidation(settings, {})
    saved = CrossValidation.read(out)
    if changed := [name for name, value in settings.items() if saved.settings.get(name) != value]:
        cause = f"it holds a run with different {' and '.join(changed)}"
        raise InputError(f"{cause}: repeat that run's command, or name another file", out)
    return saved
