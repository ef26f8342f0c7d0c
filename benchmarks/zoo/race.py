"""Times other people's models as they come, under patch_torch, frozen, and frozen in int8.

`make zoo` installs their packages in an environment of their own, and runs this.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import torch
from models import ZOO, Exhibit

import pyopinion
from pyopinion.diagnostics.parity import relative_error
from pyopinion.nn.explanation import Survey

ROUNDING = 1e-4
WAYS = ("patched", "frozen", "int8")


def once(exhibit: Exhibit, model: torch.nn.Module) -> torch.Tensor:
    torch.manual_seed(0)
    with torch.set_grad_enabled(exhibit.trains):
        return exhibit.run(model)


def seconds_of(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def row(exhibit: Exhibit, rounds: int) -> list[str]:
    models = {"torch": exhibit.model, "patched": exhibit.model}
    if not (exhibit.trains or isinstance(exhibit.model, torch.jit.ScriptModule)):
        models["frozen"] = pyopinion.freeze(exhibit.model)
        models["int8"] = pyopinion.freeze(exhibit.model, "int8")
    whole: dict[str, list[float]] = {way: [] for way in models}
    layers: dict[str, list[float]] = {way: [] for way in models}
    answers = {}
    for _ in range(rounds):
        for way, model in models.items():
            with pyopinion.patch_torch() if way == "patched" else nullcontext():
                run = partial(once, exhibit, model)
                answers[way] = run()  # which also warms the caches
                whole[way].append(seconds_of(run))
                survey = Survey(model, run)
            layers[way].append(sum(survey.seconds.values()))
            kernels = {kernel for counts in survey.kernels.values() for kernel in counts}
            if way != "torch" and {"fused CPU scan" in kernel for kernel in kernels} != {True}:
                raise RuntimeError(f"{way} is not all on our kernels: {kernels}")
    errors = {way: relative_error(answer, answers["torch"]) for way, answer in answers.items()}
    if not all(error <= ROUNDING for way, error in errors.items() if way != "int8"):
        raise RuntimeError(f"the answers differ: {errors}")

    total, inside = (
        {way: statistics.median(t) for way, t in each.items()} for each in (whole, layers)
    )

    def gains(way: str) -> str:
        if way not in models:
            return ""
        in_all = f"**{total['torch'] / total[way]:.2f}**"
        # Only forward calls can be told apart by layer.
        return in_all if exhibit.trains else f"{inside['torch'] / inside[way]:.1f} / {in_all}"

    share = "" if exhibit.trains else f"{inside['torch'] / total['torch']:.0%}"
    int8 = f"{errors['int8']:.0e}" if "int8" in errors else ""
    return [
        f"{total['torch'] * 1e3:.0f}",
        share,
        *map(gains, WAYS),
        f"{errors['patched']:.0e}",
        int8,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the rows whose name holds this")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
    threads = torch.get_num_threads()
    print(f"torch {torch.__version__}, {threads} threads. Gains are in the layers / **in all**.\n")
    print("| Model | ms | In layers | Patched | Frozen | int8 | Error, patched | Error, int8 |")
    print("|---" * 8 + "|")
    for name, build in ZOO.items():
        if options.only in name:
            torch.manual_seed(0)
            exhibit = build()
            torch.set_num_threads(threads)  # silero-vad's import changes it
            print("|", " | ".join([name, *row(exhibit, options.rounds)]), "|", flush=True)


if __name__ == "__main__":
    main()
