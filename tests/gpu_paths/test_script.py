"""benchmarks/gpu.sh, rehearsed under the host harness."""

import json
import os
import subprocess
import sys

from cuda_host import TREE_VARIABLE, build_harness
from sanitizers import ROOT

# Of the others, `test`, `modules` and `racecheck` would only repeat tests that CI runs anyway.
STAGES = ["check", "tasks", "memcheck", "tune", "bench", "race", "compiled", "threads"]


def script(folder, *arguments, **environment):
    environment = {**os.environ, "OUT": str(folder), "PYTHON": sys.executable, **environment}
    command = [ROOT / "benchmarks" / "gpu.sh", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_a_rehearsal_needs_no_gensim_and_leaves_few_files(tmp_path):
    out = tmp_path / "out"
    (tmp_path / "gensim.py").write_text("raise ModuleNotFoundError('gensim', name='gensim')")
    environment = {"PYTHONPATH": str(tmp_path), TREE_VARIABLE: str(build_harness())}
    result = script(out, "--rehearse", *STAGES, **environment)
    assert result.returncode == 0, result.stdout
    passed = [line.split()[0] for line in result.stdout.splitlines() if line.endswith("passed")]
    assert passed == STAGES
    assert "REHEARSAL" in result.stdout and "papers, ragged" in result.stdout
    assert "learning co-occurrence vectors" in (out / "gpu.log").read_text()
    files = {path.name for path in out.rglob("*")}
    assert files == {"gpu.log", "table.json", "race.json", "compiled.json", "threads.json"}

    races, threads = (
        json.loads((out / f"{n}.json").read_text())["rows"] for n in ("race", "threads")
    )
    assert {row["precision"] for row in races} == {"float32", "tf32", "defaults", "bf16"}
    assert not any(row["wrong"] for row in races + threads)
    assert {row["threads"] for row in threads} == {1, 2, 4, 8, 16}


def test_a_failing_stage_does_not_hide_the_next(tmp_path):
    result = script(tmp_path, "build", "race", PYTHON="false")
    outcomes = [line.split()[0] for line in result.stdout.splitlines() if line.endswith("FAILED")]
    assert (result.returncode, outcomes) == (1, ["build", "race"])
