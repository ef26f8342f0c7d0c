"""Cross-validate a tagger, or compare two such runs with the paired t-test.

An MPQA folder has its own ten folds. Any other corpus is split by document. The file named by
--out gains each fold as it finishes, so the same command continues an interrupted run.

examples:
  pyopinion crossval spans mpqa/ --vectors vectors.bin --out default.json
  pyopinion crossval spans mpqa/ --vectors vectors.bin --recipe paper --out paper.json
  pyopinion crossval spans reviews.conll --folds 5 --out five.json
  pyopinion crossval compare paper.json default.json
"""

import argparse
from functools import partial

from pyopinion.cli.arguments import add_device, add_json, given, print_scores
from pyopinion.cli.train_spans import add_training


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    add = partial(actions.add_parser, description=__doc__, formatter_class=parser.formatter_class)
    spans = add("spans", help="train and test on each fold")
    compare = add("compare", help="compare two runs")
    add_training(spans)
    spans.add_argument("--folds", metavar="K", type=int, default=10, help="(default: 10)")
    spans.add_argument("--only", metavar="K", type=int, nargs="+", help="run just these, from 0")
    spans.add_argument("--out", metavar="FILE", help="JSON results, kept up to date and resumed")
    spans.add_argument("--seed", metavar="N", type=int, default=0, help="(default: 0)")
    spans.add_argument("--quiet", action="store_true", help="report only the scores and errors")
    add_device(spans)
    add_json(spans)
    compare.add_argument("runs", metavar="RESULTS", nargs=2, help="two files that --out wrote")
    add_json(compare)


def run(args: argparse.Namespace) -> None:
    from pyopinion.spans import compare, cross_validate

    if args.action == "compare":
        print_scores(compare(*args.runs), args)
    else:
        print_scores(cross_validate(**given(args, "action", "json")), args)
