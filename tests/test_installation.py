"""The package as users get it: from a clone made as on Windows, an sdist, a wheel or an editable install."""

import os
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

import rca_fab_bench as rfb

ROOT = Path(__file__).parents[1]
FOLDERS = ["rca_fab_bench", "baselines", "loading_script", "leaderboard"]
FILES = [".gitattributes", ".gitignore", "pyproject.toml", "README.md", "LICENSE"]

# The install under test goes where site-packages does: after the working folder.
USE = """
import site, sys
count = len(sys.path)
site.addsitedir(sys.argv[1])
sys.path[1:] = sys.path[count:] + sys.path[1:count]

import datasets
import rca_fab_bench as rfb
from rca_fab_bench.cli import main

assert rfb.__file__.startswith(sys.argv[2]), rfb.__file__
assert len(datasets.load_dataset("rca_fab_bench", "alpha1")["train"]) == 1224
assert rfb.run("zero-shot", seeds=1).scores["test_id"].accuracy.mean > 1 / 8
assert main(["generate", "--out", "rca_fab_bench"]) == 0
assert len(rfb.published_entries()) == int(sys.argv[3]) and callable(rfb.leaderboard)
"""


def python(*arguments, cwd=None, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=inherited | environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout


def contents(root, folders=FOLDERS):
    paths = (path for folder in folders for path in (root / folder).rglob("*") if path.is_file())
    return {
        path.relative_to(root).as_posix(): path.read_bytes()
        for path in paths
        if "__pycache__" not in path.parts and not path.name.startswith(".")
    }


def built(kind, source, out):
    pytest.importorskip("hatchling")
    code = f"import sys, hatchling.build as hatch; print(hatch.build_{kind}(sys.argv[1]))"
    return out / python("-c", code, out, cwd=source).decode().strip()


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    origin, clone = tmp_path_factory.mktemp("origin"), tmp_path_factory.mktemp("clone")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, origin / name, symlinks=True)
    for name in FILES:
        shutil.copy(ROOT / name, origin)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=Test", "-c", "user.email=test@example.com", "commit", "--no-gpg-sign", "-m", "All"],
        ["clone", "-c", "core.symlinks=false", "-c", "core.autocrlf=true", ".", clone],
    ):
        subprocess.run(["git", *command], cwd=origin, check=True, capture_output=True)
    (clone / "our_records.csv").write_text("confidential")
    return clone


@pytest.fixture(scope="module")
def sdist(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    with tarfile.open(built("sdist", clone, folder)) as archive:
        archive.extractall(folder / "unpacked", filter="data")
    [source] = (folder / "unpacked").iterdir()
    return source


def test_a_clone_without_symlinks_and_with_windows_line_ends_has_the_same_bytes(clone):
    assert contents(clone) == contents(ROOT)


def test_the_sdist_has_the_sources_and_no_stray_file(sdist):
    assert contents(sdist) == contents(ROOT)
    assert not (sdist / "our_records.csv").exists()


@pytest.mark.parametrize("kind", ["wheel", "editable"])
def test_an_install_works_beside_an_exported_folder_of_its_name(kind, clone, sdist, tmp_path):
    site, work = tmp_path / "site", tmp_path / "work"
    with zipfile.ZipFile(built(kind, sdist if kind == "wheel" else clone, tmp_path)) as archive:
        archive.extractall(site)
    if kind == "wheel":
        assert contents(site / "rca_fab_bench", FOLDERS[1:3]) == contents(ROOT, FOLDERS[1:3])
        assert contents(site, FOLDERS[:1]).items() > contents(ROOT, FOLDERS[:1]).items()
    rfb.generate(work / "rca_fab_bench")
    entries = len(list((ROOT / "leaderboard" / "entries").glob("*.json")))
    python("-c", USE, site, site if kind == "wheel" else clone, str(entries), cwd=work)


def test_a_command_writes_utf8_to_a_pipe_whose_encoding_has_no_epsilon():
    printed = python("-m", "rca_fab_bench", "privacy", "--epsilon", "8", cwd=ROOT, PYTHONIOENCODING="cp1252")
    assert "ε" in printed.decode("utf-8")


def test_the_library_escapes_what_the_output_cannot_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open("log", "w", encoding="cp1252") as log:
        monkeypatch.setattr(sys, "stdout", log)
        rfb.submit("dp-fedavg", "污染", params={"rounds": 1})
        rfb.leaderboard()
    assert Path("log").read_text("cp1252").count("\\u6c61\\u67d3") >= 2


def test_the_set_up_script_installs_once_and_again_after_a_change(tmp_path):
    for name in ("make.py", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "rca_fab_bench.egg-info").mkdir()
    # `python -m pip` finds this one first, which keeps the test off the network.
    (tmp_path / "pip.py").write_text("import sys; print(sys.argv[-1])")
    venv.create(tmp_path / ".venv")
    next((tmp_path / ".venv").glob("*/activate")).with_name("pip").touch()

    def installed(target):
        return python(tmp_path / "make.py", target).split()

    assert [installed(target) for target in ("install", "install", "install-dev")] == [
        [b"."],
        [],
        [b".[dev]"],
    ]
    assert not (tmp_path / "rca_fab_bench.egg-info").exists()
    os.utime(tmp_path / ".venv" / "installed", (0, 0))
    assert installed("install") == [b"."]
