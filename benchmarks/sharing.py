"""What sharing two cores costs a command: two jobs at once, and a lone job's loss from it.

python benchmarks/sharing.py train spans train.conll --epochs 2
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

ROUNDS = 3
OPENMP_SPINS = "300000"  # its own default


def measure(jobs: int, **settings: str) -> tuple[float, float]:
    """The seconds on the clock and on the CPU."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pyopinion", *sys.argv[1:], "--quiet", "--out"]
        processes = [
            subprocess.Popen([*command, f"{folder}/{job}"], env=os.environ | settings)
            for job in range(jobs)
        ]
        if any([process.wait() for process in processes]):  # noqa: C419
            raise SystemExit("the command failed")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, sum(after[:2]) - sum(before[:2])


def main() -> None:
    single, default = measure(2, OMP_NUM_THREADS="1")[1], measure(2)[1]
    print(f"two jobs: {default:.1f} CPU s, {default / single:.2f} times two one-thread jobs")
    rounds = [(measure(1)[0], measure(1, GOMP_SPINCOUNT=OPENMP_SPINS)[0]) for _ in range(ROUNDS)]
    ours, spinning = map(statistics.median, zip(*rounds, strict=True))
    print(f"a lone job: {ours:.2f} s, {ours / spinning:.3f} times one whose threads spin")


if __name__ == "__main__":
    main()
