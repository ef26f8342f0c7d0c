"""The model file: one safetensors file of settings, string lists and tensors.

docs/formats.md has the layout. Nothing in the file is run.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from pyopinion.errors import FilePath, InputError
from pyopinion.io.atomic import replacing
from pyopinion.io.files import open_bytes

FORMAT_VERSION = 3
_KEY = "pyopinion"  # the only one: safetensors writes several keys in a random order
_STRINGS = "strings/"


@dataclass(frozen=True)
class ModelFile:
    """Everything that prediction depends on."""

    task: str
    settings: dict[str, Any]  # small, and plain JSON
    tensors: dict[str, torch.Tensor]
    strings: dict[str, list[str]] = field(default_factory=dict)  # long lists, such as vocabularies
    version: int = 1  # the oldest format that can hold it

    def __reduce__(self) -> tuple[Any, ...]:
        """As arrays: multiprocessing would send tensors through shared memory, which is scarce."""
        arrays = {name: value.detach().cpu().numpy() for name, value in self.tensors.items()}
        return _from_arrays, (self.task, self.settings, arrays, self.strings, self.version)

    def write(self, path: FilePath) -> None:
        tensors = {name: value.detach().cpu().contiguous() for name, value in self.tensors.items()}
        for name, strings in self.strings.items():
            encoded = bytearray(json.dumps(strings, separators=(",", ":")), "ascii")
            tensors[_STRINGS + name] = torch.frombuffer(encoded, dtype=torch.uint8)
        header = {"format_version": self.version, "task": self.task, "settings": self.settings}
        header["checksum"] = checksum(header, tensors)
        with replacing(path) as scratch:
            try:
                save_file(tensors, scratch, {_KEY: json.dumps(header)})
            except SafetensorError as error:
                raise InputError(f"cannot be written: {error}", path) from None

    @classmethod
    def read(cls, path: FilePath) -> "ModelFile":
        if not is_model_file(path):
            raise InputError("this is not a pyopinion model", path)
        try:
            # Mapped tensors would change with the file.
            with safe_open(path, "pt", backend="pread") as file:
                header = json.loads(file.metadata()[_KEY])
                if (version := header["format_version"]) > FORMAT_VERSION:
                    cause = f"the model has format version {version}, and this release reads"
                    raise InputError(f"{cause} up to {FORMAT_VERSION}: upgrade pyopinion", path)
                tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            intact = header.pop("checksum") == checksum(header, tensors)
        except (SafetensorError, json.JSONDecodeError, KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"the model is truncated or damaged ({error})", path) from None
        if not intact:
            raise InputError("the model is damaged: its checksum does not match", path)
        strings = {
            name.removeprefix(_STRINGS): json.loads(tensors.pop(name).numpy().tobytes())
            for name in list(tensors)
            if name.startswith(_STRINGS)
        }
        return cls(header["task"], header["settings"], tensors, strings, version)


def _from_arrays(
    task: str,
    settings: dict[str, Any],
    arrays: dict[str, Any],
    strings: dict[str, list[str]],
    version: int,
) -> ModelFile:
    return ModelFile(
        task, settings, {k: torch.from_numpy(a) for k, a in arrays.items()}, strings, version
    )


def is_model_file(path: FilePath) -> bool:
    """Whether the file starts as a model does, whole or not."""
    with open_bytes(path) as stream:
        return f'"{_KEY}"'.encode() in (start := stream.read(1 << 20)) and start[8:9] == b"{"


def checksum(header: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> str:
    """XXH3 of the header and of each tensor's name, type, shape and bytes, in order of name."""
    digest = xxhash.xxh3_64(json.dumps(header).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, str(tensor.dtype), *tensor.shape]).encode())
        if tensor.numel():
            digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
