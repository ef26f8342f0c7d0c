"""Show which kernels this install has, and test each against the float64 reference.

examples:
  pyopinion check
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has no options."""


def run(args: argparse.Namespace) -> int:
    from pyopinion.diagnostics.report import print_check

    return 0 if print_check() else 1
