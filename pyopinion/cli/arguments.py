"""Options that several commands share."""

import argparse
import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyopinion.output.renderer import Result
    from pyopinion.training.run import Run


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda, cuda:1... (default: the GPU if there is one)"
    )


def add_columns(parser: argparse.ArgumentParser, *, label: bool = True) -> None:
    for role in ("text", "label") if label else ("text",):
        parser.add_argument(
            f"--{role}", metavar="COLUMN", help=f"a table's {role} column (default: found by name)"
        )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def print_scores(scores: "Result", args: argparse.Namespace) -> None:
    from pyopinion.output.terminal import printable

    print(json.dumps(scores.to_json()) if args.json else printable(str(scores)))


def add_run(parser: argparse.ArgumentParser) -> None:
    """The options that `run_from` reads."""
    parser.add_argument("--out", metavar="MODEL", required=True, help="the model file to write")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="(default: 0)")
    parser.add_argument("--resume", action="store_true", help="continue an interrupted run")
    parser.add_argument("--plot", metavar="FILE", help="draw the curves as .png, .svg or .pdf")
    parser.add_argument("--quiet", action="store_true", help="report nothing but errors")
    add_device(parser)


def run_from(args: argparse.Namespace) -> "Run":
    from pyopinion.training.run import Run

    return Run(args.out, args.seed, args.device, args.resume, args.plot, args.quiet)
