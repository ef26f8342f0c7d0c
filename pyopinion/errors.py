"""The errors that a user can cause, and the command line reports in one line."""

import os

FilePath = str | os.PathLike[str]


class InputError(ValueError):
    """A file, value or option that cannot be used. Reads as ``path:line: cause``."""

    def __init__(self, cause: str, path: FilePath | None = None, line: int | None = None) -> None:
        super().__init__(cause, path, line)
        self.cause = cause
        self.path = path
        self.line = line

    def __str__(self) -> str:
        if self.path is None:
            return self.cause if self.line is None else f"row {self.line}: {self.cause}"
        name = "standard input" if self.path == "-" else os.fspath(self.path)
        return f"{name}: {self.cause}" if self.line is None else f"{name}:{self.line}: {self.cause}"


class TrainingError(RuntimeError):
    """Training ran but cannot give a usable model."""
