"""Tag or rate texts: one a line, or one for each row of a table.

Every text gets one result, in order. A table is CSV, TSV, JSON lines, Parquet or Excel.

examples:
  echo "The staff could not have been kinder." | pyopinion predict my.model
  pyopinion predict my.model reviews.xlsx --out rated.csv
  pyopinion predict my.model reviews.csv --text Comment --out report.html
  pyopinion predict my.model dump.jsonl.gz > predictions.jsonl
"""

import argparse
import warnings

from pyopinion.cli import arguments

FORMATS = ("jsonl", "json", "csv", "conll", "semeval", "text", "html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("file", metavar="FILE", nargs="?", default="-", help="(default: stdin)")
    parser.add_argument("--out", metavar="FILE", help="write here, in the format its name suggests")
    parser.add_argument(
        "--format", choices=FORMATS, help="(default: text on a terminal, jsonl elsewhere)"
    )
    parser.add_argument(
        "--explain", action="store_true", help="show which sentences pushed a rating up or down"
    )
    arguments.add_columns(parser, label=False)
    arguments.add_encoding(parser)
    arguments.add_loading(parser)


def run(args: argparse.Namespace) -> None:
    from pyopinion.cli.streaming import write_predictions
    from pyopinion.io.tables import open_table

    form = arguments.output_format(args.out, args.format, FORMATS)
    # CSV's header needs every key of a JSON input, but a pipe's writer may be awaiting answers.
    keys_until = "wanted" if form != "csv" else "pause" if args.out is None else "end"
    with arguments.destination(args.out, form, [args.file, args.model]) as out:
        model = arguments.model_from(args)
        options = {"or_lines": True, "encoding": args.encoding, "keys_until": keys_until}
        with open_table(args.file, {"text": args.text}, **options) as table:
            write_predictions(model, table, out, form, args.explain)
    if form == "csv" and table.late_keys:
        cause = "came after the header was written: with --out they would have columns"
        warnings.warn(f"the keys {sorted(table.late_keys)[:20]} {cause}", stacklevel=1)
