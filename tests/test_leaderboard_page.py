import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest

from rca_fab_bench.reports.charts import BOTTOM, LEFT, RIGHT, TOP, Axis, Point, Series, chart, percent_axis
from rca_fab_bench.reports.leaderboard import DOCS, leaderboard_page
from rca_fab_bench.results.board import Addition
from rca_fab_bench.results.model import Source
from rca_fab_bench.results.scoring import site_scores
from rca_fab_bench.verbs.leaderboard import board_with_page
from tests.made_up import frame_scores, made_up

SCRIPT = '</script><script>alert(1)</script><!--"><img src=x onerror=alert(2)> &a=b+c#%'
LONG = "W" * 120
SUITE = ["freeform", "rail", "pipelines", "devices"]
PAPER = "#config=alpha1"
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True}


def on_paper(name, first, second=8, size=294912, **fields):
    """An entry that gets so many of each test set's 40 frames right."""
    scores = {"test_id": frame_scores(first), "test_template_disjoint": frame_scores(second)}
    return made_up(name, scores=scores, communication_bytes=size, **fields)


def on_suite(name, rights, **fields):
    source = Source(kind="code", file="sources/a.py", sha256="0" * 64)
    for task, right in zip(SUITE, rights, strict=True):
        sites = site_scores(["north", "south", SCRIPT], [200, 200, 80], [0.9, 0.2, 0.4])
        members = msgspec.structs.replace(frame_scores(right), sites=sites)
        scores = {"test_id": members, "test_new_sites": frame_scores(right - 4)}
        yield made_up(name, config=task, scores=scores, source=source, command=f"run {task}", **fields)


ENTRIES = [
    on_paper("best", 38, 14, 20_000),
    on_paper("close", 37, 14, 100_000),
    on_paper("twin", 37, 14, 100_000),
    on_paper("Ridge far (mpnet)", 6, 30, 5_000_000, features="encoder"),
    on_paper(
        SCRIPT,
        10,
        size=3000,
        params={SCRIPT: SCRIPT},
        command=SCRIPT,
        source=Source(kind="code", file="javascript:alert(3)", sha256=SCRIPT),
    ),
    on_paper("tight", 12, epsilon=1.0),
    on_paper("a hair tighter", 4, epsilon=0.999999),
    on_paper("loose", 14, epsilon=8.0),
    on_paper(LONG, 25, epsilon=20.125, unit="record", features="hashed"),
    on_paper("lax delta", 36, 36, epsilon=0.5, delta=0.1),
    on_paper("claimed", 39, 39, None, track="self-reported", features="unknown"),
    made_up("elsewhere", config="alpha100"),
    made_up("old data", config=SCRIPT),
    *on_suite("steady", [30, 30, 30, 30]),
    *on_suite("tuned", [10, 39, 10, 10], epsilon=1.0, personalised=True),
]
BY_MEAN = ["best", "close", "twin", "Ridge far (mpnet)", LONG, "loose", "tight", SCRIPT, "a hair tighter"]
APART = ["lax delta", "claimed"]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    file = tmp_path_factory.mktemp("board") / "index.html"
    file.write_text(leaderboard_page(ENTRIES), "utf-8")
    return file.as_uri()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture(scope="module")
def tabs(browser, address):
    """A tab for each device, since opening one takes longer than most tests, and what went wrong in any."""
    pages, events = {}, []
    for device, options in {"desktop": DESKTOP, "phone": PHONE}.items():
        page = pages[device] = browser.new_page(offline=True, **options)
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.set_default_timeout(10_000)
        page.on("pageerror", lambda error: events.append(error))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(address) or events.append(request.url))
    return pages, events


@pytest.fixture
def visit(tabs, address):
    """Loads the page. Every test also checks that it raised no error, opened no alert and fetched nothing."""
    pages, events = tabs
    events.clear()

    def load(view=PAPER, device="desktop"):
        pages[device].goto("about:blank")
        pages[device].goto(address + view)
        return pages[device]

    yield load
    assert events == []


