"""Score a model on labelled data, in any format that its task trains on.

examples:
  pyopinion evaluate stars.model held-out.csv
  pyopinion evaluate stars.model held-out.xlsx --text Comment --label Stars --json
  pyopinion evaluate opinions.model mpqa/ --fold 0
"""

import argparse
import inspect

from pyopinion.cli import arguments
from pyopinion.errors import InputError

_SELECTORS = ("fold", "split", "text", "label")  # each task's `evaluate` takes some of them


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--fold", metavar="K", type=int, help="the fold of an MPQA folder, 0 to 9")
    parser.add_argument(
        "--split", choices=("train", "dev", "test"), help="the part of that fold (default: test)"
    )
    arguments.add_columns(parser)
    arguments.add_json(parser)
    arguments.add_device(parser)


def run(args: argparse.Namespace) -> None:
    from pyopinion.model import load

    model = load(args.model, args.device)
    options = {name: value for name in _SELECTORS if (value := getattr(args, name)) is not None}
    if foreign := options.keys() - inspect.signature(model.evaluate).parameters.keys():
        raise InputError(f"--{min(foreign)} does not apply to a {model.task} model")
    arguments.print_scores(model.evaluate(args.data, **options), args)
