"""Train a tagger of opinion expressions, or of any other spans.

DATA is CoNLL columns, JSON with character offsets, Label Studio's or brat's files, SemEval's XML or
JSON, ASTE triplets or the MPQA folder. Where it links its spans, the links are learned too.

examples:
  pyopinion train spans train.conll --out tagger.model
  pyopinion train spans export.jsonl --dev dev.jsonl --vectors cc.en.300.vec.gz --out tagger.model
  pyopinion train spans mpqa/ --fold 0 --vectors vectors.bin --recipe paper --out paper.model
"""

import argparse
from typing import Any

from pyopinion.cli.arguments import add_encoding, add_run, given

_OPTIONS: dict[str, dict[str, Any]] = {
    "dev": {"metavar": "FILE", "help": "chooses the best epoch (default: a tenth of DATA)"},
    "vectors": {"metavar": "FILE", "help": "word vectors: word2vec, GloVe or fastText .vec"},
    "max_vectors": {
        "metavar": "N",
        "type": int,
        "help": "keep the file's first N words, and those of DATA (default: 1,000,000)",
    },
    "encoder": {"metavar": "NAME", "help": "add frozen features from a Hugging Face encoder"},
    "recipe": {"choices": ("default", "paper"), "help": "paper: Irsoy and Cardie's network"},
    "epochs": {"metavar": "N", "type": int, "help": "passes over the data"},
    "cell": {"choices": ("relu", "tanh", "gated", "lstm", "gru"), "help": "the recurrent cell"},
    "layers": {"metavar": "N", "type": int, "help": "the network's depth"},
    "hidden": {"metavar": "N", "type": int, "help": "units in each layer and direction"},
    "members": {"metavar": "N", "type": int, "help": "networks in the ensemble; 1 is fastest"},
    "bidirectional": {"action": argparse.BooleanOptionalAction, "help": "read both ways (default)"},
    "dropout": {"metavar": "P", "type": float, "help": "the share of units dropped in training"},
    "rate": {"metavar": "R", "type": float, "help": "the learning rate"},
}


def add_training(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="the labelled corpus")
    for name, option in _OPTIONS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", **option)
    add_encoding(parser)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training(parser)
    parser.add_argument("--fold", metavar="K", type=int, help="of an MPQA folder: 0 to 9")
    add_run(parser)


def run(args: argparse.Namespace) -> None:
    from pyopinion.spans import train

    train(**given(args))
