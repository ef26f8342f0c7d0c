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
import re
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module

from pyopinion.errors import InputError, TrainingError
from pyopinion.output.terminal import printable

# Each is a module here with `add_arguments(parser)` and `run(args)`. Its docstring is its help.
_COMMANDS = {
    "demo": "train both tasks on small samples and show the results",
    "train spans": "train a tagger of opinion expressions",
    "train ratings": "train a classifier of review ratings",
    "predict": "tag or rate texts with a model",
    "summarize": "list what reviews praise and complain about",
    "evaluate": "score a model on labelled data",
    "score": "score any system's spans against gold spans",
    "crossval": "cross-validate a tagger, or compare two such runs",
    "check": "show this install's kernels, and test them against the reference",
    "bench": "time the layers beside torch's",
    "tune": "test and race the CUDA kernels on this GPU, and save the winners",
    "run": "run a Python program with these kernels behind torch's recurrent layers",
}

# OpenMP's idle threads spin 300,000 times before they sleep, which starves any other job. These
# commands time the layers and keep that default.
_ALONE = ("bench", "demo", "tune")
_SPINS = "1000"  # at 3,000 two jobs took 1.75 times the CPU; at 0 a lone one lost a third
_OUT_OF_MEMORY = re.compile("can't allocate memory|out of memory|bad_alloc")  # torch's words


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
    words = sys.argv[1:] if argv is None else list(argv)
    parser = _parser(words)
    args = parser.parse_args(words)
    if words[:1] == ["run"]:  # the program's signals, warnings and errors stay its own
        return args.run(args) or 0
    try:
        status = 0
        if args.version:
            print("pyopinion", import_module("importlib.metadata").version("pyopinion"))
        elif "run" in args:
            _import_torch(shared=words[0] not in _ALONE)
            with warnings.catch_warnings(), _signals_as_interrupts():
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
    except KeyboardInterrupt as interrupt:
        return 128 + int(interrupt.args[0] if interrupt.args else signal.SIGINT)
    except (InputError, TrainingError, OSError) as error:
        _report(str(error))
        return 1
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        _report("out of memory: free some, or use less data, a smaller network or another --device")
        return 1


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """Let `kill` and a closed terminal clean up as Ctrl-C does. Under nohup, that stays ignored."""

    def interrupt(number: int, _: object) -> None:
        raise KeyboardInterrupt(number)

    with ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield


def _import_torch(shared: bool) -> None:
    """Keep the collector off torch's many objects: now, while the command runs, and at exit."""
    if "torch" not in sys.modules:
        if shared and "OMP_WAIT_POLICY" not in os.environ:
            os.environ.setdefault("GOMP_SPINCOUNT", _SPINS)
        gc.disable()
        import_module("torch")
        gc.freeze()
        gc.enable()


def _report(message: str) -> None:
    print("pyopinion:", printable(message.replace("\n", " ")), file=sys.stderr)
