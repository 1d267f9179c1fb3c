"""The real tasks, on made-up files in the agencies' formats."""

import csv
import functools
import hashlib
import http.server
import io
import random
import socket
import threading
from collections import Counter

import datasets
import openpyxl
import pytest

import rca_fab_bench as rfb
from rca_fab_bench.guard import is_data_file, running_a_method
from rca_fab_bench.tasks import agencies, downloads, real, registry, sites
from rca_fab_bench.tasks.masking import masked

FOLDER = "owner/repo/Accidents"


def report(rng):
    return " ".join("".join(rng.choices("ABCDEFGHIKLMNOPRSTU", k=6)) for _ in range(20))


def rail_file(rows):
    """Narratives are cut every 100 characters, and the cells trimmed."""
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(["RAILROAD", "CAUSE", "JOINTCD", *(f"NARR{n}" for n in range(1, 16))])
    writer.writerows(
        [*row, *(text[at : at + 100].strip() for at in range(0, 1500, 100))] for *row, text in rows
    )
    return file.getvalue().encode("mac_roman")


def workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


@pytest.fixture
def rail(tmp_path, monkeypatch):
    """Lays out a made-up `rail`. Calling it registers the config anew, as a new process would."""
    rng = random.Random(0)
    sizes = {"SMALL": 40, "BIG": 100, "TINY": 9}
    rows = [
        (site, rng.choice(["H1", "T2"]), 1, report(rng)) for site, size in sizes.items() for _ in range(size)
    ]
    rows += [("TINY", "H1", 1, "MR. QUILL SAID\rTHAT IT’S  FINE"), ("TINY", "H1", 3, "A SECOND REPORT")]  # noqa: RUF001
    file = tmp_path / "sources" / FOLDER / "01.csv"
    file.parent.mkdir(parents=True)
    file.write_bytes(rail_file(rows))
    checksums = {file.name: hashlib.sha256(file.read_bytes()).hexdigest()}
    source = {"repository": "owner/repo", "commit": "c0ffee", "folder": "Accidents", "files": checksums}
    recipe = real.RECIPES["rail"] | {"source": source}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv(downloads.BY_HAND, str(tmp_path / "sources"))
    recipe["sha256"] = sites.digest(real.prepare("rail", recipe))

    def load(**changes):
        monkeypatch.setitem(registry.CONFIGS, "rail", real.real_config("rail", recipe | changes))
        return rfb.load_task("rail")

    load.file, load.cache = file, tmp_path / "cache" / "rca_fab_bench"
    return load


