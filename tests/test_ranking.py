import json
import math
import unicodedata
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from rca_fab_bench import Board, __version__, leaderboard_table, published_entries
from rca_fab_bench.cli import main
from rca_fab_bench.reports import wording
from rca_fab_bench.reports.terminal import describe, describe_rank, leaderboard_tables
from rca_fab_bench.reports.text_table import text_table
from rca_fab_bench.results.ranking import rank_among, rankings
from rca_fab_bench.results.scoring import spread
from tests.made_up import frame_scores, made_up


def places(ranking):
    return [(standing.rank, standing.result.name) for standing in ranking.standings]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"sha256": "1" * 64}),
        ({}, {"scorer_version": 0}),
        ({}, {"config": "alpha100"}),
        ({}, {"track": "centralized"}),
        ({}, {"track": "self-reported"}),
        ({}, {"features": "hashed"}),
        ({}, {"epsilon": 100.0}),
        ({"epsilon": 1.0}, {"epsilon": 1.0, "unit": "record"}),
        ({"epsilon": 1.0}, {"epsilon": 1.0, "delta": 0.1}),
    ],
)
def test_unlike_results_are_never_ranked_together(one, other):
    weak, strong = made_up("weak", 10, **one), made_up("strong", 30, **other)
    assert {len(ranking.standings) for ranking in rankings([weak, strong])} == {1}
    assert places(rank_among(weak, [strong])[0]) == [(1, "weak")]
    assert places(rank_among(weak, [made_up("like", 30, **one)])[0]) == [(1, "like"), (2, "weak")]


def test_an_entry_competes_under_every_budget_that_it_meets():
    entries = [
        made_up("tight", 20, epsilon=1.0),
        made_up("over", 30, epsilon=1.0001),
        made_up("loose", 10, epsilon=20.0),
    ]
    both = [(1, "over"), (2, "tight")]
    assert {ranking.group.budget: places(ranking) for ranking in rankings(entries)} == {
        1: [(1, "tight")],
        3.56: both,
        8: both,
        math.inf: [*both, (3, "loose")],
    }
    assert [ranking.group.budget for ranking in rank_among(entries[1], entries)] == [3.56, 8, math.inf]
    tables = leaderboard_tables(entries)
    assert [tables.count(f" {entry.name}  ") for entry in entries] == [1, 1, 1]


def test_entries_rank_by_the_mean_of_their_test_sets():
    balanced = made_up(
        "balanced", scores={"test_id": frame_scores(28), "test_template_disjoint": frame_scores(20)}
    )
    (ranking,) = rankings([made_up("lopsided", 38), balanced])
    assert [(each.result.name, each.result.accuracy.mean) for each in ranking.standings] == [
        ("balanced", pytest.approx(48 / 80)),
        ("lopsided", pytest.approx(46 / 80)),
    ]


def test_a_name_stays_text_in_markdown():
    name = r"a|b \| *c* _d_ `e` [f](g) ![h](i) <b> &amp; ~~j~~ $k$ #1 \\"
    text = leaderboard_table([made_up(name)], format="markdown")
    cells = [
        token.children
        for token in MarkdownIt().enable(["table", "strikethrough"]).parse(text)
        if token.children
    ]
    assert [("text", name)] in [[(part.type, part.content) for part in cell] for cell in cells]


def test_a_name_stays_text_in_latex():
    text = leaderboard_table([made_up(r"\input{x} 5% a_b & $c$ #1 ~^ -- ε")], config="alpha1", format="latex")
    assert (
        r"1 & \textbackslash{}input\{x\} 5\% a\_b \& \$c\$ \#1 \textasciitilde{}\textasciicircum{} -{}- $\varepsilon$"
        " & 35.0 & "
    ) in text
    assert leaderboard_table(format="latex").isascii()


def test_the_citation_names_this_release_and_no_person():
    citation = yaml.safe_load((Path(__file__).parents[1] / "CITATION.cff").read_text("utf-8"))
    assert citation["version"] == __version__
    assert [list(author) for author in citation["authors"]] == [["name"]]


