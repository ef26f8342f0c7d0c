"""The timing stages of gpu.sh. Times are wall time through the module, in seconds a call."""

import argparse
import json
import os
import platform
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
from pyopinion.diagnostics.race import allowing_tf32, race
from pyopinion.diagnostics.report import call_of, runs_on_our_kernels
from pyopinion.nn.backends import cuda
from pyopinion.nn.backends.cuda.plan import plan_for
from pyopinion.nn.backends.cuda.shapes import CUDNN
from pyopinion.nn.extension import native

Row = dict[str, Any]
MorePeers = Callable[[Problem], list[Contender]]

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

THREADS = (1, 2, 4, 8, 16)
STAGES = ("race", "compiled", "threads")

TARGETS: dict[str, tuple[float, Callable[[Case], bool]]] = {
    "papers, ragged": (5, lambda case: case in PAPERS and case.cell != "gated"),
    "dense to 128": (2, lambda c: c.form == "dense" and c.hidden <= 128 and c.cell != "gated"),
    "dense to 512": (
        2,
        lambda c: c.form == "dense" and 128 < c.hidden <= 512 and c.cell != "gated",
    ),
    "gated": (10, lambda case: case.cell == "gated"),
    "everything": (0.95, lambda case: True),
}


class Track:
    """Runs races on the GPU or, for a rehearsal, tiny ones on the CPU."""

    def __init__(self, rehearsal: bool) -> None:
        self.rehearsal = rehearsal

    def problem(self, case: Case, dtype: torch.dtype, device: str) -> Problem:
        if self.rehearsal:
            case = replace(case, features=4, hidden=6, batch=min(case.batch, 2), steps=2)
        return make_problem(case, device, dtype)

    def row(
        self, case: Case, precision: str, training: bool, device: str, more_peers: MorePeers
    ) -> Row:
        row = {"case": asdict(case), "precision": precision, "training": training}
        dtype, products, cudnn = PRECISIONS[precision]
        seconds, rounds = (0.0, 1) if self.rehearsal else (0.04, 5)
        try:
            with allowing_tf32(products, cudnn):
                problem = self.problem(case, dtype, device)
                contenders = [ours(problem), *torch_peers(problem), *more_peers(problem)]
                result = race(problem, contenders, training, seconds, rounds)
                kernel = _kernel(problem) if device == "cuda" else "CPU"
        except Exception as error:
            traceback.print_exc()
            return row | {"error": repr(error)}
        figures = {"kernel": kernel, "seconds": result.seconds, "wrong": result.wrong}
        return row | figures | {"peer": result.best_peer, "speedup": result.speedup}

    def rows(
        self,
        entries: Iterable[tuple[Case, str]],
        more_peers: MorePeers = lambda _: [],
        device: str = "cuda",
    ) -> Iterator[Row]:
        for (case, precision), training in product(entries, (True, False)):
            yield self.row(case, precision, training, device, more_peers)

    def threads(self) -> Iterator[Row]:
        """The CPU engine beside torch, on as many threads as there are cores for."""
        for count in THREADS:
            if self.rehearsal or count <= len(os.sched_getaffinity(0)):
                torch.set_num_threads(count)
                for row in self.rows(product(CASES, ["float32"]), device="cpu"):
                    yield row | {"threads": count}


def _kernel(problem: Problem) -> str:
    call = call_of(problem)
    return plan_for(call, call.batch()).kind if runs_on_our_kernels(problem) else CUDNN


def measure(stage: str, path: Path, rehearsal: bool) -> bool:
    """Whether every race ran. The file is written after each, so a cut-off run keeps its rows."""
    track, machine = Track(rehearsal), "A REHEARSAL on the CPU: these are not measurements"
    on_gpu = stage != "threads"
    if not rehearsal:
        machine = _gpu() if on_gpu else f"{platform.machine()} CPU, {native.instruction_set()}"
    stages = {
        "race": track.rows(product(PAPERS + SWEEP, PRECISIONS)),
        "compiled": track.rows(COMPILED, compiled_peers),
        "threads": track.threads(),
    }
    rows = []
    with import_module("gpu_owner").on_the_harness() if rehearsal and on_gpu else nullcontext():
        for row in stages[stage]:
            rows.append(row)
            path.write_text(json.dumps({"machine": machine, "rows": rows}, indent=1))
    return not any("error" in row for row in rows)


def _gpu() -> str:
    if obstacle := cuda.unusable(torch.device("cuda", torch.cuda.current_device())):
        sys.exit(obstacle)
    versions = f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
    return f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {versions}"


def print_table(folder: Path) -> None:
    paths = [folder / f"{stage}.json" for stage in STAGES]
    files = [json.loads(path.read_text()) for path in paths if path.exists()]
    print(*dict.fromkeys(file["machine"] for file in files), sep="\n")
    rows = [row for file in files for row in file["rows"]]
    for row in rows:
        if "error" in row:
            print(f"FAILED {Case(**row['case'])}, {row['precision']}: {row['error'][:100]}")
    timed = [row for row in rows if "speedup" in row]
    # A race against compiled peers has the others too, and replaces the earlier one.
    races = {
        (Case(**r["case"]), r["precision"], r["training"]): r for r in timed if "threads" not in r
    }
    if races:
        _print_races(races)
    _print_threads([row for row in timed if "threads" in row])


def _print_threads(rows: list[Row]) -> None:
    lines: dict[str, str] = {}
    for row in rows:
        name = f"{Case(**row['case'])!s:41} {'training' if row['training'] else 'inference':10}"
        lines[name] = lines.get(name, name) + f"{row['speedup']:7.1f}"
    if lines:
        counts = "".join(f"{count:7}" for count in sorted({row["threads"] for row in rows}))
        print(
            f"\n{'CPU: times as fast as torch, by threads':52}{counts}", *lines.values(), sep="\n"
        )


def _print_races(races: dict[tuple[Case, str, bool], Row]) -> None:
    print(f"\n{'training, float32':41}{'kernel':>22}{'ms':>9}{'ratio':>8}  fastest peer")
    for case in PAPERS:
        if row := races.get((case, "float32", True)):
            figures = f"{row['seconds'][OURS] * 1e3:9.3f}{row['speedup']:7.1f}x"
            print(f"{case!s:41}{row['kernel']:>22}{figures}  {row['peer']}")
    print(f"\n{'':16}{'precision':10}{'target':>7}{'met':>9}{'least':>7}{'median':>7}  on cuDNN")
    for (name, (target, includes)), precision in product(TARGETS.items(), PRECISIONS):
        group = [row for key, row in races.items() if includes(key[0]) and key[1] == precision]
        if not group or (name == "dense to 512" and precision != "bf16"):  # an aim for 16 bits
            continue
        ratios = [row["speedup"] for row in group]
        # A call that was handed to cuDNN is never a win.
        handed = [row["kernel"] == CUDNN for row in group]
        met = sum(
            r >= target and not (h and target > 1) for r, h in zip(ratios, handed, strict=True)
        )
        print(
            f"{name:16}{precision:10}{target:7}{f'{met}/{len(group)}':>9}"
            f"{min(ratios):7.2f}{statistics.median(ratios):7.2f}{sum(handed):10}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=[*STAGES, "table"])
    parser.add_argument("--out", type=Path, required=True, help="the folder of the JSON files")
    parser.add_argument("--rehearse", action="store_true", help="needs tests/ on PYTHONPATH")
    options = parser.parse_args()
    if options.stage == "table":
        print_table(options.out)
    elif not measure(options.stage, options.out / f"{options.stage}.json", options.rehearse):
        sys.exit(1)


if __name__ == "__main__":
    main()
