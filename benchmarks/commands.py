"""Time each command and its Python function, on small and large inputs.

    python benchmarks/commands.py [WORD ...] [--records FILE]

WORDs pick the cases whose names hold them. A command is a whole process: its time, that time as a multiple of
`python -c "import torch"`, and the memory of its largest process. A Python call is timed once the libraries are
imported. Each time is the best of up to five, each in an empty folder.
"""

import argparse
import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from rca_fab_bench.reports.text_table import text_table

ROOT = Path(__file__).resolve().parents[1]
METHOD = ROOT / "examples" / "server_rule.py"
COMMAND = str(Path(sys.executable).with_name("rca-fab-bench"))
# A case is not repeated once it has taken this many seconds in all.
ENOUGH_SECONDS = 8

INPUTS = f"""
import msgspec, runpy, rca_fab_bench as rfb
from pathlib import Path
from rca_fab_bench.results.board import Addition
runpy.run_path({str(ROOT / "examples" / "write_predictions.py")!r})
make_sample = runpy.run_path({str(ROOT / "examples" / "own_records" / "make_sample.py")!r})["make_sample"]
for records in (600, 30_000, 300_000):
    make_sample(Path(f"{{records}}.csv"), records)
entries = rfb.published_entries()
copies = [msgspec.structs.replace(entries[n % len(entries)], name=f"Entry {{n}}", source=None) for n in range(1000)]
rfb.Board("thousand").add_all(map(Addition, copies))
rfb.run("ridge", features="minilm")
"""
TIMED = """
import datasets, matplotlib.figure, pandas, sys, time, torch, rca_fab_bench as rfb
[getattr(rfb, name) for name in rfb.__all__]
start = time.perf_counter()
exec(sys.argv[1])
open("seconds", "w").write(str(time.perf_counter() - start))
"""


@dataclass(frozen=True)
class Case:
    """`board` is copied to ./leaderboard first. `busy` keeps every core occupied by another process."""

    name: str
    arguments: str | None
    call: str | None
    board: Path | None = None
    cached: bool = False
    busy: bool = False


def cases(inputs: Path, records: Path | None) -> list[Case]:
    predictions, thousand, published = inputs / "predictions.csv", inputs / "thousand", ROOT / "leaderboard"
    tables = {f"{count:,} records": inputs / f"{count}.csv" for count in (600, 30_000, 300_000)}
    tables |= {records.name: records.resolve()} if records else {}
    encode = "run ridge --features minilm", "rfb.run('ridge', features='minilm')"
    return [
        Case("--help", "--help", None),
        Case("privacy", "privacy --epsilon 3.56", "rfb.plan_privacy(epsilon=3.56)"),
        Case("load_dataset", None, "rfb.load_dataset('alpha1')"),
        Case("load_dataset, 600 fresh clients", None, "rfb.load_dataset(clients=600)"),
        Case("generate", "generate --out data", "rfb.generate('data')"),
        Case(
            "generate, a million records",
            "generate --out data --clients 4167",
            "rfb.generate('data', clients=4167)",
        ),
        Case("reproduce", "reproduce", "rfb.reproduce()"),
        Case("reproduce, every core busy", "reproduce", "rfb.reproduce()", busy=True),
        Case("run", "run fedavg", "rfb.run('fedavg')"),
        Case(
            "run, 6,000 clients",
            "run fedavg --clients 6000 --seeds 1",
            "rfb.run('fedavg', clients=6000, seeds=1)",
        ),
        Case("run, 10,000 seeds", "run fedavg --seeds 10000", "rfb.run('fedavg', seeds=10000)"),
        Case("run, embedding cold", *encode),
        Case("run, embeddings cached", *encode, cached=True),
        *(
            Case(
                f"submit {name}",
                f"submit {shlex.quote(str(file))} --name A",
                f"rfb.submit({str(file)!r}, 'A')",
                board,
            )
            for name, file, board in [
                ("code", METHOD, None),
                ("predictions", predictions, None),
                ("predictions to 1,000 entries", predictions, thousand),
            ]
        ),
        Case("leaderboard", "leaderboard", "rfb.leaderboard()", published),
        Case("leaderboard, 1,000 entries", "leaderboard", "rfb.leaderboard()", thousand),
        Case(
            "verify one entry",
            "verify --name 'DP-FedAvg σ=1'",
            "rfb.verify(names='DP-FedAvg σ=1')",
            published,
        ),
        Case(
            "verify all without encoders",
            "verify --skip-downloads",
            "rfb.verify(skip_downloads=True)",
            published,
        ),
        Case("audit", "audit", "rfb.audit()"),
        Case(
            "sweep, 3 cells", "sweep dp-fedavg --epsilon 1,3,8", "rfb.sweep('dp-fedavg', epsilon=[1, 3, 8])"
        ),
        Case(
            "sweep, 300 cells",
            "sweep dp-fedavg --epsilon 1,3,8 --clients 6,60 --draws 50",
            "rfb.sweep('dp-fedavg', epsilon=[1, 3, 8], clients=[6, 60], draws=50)",
        ),
        *(
            Case(f"compare, {name}", f"compare {shlex.quote(str(file))}", f"rfb.compare({str(file)!r})")
            for name, file in tables.items()
        ),
    ]


