"""Times a command from the shell: on one sentence, or on a file and on ten copies of it.

python benchmarks/whole_jobs.py MODEL [TEXTS.jsonl.gz] [--command summarize]
"""

import argparse
import gzip
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

START_UP_ROUNDS = 7


def measure(*words: str | Path) -> tuple[float, float]:
    """The seconds and the peak resident megabytes of one Python process."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{words} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("texts", type=Path, nargs="?", help="gzipped JSON lines")
    parser.add_argument("--command", choices=("predict", "summarize"), default="predict")
    args = parser.parse_args()
    command = ("-m", "pyopinion", args.command, args.model)
    with tempfile.TemporaryDirectory() as folder:
        if args.texts is None:
            sentence = Path(folder, "sentence.txt")
            sentence.write_text("The committee fiercely criticised the plan.\n")
            rounds = [
                (measure("-c", "import torch")[0], measure(*command, sentence)[0])
                for _ in range(START_UP_ROUNDS)
            ]
            torch, ours = map(statistics.median, zip(*rounds, strict=True))
            print(f"import torch {torch:.2f} s, one sentence {ours:.2f} s: {ours - torch:+.2f} s")
            return
        for copies in (1, 10):
            path = Path(folder, "texts.jsonl")
            with path.open("wb") as file:
                for _ in range(copies):
                    with gzip.open(args.texts) as lines:
                        file.writelines(lines)
            seconds, megabytes = measure(*command, path)
            print(
                f"{copies:2} x {args.texts.name}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True
            )


if __name__ == "__main__":
    main()
