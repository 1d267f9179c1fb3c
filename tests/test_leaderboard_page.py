import shutil
from xml.etree import ElementTree

import pytest

from rca_fab_bench import Board
from rca_fab_bench.reports.charts import BOTTOM, LEFT, RIGHT, TOP, Axis, Point, Series, chart, percent_axis
from rca_fab_bench.reports.leaderboard import leaderboard_page
from rca_fab_bench.results.board import Addition
from rca_fab_bench.results.model import Source
from rca_fab_bench.verbs.leaderboard import board_with_page
from tests.made_up import made_up

SCRIPT = '<script>alert(1)</script><!--"><img src=x onerror=alert(2)>'
LONG = "W" * 120
FEDERATED = ["best", "close", SCRIPT]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    board = Board(tmp_path_factory.mktemp("board"))
    source = Source(kind="code", file="javascript:alert(3)", sha256=SCRIPT)
    results = [
        made_up("best", 30, communication_bytes=20_000),
        made_up("close", 29, communication_bytes=100_000),
        made_up(SCRIPT, 10, communication_bytes=3000, params={SCRIPT: SCRIPT}, command=SCRIPT, source=source),
        made_up("tight", 12, epsilon=1.0),
        made_up("loose", 20, epsilon=8.0),
        made_up(LONG, 25, epsilon=20.125, unit="record", features="hashed"),
        made_up("claimed", 39, track="self-reported", features="unknown"),
        made_up("elsewhere", config="alpha100"),
        made_up("old data", config=SCRIPT),
    ]
    board.add_all(map(Addition, results))
    board_with_page(board.folder).refresh()
    return (board.folder / "index.html").as_uri()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def page(browser, address):
    """The page. Every test also checks that it raised no error, opened no alert and fetched nothing."""
    page, events = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: events.append(error))
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(address) or events.append(request.url))
    page.goto(address)
    yield page
    page.close()
    assert events == []


def shown(page, column="name", track=""):
    return page.locator(
        f".track{track and f'[data-track={track}]'} tbody .{column}:visible"
    ).all_inner_texts()


def test_the_default_view_lists_each_entry_of_one_config_once(page):
    assert shown(page) == [*FEDERATED, "tight", "loose", LONG, "claimed"]
    assert shown(page, "rank", "federated") == ["1", "2 ≈", "3"]
    assert shown(page, "gap", "federated") == ["55.0", "52.5", "5.0"]
    assert [shown(page, column, "record-dp") for column in ("epsilon", "server", "random")] == [
        ["20.13"],
        ["trusted"],
        ["13.1"],
    ]
    assert page.locator("[data-track=record-dp] thead .epsilon").inner_text() == "Record-level ε"
    assert [figure.locator(".point").count() for figure in page.locator(".chart:visible").all()] == [3, 6, 7]


def test_filters_apply_to_tables_and_plots_and_survive_a_reload(page):
    page.select_option("[name=epsilon]", "8")
    page.reload()
    assert list(zip(shown(page, "rank"), shown(page), strict=True)) == [("1", "loose"), ("2", "tight")]
    assert page.locator(".point:visible").count() == 2 * 3
    page.select_option("[name=epsilon]", "")
    for control, value, expected in [("track", "federated", FEDERATED), ("features", "hashed", [LONG])]:
        page.select_option(f"[name={control}]", value)
        assert shown(page) == expected
        page.select_option(f"[name={control}]", "")
    page.select_option("[name=config]", "alpha100")
    assert shown(page) == ["elsewhere"]
    page.fill("[name=search]", "best")
    assert shown(page) == [] and page.locator("#none").is_visible()


def test_sorting_and_details_work_from_the_keyboard(page):
    page.locator("[data-track=federated] thead .bytes button:visible").focus()
    page.keyboard.press("Enter")
    assert shown(page, track="federated") == [SCRIPT, "best", "close"]
    page.keyboard.press("Space")
    assert shown(page, track="federated") == ["close", "best", SCRIPT]
    assert shown(page, "rank", "federated") == ["2 ≈", "1", "3"]

    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.inner_text("dialog h2") == "close"
    assert page.inner_text("#command") == "rca-fab-bench run fedavg"
    # Of the last class's five frames, three are among the first 29. The others go to the next class.
    last_row = page.locator(".matrix").first.locator("tbody tr").last.locator("td").all_inner_texts()
    assert last_row == ["40", "", "", "", "", "", "", "60", "60.0"]
    page.keyboard.press("Escape")
    assert not page.locator("dialog").is_visible()
    assert page.evaluate("document.activeElement.textContent") == "close"


def test_markup_in_an_entry_stays_text(page):
    page.locator(".point:visible", has_text="<script>").first.locator(".marker").click()
    assert page.inner_text("dialog h2") == page.inner_text("#command") == SCRIPT
    assert page.evaluate("document.querySelector('#source a').protocol") == "file:"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


@pytest.mark.parametrize("width", [320, 390, 970, 1280])
def test_nothing_overflows_the_screen(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    overflowing = (
        "selector => [...document.querySelectorAll(selector)].some(e => e.scrollWidth > e.clientWidth)"
    )
    assert not page.evaluate(overflowing, "html, .track")
    page.get_by_role("button", name=LONG).click()
    assert not page.evaluate(overflowing, "dialog")


def test_the_tables_read_without_scripts(browser, address):
    page = browser.new_page(java_script_enabled=False, offline=True)
    page.goto(address)
    assert len(shown(page)) == 9


def test_one_config_with_two_digests_gets_two_views_and_no_entries_still_a_page():
    html = leaderboard_page([made_up("a"), made_up("b", sha256="1" * 64)])
    assert all(f'data-config="alpha1 (data 1.0.0 {digit * 12}, scorer 1)"' in html for digit in "01")
    assert "no entries yet" in leaderboard_page([])


@pytest.mark.parametrize(
    ("x", "values"),
    [(Axis("x"), [0, 5, 10]), (Axis("x"), [-0.2, 0, 0.2]), (Axis("x", log=True), [0.1, 10, 1000])],
)
def test_a_chart_puts_points_where_they_belong(x, values):
    points = [*map(Point, values, [0, 0.5, 1]), Point(float("nan"), 0.5)]
    figure = ElementTree.fromstring(chart("<t>", x, percent_axis("y"), [Series("<s>", points, line=True)]))
    drawn = [tuple(map(float, pair.split(","))) for pair in figure.find(".//polyline").get("points").split()]
    assert drawn == [(LEFT, BOTTOM), ((LEFT + RIGHT) / 2, (TOP + BOTTOM) / 2), (RIGHT, TOP)]
    assert figure.findtext("figcaption") == "<t>"
