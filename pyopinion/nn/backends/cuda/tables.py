"""A card's measured times for each kind of kernel and cuDNN, as `pyopinion tune` saves them."""

import json
import math
import os
import re
import warnings
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from pyopinion.nn.backends.cuda.shapes import CUDNN, KINDS, Format, Shape
from pyopinion.nn.cells import CELL_BY_NAME

SHIPPED = Path(__file__).with_name("tables")
_VERSION = 1

Times = Mapping[Shape, Mapping[str, float]]  # seconds for a training call, by kind or CUDNN


def representative(cell: str) -> str:
    """The last cell with the same sizes and rivals, whose times stand for this one's."""
    traits = {name: (c.gates, c.states, c.twin is None) for name, c in CELL_BY_NAME.items()}
    return [name for name in traits if traits[name] == traits[cell]][-1]


class Table:
    def __init__(self, times: Times, source: str) -> None:
        self.times, self.source = times, source

    def nearest(self, shape: Shape) -> Shape | None:
        """Of the narrowest width that is no narrower, since kernels are compiled for a few."""
        like = (representative(shape.cell), shape.format, shape.ragged)
        return min(
            (s for s in self.times if (s.cell, s.format, s.ragged) == like),
            key=lambda s: (
                s.hidden < shape.hidden,
                abs(s.hidden - shape.hidden),
                abs(math.log(s.scans / max(shape.scans, 1))),
            ),
            default=None,
        )


def file_name(*words: object) -> str:
    return re.sub(r"[^a-z0-9.+]+", "-", " ".join(map(str, words)).lower()) + ".json"


def users_path(card: str) -> Path:
    """Another pyopinion, torch or cuDNN has other times, and so another file."""
    ours = next((found.version for found in metadata.distributions(name="pyopinion")), "source")
    versions = ("pyopinion", ours, "torch", torch.__version__)
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111  (Path's raises without a home)
    return Path(
        cache, "pyopinion", file_name(card, *versions, "cudnn", torch.backends.cudnn.version())
    )


def find(card: str) -> Table | None:
    """The user's table, or else the one shipped for that card."""
    for path, source in (
        (users_path(card), "your table from `pyopinion tune`"),
        (SHIPPED / file_name(card), "the table shipped for this card"),
    ):
        try:
            return Table(_parse(json.loads(path.read_bytes()), card), source)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            message = (
                f"{path} is damaged ({error!r}) and is ignored: `pyopinion tune` makes a new one"
            )
            warnings.warn(message, stacklevel=2)
    return None


def as_text(times: Times, card: str) -> str:
    """JSON, with a line for each shape."""
    rows = ",\n".join(
        json.dumps(shape._asdict() | {"format": shape.format.name.lower(), "seconds": seconds})
        for shape, seconds in times.items()
    )
    return f'{{"version": {_VERSION}, "card": {json.dumps(card)}, "rows": [\n{rows}\n]}}\n'


def _parse(content: Any, card: str) -> Times:
    if content["version"] != _VERSION or content["card"] != card:
        raise ValueError("it is of another version or card")
    times = {}
    for row in content["rows"]:
        seconds = row.pop("seconds")
        shape = Shape(**row | {"format": Format[row["format"].upper()]})
        sizes = all(type(size) is int and 0 < size < 2**31 for size in (shape.hidden, shape.scans))
        known = shape.cell in CELL_BY_NAME and set(seconds) <= {*KINDS, CUDNN}
        if not (
            sizes
            and known
            and type(shape.ragged) is bool
            and all(0 < time < math.inf for time in seconds.values())
        ):
            raise ValueError(f"a row makes no sense: {row}")
        times[shape] = seconds
    return times
