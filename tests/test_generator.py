import json
import math
import re
import shutil
import string
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rca_fab_bench import BenchError, dataset_checks, load_split, load_task
from rca_fab_bench.features.vocabulary import VOCABULARY
from rca_fab_bench.generator import narratives
from rca_fab_bench.generator.configs import CONFIGS, draw_parameters
from rca_fab_bench.generator.dirichlet import dirichlet
from rca_fab_bench.generator.parquet import MANIFEST, PUBLISHED_FOLDER, read_parquet, to_parquet
from rca_fab_bench.generator.sources import read_bank, read_source
from rca_fab_bench.generator.splits import SPLITS, TEST_BANKS, config_sha256, draw_split
from rca_fab_bench.randomness import bits


@pytest.fixture(scope="module")
def large():
    return load_split("alpha1-clients300-seed5", "train")


@pytest.mark.parametrize(("name", "sizes"), [("training", (41, 6, 4)), ("disjoint", (40, 4, 3))])
def test_the_banks_have_the_papers_sizes_and_known_slots(name, sizes):
    bank = read_bank(name)
    assert (len(set(bank.frames)), len(set(bank.openers)), len(set(bank.closers))) == sizes
    sentences = " ".join(bank.frames + bank.openers + bank.closers)
    slots = {slot for _, slot, _, _ in string.Formatter().parse(sentences) if slot}
    assert slots == {"step", "tool", "parameter", "consumable"}


@pytest.mark.parametrize("config", CONFIGS)
def test_the_generator_gives_the_manifests_records(config):
    entry = json.loads((PUBLISHED_FOLDER / MANIFEST).read_text())["configs"][config]
    splits = [draw_split(config, split) for split in SPLITS]
    assert [split.sha256 for split in splits] == [entry["splits"][split]["sha256"] for split in SPLITS]
    assert config_sha256(splits) == entry["sha256"] == load_task(config).sha256


def test_version_1_0_0_keeps_its_records():
    assert (load_task().version, load_task().sha256[:16]) == ("1.0.0", "8caefd2a8b35182d")


def test_the_published_files_pass_every_check():
    assert set(dataset_checks().values()) == {True}


@pytest.mark.parametrize(
    ("path", "column", "source", "check"),
    [
        ("alpha1/train", "text", "test_id", "no text occurs twice"),
        ("alpha1/validation", "id", "alpha1/train", "no id occurs twice"),
        ("test_template_disjoint", "frame_id", "test_id", "no frame, opener or closer"),
        ("alpha1/train", "client_id", None, "each client has 204"),
        ("test_id", "label", None, "each test set has 60"),
    ],
)
def test_the_checks_catch_a_changed_record(tmp_path, path, column, source, check):
    data = shutil.copytree(PUBLISHED_FOLDER / "data", tmp_path / "data")
    split = read_parquet(data / f"{path}.parquet")
    values = getattr(split, column).copy()
    values[0] = getattr(read_parquet(data / f"{source}.parquet"), column)[0] if source else values[0] ^ 1
    (data / f"{path}.parquet").write_bytes(to_parquet(replace(split, **{column: values})))
    failed = [name for name, passed in dataset_checks(tmp_path).items() if not passed]
    assert failed[0].startswith(check)
    assert len(failed) == 4  # with the two digests and the regeneration


def test_records_are_as_long_as_the_papers():
    assert np.mean([len(text.encode()) for text in load_task().texts]) == pytest.approx(152, abs=3)
    words = re.findall("[a-z]+", " ".join(load_task().tests["test_id"].texts).lower())
    assert sum(word in VOCABULARY for word in words) / 480 == pytest.approx(4.1, abs=0.2)


def test_a_record_is_its_frame_with_the_slots_of_one_step():
    slots = read_source("slots")
    for split, bank_name in [("train", "training"), *TEST_BANKS.items()]:
        records, bank = load_split("alpha100", split), read_bank(bank_name)
        classes = np.repeat(range(8), bank.counts)
        for text, frame_id, label in zip(records.text, records.frame_id, records.clean_label, strict=True):
            index = bank.frame_ids.index(frame_id)
            plain = re.sub(r"-\d{3}\b", "", text).lower()
            steps = [
                step
                for step, values in slots.items()
                for p in values["parameters"]
                for c in values["consumables"]
                if bank.frames[index]
                .format(step=step, tool=values["tool"], parameter=p, consumable=c)
                .lower()
                in plain
            ]
            named = {s for s, values in slots.items() if s in plain or f"{values['tool']}-" in text}
            assert any(named <= {step} for step in steps), text
            assert classes[index] == label
            assert text[0].isupper()


