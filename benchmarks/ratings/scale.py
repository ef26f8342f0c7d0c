"""Peak memory and epoch time of `pyopinion train ratings` on a corpus repeated to a given size.

Each document is cut or extended to 150 words. Further arguments go to the command.
"""

import os
import subprocess
import sys
from itertools import cycle, islice

from data import Data, parser_for

WORDS = 150


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--documents", type=int, nargs="+", default=[150_000, 1_500_000])
    args, options = parser.parse_known_args()
    data = Data(args.corpus, args.work)
    lines = [
        f"__label__{rating} {' '.join(islice(cycle(tokens), WORDS))}\n"
        for tokens, rating in zip(data.train.tokens, data.train.ratings, strict=True)
    ]
    path, out = data.work / "repeated.txt", data.work / "repeated.model"
    del data
    for documents in args.documents:
        with path.open("w", encoding="utf-8") as file:
            file.writelines(islice(cycle(lines), documents))
        command = ["-m", "pyopinion", "train", "ratings", path, "--out", out, "--epochs", "1"]
        _, status, usage = os.wait4(subprocess.Popen([sys.executable, *command, *options]).pid, 0)
        path.unlink()
        if status:
            sys.exit("training failed")
        seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
        print(
            f"{documents:,} documents: peak {peak:.2f} GB, {seconds:.0f} CPU seconds",
            flush=True,
        )


if __name__ == "__main__":
    main()
