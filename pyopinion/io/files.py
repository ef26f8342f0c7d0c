"""Reading a file or standard input (``"-"``), compressed or not, as bytes, lines or JSON."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import os
import re
import select
import stat
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from pyopinion.errors import FilePath, InputError

STDIN = "-"
MAX_RECORD = 10_000_000  # characters in a line or a table cell
MAX_WHOLE_FILE = 1_000_000_000  # characters in a file that has to be parsed at once
ZIP = b"PK\x03\x04"

Line = tuple[int, str]  # its number, from 1, and its text
Stream = io.BufferedReader

_BUFFER = 1 << 16
_PAUSE = 0.1  # seconds of silence after which a pipe's writer is taken to await an answer
_COMPRESSIONS: dict[bytes, tuple[str, Callable[[Stream], Any]]] = {
    rb"\x1f\x8b": ("gzip", gzip.open),
    rb"BZh\d(1AY&SY|\x17rE8P)": ("bzip2", bz2.open),
    rb"\xfd7zXZ": ("xz", lzma.open),
    rb"\x28\xb5\x2f\xfd": ("Zstandard", lambda file: import_module("compression.zstd").open(file)),
}
_WORKBOOK_PART = re.compile(r"xl/workbook\.|content\.xml$")
_UNREAD_FORMATS = {
    rb"7z\xbc\xaf": "a 7-Zip archive: unpack it",
    rb"Rar!\x1a": "a RAR archive: unpack it",
    rb"(?s).{257}ustar[\0 ]": "a tar archive: unpack it",
    rb"%PDF-\d": "a PDF document: save its text",
    rb"\{\\rtf": "an RTF document: save it as plain text",
    rb"SQLite format 3\0": "an SQLite database: export a table as CSV",
    rb"ARROW1\0|\xff{4}": "an Arrow or Feather file: save it as Parquet",
    rb"\x80[\x02-\x05]": "a Python pickle: save it as Parquet, CSV or JSON",
    rb"PAR1\x15": "a Parquet file, where text is needed: save it as JSON lines",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "an Office document, where text is needed: save it as text",
}


class _Pipe(io.FileIO):
    """Standard input, which knows how many whole lines have arrived."""

    lines = 0
    inside_line = True

    def readinto(self, buffer: Any) -> int:
        size = super().readinto(buffer) or 0
        arrived = bytes(buffer[:size])
        self.lines += arrived.count(b"\n")
        self.inside_line = not arrived.endswith(b"\n")
        return size


@dataclass(eq=False)
class _Unpacked(io.RawIOBase):
    """A compressed file's content. Its damage is told apart from the faults of whoever reads it."""

    content: Any
    kind: str
    name: str
    packed: Stream
    path: FilePath

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.packed.fileno()

    def readinto(self, buffer: Any) -> int:
        with _unpacking(self.kind, self.path):
            return int(self.content.readinto(buffer))


@contextmanager
def _unpacking(kind: str, path: FilePath) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # each format has errors of its own
        raise InputError(f"the {kind} data is truncated or damaged ({error})", path) from None


@contextmanager
def open_bytes(path: FilePath) -> Iterator[Stream]:
    """Open a file for reading, unpacked. The stream's name ends as its content's would."""
    with ExitStack() as stack:
        try:
            raw = _Pipe(sys.stdin.fileno(), closefd=False) if path == STDIN else io.FileIO(path)
        except OSError as error:
            raise InputError(str(error.strerror).lower(), path) from None
        stream: Stream = stack.enter_context(Stream(raw, _BUFFER))
        for magic, (kind, unpack) in _COMPRESSIONS.items():
            if re.match(magic, stream.peek()):
                name = re.sub(r"(?i)\.(gz|bz2|xz|zst)$", "", os.fspath(path))
                content = stack.enter_context(unpack(stream))
                stream = Stream(_Unpacked(content, kind, name, stream, path), _BUFFER)
        yield _unzipped(stream, path, stack) if stream.peek().startswith(ZIP) else stream


def seekable(stream: Stream) -> Stream:
    return stream if stream.seekable() else Stream(io.BytesIO(stream.read()))


def _unzipped(stream: Stream, path: FilePath, stack: ExitStack) -> Stream:
    """A zip archive's one file, or the archive itself if it is a workbook."""
    whole = seekable(stream)
    if not zipfile.is_zipfile(whole):
        cause = "it is truncated, and cannot be read as an Excel workbook or a zip archive"
        raise InputError(cause, path)
    with _unpacking("zip", path):
        archive = stack.enter_context(zipfile.ZipFile(whole))
        names = [n for n in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX|$)", n)]
        if any(map(_WORKBOOK_PART.match, names)):
            whole.seek(0)
            return whole
        if len(names) == 1:
            content = stack.enter_context(archive.open(names[0]))
            return Stream(_Unpacked(content, "zip", names[0], stream, path), _BUFFER)
    if "[Content_Types].xml" in names:
        raise InputError("this is a Word or PowerPoint document: save it as plain text", path)
    cause = f"the zip archive holds {len(names):,} files ({', '.join(names):.120})"
    raise InputError(f"{cause}: unpack it, and name one file or the folder", path)


