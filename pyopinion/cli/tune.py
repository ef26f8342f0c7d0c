"""Test each kind of CUDA kernel on this GPU, race them and cuDNN, and save the winners' table.

Later processes choose their kernels by that table. Run it while the GPU is otherwise idle, and
again after upgrading pyopinion or torch. CUDA_VISIBLE_DEVICES picks another card.

examples:
  pyopinion tune
  pyopinion tune --copy table.json
"""

import argparse
from pathlib import Path

from pyopinion.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--copy", type=Path, metavar="FILE", help="write the table here too")


def run(args: argparse.Namespace) -> int:
    import torch

    from pyopinion.diagnostics.tuning import tune
    from pyopinion.nn.backends.cuda import unusable

    if not torch.cuda.is_available():
        raise InputError("there is nothing to tune: torch sees no GPU, and the CPU needs no table")
    device = torch.empty(0, device="cuda").device
    if obstacle := unusable(device):
        raise InputError(obstacle)
    return 0 if tune(device, args.copy) else 1
