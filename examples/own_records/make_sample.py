"""Write synthetic reports as a site might export them: `python make_sample.py FILE [RECORDS]`.

Texts and labels come from the project's generator. The six sites differ tenfold in size, the dates are random,
and every tenth report is exported twice.
"""

import argparse
import datetime
import random
from pathlib import Path

import rca_fab_bench as rfb
from rca_fab_bench.records.labelled import csv_bytes

SHARES = {"North": 10, "South": 8, "East": 5, "West": 4, "Harbour": 2, "Pilot line": 1}
RECORDS_PER_CLIENT = 204


def make_sample(path: Path, records: int = 600) -> None:
    sizes = [records * share // sum(SHARES.values()) for share in SHARES.values()]
    # Client k of a draw writes like fab k modulo 6, so a large site takes every sixth client.
    task = rfb.load_task(alpha=1, clients=len(sizes) * -(-max(sizes) // RECORDS_PER_CLIENT), seed=0)
    days = random.Random(0)
    rows = []
    for fab, (site, size) in enumerate(zip(SHARES, sizes, strict=True)):
        for number in range(size):
            turn, place = divmod(number, RECORDS_PER_CLIENT)
            row = (turn * len(sizes) + fab) * RECORDS_PER_CLIENT + place
            opened = datetime.date(2023, 1, 1) + datetime.timedelta(int(730 * days.random()))
            cause = task.label_names[task.labels[row]].replace("_", " ").capitalize()
            rows += [[opened.isoformat(), site, cause, task.texts[row]]] * (1 + (number % 10 == 0))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(csv_bytes([["Opened", "Fab", "Root Cause", "Description"], *sorted(rows)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, metavar="FILE")
    parser.add_argument("records", type=int, nargs="?", default=600, metavar="RECORDS")
    make_sample(**vars(parser.parse_args()))