@pytest.fixture
def served(rail, tmp_path, monkeypatch):
    """The file as a loopback server has it, with nothing supplied by hand."""
    file = tmp_path / "served/owner/repo/c0ffee/Accidents/01.csv"
    file.parent.mkdir(parents=True)
    rail.file.rename(file)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(downloads, "HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv(downloads.BY_HAND)
        yield file
        server.shutdown()


def test_members_split_within_each_site_and_small_sites_only_test(rail):
    task = rail()
    assert (task.site_names, task.sizes) == (("BIG", "SMALL"), (70, 28))
    assert Counter(task.validation["validation"].sites) == {"BIG": 10, "SMALL": 4}
    assert Counter(task.tests["test_id"].sites) == {"BIG": 20, "SMALL": 8}
    assert task.tests["test_new_sites"].sites == ["TINY"] * 10
    assert "[NAME] SAID THAT IT\u2019S FINE" in task.tests["test_new_sites"].texts
    assert {task.label_names[label] for label in task.labels} == {
        "human_factors",
        "track_roadbed_and_structures",
    }


def test_a_real_task_loads_as_a_dataset(rail):
    task = rail()
    data = rfb.load_dataset("rail")
    assert isinstance(data, datasets.DatasetDict)
    assert data.num_rows == {"train": 98, "validation": 14, "test_id": 28, "test_new_sites": 10}
    assert data["train"].column_names == ["id", "text", "label", "client_id", "site", "group"]
    assert data["train"].features["label"].names == list(task.label_names)
    assert data["train"][:]["text"] == rfb.load_split("rail", "train").text == task.texts
    assert set(data["test_new_sites"][:]["client_id"]) == {2}
    assert [row["text"] for row in rfb.load_dataset("rail", "train", client=1, streaming=True)] == task.texts[
        70:
    ]
    assert is_data_file(data["train"].cache_files[0]["filename"])
    with pytest.raises(rfb.BenchError, match="test_new_sites"):
        rfb.load_split("rail", "test_template_disjoint")


def test_copies_are_dropped_and_near_copies_share_a_split():
    rng = random.Random(1)
    originals = [report(rng) for _ in range(60)]
    reports = [sites.Report(site, 0, f"{text} LOT {n}") for text in originals for n, site in enumerate("ABN")]
    reports += [sites.Report("B", 1, f"{text.lower()}, lot 0") for text in originals]
    reports += [sites.Report(site, 0, report(rng)) for site in "ABN" * 40]
    splits = sites.divide("x", reports, lambda site, size: site != "N")
    homes = {(text[:50], split) for split, columns in splits.items() for text in columns["text"]}
    assert len(homes) == len(dict(homes)) == 180
    assert {label for columns in splits.values() for label in columns["label"]} == {0}
    assert [Counter(columns["site"]) for columns in splits.values()] == [
        {"A": 70, "B": 70},
        {"A": 10, "B": 10},
        {"A": 20, "B": 20},
        {"N": 40},
    ]


def test_the_first_load_downloads_with_progress_and_later_ones_need_nothing(rail, served, capsys):
    texts = rail().texts
    assert "100%" in capsys.readouterr().err
    served.unlink()
    (rail.cache / "sources" / FOLDER / "01.csv").unlink()
    assert rail().texts == texts
    assert capsys.readouterr().err == ""


def test_a_cache_cut_short_is_made_again(rail, served):
    texts = rail().texts
    for path in rail.cache.rglob("*.*"):
        path.write_bytes(path.read_bytes()[:100])
    assert rail().texts == texts


@pytest.mark.parametrize(
    ("fault", "words"), [("changed", "checksum"), ("gone", "404"), ("offline", "Cannot download")]
)
def test_a_failed_download_keeps_nothing_and_says_how_to_supply_the_files(
    rail, served, monkeypatch, fault, words
):
    served.unlink() if fault == "gone" else served.write_text("changed")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if fault == "offline":
            monkeypatch.setattr(downloads, "HOST", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(
            rfb.BenchError, match=rf"(?s){words}.*01\.csv.*DIR/{FOLDER}.*RCA_FAB_BENCH_SOURCES=DIR"
        ):
            rail()
    assert not [path for path in rail.cache.rglob("*") if path.is_file()]


def test_files_supplied_by_hand_are_checked_and_left_alone(rail):
    rail.file.write_text("edited")
    with pytest.raises(rfb.BenchError, match="wrong checksum"):
        rail()
    assert rail.file.read_text() == "edited"
    rail.file.unlink()
    with pytest.raises(rfb.BenchError, match=r"Cannot read .*01\.csv"):
        rail()


def test_records_other_than_the_pinned_ones_are_refused(rail):
    with pytest.raises(rfb.BenchError, match="came out with the digest"):
        rail(least_records=50)


def test_a_cache_that_cannot_be_written_costs_only_time(rail):
    rail.cache.parent.write_text("a file")
    with pytest.warns(UserWarning, match="prepared again"):
        assert rail().sizes == (70, 28)


def test_a_method_can_open_neither_the_sources_nor_the_cache(rail):
    rail()
    for path in (rail.file, *rail.cache.glob("prepared/*")):
        with running_a_method(), pytest.raises(rfb.MethodError):
            path.read_bytes()
    with running_a_method(), pytest.raises(rfb.MethodError):
        rfb.load_split("rail", "test_id")


@pytest.mark.parametrize("shift", range(9))
def test_a_rail_narrative_is_put_together_again_wherever_it_was_cut(shift):
    text = "X" * shift + " THE CAR DERAILED" * 20
    [(_, _, joined)] = agencies.rail("01.csv", rail_file([("A", "T2", 1, text)]), {})
    assert joined == text.strip()


def test_an_operator_is_one_site_in_workbooks_and_text_files():
    header = ["NARRATIVE", "OPERATOR_ID", "MAP_CAUSE"]
    files = {
        "a.xlsx": workbook([["field names"]], [header, ["RUST", 15.0, "CORROSION"]]),
        "b.csv": f"{','.join(header)}\nRUST,15,CORROSION".encode("utf-8-sig"),
    }
    for name, content in files.items():
        assert list(agencies.pipelines(name, content, {})) == [("operator-15", "CORROSION", "RUST")]


def test_a_firms_spellings_are_one_site_whose_name_is_no_persons():
    spellings = [
        ["Smith &amp; Nephew, Inc.", "Smith and Nephew Endoscopy"],
        ["Smiths Medical ASD"],
        ["C.R. Bard, Inc.", "Bard Access Systems"],
        ["GE Healthcare, LLC", "General Electric Co"],
        ["Gentle Dental Corp.", "The Gentle Dental Corporation"],
        ["Gentle Optics"],
        ["Ada Quill, M.D."],
    ]
    rows = [[name, number, "text"] for number, names in enumerate(spellings) for name in names]
    content = workbook([["Recalling Manufacturer", "FDA Determined Cause", "Reason for Recall"], *rows])
    found = {row[:2] for row in agencies.devices("2007.xls", content, real.RECIPES["devices"]["firms"])}
    assert len(found) == len(dict(found)) == len(spellings)
    assert "quill" not in str(found).lower()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("MR. ABEL T. QUILL STATED THAT MRS O'DUNE'S VAN LEFT", "[NAME] STATED THAT [NAME]'S VAN LEFT"),
        ("TOLD MS. QUILL-DUNE AND DR. REED OF IT", "TOLD [NAME] AND [NAME] OF IT"),
        ("Dr Ada Quill saw it, as did Mr. Dune.", "[NAME] saw it, as did [NAME]."),
        ("ASK FOR ADA QUILL AT (202) 555-0143 OR 202/555-0188.", "ASK FOR [NAME] AT [PHONE] OR [PHONE]."),
        ("call 1-800-555-0100, fax: 555-0101", "call [PHONE], fax: [PHONE]"),
        ("SENT TO A.QUILL@EXAMPLE.COM.", "SENT TO [EMAIL]."),
        ("The coil is not MR Safe; see lot 2010123456 and part 259-0251.", None),
        ("CARS 8520-8521 LEFT OAK DR. IN ELM, MS AND CAR MR 3001 @39MPH. A NEAR MISS FOLLOWED", None),
    ],
)
def test_masking(text, expected):
    assert masked(text) == (expected or text)
