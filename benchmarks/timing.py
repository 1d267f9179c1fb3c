"""Timing that holds up on a busy machine: processor time, with the sides taking turns."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any


def in_turns(sides: Mapping[str, Callable[[], Any]], turns: int) -> tuple[dict[str, float], dict[str, Any]]:
    """Each side's least seconds, with those of its child processes, and what it returned last."""
    seconds, outputs = dict.fromkeys(sides, float("inf")), {}
    for _ in range(turns):
        for name, work in sides.items():
            start = _clock()
            outputs[name] = work()
            seconds[name] = min(seconds[name], _clock() - start)
    return seconds, outputs


def show(work: str, seconds: Mapping[str, float], accuracy: Mapping[str, float] | None = None) -> None:
    """The first side is ours. In brackets is each other side's multiple of its time."""
    print(work)
    ours = next(iter(seconds))
    for name, taken in seconds.items():
        multiple = "" if name == ours else f" ({taken / seconds[ours]:.2f}×)"
        right = f", {accuracy[name]:.1%} right" if accuracy else ""
        print(f"  {name}: {taken:.3f} s{multiple}{right}", flush=True)


def python(*arguments: str, **options: Any) -> str:
    """What a fresh interpreter prints."""
    done = subprocess.run([sys.executable, *arguments], capture_output=True, encoding="utf-8", **options)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def _clock() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
