"""Reading a file or standard input (``"-"``), gzipped or not, as bytes, lines or JSON."""

import codecs
import gzip
import io
import json
import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pyopinion.errors import FilePath, InputError

STDIN = "-"
MAX_RECORD = 10_000_000  # characters in a line or a table cell
MAX_WHOLE_FILE = 1_000_000_000  # characters in a file that has to be parsed at once

Line = tuple[int, str]  # its number, from 1, and its text


def _as_windows_1252(error: Any) -> tuple[str, int]:
    if error.encoding != "utf-8":
        raise error
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error("pyopinion.windows-1252", _as_windows_1252)


@contextmanager
def open_bytes(path: FilePath) -> Iterator[io.BufferedReader]:
    """Open a file for reading, decompressing it if it is gzipped."""
    with ExitStack() as stack:
        try:
            source = sys.stdin.fileno() if path == STDIN else path
            stream: Any = stack.enter_context(open(source, "rb", 1 << 16, closefd=path != STDIN))
        except OSError as error:
            raise InputError(str(error.strerror).lower(), path) from None
        try:
            if stream.peek().startswith(b"\x1f\x8b"):
                stream = io.BufferedReader(gzip.GzipFile(fileobj=stream), 1 << 16)
            yield stream
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"the gzip data is truncated or damaged ({error})", path) from None


def share_reader(stream: io.BufferedReader) -> Callable[[], float] | None:
    """A function that tells how much of the file on disk has been read; None for a pipe."""
    if stream.closed or not stat.S_ISREG((status := os.fstat(stream.fileno())).st_mode):
        return None
    return lambda: (
        1 if stream.closed else os.lseek(stream.fileno(), 0, os.SEEK_CUR) / status.st_size
    )


def _decoded(stream: io.BufferedReader) -> io.TextIOWrapper:
    encoding = json.detect_encoding(stream.peek()[:4])
    return io.TextIOWrapper(stream, encoding, errors="pyopinion.windows-1252")


def _is_binary(text: str) -> bool:
    """NULs alone are only what a fixed-width export leaves."""
    return "\0" in text and any(chr(code) in text for code in range(1, 9))


def _not_text(path: FilePath, line: int | None) -> InputError:
    return InputError("this is not text in UTF-8, UTF-16 or Windows-1252", path, line)


def read_lines(path: FilePath) -> Iterator[Line]:
    """Stream numbered lines without their ends. Only LF, CRLF and CR end a line."""
    with open_bytes(path) as stream:
        yield from lines_of(stream, path)


def lines_of(stream: io.BufferedReader, path: FilePath) -> Iterator[Line]:
    """As `read_lines`, for a file that is open already."""
    with _decoded(stream) as text:
        number = 1
        try:
            while line := text.readline(MAX_RECORD + 1):
                line = line.removesuffix("\n")
                if _is_binary(line):
                    raise _not_text(path, number)
                if len(line) > MAX_RECORD:
                    raise InputError(f"the line is over {MAX_RECORD:,} characters", path, number)
                yield number, line
                number += 1
        except UnicodeError:
            raise _not_text(path, number) from None


def read_text(path: FilePath) -> str:
    """Read a whole file, with LF for every line end."""
    with open_bytes(path) as stream:
        return text_of(stream, path)


def text_of(stream: io.BufferedReader, path: FilePath) -> str:
    """As `read_text`, for a file that is open already."""
    with _decoded(stream) as text:
        try:
            content = text.read(MAX_WHOLE_FILE + 1)
        except UnicodeError:
            raise _not_text(path, None) from None
    if _is_binary(content):
        raise _not_text(path, None)
    if len(content) > MAX_WHOLE_FILE:
        raise InputError(f"the file is over {MAX_WHOLE_FILE:,} characters", path)
    return content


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
