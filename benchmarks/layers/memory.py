"""Compares the memory of a call with that of torch's lightest form, on the same input and output.

python benchmarks/layers/memory.py                 the fixed cases
python benchmarks/layers/memory.py --fresh 50      shapes drawn for this run
"""

import argparse
import multiprocessing
import os
import random
import re
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from pyopinion.diagnostics.cases import CASES, Case, Problem, fresh_cases, make_problem
from pyopinion.diagnostics.contenders import OURS, Contender, on_padded, ours, torch_peers
from pyopinion.nn.conversion import torch_twin

PACKED = "torch.nn packed"


def repacking(problem: Problem) -> Contender:
    """What torch needs in place of `lengths=`: it packs the input and pads the output again."""
    twin = torch_twin(problem.layer)

    def run(input: torch.Tensor) -> torch.Tensor:
        packed = pack_padded_sequence(input, problem.lengths, enforce_sorted=False)
        return pad_packed_sequence(twin(packed)[0])[0]

    return on_padded(PACKED, run, twin, problem)


def peak_bytes(case: Case, name: str, training: bool, threads: int) -> int:
    """The rise in resident memory during one contender's call, on Linux with glibc."""
    torch.set_num_threads(threads)
    problem = make_problem(case)
    (contender,) = (entry for entry in (ours(problem), *torch_peers(problem)) if entry.name == name)
    if case.form == "lengths" and name == PACKED:
        contender = repacking(problem)
    call = contender.train if training else contender.infer

    def status(field: str) -> int:
        return (
            int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
        )

    def measure() -> int:
        torch.ones(1 << 16).sum()  # starts this thread's OpenMP team
        Path("/proc/self/clear_refs").write_text("5")
        before = status("VmRSS")
        _held = call()
        return status("VmHWM") - before

    call()
    with ThreadPoolExecutor(1) as pool:  # a new thread, so that what ours keeps for reuse counts
        return pool.submit(measure).result()


def memory_meter() -> ProcessPoolExecutor:
    """A process whose allocator hands freed memory straight back, and so hides nothing."""
    os.environ.update(
        MALLOC_MMAP_THRESHOLD_="4096", MALLOC_TRIM_THRESHOLD_="0", MKL_DISABLE_FAST_MM="1"
    )
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--fresh", type=int, metavar="N", help="N random shapes")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="to redraw a run")
    args = parser.parse_args()
    with memory_meter() as meter:
        for case in fresh_cases(args.fresh, args.seed) if args.fresh else CASES:
            names = [OURS, *(peer.name for peer in torch_peers(make_problem(case)))]
            for mode in ("training", "inference"):
                own, *others = (
                    meter.submit(peak_bytes, case, name, mode == "training", args.threads).result()
                    / 1e6
                    for name in names
                )
                verdict = "more" if own > min(others) else ""
                print(
                    f"{case!s:52}{mode:10}{own:8.2f} MB to torch's {min(others):8.2f} {verdict}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
