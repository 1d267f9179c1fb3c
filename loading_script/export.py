"""Writing a Hub-ready dataset folder: Parquet files, the card and a SHA-256 manifest."""

import contextlib
import hashlib
import json
import os
from collections.abc import Sequence
from typing import Any

from rca_fab_bench.errors import BenchError
from rca_fab_bench.files import OutputFolder
from rca_fab_bench.generator.configs import CONFIGS, VERSION, config_name, draw_parameters
from rca_fab_bench.generator.parquet import MANIFEST, PUBLISHED_FOLDER, split_path, to_parquet
from rca_fab_bench.generator.splits import SPLITS, columns_sha256, config_sha256, draw_split
from rca_fab_bench.loading_script.card import render_card
from rca_fab_bench.tasks.freeform import FREEFORM, PATHS


def generate(
    out: str | os.PathLike[str],
    *,
    alpha: float | None = None,
    clients: int | None = None,
    seed: int | None = None,
) -> list[str]:
    """Write the paper's three configs and `freeform`, or one draw, to a folder that `datasets` loads by itself.

    An earlier export in `out` is replaced. Nothing else there is touched: a file in the way is an error.
    No real task is written. Returns the names of the configs.
    """
    folder = OutputFolder(out, "generate")
    if alpha is None and clients is None and seed is None:
        configs = [*CONFIGS, FREEFORM.name]
    elif folder.path.resolve() == PUBLISHED_FOLDER.resolve():
        raise BenchError(f"{folder.path} holds the published dataset. Write a draw to another folder.")
    else:
        configs = [config_name(alpha=alpha, clients=clients, seed=seed)]

    folder.check(["README.md", MANIFEST, *(path for config in configs for path in _paths(config).values())])
    files = _render_files(configs)
    with folder.lock:
        folder.write(files)
        for path in list(folder.path.glob("data/*/*.parquet")):
            name = path.relative_to(folder.path).as_posix()
            if name not in files and folder.written_by(name):
                path.unlink()
                with contextlib.suppress(OSError):  # It holds other files.
                    path.parent.rmdir()
    return configs


def _paths(config: str) -> dict[str, str]:
    return PATHS if config == FREEFORM.name else {split: split_path(config, split) for split in SPLITS}


def _records(config: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A config's splits, and what the manifest says of them as a whole."""
    if config == FREEFORM.name:
        return FREEFORM.records.splits, {
            "version": FREEFORM.records.version,
            "sha256": FREEFORM.records.sha256,
        }
    splits = {split: draw_split(config, split) for split in SPLITS}
    return splits, {**draw_parameters(config)._asdict(), "sha256": config_sha256(splits.values())}


def _render_files(configs: Sequence[str]) -> dict[str, bytes]:
    """The folder's files by relative path, the manifest last."""
    records, entries, files = {}, {}, {}
    for config in configs:
        records[config], entry = _records(config)
        listed = {}
        for name, path in _paths(config).items():
            split = records[config][name]
            files[path] = to_parquet(split)
            listed[name] = {"path": path, "records": len(split.id), "sha256": columns_sha256(split)}
        entries[config] = {**entry, "splits": listed}
    files["README.md"] = render_card(entries, records).encode()
    manifest = {
        "dataset": "rca_fab_bench",
        "version": VERSION,
        "configs": entries,
        "files": {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())},
    }
    return {**files, MANIFEST: f"{json.dumps(manifest, indent=2)}\n".encode()}
