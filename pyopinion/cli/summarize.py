"""List what people talk about, with counts of praise and complaint and typical quotes.

With a linked tagger, the aspects are the targets of its opinions. With a ratings model they are
found in English text, or named by --aspects in any language written with spaces.

examples:
  pyopinion summarize stars.model reviews.csv
  pyopinion summarize stars.model reviews.csv --by "Class Name" --out summary.html
  pyopinion summarize stars.model reviews.xlsx --aspects "fit,fabric,customer service" --json
"""

import argparse
from pathlib import Path

from pyopinion.cli import arguments
from pyopinion.io.files import STDIN

_FORMATS = ("text", "json", "csv", "html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("file", metavar="FILE", help="a table, or a text a line; - for stdin")
    parser.add_argument("--by", metavar="COLUMN", help="compare the groups that this column names")
    parser.add_argument("--aspects", metavar="A,B", help="the words to look for (default: found)")
    parser.add_argument("--top", metavar="N", type=int, default=20, help="aspects (default: 20)")
    parser.add_argument("--out", metavar="FILE", help="write here, in the format its name suggests")
    parser.add_argument("--format", choices=_FORMATS, help="(default: text)")
    parser.add_argument(
        "--json", dest="format", action="store_const", const="json", help="as --format json"
    )
    arguments.add_columns(parser, label=False)
    arguments.add_encoding(parser)
    arguments.add_loading(parser)


def run(args: argparse.Namespace) -> None:
    from pyopinion.summary import summarize
    from pyopinion.summary.render import write_summary

    form = arguments.output_format(args.out, args.format, _FORMATS)
    options = {name: getattr(args, name) for name in ("by", "aspects", "top", "text", "encoding")}
    with arguments.destination(args.out, form, [args.file, args.model]) as out:
        summary = summarize(arguments.model_from(args), args.file, quiet=False, **options)
        name = "standard input" if args.file == STDIN else Path(args.file).name
        write_summary(summary, out, form, name)
