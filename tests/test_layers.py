"""The package's layers import downward only."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    ["errors", "files", "guard", "randomness"],
    ["generator", "records"],
    ["tasks"],
    ["features"],
    ["models", "privacy"],
    ["federation"],
    ["runtimes"],
    ["results"],
    ["harness"],
    ["consortium", "reports", "loading_script"],
    ["verbs"],
    ["cli"],
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}


def imported_parts(folder):
    """The parts of the package that the folder's modules import from."""
    names = set()
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                names |= {f"{node.module}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
    return {name.split(".")[1] for name in names if name.startswith("rca_fab_bench.")} & set(HEIGHT)


@pytest.mark.parametrize("part", [name for layer in LAYERS[1:] for name in layer])
def test_no_part_imports_from_above(part):
    parts = imported_parts(ROOT / part if part == "loading_script" else ROOT / "rca_fab_bench" / part)
    assert parts
    assert {name for name in parts if HEIGHT[name] > HEIGHT[part]} == set()


def test_only_the_papers_task_and_study_name_its_configs_and_test_sets():
    package = ROOT / "rca_fab_bench"
    allowed = ("generator/", "tasks/paper.py", "tasks/sites.py", "harness/study.py", "reports/study/")
    naming = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.*")
        if path.suffix in (".py", ".html", ".js")
        and re.search(r"(?i)\balpha\d|\btest_id\b|template.disjoint", path.read_text("utf-8"))
    }
    assert "tasks/paper.py" in naming
    assert {name for name in naming if not name.startswith(allowed)} == set()


def test_the_baselines_use_the_public_names_alone():
    assert imported_parts(ROOT / "baselines") == set()
