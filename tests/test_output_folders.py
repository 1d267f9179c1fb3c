"""No command changes a file that it did not write."""

import contextlib
import errno
import functools
import itertools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import msgspec
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rca_fab_bench as rfb
from rca_fab_bench.files import RECORD, OutputFolder
from rca_fab_bench.loading_script import export
from rca_fab_bench.results.board import Addition, leaderboard_json
from rca_fab_bench.verbs import reproduce as study_report
from rca_fab_bench.verbs import sweep as sweep_report
from rca_fab_bench.verbs.leaderboard import board_with_page
from tests.made_up import made_up

ROOT = Path(__file__).parents[1]
RELEASE_1 = ROOT / "tests" / "fixtures" / "release_1"


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def commands():
    """Each command as a function of its folder. Training and drawing, which write nothing, are done once."""
    ids = [name for test in rfb.load_task().tests.values() for name in test.ids]
    predictions = pd.DataFrame({"id": ids, "prediction": 0})
    records = pd.read_csv(ROOT / "examples" / "own_records" / "reports.csv").head(60)
    compare = functools.partial(rfb.compare, records, methods="majority", epsilons=[], repeats=1)
    comparison, render = compare(), functools.cache(export._render_files)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(study_report, "run_study", functools.cache(study_report.run_study))
        patch.setattr(study_report, "FIGURES", dict.fromkeys(study_report.FIGURES, id))
        patch.setattr(sweep_report, "plot", len)
        for module in (study_report, sweep_report):
            patch.setattr(module, "png", lambda figure: b"a figure")
        patch.setattr(export, "_render_files", lambda configs: render(tuple(configs)))
        yield {
            "reproduce": rfb.reproduce,
            "submit": lambda out: rfb.submit(predictions, "FedAvg", leaderboard=out, quiet=True),
            "leaderboard": rfb.leaderboard,
            "verify": lambda out: rfb.verify(out, names="FedAvg", workers=1),
            "generate": lambda out: rfb.generate(out, clients=1),
            "generate again": lambda out: rfb.generate(out, clients=2),
            "sweep": lambda out: rfb.sweep("majority", seeds=1, out=out, workers=1, progress=False),
            "compare": lambda out: compare(out=out),
            "save": comparison.save,
            "add": lambda out: rfb.Board(out).add(made_up("added"), b"code"),
        }


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def put(path, content=b"my own work"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def names(board):
    return sorted(entry.name for entry in board.entries())


@contextlib.contextmanager
def killed_at(step):
    """Stop at that replacement of a file, and leave the drafts lying as a kill would."""
    calls, replace = itertools.count(), os.replace

    def dying(*paths):
        if next(calls) >= step:
            raise Killed
        replace(*paths)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed):
        patch.setattr(os, "replace", dying)
        patch.setattr(shutil, "rmtree", lambda *_, **__: None)
        yield


IN_THE_WAY = {
    "reproduce": ["figure1.png", "tables.md", "manifest.json", "runs/local-alpha1-seed0.json", "index.html"],
    "submit": ["index.html", "schema.json", "leaderboard.json"],
    "leaderboard": ["index.html"],
    "generate": ["README.md", "data/manifest.json", "data/alpha1-clients1-seed42001/train.parquet"],
    "sweep": ["sweep.csv", "sweep.png"],
    "compare": ["comparison.html"],
    "save": ["comparison.json"],
    "add": ["schema.json"],
}
BESIDE = [
    "runs/x-seed0.json",
    "entries/notes.txt",
    "sources/0123456789abcdef.py",
    "data/a/b.parquet",
    ".lock",
]
_NAMES = sorted({*BESIDE, *itertools.chain(*IN_THE_WAY.values())})
_RUN = st.tuples(st.just("run"), st.sampled_from([*IN_THE_WAY, "verify", "generate again"]))
_TOUCH = st.tuples(st.just("create"), st.sampled_from(_NAMES)) | st.tuples(
    st.just("edit"), st.integers(0, 99)
)


@settings(max_examples=40)
@given(st.lists(st.tuples(_RUN, _TOUCH), min_size=1, max_size=3))
@example([(("run", "generate"), ("edit", 1)), (("run", "generate again"), ("edit", 0))])
@example([(("run", "sweep"), ("edit", 0))])
@example([(("run", "submit"), ("edit", 0)), (("run", "verify"), ("edit", 4))])
def test_no_command_changes_a_file_that_it_did_not_write(commands, steps):
    with tempfile.TemporaryDirectory() as root:
        folder, mine = Path(root), {}
        for action, argument in itertools.chain(*steps, (run for run, _ in steps)):
            before = {name: data for name, data in contents(folder).items() if RECORD not in name}
            if action == "create":
                put(folder / argument)
                mine[argument] = b"my own work"
            elif action == "edit" and before:
                name = sorted(before)[argument % len(before)]
                mine[name] = before[name] + b" and my note"
                put(folder / name, mine[name])
            elif action == "run":
                everything = contents(folder)
                with contextlib.suppress(rfb.BenchError):
                    commands[argument](folder)
                after = contents(folder)
                assert after == everything or argument != "verify"
                for name in [name for name in mine if name.startswith("cells/")]:
                    [moved] = [each for each in after if each.startswith(name) and after[each] == mine[name]]
                    mine[moved] = mine.pop(name)
                assert {name: after.get(name) for name in mine} == mine