def test_equal_scores_share_a_rank():
    (ranking,) = rankings(
        [made_up("d", 5), made_up("b", 20, seeds=[0, 1, 2]), made_up("c", 20), made_up("a", 30)]
    )
    assert places(ranking) == [(1, "a"), (2, "b"), (2, "c"), (4, "d")]


def test_the_comparison_with_the_leader_is_paired():
    # Both trail by six frames of forty. One loses those six and wins none; the other loses 16 and wins 10.
    (ranking,) = rankings([made_up("leader", 24), made_up("nested", 18), made_up("crossed", range(16, 34))])
    assert {each.result.name: each.near_leader for each in ranking.standings} == {
        "leader": False,
        "nested": False,
        "crossed": True,
    }


def test_the_rank_shown_on_submission():
    others = [made_up(f"rival {right}", right) for right in range(20, 30)] + [made_up("mine", 40)]
    text = describe_rank(made_up("mine", 4), others)
    assert "Rank 11 of 11 in alpha1 · Federated · Vocabulary features" in text
    assert [line.split()[:3] for line in text.splitlines() if "mine" in line] == [[">", "11", "mine"]]
    assert "rival 25" in text and "rival 24" not in text
    assert "Rank 1 of 1" in describe_rank(made_up("first", epsilon=9.0), [])


def test_the_summary_names_uncertainties_unit_and_what_is_not_covered():
    draws = {"test_id": spread([0, 1], [0.5, 0.52])}
    text = describe(made_up("a", epsilon=2.871, unit="record", diagnostics={"clipped": 0.5}, draws=draws))
    for phrase in ["training seeds", "test sampling", "partition draws", "51.0 [38.3, 63.7]", "13.1"]:
        assert phrase in text
    assert "record-level ε = 2.88" in text and "clipped=0.5 (outside the privacy guarantee)" in text
    assert "One seed gives no interval" in describe(made_up("a", seeds=[0]))


def test_self_reported_tables_have_no_privacy_or_bytes():
    text = leaderboard_tables([made_up("a", track="self-reported")])
    assert "Self-reported" in text and "Bytes" not in text and "ε" not in text


def test_control_characters_never_reach_the_terminal():
    nasty = "a\x1b[2J\r\x9b\u202e\nb"
    result = made_up(nasty, method=nasty, params={nasty: nasty}, config=nasty, featurizer=nasty)
    for text in [describe(result), describe_rank(result, []), leaderboard_tables([result])]:
        assert {character for character in text if unicodedata.category(character)[0] == "C"} == {"\n"}
        assert r"a\x1b[2J\r\x9b\u202e\nb" in text


def test_columns_line_up_with_wide_characters():
    assert text_table([["site", "n"], "a heading", ["工場", "10"], ["e\u0301", "5"]], "<>").splitlines() == [
        "site   n",
        "----  --",
        "a heading",
        "工場  10",
        "e\u0301      5",
    ]


def test_numbers_in_words():
    assert list(map(wording.epsilon, [3.56, 7.9999999, 8.0001, 0.01234, 0])) == [
        "3.56",
        "8",
        "8.01",
        "0.0124",
        "0",
    ]
    assert list(map(wording.byte_count, [0, 999, 294912, 999_999])) == ["0 B", "999 B", "295 kB", "1 MB"]


def test_the_command_prints_and_writes_the_same_bytes_each_time(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Board("leaderboard").add(made_up("mine"))
    (tmp_path / "leaderboard" / "leaderboard.json").unlink()
    assert main(["leaderboard"]) == 0
    assert "mine" in capsys.readouterr().out
    page = (tmp_path / "leaderboard" / "index.html").read_bytes()
    (tmp_path / "leaderboard").rename("moved")
    assert main(["leaderboard", "--leaderboard", "moved", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(
        (tmp_path / "moved" / "leaderboard.json").read_bytes()
    )
    assert (tmp_path / "moved" / "index.html").read_bytes() == page


def test_without_a_folder_the_command_shows_the_published_entries(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["leaderboard"]) == 0
    assert capsys.readouterr().out == leaderboard_tables(published_entries()) + "\n"
    assert main(["leaderboard", "--leaderboard", "typo"]) == 1
    assert not list(tmp_path.iterdir())
