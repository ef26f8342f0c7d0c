"""Writing a file so that it is either whole or as it was, and by one process at a time."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from pyopinion.errors import FilePath, InputError


def _scratch_folder(path: FilePath) -> tempfile.TemporaryDirectory[str]:
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError("cannot be written: it is a folder or a device, not a file", path)
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError("cannot be written: it is read-only", path)
    try:
        return tempfile.TemporaryDirectory(prefix=".pyopinion-", dir=target.parent)
    except OSError as error:
        raise InputError(f"cannot be written: {str(error.strerror).lower()}", path) from None


def has_content(path: FilePath) -> bool:
    return Path(path).exists() and Path(path).stat().st_size > 0


def check_writable(path: FilePath) -> None:
    """Raise now what `replacing` would raise later."""
    _scratch_folder(path).cleanup()


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Give a scratch file that takes the place of `path` once the block has ended well."""
    target = Path(path).resolve()
    with _scratch_folder(path) as folder:
        scratch = Path(folder, target.name)
        scratch.touch()
        mode = (target if target.exists() else scratch).stat().st_mode
        yield scratch
        scratch.chmod(mode)
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(target)


@contextmanager
def text_file(path: FilePath, form: str) -> Iterator[TextIO]:
    """As `replacing`, open for text of this format."""
    encoding = "utf-8-sig" if form == "csv" else "utf-8"  # Excel needs the mark
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        yield file


@contextmanager
def locked(path: FilePath) -> Iterator[None]:
    """Refuse if another run is writing `path`. The lock ends with its process, however it dies."""
    check_writable(path)
    lock = Path(f"{Path(path).resolve()}.lock")
    with lock.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ours = os.fstat(file.fileno()).st_nlink > 0  # else its last owner has just removed it
        except BlockingIOError:
            ours = False
        if not ours:
            raise InputError("another run is writing it: wait, or choose another name", path)
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)
