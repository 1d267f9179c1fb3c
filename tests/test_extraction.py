"""Submitting a function from a notebook or a script."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import rca_fab_bench as rfb
from rca_fab_bench.harness.entries.sources import keep

CELLS = [
    "import math, torch\nimport torch.nn.functional as F\nimport rca_fab_bench as rfb\nfrom torch import nn",
    "from dataclasses import dataclass\nSECRET = 'not for the board'\nLR = 99",
    "this cell ( has a syntax error",
    "@dataclass\nclass Config:\n    hidden: int = 4",
    "@dataclass\nclass Config:\n    hidden: int = 8\n\nCONFIG = Config()",
    "for scale in [object()]:\n    pass\nSCALES = torch.tensor([scale + 1.0 for scale in range(2)])",
    """class Net(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.a, self.b = nn.Linear(features, CONFIG.hidden), nn.Linear(CONFIG.hidden, 8)
    def forward(self, x):
        return self.b(F.relu(self.a(x)))""",
    "%time LR = math.sqrt(0.25)",
    """@rfb.batched
def train(client, net, scale):
    # a comment that is kept
    return rfb.local_sgd(client, net, epochs=1, lr=LR * scale)""",
    """def method(fed):
    net = Net(fed.n_features)
    for scale in SCALES.tolist():
        net = fed.mean(train, net, scale=scale)
    assert isinstance(net, Net)
    return net""",
    "live = rfb.run(method)\nentry = rfb.submit(method, 'Notebook')",
    "assert entry.scores == live.scores\nprint('same', 'scores')",
]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


def defined(source):
    """The `method` of a script."""
    Path("script.py").write_text(source)
    sys.modules["a_users_script"] = module = type(sys)("a_users_script")
    module.__file__ = str(Path("script.py").resolve())
    exec(compile(source, module.__file__, "exec"), vars(module))
    return module.method


def test_a_function_from_ipython_is_kept_with_what_it_uses():
    shell = "from IPython import InteractiveShell; shell = InteractiveShell.instance()"
    printed = python("-c", f"{shell}\nfor cell in {CELLS!r}: shell.run_cell(cell, store_history=True)")
    assert "same scores" in printed, printed
    board = rfb.Board("leaderboard")
    source = board.read_source(*board.entries()).decode()
    assert "# a comment that is kept" in source and "LR = 0.5" in source
    assert "SECRET" not in source and "submit" not in source
    assert [verdict.status for verdict in rfb.verify().verdicts] == ["ok"]


def test_a_script_needs_no_main_guard_and_runs_once():
    Path("helpers.py").write_text(
        "import rca_fab_bench as rfb\ndef step(c, w):\n    return rfb.local_sgd(c, w, epochs=1)"
    )
    Path("script.py").write_text(
        "import rca_fab_bench as rfb\n"
        "from helpers import step\n"
        "open(__file__ + '.runs', 'a').write('ran')\n"
        "ROUNDS = [1]\n"
        "def method(fed):\n"
        "    return fed.mean(step, rfb.initial_weights(fed) * ROUNDS[0])\n"
        "rfb.submit(method, 'Script')\n"
        "ROUNDS = [2]\n"
    )
    assert "Rank" in python("script.py")
    assert Path("script.py.runs").read_text() == "ran"
    assert [entry.name for entry in rfb.Board("leaderboard").entries()] == ["Script"]


KEPT = {
    "a closure": "def make(n):\n    def inner(fed):\n        return n\n    return inner\nmethod = make(6)",
    "a lambda": "double = lambda x: 2 * x\nmethod = lambda fed: double(3)",
    "an alias": "def six():\n    return 6\nother = six\ndef method(fed):\n    return other()",
    "a submodule": "import xml.dom.minidom\ndef method(fed):\n    return xml.dom.minidom.Node.ENTITY_NODE",
    "a default": "N = 6\ndef method(fed, n=N):\n    return n\nN = 7",
    "a partial": "import functools, operator\nf = functools.partial(operator.mul, 2)\nmethod = lambda fed: f(3)",
    "unpacking": "A, B = [2], [3]\ndef method(fed):\n    return A[0] * B[0]",
    "a cache": "from functools import cache\n@cache\ndef six():\n    return 6\ndef method(fed):\n    return six()",
    "a bare decorator": (
        "def twice(f):\n    def wrapper(fed):\n        return 2 * f(fed)\n    return wrapper\n"
        "@twice\ndef method(fed):\n    return 3"
    ),
    "classes that name each other": (
        "class A:\n    def make(self):\n        return B()\nclass B(A):\n    n = 6\n"
        "def method(fed):\n    return A().make().n"
    ),
    "comprehensions whose variables are also globals": (
        "for x in [object()]:\n    k = x\nA = [x for x in (1, 2)]\nB = {k: {x for x in A} for k in 'ab'}\n"
        "def method(fed, zeros=[0 * x for x in A]):\n    return sum(A) + sum(B['a']) + sum(zeros)"
    ),
    "a global that a later comprehension names": "x = [6]\nB = [x for x in 'a']\ndef method(fed):\n    return x[0]",
    "a global that is read beside a comprehension": (
        "x = [3]\nA = [x for x in (1, 2)] + x\ndef method(fed):\n    return sum(A)"
    ),
    "a comprehension in a class": (
        "K = [2]\nclass C:\n    a = [K[0] * x for x in (1, 2)]\ndef method(fed):\n    return sum(C.a)"
    ),
    "an indented string": "if True:\n    def method(fed):\n        return len('''\n    x''')",
    "postponed annotations": "from __future__ import annotations\ndef method(fed: Unknown):\n    return 6",
    "batched by a call": (
        "from rca_fab_bench import batched\ndef f(client):\n    pass\nf = batched(f)\n"
        "def method(fed):\n    return 6 * f.batched"
    ),
}


@pytest.mark.parametrize("case", KEPT)
def test_the_kept_file_stands_alone_and_does_the_same(case):
    kept = keep(method := defined(KEPT[case]))
    Path("kept.py").write_bytes(kept.files.main)
    assert runpy.run_path("kept.py")[kept.entry](None) == method(None) == 6
    assert (b"import xml.dom.minidom" in kept.files.main) == (case == "a submodule")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("STASH = []\ndef method(fed):\n    return STASH\nSTASH.append(3)", "'STASH'.*changed afterwards"),
        ("import torch\nW = torch.randn(2)\ndef method(fed):\n    return W", "'W'.*It is random"),
        ("for thing in [object()]:\n    pass\ndef method(fed):\n    return thing", "'thing'.*no assignment"),
        ("exec('def method(fed): pass')", "'method'.*source cannot be found"),
        (
            "N = 1\ndef method(fed, n=N):\n    return f()\nN = 2\ndef f():\n    return N",
            "'N'.*two different things",
        ),
        ("import functools\nmethod = functools.partial(print)", "source of a partial"),
        ("import toy\ndef method(fed):\n    return toy.fit", "needs toy, which is neither"),
    ],
)
def test_what_cannot_be_kept_is_named(source, message):
    with pytest.raises(rfb.BenchError, match=message):
        rfb.submit(defined(source), "Mine")


def test_a_function_may_use_the_variables_of_a_running_main():
    from functools import cache

    size = 6

    class Box:
        def get(self):
            return size

    @cache
    def unpack():
        return Box().get()

    assert keep(lambda fed: unpack()).function(None) == 6


def test_an_error_points_at_the_users_own_line():
    method = defined("import math\n\n\n\n# six\ndef method(fed):\n    x = 1\n    return math.sqrt(-x)")
    with pytest.raises(rfb.MethodError, match=r"script.py:8, in method: ValueError"):
        rfb.submit(method, "Mine")
