"""All of a private model's folder is inside its guarantee."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from reports import LABELS, reports

import rca_fab_bench as rfb
from rca_fab_bench import cli
from rca_fab_bench.harness.training import private
from rca_fab_bench.models.folder import FILES
from rca_fab_bench.privacy import accounting, secret

PRIVATE = {"epsilon": 8, "labels": LABELS, "features": "sparse:512"}


def neighbours(protect):
    """Two tables. One record, or one site of another size, has a new name, new words and a label that no other has."""
    table = reports(300, sites=20).replace({"dust": "leak"})
    other = {"text": "zygote quartz", "label": "DUST", "site": "Plant 0" if protect == "site" else "Zenith"}
    if protect == "record":
        return table, pd.concat([pd.DataFrame([other]), table[1:]])
    return table, pd.concat([pd.DataFrame([other] * 77), table[table.site != "Plant 0"]])


@pytest.mark.parametrize("protect", ["record", "site"])
def test_neighbouring_tables_reach_the_folder_only_through_noise_that_covers_them(
    tmp_path, monkeypatch, protect
):
    """The second table is given the first one's noisy releases, and the same units are set aside."""
    noised, released, moves = secret.noised, [], []

    def recording(sums, std, multiplier):
        released.append((sums, std, multiplier, noised(sums, std, multiplier)))
        return released[-1][-1]

    def replaying(sums, std, multiplier):
        first, *noise, output = released[len(moves)]
        assert [std, multiplier] == noise
        moves.append(
            torch.cat([(a - b).flatten() for a, b in zip(first, sums, strict=True)]).norm().item() / std
        )
        return output

    for side, place in ("trains", -1), ("calibrates", 0):
        released.clear(), moves.clear()
        for number, (table, noise) in enumerate(
            zip(neighbours(protect), (recording, replaying), strict=True)
        ):
            monkeypatch.setattr(secret, "noised", noise)
            monkeypatch.setattr(
                private, "_shuffled", lambda count, place=place: np.roll(np.arange(count), place)
            )
            rfb.train(table, protect=protect, out=tmp_path / side / str(number), **PRIVATE)
        for name in FILES:
            assert (tmp_path / side / "0" / name).read_bytes() == (tmp_path / side / "1" / name).read_bytes()
        assert len(moves) == len(released)
        assert 1 < accounting.gaussian_epsilon(float(np.linalg.norm(moves))) <= 8


def test_the_command_gives_a_useful_model_that_no_second_run_repeats(tmp_path, capsys):
    reports(1000).to_csv(tmp_path / "r.csv")
    command = [
        "train",
        str(tmp_path / "r.csv"),
        "--epsilon",
        "8",
        "--labels",
        'leak, drift,dust,"a, b"',
        "--json",
    ]
    for name in "ab":
        assert cli.main([*command, "--features", "sparse:512", "--out", str(tmp_path / name)]) == 0
        manifest = json.loads(capsys.readouterr().out)
    first, second, fresh = rfb.load_model(tmp_path / "a"), rfb.load_model(tmp_path / "b"), reports(seed=1)
    assert not np.array_equal(first.shared.weights, second.shared.weights)
    assert first.labels == (*LABELS, "a, b")
    assert (np.array(first.predict(fresh.text)) == fresh.label).mean() > 0.8
    assert first.predict_proba(fresh.text).max(1).mean() > 0.6
    about = manifest["about"]
    assert (about["records"], about["sites"], manifest["sites"]) == (None, None, [])
    assert (about["privacy"]["epsilon"], about["privacy"]["protects"]) == (8, "record")
    assert "The number of records" in (tmp_path / "b" / "README.md").read_text("utf-8")


def test_a_method_that_weighs_sites_by_size_is_not_told_their_sizes_or_names():
    def peeking(fed):
        assert len(set(fed.sizes)) == 1
        assert not any("plant" in name.lower() for name in fed.client_names)
        return fed.private_mean(lambda client: client.one_hot.T @ client.x, clip=1, noise_multiplier=1)

    model = rfb.train(
        reports(103, sites=20), method=peeking, protect="site", **PRIVATE | {"features": "hashed:16"}
    )
    assert model.about.privacy.protects == "site"


def overspending(fed):
    return fed.private_mean(
        lambda record: record.outer(record.one_hot), clip=1, noise_multiplier=0.1, unit="record"
    )


def honest_in_rehearsal(fed):
    if sum(fed.sizes) > 100:
        return fed.mean(lambda client: client.one_hot.T @ client.x)
    return torch.zeros(fed.n_classes, fed.n_features)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": None}, "--labels A,B,C"),
        ({"labels": ["leak", "drift"]}, "'dust' is not a label"),
        ({"epsilon": None}, "--epsilon E"),
        ({"epsilon": float("inf")}, "finite"),
        ({"params": {"epsilon": None}}, "--epsilon alone"),
        ({"method": "tfidf"}, "without noise"),
        ({"method": honest_in_rehearsal}, "without noise"),
        ({"method": overspending}, "limit is ε = 8"),
        ({"method": "fine-tuned"}, "personal parts"),
        ({"method": "dp-tfidf", "protect": "site"}, "single records only"),
        ({"method": "site-dp-tfidf"}, "--protect site"),
        ({"protect": "site", "site": ""}, "several sites"),
    ],
)
def test_what_the_guarantee_cannot_cover_is_refused(tmp_path, arguments, message):
    with pytest.raises(rfb.BenchError, match=message):
        rfb.train(reports(), out=tmp_path / "model", **PRIVATE | arguments)
    assert not (tmp_path / "model").exists()
