"""benchmarks/gpu.sh, rehearsed under the host harness."""

import json
import os
import subprocess
import sys

from cuda_host import build_harness
from sanitizers import ROOT

from pyopinion.nn.backends.cuda.plan import THRESHOLDS


def script(folder, *arguments, **environment):
    environment = {**os.environ, "OUT": str(folder), "PYTHON": sys.executable, **environment}
    command = [ROOT / "benchmarks" / "gpu.sh", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_a_rehearsal_races_every_case_and_measures_every_threshold(tmp_path):
    build_harness()
    result = script(tmp_path, "--rehearse", "race", "thresholds")
    assert result.returncode == 0, result.stdout
    assert "REHEARSAL" in result.stdout and "papers, ragged" in result.stdout
    races, thresholds = (
        json.loads((tmp_path / f"{stage}.json").read_text())["rows"]
        for stage in ("race", "thresholds")
    )
    assert {row["precision"] for row in races} == {"float32", "tf32", "defaults", "bf16"}
    assert not any(row["wrong"] for row in races)
    assert [row["threshold"] for row in thresholds] == list(THRESHOLDS)


def test_a_failing_stage_does_not_hide_the_next(tmp_path):
    result = script(tmp_path, "build", "race", PYTHON="false")
    outcomes = [line.split()[0] for line in result.stdout.splitlines() if line.endswith("FAILED")]
    assert (result.returncode, outcomes) == (1, ["build", "race"])