@pytest.mark.parametrize(("command", "name"), [(c, name) for c in IN_THE_WAY for name in IN_THE_WAY[c]])
def test_a_file_in_the_way_is_refused_before_any_work(commands, tmp_path, monkeypatch, command, name):
    monkeypatch.setattr(study_report, "run_study", None)
    monkeypatch.setattr(sweep_report, "train_cells", None)
    monkeypatch.setattr(export, "_render_files", None)
    monkeypatch.setattr("rca_fab_bench.verbs.submit.score_methods", None)
    monkeypatch.setattr("rca_fab_bench.verbs.compare.read_records", None)
    for each in (name, *BESIDE):
        put(tmp_path / each)
    before = contents(tmp_path)
    with pytest.raises(rfb.BenchError, match=f"{Path(name).name} is in the way"):
        commands[command](tmp_path)
    assert contents(tmp_path) == before


def test_all_commands_can_share_a_folder_with_the_users_files(commands, tmp_path):
    for name in BESIDE:
        put(tmp_path / name)
    for name in 2 * [name for name in commands if name not in ("submit", "verify")]:
        commands[name](tmp_path)
    assert len(rfb.Board(tmp_path).listed()) == 14
    assert all((tmp_path / name).read_bytes() == b"my own work" for name in BESIDE)
    assert not list(tmp_path.rglob("*.old"))


@pytest.mark.parametrize("over_a_study", [False, True])
def test_reproduce_does_not_replace_a_submitted_entry(commands, tmp_path, over_a_study):
    entry = commands["submit"](tmp_path / "first")
    if over_a_study:
        commands["reproduce"](tmp_path / "board")
    rfb.Board(tmp_path / "board").add(entry, b"its source", overwrite=True)
    before = contents(tmp_path)
    with pytest.raises(rfb.BenchError, match="would replace the entry 'FedAvg'"):
        commands["reproduce"](tmp_path / "board")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("filed", [[], ["a"], ["a", "b", "c"], ["new"]])
@pytest.mark.parametrize("refreshed", [False, True])
def test_a_lone_listing_loses_no_entry(tmp_path, filed, refreshed):
    put(tmp_path / "leaderboard.json", leaderboard_json(map(made_up, "abcd")).encode())
    if refreshed:
        rfb.leaderboard(tmp_path)
    (tmp_path / "entries").mkdir(exist_ok=True)
    for name in {*filed} - ({*"abcd"} if refreshed else set()):
        put(tmp_path / "entries" / f"{name}.json", made_up(name).to_json().encode())
    board, expected = rfb.Board(tmp_path), sorted({*"abcd", *filed})
    before = contents(tmp_path)
    assert names(board) == expected and contents(tmp_path) == before
    rfb.leaderboard(tmp_path)
    assert [entry.name for entry in board.listed()] == expected
    next(tmp_path.glob("entries/d-*")).unlink()
    rfb.leaderboard(tmp_path)
    assert [entry.name for entry in board.listed()] == [name for name in expected if name != "d"]


def test_a_listing_copied_over_a_boards_own_adds_its_entries(tmp_path):
    board = board_with_page(tmp_path)
    board.add(made_up("mine"), b"code")
    put(tmp_path / "leaderboard.json", leaderboard_json(map(made_up, "ab")).encode())
    assert [entry.name for entry in board.refresh()] == ["a", "b", "mine"]


def first_release_board(folder, entries):
    board = board_with_page(folder)
    board.add_all(Addition(made_up(name), name.encode()) for name in entries)
    (folder / RECORD).unlink()
    shutil.copy(RELEASE_1 / "schema.json", folder)
    page = b'<footer class="wrap note">Written by rca_fab_bench 1.0.0. Perhaps edited.</footer>'
    put(folder / "index.html", page)
    return board, page


@pytest.mark.parametrize("entries", ["a", "abc"])
def test_a_board_without_a_record_still_withdraws_and_takes_entries(tmp_path, entries):
    board, page = first_release_board(tmp_path, entries)
    next(tmp_path.glob("entries/a-*")).unlink()
    board.add(made_up("new"))
    assert names(board) == [*entries[1:], "new"]
    assert [path.read_bytes() for path in tmp_path.glob("*.old")] == [page]


@pytest.mark.parametrize(("command", "stem"), [("save", "comparison"), ("sweep", "sweep")])
def test_reports_of_the_first_release_are_set_aside(commands, tmp_path, command, stem):
    earlier = {Path(shutil.copy(path, tmp_path)).read_bytes() for path in RELEASE_1.glob(f"{stem}.*")}
    commands[command](tmp_path)
    assert {path.read_bytes() for path in tmp_path.glob("*.old")} == earlier
    assert len(earlier) == 2