def shown(page, cells=".name button"):
    return page.locator(f".ranking tbody {cells}:visible").all_text_contents()


def ranked(page):
    return list(zip(shown(page, ".rank"), shown(page), strict=True))


def sort_by(page, heading):
    page.locator(".ranking thead:visible").get_by_role("button", name=heading).click()


def opened(page):
    return page.evaluate("document.querySelector('#entry[open] h2')?.textContent")


def close(page):
    page.keyboard.press("Escape")
    page.wait_for_function("!location.hash.includes('entry=')")


@pytest.mark.parametrize("device", ["desktop", "phone"])
def test_the_first_screen_says_who_is_best_at_what(visit, device):
    page = visit(device=device)
    leaders = page.locator(".best .top button:visible")
    assert leaders.all_text_contents() == ["best", "loose", LONG, "claimed"]
    assert all(each.bounding_box()["y"] < page.viewport_size["height"] for each in leaders.all())
    words = page.inner_text(".about:visible") + page.inner_text(".best:visible")
    for expected in ("65.0% best", "α sets how alike", "ε limits", "Records stay", "Features are", "any ε"):
        assert expected in words.replace("\xa0", " ")
    leaders.first.click()
    assert opened(page) == "best"


def test_sorting_ranks_what_it_says_and_the_marks_follow(visit):
    page = visit()
    assert shown(page) == BY_MEAN + APART
    assert shown(page, ".rank") == ["1", "2 ≈", "2 ≈", "4", "5", "6", "7", "8", "9", "1", "1"]
    sort_by(page, "Template-disjoint")
    assert ranked(page)[:5] == [("1", BY_MEAN[3]), ("2", "best"), ("2", "close"), ("2", "twin"), ("5", LONG)]
    assert shown(page, ".leader .name button") == [BY_MEAN[3], *APART]
    sort_by(page, "In-distribution")
    assert ranked(page)[:4] == [("1", "best"), ("2 ≈", "close"), ("2 ≈", "twin"), ("4", LONG)]
    sort_by(page, "Bytes")
    assert ranked(page)[:3] == [("1", SCRIPT), ("2", "best"), ("3", "close")]
    sort_by(page, "Privacy ε")
    assert ranked(page)[:4] == [("1", "tight"), ("1", "a hair tighter"), ("3", "loose"), ("4", LONG)]
    page.keyboard.press("Enter")
    assert ranked(page)[:2] == [("4", LONG), ("3", "loose")]
    assert shown(page, ".rank")[4:9] == ["–"] * 5


def test_filters_rank_anew_but_a_search_only_finds(visit):
    page = visit()
    page.select_option("[name=epsilon]", "8")
    assert ranked(page) == [("1", "loose"), ("2 ≈", "tight"), ("3", "a hair tighter"), ("1", "lax delta")]
    assert page.locator(".point:visible").count() == 4 * 3
    page.select_option("[name=epsilon]", "")
    for words in ("MPNET ridge", " encoder  far "):
        page.fill("[name=search]", words)
        assert ranked(page) == [("4", "Ridge far (mpnet)")]


def test_an_empty_view_says_why_and_offers_ways_out(visit):
    page = visit(f"{PAPER}&track=federated&epsilon=1")
    assert "“Federated” and “ε ≤ 1”. That track has no privacy guarantee" in page.inner_text("#none")
    page.get_by_role("button", name="Without “Federated”: 3 found").click()
    assert shown(page) == ["tight", "a hair tighter", "lax delta"]
    page.fill("[name=search]", "tuned")
    page.get_by_role("button", name="On rail: 1 found").click()
    assert shown(page) == ["tuned"] and not page.is_visible("#none")