def run_process(arguments: list[str], folder: Path, cache: Path) -> tuple[float, int]:
    """The seconds, and the peak memory in bytes."""
    # Downloaded models stay where they are; the caches of embeddings and datasets do not.
    models = os.environ.get("HF_HOME", Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
    places = {"HF_HOME": models, "XDG_CACHE_HOME": cache, "HF_DATASETS_CACHE": cache / "datasets"}
    environment = os.environ | {name: os.path.expanduser(path) for name, path in places.items()}
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(arguments, cwd=folder, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            output.seek(0)
            sys.exit(f"{shlex.join(arguments)} failed:\n{output.read().decode()[-2000:]}")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@contextlib.contextmanager
def busy_cores(count: int) -> Iterator[None]:
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def measure(case: Case, arguments: list[str], inputs: Path) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as name, busy_cores((os.cpu_count() or 1) * case.busy):
        folder = Path(name)
        if case.board:
            shutil.copytree(case.board, folder / "leaderboard")
        seconds, memory = run_process(arguments, folder, (inputs if case.cached else folder) / "cache")
        timed = folder / "seconds"
        return float(timed.read_text()) if timed.exists() else seconds, memory


def best(attempt: Callable[[], tuple[float, int]]) -> tuple[float, int]:
    start, found = time.perf_counter(), [attempt()]
    while len(found) < 5 and time.perf_counter() - start < ENOUGH_SECONDS:
        found.append(attempt())
    return min(found)


def row(case: Case, inputs: Path, import_seconds: float) -> list[str]:
    cells = ["", "", "", ""]
    if case.arguments:
        command = [COMMAND, *shlex.split(case.arguments)]
        seconds, memory = best(lambda: measure(case, command, inputs))
        cells[:3] = f"{seconds:.2f} s", f"{seconds / import_seconds:.2f}×", f"{memory / 1e9:.2f} GB"
    if case.call:
        program = [sys.executable, "-c", TIMED, case.call]
        cells[3] = f"{best(lambda: measure(case, program, inputs))[0]:.3f} s"
    print(case.name, *cells, file=sys.stderr)
    return [case.name, *cells]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--records", type=Path, metavar="FILE", help="also time `compare` on this file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        inputs = Path(name)
        run_process([sys.executable, "-c", INPUTS], inputs, inputs / "cache")
        import_seconds, _ = best(lambda: run_process([sys.executable, "-c", "import torch"], inputs, inputs))
        chosen = [
            c for c in cases(inputs, options.records) if any(w in c.name for w in options.words or [""])
        ]
        rows = [row(case, inputs, import_seconds) for case in chosen]
    print(text_table([["case", "command", "× import", "memory", "Python"], *rows], "<>"))
    print(f'python -c "import torch" takes {import_seconds:.2f} s.')


if __name__ == "__main__":
    main()