def test_without_a_record_the_manifests_prove_which_files_are_ours(commands, tmp_path):
    commands["generate"](tmp_path)
    commands["reproduce"](tmp_path)
    (tmp_path / RECORD).unlink()
    commands["generate again"](tmp_path)
    commands["reproduce"](tmp_path)
    assert [path.name for path in tmp_path.glob("data/alpha*")] == ["alpha1-clients2-seed42001"]
    assert not list(tmp_path.rglob("*.old"))


@pytest.mark.parametrize("step", range(8))
@pytest.mark.parametrize("exported", [False, True])
def test_generate_works_after_a_kill(commands, tmp_path, step, exported):
    if exported:
        commands["generate again"](tmp_path / "killed")
    with killed_at(step):
        commands["generate"](tmp_path / "killed")
    for folder in ("killed", "fresh"):
        commands["generate again"](tmp_path / folder)
    after, fresh = contents(tmp_path / "killed"), contents(tmp_path / "fresh")
    assert after | {RECORD: b""} == fresh | {RECORD: b""}


@pytest.mark.parametrize("step", range(12))
@pytest.mark.parametrize("packed", [False, True])
def test_a_board_works_after_a_kill(tmp_path, step, packed):
    board, _ = first_release_board(tmp_path, "abc")
    if packed:
        board.refresh()
        shutil.rmtree(tmp_path / "entries")
    with killed_at(step):
        board.add(made_up("a", 30), b"new", overwrite=True)
    board.add(made_up("d"))
    assert [entry.name for entry in board.listed()] == [*"abcd"]
    assert all(board.read_source(entry) for entry in board.entries()[:3])


@pytest.mark.parametrize("room", range(6))
def test_submit_on_a_full_disk_stores_nothing(commands, tmp_path, monkeypatch, room):
    board_with_page(tmp_path).add(made_up("a"))
    before, calls, write = contents(tmp_path), itertools.count(), Path.write_bytes

    def filling(path, content):
        if path.is_relative_to(tmp_path) and next(calls) >= room:
            write(path, content[:9])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    monkeypatch.setattr(Path, "write_bytes", filling)
    with pytest.raises(rfb.BenchError, match=r"No space left on device\. Nothing was stored"):
        commands["submit"](tmp_path)
    assert contents(tmp_path) == before


def test_a_failure_part_way_says_what_was_stored(tmp_path, monkeypatch):
    def replace(draft, path, replace=os.replace):
        if path.name == "open elsewhere":
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(draft, path)

    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(rfb.BenchError, match=r"Only these were stored: first\.$"):
        OutputFolder(tmp_path, "test").write({"first": b"1", "open elsewhere": b"2", "last": b"3"})


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_leaderboard_resolves_a_conflict_in_git(tmp_path):
    def git(*words):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
        return subprocess.run(["git", *identity, *words], cwd=tmp_path, capture_output=True).returncode

    board = board_with_page(tmp_path / "board")
    git("init")
    for name, *start in (["a"], ["b", "a"], ["c", "a"]):
        assert git("checkout", "-b", name, *start) == 0
        board.add(made_up(name), name.encode())
        assert git("add", ".") == git("commit", "-m", name) == 0
    assert git("merge", "b") == 1
    rfb.leaderboard(board.folder)
    assert [entry.name for entry in board.listed()] == [*"abc"]
    assert not any(b"<<<<<<<" in content for content in contents(board.folder).values())


def test_a_result_edited_in_the_listing_and_an_edited_source_are_kept(tmp_path):
    board = rfb.Board(tmp_path)
    entry = board.add(made_up("a"), b"code")
    put(tmp_path / entry.source.file)
    entry, edited = board.add(made_up("a"), b"other code", overwrite=True), entry.source.file
    assert (tmp_path / edited).read_bytes() == b"my own work"
    put(tmp_path / "leaderboard.json", leaderboard_json([msgspec.structs.replace(entry, rounds=7)]).encode())
    with pytest.raises(rfb.BenchError, match="in the way"):
        board.refresh()


@pytest.mark.parametrize("dangling", [False, True])
def test_a_link_is_not_replaced(tmp_path, dangling):
    folder = OutputFolder(tmp_path, "test")
    folder.write({"report": b"ours"})
    (tmp_path / "report").rename(tmp_path / "moved")
    try:
        (tmp_path / "report").symlink_to("nowhere" if dangling else "moved")
    except OSError:
        pytest.skip("needs symbolic links")
    with pytest.raises(rfb.BenchError, match="in the way"):
        folder.write({"report": b"newer"})


def test_a_read_only_board_is_shown_and_takes_no_entry(commands, tmp_path, monkeypatch, capsys):
    rfb.Board(tmp_path).add(made_up("on show"))
    before = contents(tmp_path)
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # Permissions do not bind the superuser.
    rfb.leaderboard(tmp_path)
    assert "on show" in capsys.readouterr().out
    with pytest.raises(rfb.BenchError, match="not a folder that can be written to"):
        commands["submit"](tmp_path)
    assert contents(tmp_path) == before
