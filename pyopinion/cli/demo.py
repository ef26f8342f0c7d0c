"""Check the kernels, time them, then train both tasks and show them on new texts.

The training samples come with the package. They are small, model-written and model-labelled,
so the results show what the output looks like, not how accurate real training is.

examples:
  pyopinion demo
"""

import argparse
import sys
import time
from importlib import import_module

from pyopinion.cli import arguments
from pyopinion.cli.main import main

_TASKS = {
    "spans": "Opinion expressions (DSE: a stated attitude; ESE: wording that implies one)",
    "ratings": "Review ratings, with each sentence's own polarity",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_device(parser)


def run(args: argparse.Namespace) -> int:
    from pyopinion.cli.streaming import write_predictions
    from pyopinion.io.tables import table_of_lines
    from pyopinion.summary import summarize
    from pyopinion.summary.render import write_summary
    from pyopinion.training.run import Run

    for title, command in ("Kernels", ["check"]), ("Speed", ["bench", "--quick"]):
        print(f"== {title}\n", flush=True)
        if status := main(command):
            return status
        print()
    for task, title in _TASKS.items():
        print(f"== {title}\n", flush=True)
        sample = import_module(f"pyopinion.{task}.demo")
        started = time.perf_counter()
        model = sample.train_demo(Run(device=args.device, quiet=True))
        seconds = time.perf_counter() - started
        print(f"Trained in {seconds:.1f} s on a small model-written, model-labelled sample.\n")
        texts = table_of_lines(enumerate(sample.EXAMPLES, 1), "examples")
        write_predictions(model, texts, sys.stdout, "text", explain=True)
        print()
    print("== A summary of the sample's reviews\n", flush=True)
    write_summary(summarize(model, sample.SAMPLE, top=4), sys.stdout, "text", "the sample")
    print("\nTo train on your own data: pyopinion train --help")
    return 0
