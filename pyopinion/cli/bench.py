"""Time the layers beside torch's, after checking that both give the same answer.

examples:
  pyopinion bench
  pyopinion bench --quick --threads 1
"""

import argparse

from pyopinion.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quick", action="store_true", help="only the two papers' layers")
    parser.add_argument("--threads", type=int, help="CPU threads for both sides (default: torch's)")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: the GPU, if any")


def run(args: argparse.Namespace) -> int:
    import torch

    from pyopinion.diagnostics.cases import CASES, QUICK_CASES
    from pyopinion.diagnostics.report import print_bench

    if args.threads is not None:
        if args.threads < 1:
            raise InputError(f"--threads must be at least 1, but is {args.threads}")
        torch.set_num_threads(args.threads)
    if args.device == "cuda" and not torch.cuda.is_available():
        raise InputError("--device cuda was given, but torch sees no GPU")
    device = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    return 0 if print_bench(QUICK_CASES if args.quick else CASES, device) else 1
