"""Score a model on labelled data, in any format that its task trains on.

examples:
  pyopinion evaluate stars.model held-out.csv
  pyopinion evaluate stars.model held-out.xlsx --text Comment --label Stars --json
  pyopinion evaluate opinions.model mpqa/ --fold 0
"""

import argparse

from pyopinion.cli import arguments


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
    from pyopinion.loading import load
    from pyopinion.model import Selection

    selection = Selection(args.fold, args.split, args.text, args.label)
    arguments.print_scores(load(args.model, args.device).evaluate_file(args.data, selection), args)
