"""The generator's data files: classes, frame banks, slot values and fabs."""

import functools
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DATA = Path(__file__).parent / "data"


@functools.cache
def read_source(name: str) -> dict[str, Any]:
    """The contents of `data/NAME.toml`."""
    return tomllib.loads((DATA / f"{name}.toml").read_text(encoding="utf-8"))


LABELS: tuple[str, ...] = tuple(read_source("classes"))


@dataclass(frozen=True, eq=False)
class Bank:
    """Sentences with slots. `frames` and `frame_ids` run class by class, `counts[c]` of them for class c."""

    openers: tuple[str, ...]
    closers: tuple[str, ...]
    frames: tuple[str, ...]
    frame_ids: tuple[str, ...]
    counts: tuple[int, ...]


@functools.cache
def read_bank(name: str) -> Bank:
    """The bank `training` or `disjoint`."""
    source = read_source(f"{name}_bank")
    by_class = [source["frames"][label] for label in LABELS]
    frames = tuple(frame for class_frames in by_class for frame in class_frames)
    return Bank(
        openers=tuple(source["openers"]),
        closers=tuple(source["closers"]),
        frames=frames,
        frame_ids=tuple(f"{name}-{index:02}" for index in range(len(frames))),
        counts=tuple(map(len, by_class)),
    )