def test_the_address_and_back_keep_the_whole_view(visit):
    def view():
        chosen = [page.input_value(f"[name={name}]") for name in ("track", "search")]
        return page.inner_text("[aria-current]"), chosen, ranked(page), opened(page)

    page, views = visit(""), []
    for step in (
        lambda: page.get_by_role("link", name="Paper, α = 1", exact=True).click(),
        lambda: page.select_option("[name=track]", "federated"),
        lambda: sort_by(page, "Bytes"),
        lambda: page.locator("[name=search]").press_sequentially("rip"),
        lambda: page.locator(".ranking tbody button:visible").click(),
    ):
        views.append(view())
        step()
    page.reload()
    assert view() == ("Paper, α = 1", ["federated", "rip"], [("1", SCRIPT)], SCRIPT)
    for expected in reversed(views):
        page.go_back()
        assert view() == expected


def test_an_address_that_names_nothing_shows_the_first_task(visit):
    page = visit("#config=gone&track=x&epsilon=7&sort=constructor&entry=nobody")
    assert (shown(page), opened(page)) == (["steady", "tuned"], None)


@pytest.mark.parametrize("device", ["desktop", "phone"])
def test_a_pointer_opens_every_entry_of_a_plot(visit, device):
    page = visit(device=device)
    point_at = page.touchscreen.tap if device == "phone" else page.mouse.click
    plot = page.locator("[data-kind=bytes]:visible")
    plot.scroll_into_view_if_needed()
    found, asked = set(), set()
    for label, x, y in plot.locator(".point .marker").evaluate_all(
        """markers => markers.map(marker => {
            const { x, y, width, height } = marker.getBoundingClientRect();
            return [marker.closest(".point").ariaLabel, x + width / 2, y + height / 2];
        })"""
    ):
        name = label.rpartition(", ")[0]
        if device == "desktop":
            page.mouse.move(x, y)
            assert name in page.inner_text("#tip")
        point_at(x, y)
        page.wait_for_function("document.querySelector('dialog[open]')")
        if page.is_visible("#choice"):
            asked.add(name)
            page.locator("#choice").get_by_role("button", name=re.compile(f"^{name} ")).click()
        found.add(opened(page))
        assert opened(page) == name
        close(page)
    assert found == {*BY_MEAN, "lax delta"}
    assert {"close", "twin"} <= asked and "best" not in asked


def test_the_keyboard_opens_every_entry_of_a_plot(visit):
    page, found = visit(), []
    page.locator("[data-kind=bytes]:visible ol button").last.focus()
    page.keyboard.press("Tab")
    for _ in BY_MEAN + APART:
        tip = page.inner_text("#tip")
        page.keyboard.press("Enter")
        found.append(opened(page))
        assert tip.startswith(found[-1])
        close(page)
        page.keyboard.press("ArrowRight")
    assert sorted(found) == sorted(BY_MEAN + APART)


def test_frontiers_are_labelled_and_follow_the_filters(visit):
    def frontier(kind):
        return page.locator(f"[data-kind={kind}]:visible ol button").all_text_contents()

    page = visit()
    assert frontier("epsilon") == ["tight", "loose", LONG]
    assert frontier("bytes") == [SCRIPT, "best"]
    assert frontier("tests") == ["Ridge far (mpnet)", "best"]
    labels = page.locator("[data-kind=epsilon]:visible .frontier text").all_text_contents()
    assert labels == ["A. tight", "B. loose", "C"]
    page.fill("[name=search]", "i")
    page.select_option("[name=track]", "client-dp")
    assert frontier("bytes") == ["loose"]


