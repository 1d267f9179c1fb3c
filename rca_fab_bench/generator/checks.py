"""The dataset checks of the paper's section 2.6, made on the published files."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from rca_fab_bench.generator.configs import CONFIGS, FABS
from rca_fab_bench.generator.parquet import MANIFEST, PUBLISHED_FOLDER, read_parquet, split_path
from rca_fab_bench.generator.sources import LABELS, read_bank
from rca_fab_bench.generator.splits import SPLITS, TEST_BANKS, config_sha256, draw_split


def dataset_checks(folder: Path = PUBLISHED_FOLDER) -> dict[str, bool]:
    """Whether each promise about the three published configs holds in `folder`, by name."""
    manifest = json.loads((folder / MANIFEST).read_bytes())
    names = {split_path(config, split): (config, split) for config in CONFIGS for split in SPLITS}
    files = {path: read_parquet(folder / path) for path in names}
    configs = {config: [files[split_path(config, split)] for split in SPLITS] for config in CONFIGS}
    _, _, test_id, test_disjoint = configs[CONFIGS[0]]
    seen_frames = {
        frame for split in files.values() if split is not test_disjoint for frame in split.frame_id
    }
    training, disjoint = ({*b.openers, *b.frames, *b.closers} for b in map(read_bank, TEST_BANKS.values()))
    return {
        "each client has 204 training and 36 validation records": all(
            np.bincount(train.client_id).tolist() == [204] * FABS
            and np.bincount(validation.client_id).tolist() == [36] * FABS
            for train, validation, _, _ in configs.values()
        ),
        "each test set has 60 records a class and no label noise": all(
            np.bincount(test.label).tolist() == [60] * len(LABELS)
            and np.array_equal(test.label, test.clean_label)
            for test in (test_id, test_disjoint)
        ),
        "no id occurs twice in any split or config": _distinct(split.id for split in files.values()),
        "no text occurs twice in any split or config": _distinct(split.text for split in files.values()),
        "no frame, opener or closer is in both banks": training.isdisjoint(disjoint)
        and seen_frames.isdisjoint(test_disjoint.frame_id),
        "the files match the manifest": all(
            hashlib.sha256((folder / path).read_bytes()).hexdigest() == manifest["files"].get(path)
            for path in files
        ),
        "the records match the manifest": all(
            config_sha256(splits) == manifest["configs"][config]["sha256"]
            for config, splits in configs.items()
        ),
        "the generator gives the same records": all(
            draw_split(*names[path]).sha256 == split.sha256 for path, split in files.items()
        ),
    }


def _distinct(columns: Iterable[list[str]]) -> bool:
    values = [value for column in columns for value in column]
    return len(set(values)) == len(values)
