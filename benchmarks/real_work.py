"""Time real work beside other tools: in processor time, on one thread, and about a minute a row.

PYTHONPATH=.venv-peers python benchmarks/real_work.py [ROW ...]
"""

import argparse
import os
import pkgutil

ROWS = {
    "tfidf": "learning:plain",
    "dp-tfidf": "learning:private",
    "fedavg": "peers:rail",
    "predict": "predicting:predict",
    "compare-rail": "comparison:rail",
    "compare-sample": "comparison:sample",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)} (default: all)")
    rows = parser.parse_args().rows or list(ROWS)
    if unknown := set(rows) - set(ROWS):
        parser.error(f"unknown row: {', '.join(sorted(unknown))}")
    # The libraries read these as they are imported, which is why the rows are imported late.
    os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    for row in rows:
        pkgutil.resolve_name(ROWS[row])()