def test_fabs_have_their_own_tools_and_steps():
    train = load_split("alpha100", "train")
    for client, fab in enumerate(read_source("fabs")["fabs"]):
        text = " ".join(train.text[204 * client : 204 * (client + 1)])
        assert {int(number) // 100 for number in re.findall(r"[A-Z]-(\d+)", text)} == {client + 1}
        assert max(read_source("slots"), key=text.count) == max(fab["emphasis"], key=fab["emphasis"].get)


def test_six_percent_of_labels_move_evenly_to_another_class(large):
    shifts = np.bincount((large.label - large.clean_label) % 8)
    assert stats.chisquare(shifts, len(large.id) * np.array([0.94] + [0.06 / 7] * 7)).pvalue > 0.001


@pytest.mark.parametrize("split", TEST_BANKS)
def test_test_rows_are_balanced_over_frames_and_reveal_no_label(split):
    test = load_split("alpha1", split)
    assert set(Counter(test.frame_id).values()) <= {10, 12}
    assert test.id == [f"{split}-{row:03}" for row in range(480)]
    for clue in (np.arange(480) // 60, np.arange(480) % 8, np.roll(test.label, 1), test.client_id):
        assert stats.chi2_contingency(stats.contingency.crosstab(clue, test.label).count).pvalue > 0.001


@pytest.mark.parametrize("alpha", [0.1, 1, 100])
def test_class_shares_follow_the_dirichlet_distribution(alpha):
    shares = dirichlet(bits(1, 20_000), alpha, 8)
    assert stats.kstest(shares[:, 3], stats.beta(alpha, 7 * alpha).cdf).pvalue > 0.001


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("alpha", "classes"), [(5e-324, 1), (1e-300, 1), (1e-4, 1), (1e6, 8), (1e30, 8), (1.7e308, 8)]
)
def test_every_client_gets_its_records_at_extreme_alpha(alpha, classes):
    config = load_task(alpha=alpha).config
    train, validation = load_split(config, "train"), load_split(config, "validation")
    assert np.bincount([*train.client_id, *validation.client_id]).tolist() == [240] * 6
    assert [len(set(labels)) for labels in train.clean_label.reshape(6, 204)] == [classes] * 6
    assert len(set(train.clean_label)) > 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *[({"alpha": alpha}, "alpha must be") for alpha in (0, -1, math.nan, math.inf, "1", True)],
        *[({"clients": clients}, "clients must be") for clients in (0, -6, 2.5, 10**9)],
        ({"seed": -1}, "seed must be"),
        ({"config": "alpha2"}, "Unknown config"),
        ({"config": "alpha0-clients6-seed1"}, "alpha must be"),
        ({"config": "alpha1", "seed": 0}, "not both"),
    ],
)
def test_bad_draws_are_refused(arguments, message):
    with pytest.raises(BenchError, match=message):
        load_task(**arguments)


def test_the_papers_parameters_are_the_published_configs():
    assert [draw_parameters(name) for name in CONFIGS] == [(100, 6, 42100), (1, 6, 42001), (0.1, 6, 42010)]
    assert load_task(alpha=0.1) is load_task("alpha0.1") is load_task(alpha=0.1, clients=6, seed=42010)
    assert load_task(alpha=0.5, clients=60, seed=7).config == "alpha0.5-clients60-seed7"


@given(st.floats(0, exclude_min=True, allow_infinity=False), st.integers(1, 8), st.integers(0, 2**64 - 1))
def test_a_draws_name_loads_it_again(alpha, clients, seed):
    task = load_task(alpha=alpha, clients=clients, seed=seed)
    again = load_task(task.config)
    assert draw_parameters(task.config) == (alpha, clients, seed)
    assert (again.texts, again.sha256) == (task.texts, task.sha256)
    assert task.sizes == (204,) * clients
    for name, published in load_task().tests.items():
        assert (task.tests[name].ids, task.tests[name].texts) == (published.ids, published.texts)


def test_seeds_give_other_records_and_larger_rosters_extend_smaller_ones():
    assert load_task(seed=1).sha256 != load_task(seed=2).sha256
    assert load_task(seed=1).labels.tolist() != load_task(seed=2).labels.tolist()
    assert load_task(clients=9).texts[:1224] == load_task().texts


def test_a_large_roster_repeats_no_id_or_tag(large):
    splits = [large, *(load_split("alpha1-clients300-seed5", split) for split in SPLITS[1:])]
    assert len({id for split in splits for id in split.id}) == 300 * 240 + 960
    assert len({text.rpartition("[")[2] for split in splits for text in split.text}) == 300 * 240 + 960
    assert math.gcd(narratives._TAG_STRIDE, narratives.TAGS) == 1  # which makes that so for any roster
