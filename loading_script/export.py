"""Writing a Hub-ready dataset folder: Parquet files, the card and a SHA-256 manifest."""

import contextlib
import hashlib
import json
import os
from collections.abc import Sequence

from rca_fab_bench.errors import BenchError
from rca_fab_bench.files import OutputFolder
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
    folder = OutputFolder(out, "generate")
    if alpha is None and clients is None and seed is None:
        configs = list(CONFIGS)
    elif folder.path.resolve() == PUBLISHED_FOLDER.resolve():
        raise BenchError(f"{folder.path} holds the published dataset. Write a draw to another folder.")
    else:
        configs = [config_name(alpha=alpha, clients=clients, seed=seed)]

    folder.check(
        ["README.md", MANIFEST, *(split_path(config, split) for config in configs for split in SPLITS)]
    )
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
