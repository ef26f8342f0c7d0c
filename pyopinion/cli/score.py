"""Score any system's spans against gold spans: proportional, binary and exact.

The two files hold the same text, in any corpus format. They may split it differently.
Where both link their spans, whole opinions are scored too.

examples:
  pyopinion score gold.conll system.conll
  pyopinion predict tagger.model gold.jsonl > predicted.jsonl
  pyopinion score gold.jsonl predicted.jsonl --json
"""

import argparse

from pyopinion.cli.arguments import add_encoding, add_json, given, print_scores


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("gold", metavar="GOLD", help="a labelled corpus")
    parser.add_argument("predicted", metavar="PREDICTED", help="the system's output; - for stdin")
    parser.add_argument("--fold", metavar="K", type=int, help="where GOLD is an MPQA folder")
    parser.add_argument("--split", choices=("train", "dev", "test"), help="(default: test)")
    add_encoding(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    from pyopinion.spans import score

    print_scores(score(**given(args, "json")), args)
