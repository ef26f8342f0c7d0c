"""Tag or rate texts: one a line, or one for each row of a table.

Every text gets one result, in order. A table is CSV, TSV, JSON lines, Parquet or Excel.

examples:
  echo "The staff could not have been kinder." | pyopinion predict my.model
  pyopinion predict my.model reviews.xlsx --out rated.csv
  pyopinion predict my.model reviews.csv --text Comment --out report.html
  pyopinion predict my.model dump.jsonl.gz > predictions.jsonl
"""

import argparse
import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from pyopinion.cli import arguments
from pyopinion.errors import InputError

_FORMATS = ("jsonl", "csv", "conll", "text", "html")
_SUFFIXES = {f".{name}": name for name in _FORMATS} | {".json": "jsonl", ".txt": "text"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help="(default: stdin)")
    parser.add_argument("--out", metavar="FILE", help="write here, in the format its name suggests")
    parser.add_argument(
        "--format", choices=_FORMATS, help="(default: text on a terminal, jsonl elsewhere)"
    )
    parser.add_argument(
        "--explain", action="store_true", help="show which sentences pushed a rating up or down"
    )
    arguments.add_columns(parser, label=False)
    arguments.add_device(parser)


def run(args: argparse.Namespace) -> None:
    from pyopinion.cli.streaming import write_predictions
    from pyopinion.io.tables import KEY_RECORDS, open_table
    from pyopinion.model import load

    form = _format(args)
    with _destination(args, form) as out:
        model = load(args.model, args.device)
        with open_table(args.file, {"text": args.text}, or_lines=True) as table:
            write_predictions(model, table, out, form, args.explain)
    if form == "csv" and table.late_keys:
        cause = f"have no column, since the first {KEY_RECORDS:,} records lack them"
        warnings.warn(f"the keys {sorted(table.late_keys)[:20]} {cause}", stacklevel=1)


def _format(args: argparse.Namespace) -> str:
    if args.format is not None:
        return str(args.format)
    if args.out is None:
        return "text" if sys.stdout.isatty() else "jsonl"
    if (suffix := Path(args.out).suffix.lower()) not in _SUFFIXES:
        raise InputError(f"end the name in {', '.join(_SUFFIXES)}, or give --format", args.out)
    return _SUFFIXES[suffix]


@contextmanager
def _destination(args: argparse.Namespace, form: str) -> Iterator[TextIO]:
    from pyopinion.io.atomic import replacing

    if args.out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        yield sys.stdout
        return
    if Path(args.out).resolve() in (Path(args.file).resolve(), Path(args.model).resolve()):
        raise InputError("the output would overwrite an input: choose another name", args.out)
    encoding = "utf-8-sig" if form == "csv" else "utf-8"  # Excel needs the mark
    with (
        replacing(args.out) as scratch,
        scratch.open("w", encoding=encoding, errors="backslashreplace", newline="") as out,
    ):
        yield out
