"""Imports point one way, and the layers need only torch and NumPy."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import pyopinion

PACKAGE = Path(pyopinion.__file__).parent
# A part may import those on earlier lines.
LEVELS = [
    ["errors", "_cpu", "_cuda", "_spans", "_text"],
    ["nn"],
    ["io"],
    ["text"],
    ["training", "diagnostics"],
    ["output"],
    ["model"],
    ["spans", "ratings"],
    ["summary"],
    ["cli"],
]
LEVEL = {part: level for level, parts in enumerate(LEVELS) for part in parts}
PARTS = sorted(path for path in PACKAGE.glob("[a-z]*") if path.is_dir() or path.suffix == ".py")


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "pyopinion" and name[1:])


@pytest.mark.parametrize("path", PARTS, ids=lambda path: path.name)
def test_no_import_runs_upward(path):
    part, files = path.stem, [path] if path.is_file() else path.rglob("*.py")
    imported = {other for file in files for other in imported_parts(file)} - {part}
    assert {other for other in imported if LEVEL[other] >= LEVEL[part]} == set()


def test_the_layers_work_with_only_torch_and_numpy():
    code = """
import importlib.metadata, re, sys
for requirement in importlib.metadata.requires("pyopinion"):
    name = re.match(r"[\\w-]+", requirement)[0].replace("-", "_")
    if name not in ("torch", "numpy", "pyopinion"):
        sys.modules[name] = None
import torch, pyopinion
from pyopinion.cli.main import main
layer, input = pyopinion.nn.GatedRNN(3, 4), torch.randn(5, 2, 3)
layer(input, lengths=[5, 1])[0].sum().backward()
pyopinion.freeze(layer, "int8")(input)
with pyopinion.patch_torch():
    print(pyopinion.explain(torch.nn.LSTM(3, 4), input))
sys.exit(main(["check"]))
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    assert "fused CPU scan" in result.stdout
