"""What `pyopinion tune` does: checks each kind of CUDA kernel, races them, and saves the times."""

import statistics
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
from tqdm import tqdm

from pyopinion import nn
from pyopinion.diagnostics.cases import Case, Problem
from pyopinion.diagnostics.contenders import ours, torch_peers
from pyopinion.diagnostics.parity import TOLERANCES, worst_error
from pyopinion.diagnostics.race import allowing_tf32, seconds_a_call
from pyopinion.io.atomic import check_writable, replacing
from pyopinion.nn.backends.cuda import plan, tables
from pyopinion.nn.backends.cuda.shapes import CUDNN, KINDS, Format, Shape
from pyopinion.nn.cells import CELL_BY_NAME


class Survey(NamedTuple):
    # float64 has one kind of kernel, and is left to the estimates.
    formats: tuple[Format, ...] = (Format.FLOAT32, Format.TF32, Format.FLOAT16, Format.BFLOAT16)
    checked_widths: tuple[int, ...] = (50, 128, 200, 512)  # reaches every thin and cluster kernel
    widths: tuple[int, ...] = (64, 128, 256, 512, 1024)
    # On an H100: a sequence for each cluster, full clusters, a thin block for most multiprocessors,
    # and a block of eight for each.
    scans: tuple[int, ...] = (8, 48, 192, 1024)
    steps: int = 512  # enough for the quickest scan to outlast the host's work
    most_states: int = 2**23  # steps x scans x width; it keeps a race under 1 GB
    seconds: float = 0.002  # for each contender, in each of two rounds


SURVEY = Survey()


def tolerance_of(format: Format) -> float:
    """tf32 keeps as many bits as float16."""
    return TOLERANCES[torch.float16 if format == Format.TF32 else plan.DTYPES[format]]


def computing_in(format: Format) -> AbstractContextManager[None]:
    """cuDNN keeps torch's default, since that is what a call handed to it would get."""
    return allowing_tf32(products=format == Format.TF32, cudnn=True)


def tune(device: torch.device, copy: Path | None = None) -> bool:
    """Whether every kernel was right. A kind that was ever wrong is left out of the table."""
    card = plan.card_of(device).name
    paths = [tables.users_path(card), *([copy] if copy else [])]
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    for path in paths:
        check_writable(path)
    print(f"{card}; torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}", flush=True)

    errors = _check(device)
    faults = {kind: fault for kind, found in errors.items() if (fault := _first_fault(found))}
    shapes = list(_shapes())
    times = {
        shape: _race(device, shape, faults)
        for shape in tqdm(shapes, "racing", unit="shape", leave=False, disable=None)
    }
    times = {s: {k: t for k, t in row.items() if k not in faults} for s, row in times.items()}
    for path in paths:
        with replacing(path) as scratch:
            scratch.write_text(tables.as_text(times, card))

    print(f"\n{'kernel':22}{'checks':>7}{'error / limit':>15}{'wins':>6}{'over cuDNN':>12}")
    for kind in (*KINDS, CUDNN):
        print(_summary(kind, errors.get(kind, {}).values(), times.values()))
    for kind, fault in faults.items():
        print(f"FAILED: the {kind} kernel {fault}, so the table leaves it out")
    print(f"\nThe times of {len(times)} shapes are in {paths[0]}")
    return not faults


def _check(device: torch.device) -> dict[str, dict[str, float]]:
    """For each kind, and each layer that it has a kernel for: the error over its limit."""
    errors: dict[str, dict[str, float]] = {kind: {} for kind in KINDS}
    layers = list(product(CELL_BY_NAME, SURVEY.formats, SURVEY.checked_widths))
    for cell, format, hidden in tqdm(layers, "checking", unit="layer", leave=False, disable=None):
        for kind in plan.candidates(device, cell, format, hidden):
            with computing_in(format), plan.forced(kind):
                error = worst_error(cell, str(device), plan.DTYPES[format], hidden)
            errors[kind][_named(cell, format, hidden)] = error / tolerance_of(format)
    return errors


def _named(cell: str, format: Format, hidden: int) -> str:
    return f"{cell} with {hidden} units in {format.name.lower()}"


def _first_fault(errors: dict[str, float]) -> str | None:
    wrong = (layer for layer, error in errors.items() if not error <= 1)
    return next((f"differs from the reference for {layer}" for layer in wrong), None)


def _shapes() -> Iterator[Shape]:
    cells = dict.fromkeys(map(tables.representative, CELL_BY_NAME))
    fields = product(cells, SURVEY.formats, SURVEY.widths, SURVEY.scans, (False, True))
    return map(Shape._make, fields)


def _problem(device: torch.device, shape: Shape) -> Problem:
    """Drawn on the device, for speed. A narrow input keeps the time in the scans."""
    steps = min(SURVEY.steps, SURVEY.most_states // (shape.scans * shape.hidden))
    sizes = (steps // 2, "packed") if shape.ragged else (steps, "dense")
    case = Case(shape.cell, 32, shape.hidden, 1, False, shape.scans, *sizes)
    lengths, dtype = case.lengths(), plan.DTYPES[shape.format]
    layer = nn.CELLS[case.cell](case.features, case.hidden, device=device, dtype=dtype)
    input, d_output = (
        torch.randn(int(lengths.max()), case.batch, width, device=device, dtype=dtype)
        for width in (case.features, case.hidden)
    )
    return Problem(case, layer, input, d_output, lengths, ())


def _race(device: torch.device, shape: Shape, faults: dict[str, str]) -> dict[str, float]:
    """Seconds for a training call. Adds to `faults` any kind that goes wrong only at this size."""
    problem = _problem(device, shape)
    found = plan.candidates(device, shape.cell, shape.format, shape.hidden)
    # The simplest kernel is last of KINDS, and the others must agree with it.
    calls = dict.fromkeys(
        [kind for kind in reversed(found) if kind not in faults], ours(problem).train
    )
    if CELL_BY_NAME[shape.cell].twin and plan.cudnn_takes(problem.input.dtype):
        calls[CUDNN] = torch_peers(problem)[0].train
    limit = min(10 * tolerance_of(shape.format), 0.1)  # both sides round, over many more steps
    times: dict[str, float] = {}
    expected = None
    with computing_in(shape.format):
        for name, call in calls.items():
            with nullcontext() if name == CUDNN else plan.forced(name):
                answer = [gradient.float() for gradient in call()]  # which also warms up
                expected = expected or answer
                pairs = zip(answer, expected, strict=True)
                if name != CUDNN and not all(a.dist(b) <= limit * b.norm() for a, b in pairs):
                    layer = _named(shape.cell, shape.format, shape.hidden)
                    faults[name] = f"differs from the others on {shape.scans} sequences of {layer}"
                seconds = min(seconds_a_call(call, SURVEY.seconds, device) for _ in range(2))
            times[name] = float(f"{seconds:.3g}")
    return times


def _summary(kind: str, errors: Collection[float], rows: Collection[dict[str, float]]) -> str:
    """The ratio is the median, over the shapes that it won."""
    won = [row for row in rows if row and min(row, key=row.__getitem__) == kind]
    ratios = [row[CUDNN] / row[kind] for row in won if CUDNN in row and kind != CUDNN]
    worst = f"{float(torch.tensor(list(errors)).max()):.2f}" if errors else ""  # keeps NaN
    ratio = f"{statistics.median(ratios):.1f}x" if ratios else ""
    return f"{kind:22}{len(errors) or '':>7}{worst:>15}{len(won):6}{ratio:>12}".rstrip()
