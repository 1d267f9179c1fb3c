"""Writing a Hub-ready dataset folder: Parquet files, the card and a SHA-256 manifest."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

from rca_fab_bench.errors import BenchError
from rca_fab_bench.files import write_atomically
from rca_fab_bench.generator.checks import file_sha256
from rca_fab_bench.generator.configs import CONFIGS, VERSION, config_name, draw_parameters
from rca_fab_bench.generator.parquet import MANIFEST, PUBLISHED_FOLDER, split_path, to_parquet
from rca_fab_bench.generator.splits import SPLITS, config_sha256, draw_split
from rca_fab_bench.loading_script.card import render_card


def generate(
    out: str | os.PathLike[str],
    *,
    alpha: float | None = None,
    clients: int | None = None,
    seed: int | None = None,
) -> list[str]:
    """Write the three published configs, or one draw, to a folder that `datasets` loads by itself.

    An earlier export in `out` is replaced. Nothing else there is touched: a file in the way is an error.
    Returns the names of the configs.
    """
    folder = Path(out).expanduser()
    if alpha is None and clients is None and seed is None:
        configs = list(CONFIGS)
    elif folder.resolve() == PUBLISHED_FOLDER.resolve():
        raise BenchError(f"{folder} holds the published dataset. Write a draw to another folder.")
    else:
        configs = [config_name(alpha=alpha, clients=clients, seed=seed)]

    files = _render_files(configs)
    replaceable = _earlier_export(folder)
    for name, content in files.items():
        path = folder / name
        if path.exists() and path not in replaceable and path.read_bytes() != content:
            raise BenchError(
                f"{path} is in the way: it was not written by generate, or has been edited since. "
                "Move it or choose another folder."
            )
    for name, content in files.items():
        write_atomically(folder / name, content)
    for path in replaceable - {folder / name for name in files}:
        path.unlink()
        if not any(path.parent.iterdir()):
            path.parent.rmdir()
    return configs


def _render_files(configs: Sequence[str]) -> dict[str, bytes]:
    """The folder's files by relative path, the manifest last."""
    records = {config: {split: draw_split(config, split) for split in SPLITS} for config in configs}
    entries = {
        config: {
            **draw_parameters(config)._asdict(),
            "sha256": config_sha256(splits.values()),
            "splits": {
                name: {"path": split_path(config, name), "records": len(split.id), "sha256": split.sha256}
                for name, split in splits.items()
            },
        }
        for config, splits in records.items()
    }
    by_path = {split_path(config, name): records[config][name] for config in configs for name in SPLITS}
    files = {path: to_parquet(split) for path, split in by_path.items()}
    files["README.md"] = render_card(entries, records).encode()
    manifest = {
        "dataset": "rca_fab_bench",
        "version": VERSION,
        "configs": entries,
        "files": {name: hashlib.sha256(content).hexdigest() for name, content in sorted(files.items())},
    }
    return {**files, MANIFEST: f"{json.dumps(manifest, indent=2)}\n".encode()}


def _earlier_export(folder: Path) -> set[Path]:
    """The files in `folder` that an earlier export wrote and that nobody has changed."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, ValueError):
        return set()
    if not isinstance(manifest, dict) or manifest.get("dataset") != "rca_fab_bench":
        return set()
    return {folder / MANIFEST} | {
        path
        for path in [*folder.glob("README.md"), *folder.glob("data/**/*.parquet")]
        if manifest["files"].get(path.relative_to(folder).as_posix()) == file_sha256(path)
    }
