"""Train a classifier of review ratings.

DATA is a table (CSV, TSV, JSON lines, Parquet or .xlsx), fastText's __label__ lines, Tang, Qin
and Liu's <sssss> format, or a folder with a folder for each class. Labels are numbers or names.

examples:
  pyopinion train ratings reviews.csv --out stars.model
  pyopinion train ratings dump.jsonl.gz --text body --label score --out stars.model
  pyopinion train ratings few.csv --encoder FacebookAI/roberta-base --out stars.model
  pyopinion train ratings train.csv --dev dev.csv --recipe paper --encoder lstm --out lstm.model
"""

import argparse

from pyopinion.cli.arguments import add_columns, add_encoding, add_run, given


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="labelled reviews")
    add_run(parser)
    parser.add_argument(
        "--dev",
        metavar="FILE",
        help="(default: a tenth of DATA, or cross-validation if it is small)",
    )
    add_columns(parser)
    add_encoding(parser)
    parser.add_argument(
        "--vectors", metavar="FILE", help="word vectors (default: learned from DATA)"
    )
    parser.add_argument("--recipe", default="default", metavar="NAME", help="default or paper")
    parser.add_argument(
        "--encoder",
        metavar="NAME",
        help="of sentences: conv, lstm, bilstm, or a pretrained Hugging Face model or folder",
    )
    parser.add_argument(
        "--precision",
        choices=("float32", "bfloat16"),
        default="float32",
        help="of a pretrained encoder: bfloat16 is faster (default: float32)",
    )
    parser.add_argument(
        "--composer",
        metavar="NAME",
        help="of documents: average, recurrent, recurrent-mean, bi-recurrent-mean, gated,"
        " gated-mean or bi-gated-mean (the default)",
    )
    parser.add_argument("--epochs", metavar="N", type=int, help="(default: by the size of DATA)")


def run(args: argparse.Namespace) -> None:
    from pyopinion.ratings import train

    train(**given(args))
