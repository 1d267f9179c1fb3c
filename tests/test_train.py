"""Training a model, keeping it and loading it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from hypothesis import given
from hypothesis import strategies as st
from reports import reports

import rca_fab_bench as rfb
from rca_fab_bench import cli
from rca_fab_bench.models import calibration, folder
from rca_fab_bench.tasks import registry
from rca_fab_bench.tasks.task import Task
from rca_fab_bench.verbs import train

FIXTURE = Path(__file__).with_name("fixtures") / "model_format_1"
SMALL = {"features": "sparse:4096"}
NEW = reports(60, seed=9)


@pytest.fixture(scope="module")
def model():
    return rfb.train(reports(600, sites=5, noise=0.45), **SMALL)


def test_confidence_is_the_true_chance_of_being_right(model):
    fresh = reports(3000, seed=1, noise=0.45)
    right = np.array(model.predict(fresh.text)) == fresh.label.to_numpy()
    assert right.mean() > 0.55
    assert model.predict_proba(fresh.text).max(1).mean() == pytest.approx(right.mean(), abs=0.05)
    assert [score.records for score in model.about.scores] == [600, 600]
    assert model.about.scores[0].accuracy == pytest.approx(right.mean(), abs=0.06)


def test_confidence_is_lower_for_a_new_site_if_sites_have_their_own_words():
    table = reports(400, sites=5)
    table["text"] = [
        f"{row.site[-1]}{row.label}" + " common words" * 3 + f" {row.text[:5]}" for row in table.itertuples()
    ]
    table["text"] += [f" {word}" for word in reports(400, seed=3).text]
    trained = rfb.train(table, **SMALL)
    members, new = (score.accuracy for score in trained.about.scores)
    assert members > new + 0.2
    elsewhere = ["9" + text[1:] for text in table.text]
    assert trained.predict_proba(table.text, "plant 3").max(1).mean() == pytest.approx(members, abs=0.1)
    assert trained.predict_proba(elsewhere, "Elsewhere").max(1).mean() == pytest.approx(new, abs=0.1)
    assert not np.allclose(*(trained.predict_proba(elsewhere, site) for site in ("plant 3", "Elsewhere")))


def test_empty_and_strange_reports_are_flagged_and_not_guessed_at(model):
    found = model.assess(["", " ?! ", "lorem ipsum dolor seal amet", "今日は晴れ", NEW.text[0]])
    assert found.flags == ["empty", "empty", "unfamiliar", "unfamiliar", ""]
    assert found.probabilities[:4].max() <= 0.4
    assert found.probabilities.sum(1) == pytest.approx(1)
    assert model.predict([]) == []
    with pytest.raises(rfb.BenchError, match="one for each"):
        model.predict(["a", "b"], ["Plant 0"])


def test_near_copies_do_not_inflate_the_score():
    table = reports(80, noise=1)
    copies = table.loc[table.index.repeat(4)]
    copies["text"] += [f" lot {1000 + row}" for row in range(len(copies))]
    assert rfb.train(copies, **SMALL).about.scores[0].accuracy < 0.5


def test_a_tally_gives_back_the_curve_that_made_it():
    draw = np.random.default_rng(0)
    scores, familiarity = draw.normal(size=(20_000, 4)) * 0.01, draw.random(20_000)
    lead = np.diff(np.sort(scores)[:, -2:])[:, 0]
    chance = 0.25 + 0.75 / (1 + np.exp(3 - 200 * lead - 3 * familiarity))
    labels = (scores.argmax(1) + (draw.random(20_000) > chance)) % 4
    curve = calibration.Calibration.fit(calibration.tally(scores, familiarity, labels), 4)
    assert abs(curve.probabilities(scores, familiarity).max(1) - chance).mean() < 0.015


@given(st.lists(st.floats(-1e4, 1e4, width=32), min_size=2, max_size=100), st.floats(-9, 9))
def test_probabilities_keep_the_order_of_the_scores(scores, level):
    [found] = calibration.Calibration(1.0, (level, 1, 1, 1)).probabilities(np.array([scores]), np.ones(1))
    assert found.sum() == pytest.approx(1)
    assert (np.diff(found[np.argsort(scores)]) >= 0).all()


def test_the_calibration_error_of_a_case_worked_by_hand():
    confidence, right = np.array([0.9, 0.9, 0.5, 0.5]), np.array([True, True, False, False])
    assert calibration.calibration_error(confidence, right) == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("method", "features", "personal"),
    [
        ("tfidf", "sparse:4096", False),
        ("fine-tuned", "sparse:4096", True),
        ("site-term", "hashed:256", True),
        ("ridge", "hashed:256", False),
        ("local", "hashed:256", True),
    ],
)
def test_a_loaded_model_predicts_exactly_as_the_trained_one(tmp_path, method, features, personal):
    trained = rfb.train(reports(), method=method, features=features, out=tmp_path)
    loaded = rfb.load_model(tmp_path)
    assert loaded.sites == (("Plant 0", "Plant 1") if personal else ())
    assert loaded.about == trained.about
    shared, own = (loaded.predict_proba(NEW.text, sites) for sites in (None, NEW.site.str.upper()))
    assert (shared == trained.predict_proba(NEW.text, "Elsewhere")).all()
    assert (own == trained.predict_proba(NEW.text, NEW.site)).all()
    assert (own != shared).any() == personal
    assert (np.array(loaded.predict(NEW.text, NEW.site)) == NEW.label).mean() > 0.85


def test_an_nn_linear_is_stored_with_its_bias():
    def layer(fed):
        torch.manual_seed(0)
        return torch.nn.Linear(fed.n_features, 3)

    trained = rfb.train(reports(), method=layer, features="hashed:16")
    x = trained.featurizer(NEW.text)
    torch.manual_seed(0)
    assert trained.shared.scores(x) == pytest.approx(
        torch.nn.Linear(16, 3)(torch.tensor(x)).detach(), abs=1e-6
    )


def test_a_model_that_needs_code_is_refused_before_it_sees_the_records():
    def network(fed):
        assert sum(fed.sizes) != 200
        return torch.nn.Sequential(torch.nn.Linear(fed.n_features, 3), torch.nn.ReLU())

    with pytest.raises(rfb.BenchError, match="Sequential, which cannot be stored without code"):
        rfb.train(reports(), method=network)


def test_the_folder_holds_no_text_or_path_and_names_stay_text(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\ndef mine(fed, place=''):\n    return torch.ones(fed.n_classes, fed.n_features)"
    )
    table = reports().replace({"dust": "`<b>dust</b>"})
    table.to_csv(tmp_path / "r.csv")
    out = tmp_path / "model"
    rfb.train(tmp_path / "r.csv", method=tmp_path / "mine.py", params={"place": str(tmp_path)}, out=out)
    content = b"".join(path.read_bytes() for path in out.iterdir())
    assert not any(each.encode() in content for each in [tmp_path.name, "puddle", "gauge"])
    card = (out / "README.md").read_text("utf-8")
    assert "It is not private" in card
    assert "<b>" not in pytest.importorskip("markdown_it").MarkdownIt().render(card)


def test_a_config_trains_without_its_test_sets(monkeypatch):
    task = registry.load_task("freeform")
    monkeypatch.setattr(train, "load_task", lambda config: Task(**vars(task) | {"tests": None}))
    trained = rfb.train(config="freeform")
    assert trained.about.records == len(task.texts)
    assert trained.about.scores[0].records == len(task.validation["validation"].texts)
    assert trained.predict(["Particles on the wafers came from flakes in a dirty chamber."]) == [
        "contamination"
    ]


def test_the_command_writes_a_folder_and_replaces_nobodys_file(tmp_path, capsys):
    reports().drop(columns="site").to_csv(tmp_path / "r.csv")
    command = ["train", str(tmp_path / "r.csv"), "--features", "sparse:4096", "--out"]
    assert cli.main([*command, str(tmp_path / "model"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["about"]["records"] == 200
    assert cli.main([*command, str(tmp_path / "model")]) == 0
    assert "right on cross-validation" in capsys.readouterr().out
    (tmp_path / "README.md").write_text("mine")
    assert cli.main([*command, str(tmp_path)]) == 1
    assert "Training" not in capsys.readouterr().err
    assert (tmp_path / "README.md").read_text() == "mine"


def test_rows_left_out_are_counted_and_the_card_names_the_columns_given(tmp_path):
    rows = [f"report {number},{'ab'[number % 2]},north" for number in range(12)]
    rows += [rows[0], "no finding yet,,north", "no line,a,", "no line either,b,"]
    (tmp_path / "past.csv").write_text("\n".join(["Notes,Finding,site", *rows]))
    said = []
    rfb.train(tmp_path / "past.csv", text="Notes", label="Finding", out=tmp_path / "m", progress=said.append)
    assert "Left out 4 of 16 rows: 1 without a label, 2 without a site, 1 repeated" in said
    assert "`Notes`, `Finding`." in (tmp_path / "m" / "README.md").read_text("utf-8")


def test_the_first_format_loads_and_predicts_as_it_did_without_torch():
    """Never write this fixture again. A new format gets one of its own."""
    expected = json.loads((FIXTURE / "expected.json").read_text())
    script = (
        "import json, sys, rca_fab_bench as rfb; asked = json.load(sys.stdin);"
        "found = rfb.load_model(sys.argv[1]).assess(asked['texts'], asked['sites']);"
        "assert 'torch' not in sys.modules; print(json.dumps([found.probabilities.tolist(), found.flags]))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script, FIXTURE], input=json.dumps(expected).encode()
    )
    probabilities, flags = json.loads(output)
    assert np.array(probabilities) == pytest.approx(np.array(expected["probabilities"]), abs=1e-5)
    assert flags == expected["flags"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.json", None, "no model.json"),
        ("model.safetensors", None, "no model.safetensors"),
        ("model.json", lambda old: old[:200], "damaged"),
        ("model.json", lambda old: b"[]", "damaged"),
        ("model.json", lambda old: b"\xff" + old, "damaged"),
        ("model.json", lambda old: old.replace(b'"leak"', b'"flood"'), "damaged"),
        ("model.json", lambda old: b'{"format": 2}', "format 2.*Upgrade"),
        ("model.safetensors", lambda old: old[:-9], "damaged"),
        ("model.safetensors", lambda old: old[:-1] + bytes([old[-1] ^ 1]), "damaged"),
    ],
)
def test_a_damaged_or_newer_folder_gets_one_message(tmp_path, name, change, message):
    path = Path(shutil.copytree(FIXTURE, tmp_path / "model"), name)
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(rfb.BenchError, match=message):
        rfb.load_model(path.parent)


@pytest.mark.parametrize("name", ["shared.columns", "site0.offset_columns", "familiarity.known"])
def test_indices_out_of_range_are_refused_even_with_a_matching_digest(tmp_path, name):
    arrays = safetensors.numpy.load_file(FIXTURE / "model.safetensors")
    content = safetensors.numpy.save(arrays | {name: arrays[name] + 10**6})
    manifest = json.loads((FIXTURE / "model.json").read_text())
    (tmp_path / "model.safetensors").write_bytes(content)
    (tmp_path / "model.json").write_text(json.dumps(manifest | {"sha256": folder._digest(content, manifest)}))
    with pytest.raises(rfb.BenchError, match="damaged"):
        rfb.load_model(tmp_path)
