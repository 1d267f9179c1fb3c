"""The manual is followed as a reader would: page by page, each in an empty folder, and its links are checked.

A comment on the line above a block, which readers do not see, changes what happens to it:

    <!-- not run: WHY -->   it is only parsed
    <!-- file: NAME -->     it is saved under that name, and then run

Each Python block is a script of its own. A `console` block's output must be as shown. A page that links to the
README's sample table starts with that table in its folder.
"""

import argparse
import re
import runpy
import shlex
import socket
import sys
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from rca_fab_bench import cli

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
MANUAL = [README, *sorted((ROOT / "docs").glob("*.md"))]
PROGRAM, SAMPLE = "rca-fab-bench", "a-table-to-try"
NEVER_RUN = ("consortium", "publish", "--scheduler")  # They name another machine.


class Block(NamedTuple):
    language: str
    code: str
    marks: dict
    section: str
    place: str


def pages(paths):
    return pytest.mark.parametrize("page", paths, ids=lambda path: path.name)


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def anchor(heading):
    """A heading's anchor, as GitHub makes it."""
    text = "".join(child.content for child in heading.children)
    return re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")


def anchors(page):
    found = tokens(page)
    return {anchor(found[at + 1]) for at, token in enumerate(found) if token.type == "heading_open"}


def links(page):
    inline = [child for token in tokens(page) for child in token.children or []]
    return [unquote(target) for child in inline if (target := child.attrGet("href") or child.attrGet("src"))]


def blocks(page):
    found, section = tokens(page), ""
    for at, token in enumerate(found):
        if token.type == "heading_open":
            section = anchor(found[at + 1])
        elif token.type == "fence" and token.info != "text":
            place = f"{page.name}:{token.map[0] + 1}"
            assert token.info in ("python", "sh", "console"), f"{place}: what language is this?"
            marks = dict(re.findall(r"<!-- (not run|file): (.+) -->", found[at - 1].content))
            yield Block(token.info, token.content, marks, section, place)


def commands(block):
    """The arguments of each of this package's commands in a block. Other programs are left out."""
    lines = block.code.replace("\\\n", " ").splitlines()
    if block.language == "console":
        lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    split = [shlex.split(line, comments=True) for line in lines]
    return [words[1:] for words in split if words[:1] == [PROGRAM]]


def follow(block, capsys):
    if block.language == "python":
        script = Path(block.marks.get("file", "snippet_" + re.sub(r"\W", "_", block.place) + ".py"))
        script.write_text(block.code, "utf-8")
        runpy.run_path(str(script.resolve()), run_name="__main__")
        return
    capsys.readouterr()
    for arguments in commands(block):
        assert not any(word.startswith(NEVER_RUN) for word in arguments), f"{block.place}: mark it 'not run'"
        assert cli.main(arguments) == 0, f"{block.place}: {capsys.readouterr().err}"
    if block.language == "console":
        shown = [line for line in block.code.splitlines() if not line.startswith("$ ")]
        assert capsys.readouterr().out.splitlines() == shown, block.place


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    """The working folder, without a network. A module that is imported from it is forgotten afterwards."""

    def offline(*arguments, **_):
        pytest.fail(f"A block that uses the network must be marked 'not run': {arguments}")

    monkeypatch.setattr(socket, "getaddrinfo", offline)
    monkeypatch.setattr(socket.socket, "connect", offline)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for script in tmp_path.glob("*.py"):
        sys.modules.pop(script.stem, None)


@pages([page for page in MANUAL if any("not run" not in block.marks for block in blocks(page))])
def test_a_reader_can_follow_the_page(page, empty_folder, capsys):
    steps = list(blocks(page))
    if f"../README.md#{SAMPLE}" in links(page):
        steps = [block for block in blocks(README) if block.section == SAMPLE] + steps
    for block in steps:
        if "not run" not in block.marks:
            follow(block, capsys)


@pages(MANUAL)
def test_every_block_parses_even_if_it_is_not_run(page, monkeypatch):
    parse = argparse.ArgumentParser.parse_args

    def parse_only(parser, arguments):
        parse(parser, arguments)
        return argparse.Namespace(main=lambda _: 0)

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_only)
    for block in blocks(page):
        if block.language == "python":
            compile(block.code, block.place, "exec")
        else:
            assert all(cli.main(arguments) == 0 for arguments in commands(block))


@pages([*MANUAL, ROOT / "CHANGELOG.md", ROOT / "DATASET_CARD.md"])
def test_every_relative_link_and_anchor_resolves(page):
    def resolves(link):
        path, _, fragment = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not fragment or fragment in anchors(target))

    assert [link for link in links(page) if not re.match(r"[a-z]+:", link) and not resolves(link)] == []


def test_the_readme_leads_to_every_page():
    assert {f"docs/{page.name}" for page in MANUAL[1:]} <= set(links(README))
