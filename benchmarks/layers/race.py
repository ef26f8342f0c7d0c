"""Races the layers against every CPU peer, and writes the figures as JSON.

python benchmarks/layers/race.py --threads 2 --json table.json     the fixed cases
python benchmarks/layers/race.py --fresh 50                        shapes drawn for this run
"""

import argparse
import json
import random
import statistics
from pathlib import Path
from typing import Any

import torch
from runtimes import runtime_peers

from pyopinion.diagnostics.cases import CASES, Case, fresh_cases, make_problem
from pyopinion.diagnostics.contenders import OURS, ours, torch_peers
from pyopinion.diagnostics.race import peak_flops, race
from pyopinion.diagnostics.report import format_race
from pyopinion.nn.extension import native


def measure_case(case: Case, peak: float, args: argparse.Namespace) -> list[dict[str, Any]]:
    problem = make_problem(case)
    in_torch = torch_peers(problem)
    rows = []
    for training in (True, False):
        contenders = [ours(problem), *in_torch, *([] if training else runtime_peers(problem))]
        result = race(problem, contenders, training, args.seconds, args.rounds)
        best_torch = min(
            (entry.name for entry in in_torch if entry.name in result.seconds),
            key=result.seconds.get,
        )
        flops = case.operations(training) / result.seconds[OURS]
        rows.append(
            {
                "case": str(case),
                "mode": "training" if training else "inference",
                "seconds": result.seconds,
                "wrong_answer": result.wrong,
                "best_peer": result.best_peer,
                "speedup": result.speedup,
                "speedup_over_torch": result.seconds[best_torch] / result.seconds[OURS],
                "gflops": flops / 1e9,
                "share_of_peak": flops / peak,
            }
        )
        print(f"{format_race(result):104}{flops / peak:4.0%} of peak", flush=True)
    return rows


def summarise(rows: list[dict[str, Any]]) -> None:
    for mode in ("training", "inference"):
        chosen = [row for row in rows if row["mode"] == mode]
        mean = statistics.geometric_mean(row["speedup"] for row in chosen)
        print(f"\n{mode}: geometric mean {mean:.2f}x the fastest peer")
        for key, peer in (("speedup", "any peer"), ("speedup_over_torch", "torch")):
            worst = sorted(chosen, key=lambda row: row[key])[:3]
            print(
                f"  worst against {peer}: "
                + "; ".join(f"{row['case']} {row[key]:.2f}x" for row in worst)
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--fresh", type=int, metavar="N", help="N random shapes, not the fixed ones"
    )
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="to redraw a run")
    parser.add_argument(
        "--seconds", type=float, default=0.3, help="for each contender in each race"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    peak = peak_flops()
    run = {
        "torch": torch.__version__,
        "instruction_set": native.instruction_set(),
        "threads": args.threads,
        "peak_gflops": peak / 1e9,
    }
    if args.fresh:
        run["seed"] = args.seed
    print(run)
    cases = fresh_cases(args.fresh, args.seed) if args.fresh else CASES
    rows = [row for case in cases for row in measure_case(case, peak, args)]
    summarise(rows)
    if args.json:
        args.json.write_text(json.dumps({**run, "rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()
