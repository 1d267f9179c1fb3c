import json
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rca_fab_bench import BenchError, Board
from rca_fab_bench.results.board import Addition
from tests.made_up import frame_scores, made_up

# Adds the result in a file under a new name. It dies without any clean-up at the given file replacement.
SUBMITTER = """
import itertools, os, pathlib, sys, msgspec
from rca_fab_bench.results.board import Board, read_results
folder, file, name, last = sys.argv[1:]
calls, replace = itertools.count(1), os.replace
os.replace = lambda *paths: os._exit(9) if next(calls) == int(last) else replace(*paths)
result = msgspec.structs.replace(read_results(pathlib.Path(file))[0], name=name)
sys.stdin.read()
Board(folder).add(result, name.encode())
"""


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path / "board")


@pytest.fixture
def submitter(tmp_path):
    (tmp_path / "result.json").write_text(made_up("a").to_json())
    return lambda board, name, dies_at=0: subprocess.Popen(
        [sys.executable, "-c", SUBMITTER, board.folder, tmp_path / "result.json", name, str(dies_at)],
        stdin=subprocess.PIPE,
    )


def names(entries):
    return sorted(entry.name for entry in entries)


def snapshot(board):
    files = (path for path in board.folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def test_entries_keep_and_share_their_source(board):
    first = board.add(made_up("a"), b"code", "/somewhere/Method.PY")
    second = board.add(made_up("a", config="alpha100"), b"code", "copy.py")
    third = board.add(made_up("c", track="self-reported"), b"id,prediction", "mine.csv")
    assert board.entries() == board.listed() == [first, second, third]
    assert first.source == second.source and len(list(board.folder.glob("sources/*"))) == 2
    assert (board.read_source(first), board.source_path(third).suffix) == (b"code", ".csv")
    assert (first.source.kind, third.source.kind) == ("code", "predictions")


def test_an_entry_is_only_replaced_when_asked(board):
    board.add_all(
        [Addition(made_up("a"), b"old"), Addition(made_up("b"), b"shared"), Addition(made_up("c"), b"shared")]
    )
    before = snapshot(board)
    board.add(made_up("a"), b"old")
    board.refresh()
    with pytest.raises(BenchError, match="already on this leaderboard"):
        board.add_all([Addition(made_up("new"), b"new"), Addition(made_up("a", 30), b"old")])
    with pytest.raises(BenchError, match="already on this leaderboard"):
        board.add_all([Addition(made_up("new", 1)), Addition(made_up("new", 2))])
    assert snapshot(board) == before

    board.add_all([Addition(made_up("a", 30), b"new"), Addition(made_up("b"), b"new")], overwrite=True)
    assert [board.read_source(entry) for entry in board.entries()] == [b"new", b"new", b"shared"]
    assert len(list(board.folder.glob("sources/*"))) == 2


@given(st.lists(st.text(min_size=1, max_size=120).filter(str.strip), max_size=4), st.text(max_size=20))
def test_no_name_collides_or_escapes(extra, filename):
    chosen = {
        "FedAvg",
        "fedavg",
        "fed avg",
        "fed-avg",
        "../../up",
        "/abs",
        "..",
        "模型",
        "方法",
        "x" * 120,
        *extra,
    }
    result = made_up("a")
    with tempfile.TemporaryDirectory() as root:
        board = Board(Path(root, "a", "b"))
        board.add_all(Addition(msgspec.structs.replace(result, name=name), b"", filename) for name in chosen)
        assert names(board.entries()) == sorted(chosen)
        assert len({path.name.lower() for path in board.folder.glob("entries/*")}) == len(chosen)
        folders = {
            path.parent.relative_to(board.folder).as_posix()
            for path in Path(root).rglob("*")
            if path.is_file()
        }
        assert folders == {".", "entries", "sources"}


def test_twenty_concurrent_processes_leave_twenty_entries(board, submitter):
    processes = [submitter(board, f"entry {index}") for index in range(20)]
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0] * 20
    assert len(board.entries()) == 20 and board.listed() == board.entries()


def test_of_threads_racing_for_one_name_one_wins(board):
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(board.add, made_up("same", right)) for right in range(8)]
    assert board.entries() == [future.result() for future in futures if not future.exception()]


@pytest.mark.parametrize("dies_at", range(1, 11))
def test_a_kill_at_any_write_loses_nothing(board, submitter, tmp_path, dies_at):
    # Starting from a lone leaderboard.json, the writes include its unpacking into entries/.
    Board(tmp_path / "full").add_all([Addition(made_up("a")), Addition(made_up("b"))])
    board.folder.mkdir()
    shutil.copy(tmp_path / "full" / "leaderboard.json", board.folder)
    process = submitter(board, "killed", dies_at)
    process.communicate()
    assert process.returncode == 9
    assert names(board.entries()) in (["a", "b"], ["a", "b", "killed"])
    assert all(board.read_source(entry) for entry in board.entries() if entry.source)
    board.add(made_up("c"))
    assert names(board.listed())[:3] == ["a", "b", "c"]


@pytest.mark.parametrize(
    "fields",
    [{"scores": {"test_id": frame_scores(3)}}, {"diagnostics": {"loss": float("nan")}}, {"rounds": -1}],
)
def test_what_could_not_be_read_back_is_never_written(board, fields):
    with pytest.raises(BenchError):
        board.add(made_up("a", **fields), b"code")
    assert not board.folder.exists()


def test_a_changed_or_stray_source_is_refused(board, tmp_path):
    entry = board.add(made_up("a"), b"code")
    (tmp_path / "outside.py").write_bytes(b"code")
    stray = msgspec.structs.replace(entry, source=msgspec.structs.replace(entry.source, file="../outside.py"))
    with pytest.raises(BenchError, match="not in sources"):
        board.read_source(stray)
    board.source_path(entry).write_bytes(b"edited")
    with pytest.raises(BenchError, match="has been changed"):
        board.read_source(entry)


def test_entries_edited_by_hand_are_the_truth(board):
    board.add(made_up("a"))
    (path,) = board.folder.glob("entries/*")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"name": "renamed"}))
    assert board.listed() != board.entries()
    board.add(made_up("a"))
    assert names(board.listed()) == ["a", "renamed"]
    shutil.copy(path, path.with_name("copy.json"))
    with pytest.raises(BenchError, match="entered twice"):
        board.entries()
    path.write_text("<<<<<<< HEAD")
    with pytest.raises(BenchError, match=path.name):
        board.refresh()
    assert names(board.listed()) == ["a", "renamed"]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    Board("~/board").add(made_up("a"))
    assert [path.name for path in tmp_path.iterdir()] == ["board"]
