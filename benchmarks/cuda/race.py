"""The timing stages of gpu.sh. Times are wall time through the module, in seconds a call."""

import argparse
import json
import math
import statistics
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, replace
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

import torch
from peers import compiled_peers

from pyopinion.diagnostics.cases import CASES, Case, Problem, make_problem
from pyopinion.diagnostics.contenders import OURS, Contender, ours, torch_peers
from pyopinion.diagnostics.race import Race, race
from pyopinion.nn.backends.cuda import passes as cuda_backend
from pyopinion.nn.backends.cuda import plan as cuda_plan
from pyopinion.nn.call import Call

Row = dict[str, Any]

# The dtype, and whether torch's products and cuDNN may use tf32.
PRECISIONS = {
    "float32": (torch.float32, False, False),
    "bf16": (torch.bfloat16, False, False),
    "tf32": (torch.float32, True, True),
    "defaults": (torch.float32, False, True),
}

GATED = next(case for case in CASES if case.cell == "gated")
PAPERS = [
    *(case for case in CASES if case.cell == "relu" and case.form == "packed"),
    GATED,
    Case("lstm", 200, 50, 1, False, 4096, 17),
]
WIDTHS = {"lstm": (32, 64, 128, 256, 512, 1024), "relu": (32, 128, 256), "gru": (64, 128)}
SWEEP = [
    *(Case("lstm", hidden, hidden, 1, True, 64, 40) for hidden in (128, 256, 1024)),
    *(Case("gated", hidden, hidden, 1, False, 32, 32, "dense") for hidden in (128, 512)),
    *(
        Case(cell, hidden, hidden, 1, False, batch, steps, "dense")
        for batch, steps in ((32, 256), (1, 1024), (1024, 16))
        for cell, widths in WIDTHS.items()
        for hidden in widths
    ),
]
COMPILED = [(GATED, "float32"), (Case("lstm", 128, 128, 1, False, 16, 1024, "dense"), "bf16")]

# The layer on which each threshold is measured, while its batch grows.
PROBES = {
    "A to B, 16-bit": ("lstm", 64, "bf16"),
    "A to B, tf32": ("relu", 200, "tf32"),
    "A to cuDNN, dense": ("lstm", 128, "defaults"),
    "A to cuDNN, ragged": ("lstm", 128, "defaults"),
    "C to cuDNN, dense": ("lstm", 256, "defaults"),
    "C to cuDNN, ragged": ("lstm", 256, "defaults"),
    "C to cuDNN, ragged, tensor cores": ("lstm", 512, "bf16"),
}

TARGETS: dict[str, tuple[float, Callable[[Case], bool]]] = {
    "papers, ragged": (5, lambda case: case in PAPERS and case.cell != "gated"),
    "dense to 128": (2, lambda c: c.form == "dense" and c.hidden <= 128 and c.cell != "gated"),
    "gated": (10, lambda case: case.cell == "gated"),
    "everything": (0.95, lambda case: True),
}


class Track:
    """Runs races on the GPU or, for a rehearsal, tiny ones on the CPU."""

    def __init__(self, rehearsal: bool) -> None:
        self.rehearsal = rehearsal

    def problem(self, case: Case, precision: str) -> Problem:
        dtype, products, cudnn = PRECISIONS[precision]
        torch.set_float32_matmul_precision("high" if products else "highest")
        torch.backends.cudnn.allow_tf32 = cudnn
        if self.rehearsal:
            case = replace(case, features=4, hidden=6, batch=min(case.batch, 2), steps=2)
        return make_problem(case, "cpu" if self.rehearsal else "cuda", dtype)

    def race(self, problem: Problem, peers: list[Contender], training: bool) -> Race:
        seconds, rounds = (0.0, 1) if self.rehearsal else (0.04, 5)
        return race(problem, [ours(problem), *peers], training, seconds, rounds)

    def rows(
        self,
        entries: Iterable[tuple[Case, str]],
        more_peers: Callable[[Problem], list[Contender]] = lambda _: [],
    ) -> Iterator[Row]:
        for case, precision in entries:
            row = {"case": asdict(case), "precision": precision}
            try:
                problem = self.problem(case, precision)
                peers, kernel = [*torch_peers(problem), *more_peers(problem)], _kernel(problem)
                for training in (True, False):
                    result = self.race(problem, peers, training)
                    figures = {"seconds": result.seconds, "wrong": result.wrong}
                    best = {"peer": result.best_peer, "speedup": result.speedup}
                    yield row | {"training": training, "kernel": kernel} | figures | best
            except Exception as error:
                traceback.print_exc()
                yield row | {"error": repr(error)}

    def thresholds(self) -> Iterator[Row]:
        for name, in_use in cuda_plan.THRESHOLDS.items():
            points = list(self._probe(name))
            yield {
                "threshold": name,
                "in_use": in_use,
                "measured": crossing(points),
                "points": points,
            }

    def _probe(self, name: str) -> Iterator[tuple[float, float, float]]:
        """(load, seconds of the first kernel, seconds of the second), in training."""
        cell, hidden, precision = PROBES[name]
        first, _, second = name.partition(",")[0].split()
        form, steps = ("packed", 16) if "ragged" in name else ("dense", 128 if first == "A" else 16)
        for batch in (1, 2) if self.rehearsal else (1, 16, 64, 128, 256, 512, 1024, 2048):
            problem = self.problem(Case(cell, 32, hidden, 1, False, batch, steps, form), precision)
            seconds = {}
            for family in sorted({first, second} - {"cuDNN"}):
                with cuda_plan.forced(family):
                    times = self.race(problem, torch_peers(problem)[:1], True).seconds
                seconds[family] = times.pop(OURS)
                (seconds["cuDNN"],) = times.values()
            limits = cuda_backend.limits_of(problem.input.device)
            load = cuda_plan.load(cuda_backend.shape_of(_call(problem)), limits)
            yield load, seconds[first], seconds[second]