def share_reader(stream: Stream) -> Callable[[], float] | None:
    """A function that tells how much of the file on disk has been read; None for a pipe."""
    if stream.closed or not stat.S_ISREG((status := os.fstat(stream.fileno())).st_mode):
        return None
    position = partial(os.lseek, stream.fileno(), 0, os.SEEK_CUR)
    return lambda: 1 if stream.closed else position() / status.st_size


def pauses_after(stream: Stream, line: int) -> bool:
    """Whether this is a pipe whose writer has stopped for now, at the end of this line."""
    pipe = stream.raw
    if not isinstance(pipe, _Pipe) or pipe.closed or pipe.inside_line or pipe.lines != line:
        return False
    return not select.select([pipe], [], [], _PAUSE)[0]


def _decoded(stream: Stream, path: FilePath, encoding: str | None) -> io.TextIOWrapper:
    """A byte-order mark outranks `encoding`, so that one run can read files of both kinds."""
    start = stream.peek()[:300]
    for magic, what in _UNREAD_FORMATS.items():
        if re.match(magic, start):
            raise InputError(f"this is {what}", path)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF8)):
        encoding = json.detect_encoding(start)
    elif encoding is None and b"\0" in start[:2]:  # NULs are valid UTF-8
        order = "be" if start[0] == 0 else "le"
        cure = f"for UTF-16 with no mark, give --encoding utf-16-{order}"
        raise InputError(f"this is not text in UTF-8: {cure}", path, 1)
    try:
        return io.TextIOWrapper(stream, encoding or "utf-8", newline="")
    except LookupError:
        raise InputError(f"there is no text encoding named {encoding!r}") from None


def _with_ends(stream: Stream, path: FilePath, encoding: str | None, limit: int) -> Iterator[Line]:
    with _decoded(stream, path, encoding) as text:
        number = 1
        try:
            while line := text.readline(limit + 2):
                # NULs alone are only what a fixed-width export leaves.
                if "\0" in line and any(chr(code) in line for code in range(1, 9)):
                    raise UnicodeError
                if len(line) > limit and len(line.rstrip("\r\n")) > limit:
                    raise InputError(f"the line is over {limit:,} characters", path, number)
                yield number, line
                number += 1
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # in a block that starts within this line
                before = error.object[: error.start].decode(error.encoding, "replace")
                number += len(re.findall(r"\r\n?|\n", before))
            cause = (
                f"this is not text in {text.encoding.upper().removesuffix('-SIG')}: name its"
                " encoding, such as --encoding cp1252 (Western Windows), cp1251 or gbk"
            )
            raise InputError(cause, path, number) from None


def read_lines(path: FilePath, encoding: str | None = None) -> Iterator[Line]:
    """Stream numbered lines without their ends. Only LF, CRLF and CR end a line."""
    with open_bytes(path) as stream:
        yield from lines_of(stream, path, encoding)


def lines_of(stream: Stream, path: FilePath, encoding: str | None) -> Iterator[Line]:
    """As `read_lines`, for a file that is open already."""
    return ((n, line.rstrip("\r\n")) for n, line in _with_ends(stream, path, encoding, MAX_RECORD))


def read_text(path: FilePath, encoding: str | None = None, *, own_ends: bool = False) -> str:
    """Read a whole file, with LF for every line end unless it is to keep its `own_ends`."""
    with open_bytes(path) as stream:
        return text_of(stream, path, encoding, own_ends=own_ends)


def text_of(stream: Stream, path: FilePath, encoding: str | None, *, own_ends: bool = False) -> str:
    """As `read_text`, for a file that is open already."""
    content, size = io.StringIO(newline="" if own_ends else None), 0
    for _, line in _with_ends(stream, path, encoding, MAX_WHOLE_FILE):
        if (size := size + content.write(line)) > MAX_WHOLE_FILE:
            raise InputError(f"the file is over {MAX_WHOLE_FILE:,} characters", path)
    return content.getvalue()


_JSON = json.JSONDecoder(strict=False)  # real dumps have raw tabs inside strings


def parse_json(text: str, path: FilePath, line: int = 1) -> Any:
    """Parse JSON that starts on the given line of a file."""
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError as error:
        cause = f"invalid JSON at column {error.colno}: {error.msg.removesuffix(' at')}"
        raise InputError(cause, path, line + error.lineno - 1) from None
    except (RecursionError, ValueError):
        raise InputError("the JSON nests too deeply or has a huge number", path, line) from None


def json_objects(lines: Iterable[Line], path: FilePath) -> Iterator[tuple[int, dict[str, Any]]]:
    """Parse JSON lines, each an object, skipping blank ones."""
    for number, line in lines:
        if line and not line.isspace():
            record = parse_json(line, path, number)
            if not isinstance(record, dict):
                raise InputError("expected a JSON object on each line", path, number)
            yield number, record
