"""Options that several commands share."""

import argparse
import io
import json
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from pyopinion.errors import InputError
from pyopinion.io.atomic import text_file
from pyopinion.io.files import STDIN

if TYPE_CHECKING:
    from pyopinion.model import Model
    from pyopinion.output.renderer import Result


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda, cuda:1... (default: the GPU if there is one)"
    )


def add_loading(parser: argparse.ArgumentParser) -> None:
    """The options that `model_from` reads, beside `model`."""
    add_device(parser)
    parser.add_argument(
        "--precision",
        choices=("float32", "bfloat16", "int8"),
        default="float32",
        help="of recurrent layers and any pretrained encoder: lower is faster (default: float32)",
    )


def model_from(args: argparse.Namespace) -> "Model[Any]":
    from pyopinion.model import load

    return load(args.model, args.device, precision=args.precision)


def add_columns(parser: argparse.ArgumentParser, *, label: bool = True) -> None:
    for role in ("text", "label") if label else ("text",):
        parser.add_argument(
            f"--{role}", metavar="COLUMN", help=f"a table's {role} column (default: found by name)"
        )


def add_encoding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--encoding",
        metavar="NAME",
        help="of the text files, such as cp1252 (default: UTF-8, or UTF-16 with its mark)",
    )


def output_format(out: str | None, given: str | None, formats: Sequence[str]) -> str:
    """The one given, or else that of `out`'s name, text on a terminal and the first elsewhere."""
    if given is not None:
        return given
    if out is None:
        return "text" if sys.stdout.isatty() else formats[0]
    by_suffix = {".txt" if name == "text" else f".{name}": name for name in formats}
    by_suffix |= {".text": "text"}
    if (suffix := Path(out).suffix.lower()) not in by_suffix:
        raise InputError(f"end the name in {', '.join(by_suffix)}, or give --format", out)
    return by_suffix[suffix]


@contextmanager
def destination(out: str | None, form: str, inputs: Iterable[str]) -> Iterator[TextIO]:
    """Standard output, or a file that is replaced at the end. Neither may be one of `inputs`."""
    for source in inputs:
        with suppress(OSError):  # one of the two is not there
            read = os.stat(sys.stdin.fileno() if source == STDIN else source)  # noqa: PTH116
            written = os.stat(sys.stdout.fileno() if out is None else out)  # noqa: PTH116
            if stat.S_ISREG(read.st_mode) and os.path.samestat(read, written):
                raise InputError("the output would overwrite an input: choose another name", out)
    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        yield sys.stdout
        return
    with text_file(out, form) as file:
        yield file


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def print_scores(scores: "Result", args: argparse.Namespace) -> None:
    from pyopinion.output.terminal import printable

    print(json.dumps(scores.to_json()) if args.json else printable(str(scores)))


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="MODEL", required=True, help="the model file to write")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="(default: 0)")
    parser.add_argument("--resume", action="store_true", help="continue an interrupted run")
    parser.add_argument("--plot", metavar="FILE", help="draw the curves as .png, .svg or .pdf")
    parser.add_argument("--quiet", action="store_true", help="report nothing but errors")
    add_device(parser)


def given(args: argparse.Namespace, *left_out: str) -> dict[str, Any]:
    """The options that have values. They are named as the keywords of the command's function."""
    others = {"run", "version", *left_out}
    return {k: value for k, value in vars(args).items() if k not in others and value is not None}
