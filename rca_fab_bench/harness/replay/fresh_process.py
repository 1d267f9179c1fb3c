"""One call in a new interpreter, in an empty folder. This imports no torch, so that the two can load it at once."""

import importlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

import cloudpickle

from rca_fab_bench.errors import BenchError

Outcome = TypeVar("Outcome")


class FreshProcess:
    """A process that imports `module` and then waits for one `call`. It ends with the `with` block.

    Unlike a fork it inherits no memory, and unlike multiprocessing it does not run the caller's script again.
    """

    def __init__(self, module: str) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="rca-fab-bench-", ignore_cleanup_errors=True)
        self._folder = Path(self._scratch.name)
        empty = self._folder / "empty"
        empty.mkdir()
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, module, self._folder / "outcome"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd=empty,
                env={
                    **os.environ,
                    "PYTHONPATH": paths,
                    **dict.fromkeys(["TMPDIR", "TEMP", "TMP"], str(empty)),
                },
            )

    def call(self, function: Callable[[Any], Outcome], argument: Any, seconds: float) -> Outcome:
        """`function(argument)`, or `subprocess.TimeoutExpired` after `seconds`."""
        self._process.communicate(cloudpickle.dumps((function, argument)), seconds)
        if not (self._folder / "outcome").exists():
            last_words = (self._folder / "log").read_text("utf-8", "replace").strip().rpartition("\n")[2]
            raise BenchError(f"A fresh process ended with status {self._process.returncode}. {last_words}")
        return pickle.loads((self._folder / "outcome").read_bytes())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()
        self._scratch.cleanup()


def _serve(module: str, outcome: str) -> None:
    importlib.import_module(module)
    function, argument = pickle.load(sys.stdin.buffer)
    Path(outcome).write_bytes(pickle.dumps(function(argument)))
    os._exit(0)  # Unloading torch would keep the caller waiting.


if __name__ == "__main__":
    _serve(*sys.argv[1:])
