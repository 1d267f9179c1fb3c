import hashlib
import json
import subprocess
import sys
from pathlib import Path

import datasets
import pytest
from huggingface_hub import DatasetCard

from rca_fab_bench import BenchError, generate, load_dataset, load_split, load_task
from rca_fab_bench.cli import main
from rca_fab_bench.generator.parquet import MANIFEST, PUBLISHED_FOLDER

ROOT = Path(__file__).parents[1]
SIZES = {"train": 1224, "validation": 216, "test_id": 480, "test_template_disjoint": 480}
LABELS = [
    "equipment_drift",
    "contamination",
    "recipe_deviation",
    "consumable_degradation",
    "calibration_error",
    "material_defect",
    "human_procedural_error",
    "environmental_fluctuation",
]


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize("config", [None, "alpha100", "alpha0.1"])
def test_both_loaders_give_the_tasks_records(config, monkeypatch):
    monkeypatch.chdir(ROOT)
    ours, theirs = load_dataset(config), datasets.load_dataset("rca_fab_bench", config)
    assert ours.num_rows == theirs.num_rows == SIZES
    for split in SIZES:
        assert ours[split].to_dict() == theirs[split].to_dict()
        assert ours[split].features == theirs[split].features
        assert ours[split].features["label"].names == ours[split].features["clean_label"].names == LABELS
    task = load_task(config)
    assert (ours["train"][:]["text"], ours["train"][:]["label"]) == (task.texts, task.labels.tolist())


def test_both_loaders_stream(monkeypatch):
    monkeypatch.chdir(ROOT)
    expected = load_dataset(split="validation").to_list()
    for stream in (
        load_dataset(split="validation", streaming=True),
        datasets.load_dataset("rca_fab_bench", split="validation", streaming=True),
    ):
        assert isinstance(stream, datasets.IterableDataset)
        assert stream.features["label"].names == LABELS
        assert list(stream) == expected


@pytest.mark.parametrize("streaming", [False, True])
def test_a_client_that_lacks_classes_keeps_all_eight_names(streaming):
    for client in (0, 5):
        share = load_dataset("alpha0.1", client=client, streaming=streaming)
        train = list(share["train"])
        assert [row["text"] for row in train] == load_task("alpha0.1").texts[
            204 * client : 204 * (client + 1)
        ]
        assert len({row["clean_label"] for row in train}) < 8
        assert share["train"].features["label"].names == LABELS
        assert (len(list(share["validation"])), len(list(share["test_id"]))) == (36, 480)


def test_fresh_draws_are_not_served_from_each_others_cache():
    for seed in (1, 2):
        train = load_dataset(split="train[:10]", alpha=0.5, clients=2, seed=seed)
        assert train[:]["text"] == load_task(alpha=0.5, clients=2, seed=seed).texts[:10]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"client": 6}, "from 0 to 5"),
        ({"split": "test"}, "test_template_disjoint"),
        ({"split": "test", "streaming": True}, "test_template_disjoint"),
        ({"config": "alpha3"}, "alpha0.1"),
    ],
)
def test_bad_arguments_name_the_choices(arguments, message):
    with pytest.raises(BenchError, match=message):
        load_dataset(**arguments)


OFFLINE = """
import sys
attempts = []
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        attempts.append(arguments)
        raise OSError("no network")
sys.addaudithook(refuse)

import rca_fab_bench
rca_fab_bench.bag_of_words(rca_fab_bench.load_task().texts)
assert all(rca_fab_bench.dataset_checks().values())
assert not {"pandas", "datasets", "torch"} & set(sys.modules)

import datasets
for streaming in (False, True):
    assert len(list(datasets.load_dataset("rca_fab_bench", "alpha1", streaming=streaming)["train"])) == 1224
    assert len(list(rca_fab_bench.load_dataset("alpha1", streaming=streaming)["train"])) == 1224
assert rca_fab_bench.run("dp-fedavg", seeds=1).privacy.epsilon > 0
assert not attempts, attempts
"""


def test_loading_and_training_need_no_network_and_a_task_no_heavy_import(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.delenv("HF_UPDATE_DOWNLOAD_COUNTS")
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY")
    run = subprocess.run([sys.executable, "-c", OFFLINE], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_the_cards_in_the_checkout_are_what_the_template_gives(tmp_path):
    generate(tmp_path)
    card = (tmp_path / "README.md").read_bytes()
    rebuild = "run python -m rca_fab_bench.loading_script"
    assert card == (PUBLISHED_FOLDER / "README.md").read_bytes() == (ROOT / "DATASET_CARD.md").read_bytes(), (
        rebuild
    )
    assert DatasetCard.load(tmp_path / "README.md").data.license == "apache-2.0"
    labels = load_split("alpha0.1", "train").label[-204:].tolist()
    assert f"| client 5 | {' | '.join(str(labels.count(c)) for c in range(8))} |" in card.decode()


def test_an_export_is_its_manifests_files_and_no_code(tmp_path):
    assert main(["generate", "--out", str(tmp_path)]) == 0
    files = contents(tmp_path)
    manifest = json.loads(files.pop(MANIFEST))
    files = {name: content for name, content in files.items() if not name.startswith(".")}
    assert manifest["files"] == {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    assert {Path(name).suffix for name in files} == {".md", ".parquet"}
    assert datasets.load_dataset(str(tmp_path), "alpha100").num_rows == SIZES


def test_regenerating_in_place_gives_the_new_rows_and_keeps_other_files(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "mine.parquet").write_text("mine")
    for seed in (1, 2):
        assert main(["generate", "--out", str(tmp_path), "--clients", "2", "--data-seed", str(seed)]) == 0
        train = datasets.load_dataset(str(tmp_path), split="train")
        assert train[:]["text"] == load_task(clients=2, seed=seed).texts
    assert (tmp_path / "data" / "mine.parquet").read_text() == "mine"
    assert [path.name for path in tmp_path.glob("data/alpha*")] == ["alpha1-clients2-seed2"]


@pytest.mark.parametrize("name", ["README.md", MANIFEST, "data/test_id.parquet"])
@pytest.mark.parametrize("exported", [False, True])
def test_a_file_in_the_way_stops_generate_before_it_writes(tmp_path, name, exported):
    if exported:
        generate(tmp_path, seed=1)
    (tmp_path / "data").mkdir(exist_ok=True)
    (tmp_path / name).write_text("my own work")
    before = contents(tmp_path)
    with pytest.raises(BenchError, match="is in the way"):
        generate(tmp_path)
    assert contents(tmp_path) == before


def test_a_draw_cannot_replace_the_packages_own_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr("rca_fab_bench.loading_script.export.PUBLISHED_FOLDER", tmp_path)
    with pytest.raises(BenchError, match="holds the published dataset"):
        generate(tmp_path, seed=1)
