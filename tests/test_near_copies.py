import random

import numpy as np
import pytest

from rca_fab_bench.records.near_copies import near_copy_groups

SCRIPTS = {
    "latin": ("abcdefghiklmnoprstu", 5, " "),
    "cyrillic": ("абвгдежзиклмнопрсту", 6, " "),
    "chinese": ([chr(0x4E00 + i) for i in range(800)], 2, ""),
    "thai": ([chr(0xE01 + i) for i in range(40)], 4, ""),
}


def vocabulary(rng, script="latin"):
    letters, length, _ = SCRIPTS[script]
    return ["".join(rng.choices(letters, k=length)) for _ in range(1000)]


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_lot_number_or_two_words_make_no_new_report(script):
    rng = random.Random(0)
    words, space, texts = vocabulary(rng, script), SCRIPTS[script][2], []
    for _ in range(100):
        report = rng.choices(words, k=25)
        edited = [rng.choice(words) if place in (3, 17) else word for place, word in enumerate(report)]
        texts += [f"{space.join(each)} lot {rng.randrange(10**6)}" for each in (report, report, edited)]
    assert near_copy_groups(texts).tolist() == [report for report in range(100) for _ in range(3)]


def test_short_copies_and_texts_without_letters():
    texts = ["Pump leak, lot A1729", "PUMP LEAK LOT B88C", "Pump jam, lot A1729", "", "?", "17", "18", "漏"]
    assert near_copy_groups(texts).tolist() == [0, 0, 1, 2, 2, 3, 4, 5]
    assert near_copy_groups([]).tolist() == []


@pytest.mark.parametrize(
    "form",
    [
        "During the weekly inspection the operator found that the {} on the {} had {}, and put the lot on hold.",
        "{} {} {}",
        "Alarm code {number}",
        "w{number} x{number}1 y{number}2",
    ],
)
def test_templated_reports_stay_apart(form):
    rng = random.Random(1)
    words = vocabulary(rng)[:60]
    sizes = np.bincount(near_copy_groups([form.format(*rng.sample(words, 3), number=n) for n in range(600)]))
    assert len(sizes) > 400
    assert sizes.max() <= 12


def test_a_report_edited_step_by_step_does_not_chain_its_first_form_to_its_last():
    words = vocabulary(random.Random(2))
    groups = near_copy_groups([" ".join(words[start : start + 20]) for start in range(0, 80, 2)])
    assert len(set(groups)) < 20
    assert not set(groups[:10]) & set(groups[-10:])


def test_the_order_of_the_texts_makes_no_difference():
    words = vocabulary(random.Random(3))
    texts = [" ".join(words[start : start + 20]) for start in range(0, 600, 3)]
    forward, backward = near_copy_groups(texts), near_copy_groups(texts[::-1])[::-1]
    assert np.array_equal(forward[:, None] == forward, backward[:, None] == backward)
