"""The `rca-fab-bench` process."""

import gc
import sys

from rca_fab_bench.cli import main


def process() -> None:
    # Importing torch makes very many objects that live to the end. Searching them for garbage,
    # over and over and once more at exit, would take a good part of a short command's time.
    gc.set_threshold(200_000)
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    process()
