"""Opinion mining on fast recurrent layers.

examples:
  pyopinion demo
  pyopinion train ratings reviews.csv --out stars.model
  pyopinion evaluate stars.model held-out.csv
  echo "A dreadful, dreadful film." | pyopinion predict stars.model
"""

import argparse
import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from pyopinion.errors import InputError, TrainingError
from pyopinion.output.terminal import printable

# Each is a module here with `add_arguments(parser)` and `run(args)`. Its docstring is its help.
_COMMANDS = {
    "demo": "train both tasks on small samples and show the results",
    "train spans": "train a tagger of opinion expressions",
    "train ratings": "train a classifier of review ratings",
    "predict": "tag or rate texts with a model",
    "evaluate": "score a model on labelled data",
    "score": "score any system's spans against gold spans",
    "crossval": "cross-validate a tagger, or compare two such runs",
    "check": "show this install's kernels, and test them against the reference",
    "bench": "time the layers beside torch's",
}


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    """The parser, with the options of only the command that `words` names."""
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("pyopinion", description=__doc__, formatter_class=layout)
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = {"": parser.add_subparsers(title="commands", metavar="COMMAND")}
    for name, summary in _COMMANDS.items():
        group, _, leaf = name.rpartition(" ")
        if group not in commands:
            parent = commands[""].add_parser(group, help=f"{group} a model: spans or ratings")
            commands[group] = parent.add_subparsers(title="tasks", metavar="TASK", required=True)
        command = commands[group].add_parser(leaf, help=summary, formatter_class=layout)
        if list(words[: len(name.split())]) == name.split():
            module = import_module(f"pyopinion.cli.{name.replace(' ', '_')}")
            command.description = module.__doc__
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    words = sys.argv[1:] if argv is None else argv
    parser = _parser(words)
    args = parser.parse_args(words)
    try:
        status = 0
        if args.version:
            print("pyopinion", import_module("importlib.metadata").version("pyopinion"))
        elif "run" in args:
            _import_torch()
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: _report(f"warning: {message}")
                status = args.run(args) or 0
        else:
            parser.print_help()
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has all it wants. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (InputError, TrainingError, OSError) as error:
        _report(str(error))
        return 1


def _import_torch() -> None:
    """Keep the collector off torch's many objects: now, while the command runs, and at exit."""
    if "torch" not in sys.modules:
        gc.disable()
        import_module("torch")
        gc.freeze()
        gc.enable()


def _report(message: str) -> None:
    print("pyopinion:", printable(message.replace("\n", " ")), file=sys.stderr)
