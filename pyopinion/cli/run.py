"""Run a Python program with pyopinion's kernels behind torch's recurrent layers.

The program needs no change. When it ends, a few lines on stderr say what ran where.

examples:
  pyopinion run train.py --epochs 3
  pyopinion run -m package.module
"""

import argparse
import runpy
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyopinion.nn.patching import Sighting

_MOST_LINES = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT names a module")
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", metavar="ARGS", nargs=argparse.REMAINDER)


def run(args: argparse.Namespace) -> None:
    """The program's exit status and exceptions are its own."""
    if not (args.is_module or Path(args.script).exists()):
        sys.exit(f"pyopinion: {args.script}: no such file")
    from pyopinion.nn import patching

    calls: Counter[tuple[str, int, str | None]] = Counter()

    def count(sighting: "Sighting") -> None:
        calls[sighting.operator, sighting.w_hh.shape[-1], sighting.obstacle] += 1

    sys.argv = [args.script, *args.arguments]
    sys.path[0] = str(Path.cwd() if args.is_module else Path(args.script).resolve().parent)
    patching.patch_torch()
    try:
        with patching.watching(count):
            if args.is_module:
                runpy.run_module(args.script, run_name="__main__", alter_sys=True)
            else:
                runpy.run_path(args.script, run_name="__main__")
    finally:
        print(_summary(calls), file=sys.stderr)


def _summary(calls: Counter[tuple[str, int, str | None]]) -> str:
    if not calls:
        return "pyopinion: this process called none of torch's recurrent layers or cells"
    ours = sum(count for (_, _, obstacle), count in calls.items() if obstacle is None)
    lines = [f"pyopinion: {ours:,} of {calls.total():,} recurrent calls ran on its kernels"]
    for (operator, units, obstacle), count in calls.most_common(_MOST_LINES):
        name = operator.replace(".input", "").replace(".data", ", packed")
        where = "ours" if obstacle is None else f"torch's: {obstacle}"
        lines.append(f"{count:12,}  {name}, {units} units: {where}")
    return "\n".join(lines)
