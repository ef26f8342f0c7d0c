"""Builds native modules with AddressSanitizer and UBSan, and reruns tests against them."""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# Puts the sanitised modules ahead of the installed ones.
_RUN_PYTEST = (
    "import sys, pyopinion, pytest; "
    "pyopinion.__path__.insert(0, sys.argv[1]); "
    "sys.exit(pytest.main(sys.argv[2:]))"
)


def run(command, **environment):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        [str(word) for word in command],
        cwd=ROOT,
        env={**os.environ, "PATH": path, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-8000:]
    return result.stdout


def build(name, targets, **options):
    """Builds in build/NAME with the PYOPINION_ options given, and returns that folder."""
    tree = ROOT / "build" / name
    tree.mkdir(parents=True, exist_ok=True)
    flags = [f"-DPYOPINION_{key}={value:d}" for key, value in {"WERROR": True, **options}.items()]
    with (tree / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests run in several processes
        run(
            [
                "cmake",
                "-S",
                ROOT,
                "-B",
                tree,
                "-GNinja",
                f"-DPython_EXECUTABLE={sys.executable}",
                *flags,
            ]
        )
        run(["cmake", "--build", tree, "--target", *targets])
    return tree


def sanitizer_environment():
    """Python is not built with the sanitiser, so its runtime must be loaded first."""
    compiler = os.environ.get("CXX", "c++")
    runtimes = [
        run([compiler, f"-print-file-name={name}"]).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    return {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}


def run_sanitized_tests(tree, *pytest_arguments):
    command = [sys.executable, "-c", _RUN_PYTEST, tree, "-qx", "--capture=sys", *pytest_arguments]
    return run(command, **sanitizer_environment())
