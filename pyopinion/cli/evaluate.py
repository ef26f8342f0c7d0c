"""Score a model on labelled data, in any format that its task trains on.

examples:
  pyopinion evaluate stars.model held-out.csv
  pyopinion evaluate stars.model held-out.xlsx --text Comment --label Stars --json
  pyopinion evaluate opinions.model mpqa/ --fold 0
  pyopinion evaluate stars.model held-out.csv --errors mistakes.html
"""

import argparse
import inspect
from pathlib import Path

from pyopinion.cli import arguments
from pyopinion.cli.predict import FORMATS
from pyopinion.errors import InputError
from pyopinion.io.files import STDIN

_SELECTORS = ("fold", "split", "text", "label", "encoding")  # each task takes some of them


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--fold", metavar="K", type=int, help="the fold of an MPQA folder, 0 to 9")
    parser.add_argument(
        "--split", choices=("train", "dev", "test"), help="the part of that fold (default: test)"
    )
    arguments.add_columns(parser)
    arguments.add_encoding(parser)
    arguments.add_json(parser)
    parser.add_argument("--errors", metavar="FILE", help="write the mistakes here, worst first")
    parser.add_argument("--format", choices=FORMATS, help="of --errors (default: by its name)")
    arguments.add_loading(parser)


def run(args: argparse.Namespace) -> None:
    from pyopinion.output.formats import write_records

    model = arguments.model_from(args)
    options = {name: value for name in _SELECTORS if (value := getattr(args, name)) is not None}
    if foreign := options.keys() - inspect.signature(model.evaluate).parameters.keys():
        raise InputError(f"--{min(foreign)} does not apply to a {model.task} model")
    if args.errors is None:
        scores = model.evaluate(args.data, **options)
    else:
        if args.data == STDIN or Path(args.data).is_fifo():
            raise InputError("--errors reads the data twice, so it cannot be a pipe", args.data)
        form = arguments.output_format(args.errors, args.format, FORMATS)
        with arguments.destination(args.errors, form, [args.data, args.model]) as out:
            scores = model.evaluate(args.data, **options)
            records, renderer = model.mistakes(args.data, **options), model.renderer(True)
            name, columns = f"the mistakes on {Path(args.data).name}", renderer.gold_columns()
            write_records(records, renderer, out, form, name, ["row", "text", *columns])
    arguments.print_scores(scores, args)
