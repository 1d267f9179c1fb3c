"""A method whose code lies in several files, under every verb."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rca_fab_bench as rfb
from rca_fab_bench.cli import main
from rca_fab_bench.harness.entries.sources import keep

SAMPLE = Path(__file__).parents[1] / "examples" / "own_records" / "reports.csv"
OPT = "import rca_fab_bench as rfb\nSIGN = 1\ndef step(c, w):\n    return SIGN * rfb.local_sgd(c, w, epochs=2)\n"
NEGATED = OPT.replace("SIGN = 1", "SIGN = -1")
METHOD = "import rca_fab_bench as rfb\ndef mine(fed):\n    return fed.mean(step, rfb.initial_weights(fed))\n"
LAYOUTS = {
    "beside": {"main.py": f"from opt import step\n{METHOD}", "opt.py": OPT},
    "package": {
        "main.py": f"from lab import step\n{METHOD}",
        "lab/__init__.py": "from .steps.client import step\n",
        "lab/steps/client.py": "def step(c, w):\n    from .. import opt\n    return opt.step(c, w)\n",
        "lab/opt.py": OPT,
    },
    "inside": {
        "main.py": f"def step(c, w):\n    import opt\n    return opt.step(c, w)\n{METHOD}",
        "opt.py": OPT,
    },
}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(folder, files):
    for name, text in {**files, "unused.py": "SECRET = 1"}.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)
    return Path(folder, "main.py")


def one_file(opt=OPT):
    return written("one", {"main.py": opt + METHOD})


def test_each_layout_scores_as_one_file_does_and_is_kept_whole(capsys, monkeypatch):
    expected = rfb.run(one_file()).scores
    entries = rfb.submit_all(rfb.Submission(written(name, LAYOUTS[name]), name) for name in LAYOUTS)
    for name in LAYOUTS:
        shutil.rmtree(name)
    monkeypatch.chdir("leaderboard")
    for entry, files in zip(entries, LAYOUTS.values(), strict=True):
        folder = Path(entry.source.file).parent
        kept = {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*.py")}
        assert kept == {name.replace("main", "__main__"): text for name, text in files.items()}
        assert main([*shlex.split(entry.command)[1:], "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["scores"] == json.loads(entry.to_json())["scores"]
        assert entry.scores == expected

    Path(entries[1].source.file).with_name("lab").joinpath("opt.py").write_text(NEGATED)
    verdicts = {verdict.name: verdict.problems for verdict in rfb.verify(".", workers=1).verdicts}
    assert verdicts["beside"] == verdicts["inside"] == []
    assert "lab/opt.py', has been changed" in verdicts["package"][0]


@pytest.mark.parametrize("layout", ["beside", "inside"])
def test_two_methods_each_have_their_own_helper_of_one_name(layout):
    methods = [written("a", LAYOUTS[layout]), written("b", LAYOUTS[layout] | {"opt.py": NEGATED})]
    expected = [rfb.run(one_file(opt), seeds=1).scores["test_id"].accuracy.mean for opt in (OPT, NEGATED)]
    assert expected[0] > expected[1]
    table = rfb.sweep(methods, seeds=1, workers=1, progress=False)
    assert table["test_id_accuracy"].tolist() == pytest.approx(expected)
    assert "opt" not in sys.modules


def test_a_sweep_trains_again_when_a_helper_changes(capsys):
    method = written("a", LAYOUTS["package"])
    for opt, counts in [(OPT, "0 stored, 1 to"), (OPT, "1 stored, 0 to"), (NEGATED, "0 stored, 1 to")]:
        Path("a/lab/opt.py").write_text(opt)
        rfb.sweep(method, seeds=1, workers=1)
        assert counts in capsys.readouterr().err


def test_compare_finds_what_it_finds_for_one_file():
    options = {"features": "hashed:256", "epsilons": [], "repeats": 1}
    several, one = (
        rfb.compare(SAMPLE, methods=method, **options)
        for method in (written("a", LAYOUTS["package"]), one_file())
    )
    assert "mine" in str(one) and str(several) == str(one)


def test_a_module_of_a_package_is_kept_with_its_relative_imports():
    written(".", {"their_lab/method.py": f"from .opt import step\n{METHOD}", "their_lab/opt.py": OPT})
    kept = keep("their_lab.method:mine")
    assert list(dict(kept.files.helpers)) == ["their_lab/method.py", "their_lab/opt.py"]
    assert rfb.run(kept, seeds=1).scores == rfb.run(one_file(), seeds=1).scores


def test_an_error_in_a_helper_names_its_line():
    with pytest.raises(rfb.MethodError, match=r"^a.opt.py:2: ZeroDivisionError"):
        rfb.run(written("a", LAYOUTS["beside"] | {"opt.py": "\n1 / 0"}))


def test_a_notebook_keeps_the_modules_beside_it_unless_it_has_changed_them():
    logs = "import logging\nlog = logging.getLogger(__name__)\n"
    written(".", LAYOUTS["package"] | {"opt.py": logs + OPT, "scale.py": "FACTOR = 2"})
    cells = [
        "import opt as o\nfrom lab import step as first",
        f"def step(c, w):\n    import scale\n    return scale.FACTOR * o.step(c, first(c, w))\n{METHOD}",
        "assert rfb.run(mine).scores == rfb.submit(mine, 'Notebook').scores; print('same', 'scores')",
        "o.SIGN = -1; rfb.submit(mine, 'Changed')",
    ]
    shell = "from IPython import InteractiveShell; shell = InteractiveShell.instance(ipython_dir='ipython')"
    code = f"{shell}\nfor cell in {cells!r}: shell.run_cell(cell, store_history=True)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "same scores" in printed and "Cannot keep 'o'" in printed, printed
    [entry] = rfb.Board("leaderboard").entries()
    assert list(entry.source.helpers) == [
        "lab/__init__.py",
        "lab/opt.py",
        "lab/steps/client.py",
        "opt.py",
        "scale.py",
    ]
