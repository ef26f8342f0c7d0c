"""A bar with the time left: on stderr, and only where that is a terminal."""

import shutil
from typing import NoReturn

from tqdm import tqdm

type Bar = tqdm[NoReturn]


def progress_bar(title: str, shown: bool = True, share_done: float = 0.0) -> Bar:
    return tqdm(
        total=1.0,
        initial=share_done,
        bar_format=title + " {percentage:3.0f}% |{bar}| {elapsed}, {remaining} left",
        disable=None if shown else True,
        ncols=min(shutil.get_terminal_size().columns, 80),
        nrows=2,  # left to itself, tqdm shows nothing on a terminal that reports no size
        leave=False,
        smoothing=0,
        miniters=0,
    )


def advance(bar: Bar, share_done: float) -> None:
    bar.update(min(share_done, 1) - bar.n)
