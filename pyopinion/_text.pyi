from collections.abc import Iterable
from typing import overload

import numpy as np
from numpy.typing import NDArray

class Vocabulary:
    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(self, saved: bytes, /) -> None: ...
    def __len__(self) -> int: ...
    def to_bytes(self) -> bytes: ...
    def words(self) -> list[str]: ...
    def lookup(self, words: Iterable[str], /) -> NDArray[np.int32]: ...
    def add(self, words: Iterable[str], lowercase: bool, /) -> NDArray[np.int32]: ...

def tokenize(
    texts: Iterable[str],
    vocabulary: Vocabulary,
    grow: bool,
    lowercase: bool,
    split_contractions: bool,
    split_hyphens: bool,
    /,
) -> tuple[
    NDArray[np.int32], NDArray[np.int32], NDArray[np.int32], NDArray[np.int64], NDArray[np.int64]
]: ...
