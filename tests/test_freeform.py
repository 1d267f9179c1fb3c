import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import datasets
import pytest

import rca_fab_bench as rfb
from rca_fab_bench.generator import parquet
from rca_fab_bench.guard import running_a_method
from rca_fab_bench.tasks import freeform, sites


def test_version_1_0_0_keeps_its_records():
    task = rfb.load_task("freeform")
    assert (task.version, task.sha256[:16]) == ("1.0.0", "bbedb2a58e03d454")
    assert sites.digest(freeform.read()) == task.sha256


def test_six_fabs_train_and_two_others_only_test():
    task, splits = rfb.load_task("freeform"), freeform.read()
    assert (len(task.site_names), task.label_names) == (6, rfb.LABELS)
    assert list(task.sizes) == sorted(task.sizes, reverse=True)
    new = set(task.tests["test_new_sites"].sites)
    assert len(new) == len(new - set(task.site_names)) == 2
    whole = Counter(site for columns in splits.values() for site in columns["site"])
    for split, share in {"train": 0.7, "validation": 0.1, "test_id": 0.2}.items():
        expected = {site: share * whole[site] for site in task.site_names}
        assert Counter(splits[split]["site"]) == pytest.approx(expected, abs=1)


def test_the_package_and_an_export_load_with_datasets_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    assert rfb.generate(tmp_path) == ["alpha100", "alpha1", "alpha0.1", "freeform"]
    ours = rfb.load_dataset("freeform")
    assert ours["train"][:]["text"] == rfb.load_task("freeform").texts
    for folder in ("rca_fab_bench", str(tmp_path)):
        theirs = datasets.load_dataset(folder, "freeform")
        assert list(theirs) == list(ours) == ["train", "validation", "test_id", "test_new_sites"]
        for split in ours:
            assert (theirs[split].features, theirs[split].to_dict()) == (
                ours[split].features,
                ours[split].to_dict(),
            )


def test_a_changed_label_is_refused(tmp_path, monkeypatch):
    shutil.copytree(parquet.PUBLISHED_FOLDER / "data", tmp_path / "data")
    train = rfb.load_split("freeform", "train")
    (tmp_path / freeform.PATHS["train"]).write_bytes(
        parquet.to_parquet(replace(train, label=train.label ^ 1))
    )
    monkeypatch.setattr(parquet, "PUBLISHED_FOLDER", tmp_path)
    with pytest.raises(rfb.BenchError, match="were changed"):
        freeform.read()


def test_a_method_cannot_open_its_files():
    with running_a_method(), pytest.raises(rfb.MethodError):
        (parquet.PUBLISHED_FOLDER / freeform.PATHS["test_new_sites"]).read_bytes()
