"""`predict`, as a user runs it, with a small trained model."""

import csv
import dataclasses
import json
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import rca_fab_bench as rfb
from rca_fab_bench.cli import main
from rca_fab_bench.models import explaining
from rca_fab_bench.records import cells

CUES = {"Leak": "dripping", "Dust": "particles", "Power": "voltage"}
FILLER = ["tool", "chamber", "shift", "wafer", "lot", "operator", "found", "after", "during", "check"]
NEW = [
    ["007", "Operator found DRIPPING", "during check", "north", "leak"],
    ["2", "", " ", "", "Dust"],
    ["3", "Lot particles", "after shift", "north", "Power"],
    ["4", "完全に別の話です", "", "", ""],
    ["5", "wafer voltage", "tool check", "", "Gremlins"],
    ["", "", "", "", ""],
    ["7", "chamber voltage", "", "", "Power"],
]
HEADER = ["id", "What", "More", "Works", "Why"]


def write(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def read(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with past.csv and its model. A `glitch` is Dust in the north and Power in the south."""
    folder, draw = tmp_path_factory.mktemp("trained"), random.Random(0)
    cases = [(cue, site, label) for label, cue in CUES.items() for site in ("north", "south")]
    cases += [("glitch", "north", "Dust"), ("glitch", "south", "Power")]
    rows = [
        [n, " ".join([*draw.sample(FILLER, 3), cue]), " ".join(draw.sample(FILLER, 3)), site, label]
        for n, (cue, site, label) in enumerate(cases * 25)
    ]
    source = write(folder / "past.csv", [HEADER, *rows])
    rfb.train(
        source, text=["What", "More"], label="Why", site="Works", method="site-term", out=folder / "model"
    )
    return folder


@pytest.fixture
def run(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cells, "BLOCK_ROWS", 3)
    monkeypatch.setattr(explaining, "_BLOCK", 2)
    write("new.csv", [HEADER, *NEW])

    def command(*more, source="new.csv", out="out.csv", status=0):
        assert main(["predict", str(trained / "model"), source, "--out", out, *map(str, more)]) == status
        return capsys.readouterr()

    return command


def test_every_row_stays_and_gets_the_models_answer(run, trained, tmp_path):
    run()
    rows, model = read("out.csv"), rfb.load_model(trained / "model")
    assert [list(row.values())[:5] for row in rows] == NEW
    assert [row["flag"] for row in rows] == ["", "empty", "", "unfamiliar", "", "empty", ""]
    assert [row["prediction"] for row in rows[::2]] == ["Leak", "Dust", "Power", "Power"]
    assert [row["words"].split(", ")[0] for row in rows[::2]] == [
        "DRIPPING",
        "particles",
        "voltage",
        "voltage",
    ]
    assert (rows[1]["prediction"], rows[1]["confidence"]) == ("", "0.0")
    assert float(rows[3]["confidence"]) < 0.5
    expected = model.predict_proba(["Lot particles after shift"], "north")[0]
    ranks = list(rows[2].values())[5:11]
    assert ranks[::2] == [model.labels[i] for i in np.argsort(-expected)]
    assert list(map(float, ranks[1::2])) == pytest.approx(sorted(expected, reverse=True), abs=1e-4)
    assert {path.name for path in tmp_path.iterdir()} == {"new.csv", "out.csv"}


def test_labels_are_scored_and_the_wrong_one_is_listed(run):
    report = json.loads(run("--json").out)
    labels = report["labels"]
    assert (report["rows"], report["flagged"]) == (7, {"empty": 2, "unfamiliar": 1})
    assert (labels["scored"], labels["blank"], labels["unknown"]) == (3, 2, 1)
    assert labels["accuracy"] == pytest.approx(2 / 3)
    expected = f1_score(["Leak", "Power", "Power"], ["Leak", "Dust", "Power"], average="macro")
    assert labels["macro_f1"] == pytest.approx(expected)
    assert [(s["row"], s["label"], s["prediction"]) for s in labels["suspects"]] == [(4, "Power", "Dust")]
    printed = run().out
    assert "accuracy 66.7%" in printed
    assert printed.splitlines()[-1].split()[:3] == ["new.csv", "4", "Power"]
    assert json.loads(run("--json", "--label", "").out)["labels"] is None


def test_a_site_is_answered_by_its_own_part(run):
    sites = ["North", "south", "east", "north"]
    write("new.csv", [["text", "Works"], *(["tool check found glitch", site] for site in sites)])
    assert json.loads(run("--json").out)["personal"] == 3
    north, south, _, again = (row["prediction"] for row in read("out.csv"))
    assert (north, south, again) == ("Dust", "Power", "Dust")


def test_an_earlier_output_keeps_its_own_predictions(run):
    run()
    run("--no-explain", source="out.csv", out="again.csv")
    first, again = read("out.csv"), read("again.csv")
    assert [{name: row[name] for name in first[0]} for row in again] == first
    assert [row["prediction_2"] for row in again] == [row["prediction"] for row in first]
    assert "words_2" not in again[0]


def test_similar_cases_are_rows_of_the_past_file_and_never_the_report_itself(run, trained):
    past = read(trained / "past.csv")
    write("new.csv", [HEADER, list(past[41].values()), NEW[1]])
    run("--similar", trained / "past.csv", out="out.parquet")
    copy, empty = pd.read_parquet("out.parquet").to_dict("records")
    assert (copy["similar_1_row"], copy["similar_1_cause"], copy["similar_1_similarity"]) == (43, "Leak", 1)
    case = past[int(copy["similar_3_row"]) - 2]
    assert (copy["similar_3_text"], copy["similar_3_cause"]) == (
        f"{case['What']} {case['More']}",
        case["Why"],
    )
    assert pd.isna(empty["similar_1_row"])
    run("--similar", trained / "past.csv", source=str(trained / "past.csv"))
    assert all(int(row["similar_1_row"]) != n for n, row in enumerate(read("out.csv"), 2))


@pytest.mark.parametrize(
    ("arguments", "places", "message"),
    [
        (["--overwrite"], {"out": "./new.csv"}, "one of the files to read"),
        (["--overwrite", "--similar", "mine.csv"], {"out": "mine.csv"}, "one of the files to read"),
        ([], {"source": "."}, "outside that folder"),
        ([], {"out": "mine.csv"}, "--overwrite"),
        ([], {"out": "out.pdf"}, ".xlsx"),
        ([], {"out": "mine.csv/out.csv"}, "Cannot write"),
        ([], {"source": "mine.csv"}, "'What', 'More'"),
        (["--label", "Reason"], {}, "no column 'Reason'"),
        (["--site", "Plant"], {}, "no column 'Plant'"),
    ],
)
def test_a_refusal_changes_nothing(run, tmp_path, arguments, places, message):
    write("mine.csv", [["a"], ["b"]])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in run(*arguments, **places, status=1).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("out", ["out.csv", "out.xlsx", "out.jsonl", "out.parquet"])
def test_a_late_fault_leaves_the_earlier_output(run, tmp_path, out):
    run(out=out)
    before = (tmp_path / out).read_bytes()
    write("new.csv", [HEADER, *NEW, ["too", "few"]])
    assert "line 9" in run(out=out, status=1).err
    assert (tmp_path / out).read_bytes() == before
    assert len(list(tmp_path.iterdir())) == 2


def test_a_table_without_rows_keeps_its_header(run):
    write("new.csv", [HEADER])
    run(out="out.parquet")
    assert list(pd.read_parquet("out.parquet"))[:7] == [*HEADER, "prediction", "confidence"]


def test_an_encoder_alone_has_no_words(trained, tmp_path, monkeypatch):
    model, encoder = rfb.load_model(trained / "model"), rfb.featurizer("minilm")
    monkeypatch.setattr(
        type(encoder.encoder), "embed", lambda _, texts, cache: rfb.featurizer("sparse")(texts)
    )
    with pytest.warns(UserWarning, match="no words"):
        done = rfb.predict(
            dataclasses.replace(model, featurizer=encoder),
            pd.DataFrame({"text": ["dripping"]}),
            tmp_path / "out.csv",
        )
    assert done.added[-1] == list(read(tmp_path / "out.csv")[0])[-1] == "flag"


def test_torch_is_not_imported(trained, tmp_path):
    past = str(trained / "past.csv")
    arguments = [
        "predict",
        str(trained / "model"),
        past,
        "--similar",
        past,
        "--out",
        str(tmp_path / "out.xlsx"),
    ]
    code = f"import sys; from rca_fab_bench.cli import main; sys.exit(main({arguments}) or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