def test_details_keep_markup_as_text_and_commands_are_copied(visit):
    page = visit()
    page.locator(".ranking").get_by_role("button", name=SCRIPT).click()
    assert opened(page) == page.inner_text("#command") == SCRIPT
    assert "4 of 4 in Federated · Vocabulary features" in page.inner_text("#facts")
    # Of the last class's five frames, one is among the first ten. The others go to the next class.
    last_row = page.locator(".matrix").first.locator("tbody tr").last.locator("td").all_inner_texts()
    assert last_row == ["80", "", "", "", "", "", "", "20", "20.0"]
    assert page.evaluate("document.querySelector('#source a').protocol") == "file:"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    page.click("#entry .copy")
    page.wait_for_selector("text=Copied")
    assert page.evaluate("navigator.clipboard.readText()") == SCRIPT
    close(page)
    assert page.evaluate("document.activeElement.textContent") == SCRIPT
    page.evaluate("navigator.clipboard.writeText = undefined")  # as over plain HTTP
    page.locator("#guide .copy").first.click()
    assert page.evaluate("navigator.clipboard.readText()") == "rca-fab-bench verify"


def test_the_overall_table_leads_and_opens_each_tasks_sites(visit):
    page = visit("")
    assert page.locator(".tasks a").all_inner_texts()[:6] == ["Overall", *SUITE, "Paper, α = 1"]
    assert shown(page, ".accuracy") == ["70.0", "38.1"]
    sort_by(page, "rail")
    assert ranked(page) == [("1", "tuned"), ("2", "steady")]
    assert "†" in shown(page, ".name")[0] and "without noise" in page.inner_text(".best:visible")
    page.locator(".ranking").get_by_role("button", name="tuned").click()
    assert page.inner_text("#command").splitlines() == [f"run {task}" for task in SUITE]
    page.locator("#scores").get_by_role("button", name="rail").click()
    assert page.locator("#sites tbody th").all_text_contents() == ["south", SCRIPT, "north"]
    close(page)
    assert (shown(page, ".sites")[0], shown(page, ".p10")[0]) == ("50.0", "24.0")


def test_scores_keep_their_labels_on_a_phone(visit):
    page = visit(device="phone")
    sort_by(page, "Privacy ε")
    labelled = (
        page.locator(".ranking [data-key]:visible")
        .first.locator("[data-label]:visible")
        .evaluate_all(
            "cells => cells.map(cell => [getComputedStyle(cell, '::before').content.slice(1, -1), cell.textContent])"
        )
    )
    expected = {
        "Mean accuracy": "25.0",
        "In-distribution": "30.0",
        "Template-disjoint": "20.0",
        "Privacy ε": "1",
    }
    assert expected.items() <= dict(labelled).items()


def test_nothing_overflows_the_screen(visit):
    page = visit(f"{PAPER}&entry={LONG}")
    overflowing = """() => [...document.querySelectorAll("body, .card, dialog")]
        .filter(each => each.scrollWidth > each.clientWidth).map(each => each.className || each.tagName)"""
    found = []
    for width in (320, 800, 1160, DESKTOP["viewport"]["width"]):
        page.set_viewport_size({"width": width, "height": 800})
        found += page.evaluate(overflowing)
    assert found == []


def test_the_tables_read_without_scripts(browser, address):
    page = browser.new_page(java_script_enabled=False, offline=True)
    page.goto(address)
    assert len(shown(page)) == len(ENTRIES) + 2
    assert ranked(page)[10:13] == [("1", "best"), ("2 ≈", "close"), ("2 ≈", "twin")]


def test_the_order_of_the_entries_changes_no_byte():
    assert leaderboard_page(ENTRIES) == leaderboard_page(reversed(ENTRIES))


def test_the_docs_are_linked_only_where_they_are(tmp_path):
    def links():
        board_with_page(tmp_path / "leaderboard").refresh()
        return re.findall(r'href="\.\./(.*?)"', (tmp_path / "leaderboard/index.html").read_text("utf-8"))

    board_with_page(tmp_path / "leaderboard").add_all([Addition(made_up("mine"))])
    assert links() == []
    shutil.copytree(Path(__file__).parents[1] / "docs", tmp_path / "docs")
    assert links() == list(DOCS)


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