def _call(problem: Problem) -> Call:
    lengths = None if problem.case.form == "dense" else problem.lengths
    return problem.layer.describe_call(problem.input, None, lengths)


def _kernel(problem: Problem) -> str:
    call = _call(problem)
    if problem.case.form != "lengths" and cuda_backend.prefers_cudnn(call):
        return "cuDNN"
    return cuda_backend.plan_for(call).family


def crossing(points: list[tuple[float, float, float]]) -> int | None:
    """The load from which the second kernel always won. None if it lost at the highest."""
    lost = [index for index, (_, first, second) in enumerate(points) if first <= second]
    if not lost:
        return 0
    if lost[-1] == len(points) - 1:
        return None
    return round(math.sqrt(points[lost[-1]][0] * points[lost[-1] + 1][0]))


def measure(stage: str, path: Path, rehearsal: bool) -> bool:
    """Whether every race ran. The file is written after each, so a cut-off run keeps its rows."""
    track, machine = Track(rehearsal), "A REHEARSAL on the CPU: these are not measurements"
    if not rehearsal:
        if obstacle := cuda_backend.unusable(torch.device("cuda", torch.cuda.current_device())):
            sys.exit(obstacle)
        machine = (
            f"{torch.cuda.get_device_name()}, torch {torch.__version__}, "
            f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
        )
    stages = {
        "race": track.rows(product(PAPERS + SWEEP, PRECISIONS)),
        "compiled": track.rows(COMPILED, compiled_peers),
        "thresholds": track.thresholds(),
    }
    rows = []
    with import_module("cuda_host").emulating() if rehearsal else nullcontext():
        for row in stages[stage]:
            rows.append(row)
            path.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1))
    return not any("error" in row for row in rows)


def print_table(folder: Path) -> None:
    paths = [folder / f"{stage}.json" for stage in ("race", "compiled", "thresholds")]
    files = [json.loads(path.read_text()) for path in paths if path.exists()]
    print(*dict.fromkeys(file["machine"] for file in files), sep="\n")
    rows = [row for file in files for row in file["rows"]]
    for row in rows:
        if "threshold" in row:
            measured = "never" if row["measured"] is None else row["measured"]
            print(f"{row['threshold']:34} in use {row['in_use']:8}, measured {measured:>8}")
        elif "error" in row:
            print(f"FAILED {Case(**row['case'])}, {row['precision']}: {row['error'][:100]}")
    # A race against compiled peers has the others too, and replaces the earlier one.
    races = {(Case(**r["case"]), r["precision"], r["training"]): r for r in rows if "speedup" in r}
    if races:
        _print_races(races)


def _print_races(races: dict[tuple[Case, str, bool], Row]) -> None:
    print(f"\n{'training, float32':41}{'kernel':>7}{'ms':>9}{'ratio':>8}  fastest peer")
    for case in PAPERS:
        if row := races.get((case, "float32", True)):
            figures = f"{row['seconds'][OURS] * 1e3:9.3f}{row['speedup']:7.1f}x"
            print(f"{case!s:41}{row['kernel']:>7}{figures}  {row['peer']}")
    print(f"\n{'':16}{'precision':10}{'target':>7}{'met':>9}{'least':>7}{'median':>7}  on cuDNN")
    for (name, (target, includes)), precision in product(TARGETS.items(), PRECISIONS):
        group = [row for key, row in races.items() if includes(key[0]) and key[1] == precision]
        if not group:
            continue
        ratios = [row["speedup"] for row in group]
        # A call that was handed to cuDNN is never a win.
        handed = [row["kernel"] == "cuDNN" for row in group]
        met = sum(
            r >= target and not (h and target > 1) for r, h in zip(ratios, handed, strict=True)
        )
        print(
            f"{name:16}{precision:10}{target:7}{f'{met}/{len(group)}':>9}"
            f"{min(ratios):7.2f}{statistics.median(ratios):7.2f}{sum(handed):10}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["race", "thresholds", "compiled", "table"])
    parser.add_argument("--out", type=Path, required=True, help="the folder of the JSON files")
    parser.add_argument("--rehearse", action="store_true", help="needs tests/ on PYTHONPATH")
    options = parser.parse_args()
    if options.stage == "table":
        print_table(options.out)
    elif not measure(options.stage, options.out / f"{options.stage}.json", options.rehearse):
        sys.exit(1)


if __name__ == "__main__":
    main()
