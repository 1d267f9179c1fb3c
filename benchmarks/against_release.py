"""Time the paper's study in this checkout and in another one, such as that of the last release.

    python benchmarks/against_release.py FOLDER

Both run on this interpreter and one thread. They take turns, so that both meet the same load.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import in_turns, python

WARM = """
import sys, time
from rca_fab_bench.harness.study import run_study
for _ in sys.stdin:
    start = time.process_time()
    run_study()
    print(time.process_time() - start, flush=True)
"""


def inside(checkout: Path) -> dict:
    return {"cwd": checkout, "env": os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}}


def warm_study(checkouts: list[Path], turns: int) -> list[list[float]]:
    def once(process: subprocess.Popen) -> float:
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", WARM], **pipes, **inside(each)))
            for each in checkouts
        ]
        return [list(map(once, processes)) for _ in range(1 + turns)][1:]


def command(checkouts: list[Path], turns: int) -> list[list[float]]:
    def once(checkout: Path) -> float:
        with tempfile.TemporaryDirectory() as out:
            arguments = "-m", "rca_fab_bench", "reproduce", "--out", out
            return in_turns({"": lambda: python(*arguments, **inside(checkout))}, 1)[0][""]

    return [list(map(once, checkouts)) for _ in range(turns)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path, metavar="FOLDER")
    other = parser.parse_args().other.resolve()
    if not (other / "rca_fab_bench" / "__main__.py").is_file():
        parser.error(f"{other} is no checkout of rca_fab_bench")
    for work, measure, turns in [("run_study, warm", warm_study, 25), ("reproduce", command, 5)]:
        pairs = measure([Path(__file__).resolve().parents[1], other], turns)
        here, there = map(min, zip(*pairs, strict=True))
        ratio = statistics.median(a / b for a, b in pairs)
        print(
            f"{work}: at best {here:.3f} s here and {there:.3f} s there; median ratio {ratio:.2f}", flush=True
        )
