"""Races frozen layers in each precision against every peer at that precision or better.

python benchmarks/layers/precisions.py --json dense.json     the fixed dense cases
python benchmarks/layers/precisions.py --fresh 30            dense shapes drawn for this run
python benchmarks/layers/precisions.py --training            bfloat16 training against torch's
"""

import argparse
import dataclasses
import json
import random
import statistics
from pathlib import Path
from typing import Any

import torch
from runtimes import runtime_peers

from pyopinion.diagnostics.cases import CASES, DENSE_CASES, Case, fresh_dense_cases, make_problem
from pyopinion.diagnostics.contenders import (
    OURS,
    Contender,
    frozen,
    narrow_torch_peers,
    ours,
    torch_peers,
)
from pyopinion.diagnostics.parity import relative_error
from pyopinion.diagnostics.race import race
from pyopinion.nn.extension import native
from pyopinion.nn.frozen import PRECISIONS

ERROR_TO_MATCH = "ONNX Runtime int8"


def measure_inference(case: Case, args: argparse.Namespace) -> list[dict[str, Any]]:
    problem = make_problem(case)
    own = [frozen(problem, precision) for precision in PRECISIONS]
    peers = [*torch_peers(problem), *narrow_torch_peers(problem)]
    peers += [peer for precision in PRECISIONS for peer in runtime_peers(problem, precision)]
    result = race(problem, [*own, *peers], False, args.seconds, args.rounds)
    exact = peers[0].to_padded(peers[0].infer())
    errors = {
        entry.name: relative_error(entry.to_padded(entry.infer()), exact)
        for entry in (*own, *peers)
    }
    rows = []
    for place, entry in enumerate(own):
        rivals = [
            peer.name
            for peer in peers
            if peer.precision in PRECISIONS[: place + 1] and peer.name in result.seconds
        ]
        names = [entry.name, *rivals]
        row = compare(case, entry.precision, {name: result.seconds[name] for name in names})
        rows.append({**row, "errors": {name: errors[name] for name in names}})
    rows[-1]["wrong_answer"] = result.wrong
    return rows


def measure_training(case: Case, args: argparse.Namespace) -> list[dict[str, Any]]:
    rows = []
    for mode, dtype in (("bfloat16 tensors", torch.bfloat16), ("autocast", torch.float32)):
        problem = make_problem(case, dtype=dtype)
        contenders = [ours(problem), *torch_peers(problem)]
        if mode == "autocast":
            contenders = [under_autocast(entry) for entry in contenders]
        result = race(problem, contenders, True, args.seconds, args.rounds)
        rows.append(compare(case, mode, result.seconds))
    return rows


def under_autocast(contender: Contender) -> Contender:
    forward = torch.autocast("cpu", torch.bfloat16)(contender.forward)
    return dataclasses.replace(contender, forward=forward, precision="bfloat16")


def compare(case: Case, mode: str, seconds: dict[str, float]) -> dict[str, Any]:
    own, *rivals = seconds
    best = min(rivals, key=seconds.get)
    speedup = seconds[best] / seconds[own]
    return {
        "case": str(case),
        "mode": mode,
        "seconds": seconds,
        "best_peer": best,
        "speedup": speedup,
    }


def format_row(row: dict[str, Any]) -> str:
    def timing(name: str) -> str:
        error = f" (error {row['errors'][name]:.1e})" if "errors" in row else ""
        return f"{row['seconds'][name] * 1e3:8.4g} ms{error}"

    own, best = next(iter(row["seconds"])), row["best_peer"]
    heading = f"{row['case']:36}{row['mode']:17}"
    return f"{heading}{timing(own)} {row['speedup']:5.2f}x {timing(best)} {best}"


def summarise(rows: list[dict[str, Any]]) -> None:
    for mode in dict.fromkeys(row["mode"] for row in rows):
        chosen = [row for row in rows if row["mode"] == mode]
        mean = statistics.geometric_mean(row["speedup"] for row in chosen)
        worst = sorted(chosen, key=lambda row: row["speedup"])[:3]
        cases = "; ".join(f"{row['case']} {row['speedup']:.2f}x" for row in worst)
        print(f"{mode}: geometric mean {mean:.2f}x the fastest peer; worst {cases}")
    errors = [row["errors"] for row in rows if ERROR_TO_MATCH in row.get("errors", ())]
    if ratios := [error[f"{OURS} int8"] / error[ERROR_TO_MATCH] for error in errors]:
        print(
            f"int8 error over {ERROR_TO_MATCH}'s: geometric mean"
            f" {statistics.geometric_mean(ratios):.2f}, largest {max(ratios):.2f},"
            f" above 1 in {sum(ratio > 1 for ratio in ratios)} of {len(ratios)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--fresh", type=int, metavar="N", help="N random dense shapes")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="to redraw a run")
    parser.add_argument("--ragged", action="store_true", help="the fixed cases of race.py")
    parser.add_argument("--training", action="store_true")
    parser.add_argument("--seconds", type=float, default=0.2, help="for each contender")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    run = {
        "torch": torch.__version__,
        "products": native.products(),
        "threads": args.threads,
        "seed": args.seed if args.fresh else None,
    }
    print(run)
    fixed = CASES if args.ragged else DENSE_CASES
    rows = []
    for case in fresh_dense_cases(args.fresh, args.seed) if args.fresh else fixed:
        for row in (measure_training if args.training else measure_inference)(case, args):
            print(format_row(row), flush=True)
            rows.append(row)
    summarise(rows)
    if args.json:
        args.json.write_text(json.dumps({**run, "rows": rows}, indent=1) + "\n")


if __name__ == "__main__":
    main()
