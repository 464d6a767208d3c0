"""The HTML reports, in headless Chromium. Set UNSKEW_SCREENSHOTS to a folder to keep a picture of each view."""

import json
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright import sync_api as playwright

from inputs import (
    DAY_MS,
    REPORTS,
    SEED,
    SEED_STAGE,
    SEED_START_MS,
    SEED_STRAGGLER,
    commands_with_hot_key,
    line,
    recorded,
    task_of,
    write_run,
)
from support import CORPUS, lacking, unskew

MARKUP = """</pre></title></svg></script><img id="planted" src="x" onerror="document.title='ran'">&amp;"""
SCREENS = {
    "light": {"color_scheme": "light", "viewport": {"width": 1280, "height": 800}},
    "dark": {"color_scheme": "dark", "viewport": {"width": 900, "height": 800}},
    "narrow": {"color_scheme": "light", "viewport": {"width": 390, "height": 740}},
}
VIEWS = ["demo", "diagnose", "profile", "plan", "healthy", "failed", "masked", "fleet", "baseline", "regression"]
# A script that returns the text which lies outside the page, or in a box that would have to be scrolled.
HIDDEN_TEXT = """() => {
  const isCut = (element) => {
    const box = element.getBoundingClientRect();
    const scrolls = element.scrollWidth > element.clientWidth + 1 || element.scrollHeight > element.clientHeight + 1;
    return box.left < 0 || box.right > innerWidth || (scrolls && getComputedStyle(element).overflow !== "visible");
  };
  return [...document.querySelectorAll("main *")].filter(isCut).map((element) => element.textContent);
}"""
UNFOLD = "document.querySelectorAll('details').forEach((details) => (details.open = true))"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or lacking("chromium on PATH")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    arguments = ["--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND", *(f"--disable-{name}" for name in quiet)]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=arguments)


@contextmanager
def opened(browser, file, **options):
    """Opens a file in a new tab. On leaving, asserts that the page logged no error and requested nothing else."""
    errors, requests = [], []
    with browser.new_context(offline=True, **options) as context:
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        yield page
    assert (errors, requests) == ([], [file.as_uri()])


def write_page(file, *arguments):
    unskew(*arguments, "--format", "html", "-o", file)
    return file


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder, warehouse = tmp_path_factory.mktemp("pages"), CORPUS / "warehouse"
    runs = [
        write_run(folder / f"run-{day}", app_id=f"app-{day}", start_ms=SEED_START_MS + day * DAY_MS, growth=day)
        for day in (1, 2, 4)
    ]
    join = ["SELECT * FROM tickets JOIN accounts USING (account)", "--conf=spark.sql.autoBroadcastJoinThreshold=-1"]
    commands = {
        "demo": ["demo"],
        "diagnose": ["diagnose", SEED, f"--map-path=file:/warehouse={warehouse}"],
        "failed": [
            "diagnose",
            recorded("hot_task_fails"),
            f"--map-path=file:/warehouse={CORPUS.parent}/recorded/warehouse",
        ],
        "masked": ["demo", "--mask-keys"],
        "regression": ["diagnose", runs[2], "--baseline", runs[0], f"--map-path=file:/warehouse={warehouse}"],
        "profile": ["profile", warehouse / "tickets", "--key=account"],
        "plan": ["plan", *join, *(f"--table={name}={warehouse / name}" for name in ("tickets", "accounts"))],
        "healthy": ["diagnose", recorded("healthy_uniform_join")],
        "fleet": ["diagnose", *runs, recorded("join_explosion"), recorded("healthy_task_retry"), "--no-keys"],
        "baseline": ["diagnose", recorded("aqe_handled"), "--baseline", recorded("cities_join"), "--no-keys"],
    }
    return {view: write_page(folder / f"{view}.html", *commands[view]) for view in VIEWS}


def brightness(colour):
    return sum(map(float, re.findall(r"[\d.]+", colour)[:3])) / 3


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_fits_the_screen_and_its_colours(browser, pages, view, screen):
    with opened(browser, pages[view], **SCREENS[screen]) as page:
        if folder := os.environ.get("UNSKEW_SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{view}-{screen}.png", full_page=True)
        page.evaluate(UNFOLD)
        assert page.evaluate("document.documentElement.scrollWidth") <= SCREENS[screen]["viewport"]["width"]
        assert page.evaluate(HIDDEN_TEXT) == []
        ink = brightness(page.evaluate("getComputedStyle(document.body).color"))
        assert ink > 170 if screen == "dark" else ink < 85


@pytest.mark.parametrize(("view", "charts"), [("diagnose", 2), ("profile", 1), ("plan", 1)])
def test_a_page_reads_without_javascript(browser, pages, view, charts):
    with opened(browser, pages[view], java_script_enabled=False) as page:
        assert "globex" in page.inner_text("body")
        drawn = page.locator('figure svg[role="img"]:visible')
        assert drawn.count() >= charts
        assert page.get_by_role("img", name=re.compile(r"\w")).count() == drawn.count(), "a chart has no label"
        assert page.locator("button.copy:visible").count() == 0


def test_the_verdict_is_on_the_first_screen(browser, pages):
    with opened(browser, pages["diagnose"], **SCREENS["narrow"]) as page:
        verdict = page.get_by_role("heading", name=re.compile("account.*hot key")).first.bounding_box()
        assert verdict["y"] < min(page.locator("figure").first.bounding_box()["y"], 400)


@pytest.mark.parametrize(
    ("view", "answer"),
    [
        ("demo", ["city-reconciliation", "stage 6", "city = 'Москва'", "1. salt", "unskew.join(orders"]),
        ("diagnose", ["open-tickets", "stage 4", "account = 'globex'", "1. broadcast", "unskew.join("]),
        ("failed", ["ran out of memory", "fleet-report", "driver_id = '7'", "1. aqe_settings", "SET spark.sql"]),
        ("masked", ["MASKED", "city = 'key_1'", "unskew.join(table_1"]),
        ("regression", ["1 worse", "Its longest task went from", "account = 'globex'", "1. "]),
        ("plan", ["join of tickets", "'globex'", "1. "]),
    ],
)
def test_the_key_and_the_first_fix_are_within_1280_by_800(browser, pages, view, answer):
    with opened(browser, pages[view], **SCREENS["light"]) as page:
        for text in answer:
            box = page.get_by_text(text).first.bounding_box()
            assert box["y"] + box["height"] <= 800, text


def test_the_readme_shows_the_first_screen_of_the_demo(browser, pages):
    with opened(browser, pages["demo"], viewport={"width": 1040, "height": 645}) as page:
        if folder := os.environ.get("UNSKEW_SCREENSHOTS"):
            page.screenshot(path=Path(folder) / "readme.png")
        playwright.expect(page.get_by_text("Or the same in SQL")).to_be_in_viewport()


def test_long_sql_is_folded_but_is_printed(browser, pages):
    with opened(browser, pages["demo"], viewport={"width": 700, "height": 1000}) as page:
        sql = page.locator("details pre")
        assert not sql.is_visible()
        page.emulate_media(media="print")
        assert sql.is_visible() and page.evaluate(HIDDEN_TEXT) == []


def test_each_job_of_a_fleet_has_a_link_to_it_and_one_back(browser, pages):
    with opened(browser, pages["fleet"], viewport={"width": 1280, "height": 400}) as page:
        ranking = page.locator("table").first
        links = ranking.get_by_role("link").all()
        assert len(links) == 3
        for rank, link in enumerate(links):
            link.click()
            playwright.expect(page.get_by_role("heading", name=f"Job {link.inner_text()}")).to_be_in_viewport()
            page.get_by_role("link", name="Back to all jobs").nth(rank).click()
            playwright.expect(ranking).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollHeight") < 2500


def test_a_diagnosis_places_its_task_and_names_its_axes(browser, pages):
    with opened(browser, pages["demo"]) as page:
        assert "22 (index 10), on executor driver at localhost" in page.inner_text("body")
        names = page.locator("svg text.name").all_text_contents()
        assert names == ["time since the stage started", "data read", "duration", "time since the application started"]


@pytest.mark.parametrize(("threshold", "drawn"), [("1k", True), ("64k", True), ("256m", False)])
def test_a_threshold_is_to_scale_or_is_not_drawn(browser, tmp_path, threshold, drawn):
    sizes = [f"--conf=spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes={threshold}"]
    file = write_page(tmp_path / "page.html", *commands_with_hot_key(tmp_path, "hot")["plan"], *sizes)
    with opened(browser, file) as page:
        figure = page.locator("figure", has_text="partition of tickets")
        largest = re.search(r"largest: partition \d+, ([\d,]+) rows", figure.text_content())[1]
        assert figure.locator("line.limit").count() == drawn
        if drawn:
            limit = re.search(r"dashed line .* about ([\d,]+) rows", figure.inner_text())[1]
            top, height = (int(figure.locator("rect.hot").get_attribute(name)) for name in ("y", "height"))
            above_foot = top + height - int(figure.locator("line.limit").get_attribute("y1"))
            ratio = int(limit.replace(",", "")) / int(largest.replace(",", ""))
            assert above_foot == pytest.approx(height * ratio, abs=1 + ratio)


@pytest.mark.parametrize("command", REPORTS)
def test_a_key_is_shown_exactly_or_with_an_ellipsis(browser, tmp_path, command):
    for name, key, shown in [("spaces", " a   b ", "' a   b '"), ("long", "x" * 500, "'" + "x" * 120 + "…'")]:
        file = write_page(tmp_path / f"{name}.html", *commands_with_hot_key(tmp_path / name, key)[command])
        with opened(browser, file, **SCREENS["narrow"]) as page:
            assert shown in page.inner_text("body") and "' a b '" not in page.inner_text("body")
            assert page.evaluate(HIDDEN_TEXT) == []


def test_each_severity_has_its_own_colour(browser, pages):
    colour = """(severity) => {
      const badge = document.querySelector(".rating");
      badge.className = `rating ${severity}`;
      return getComputedStyle(badge).color;
    }"""
    for screen in ("light", "dark"):
        with opened(browser, pages["demo"], **SCREENS[screen]) as page:
            assert len({page.evaluate(colour, severity) for severity in ("low", "medium", "high", "critical")}) == 4


@pytest.mark.parametrize("view", ["diagnose", "plan"])
def test_each_button_copies_its_code(browser, pages, view):
    with opened(browser, pages[view], permissions=["clipboard-read", "clipboard-write"]) as page:
        page.clock.install()
        page.evaluate(UNFOLD)
        blocks = page.locator("div.code:visible").all()
        assert blocks
        for block in blocks:
            button = block.locator("button.copy")
            assert button.inner_text() == "Copy"
            button.click()
            playwright.expect(button).to_have_text("Copied", timeout=60_000)
            assert page.evaluate("navigator.clipboard.readText()") == block.locator("pre").text_content()
            page.clock.fast_forward(5000)
            assert button.inner_text() == "Copy"


@pytest.mark.parametrize("command", REPORTS)
def test_markup_in_a_key_or_a_name_is_shown_as_text(browser, tmp_path, command):
    key = "</pre></svg><i id=planted>&lt;"
    log = write_run(tmp_path / "log", name=MARKUP, app_id="<i id=planted>")
    file = write_page(tmp_path / "page.html", *commands_with_hot_key(tmp_path / "<i id=planted>", key, log)[command])
    with opened(browser, file) as page:
        text = page.inner_text("body")
        assert key in text and (command != "diagnose" or MARKUP in text)
        assert page.locator("#planted").count() == 0 and page.title() != "ran"


def write_wide_stage(path, tasks):
    """Writes the log `SEED` with its skewed stage grown to `tasks` tasks on 200 executors, with one straggler."""
    with path.open("w", encoding="utf-8") as log:
        for event in map(json.loads, SEED.read_text(encoding="utf-8").splitlines()):
            for stage in [*event.get("Stage Infos", []), event.get("Stage Info", {})]:
                if stage.get("Stage ID") == SEED_STAGE:
                    stage["Number of Tasks"] = tasks
            log.write(line(event))
            if task_of(event) != (SEED_STAGE, SEED_STRAGGLER):
                continue
            for index in range(24, tasks):
                launch, run = event["Task Info"]["Launch Time"] + index // 200 * 25, 5 + index * 7 % 20
                info = {"Task ID": 100 + index, "Index": index, "Executor ID": str(index % 200), "Host": "worker"}
                info |= {"Launch Time": launch, "Finish Time": launch + run}
                read = {"Local Bytes Read": 1000 + index * 13 % 9000, "Total Records Read": 100 + index % 900}
                task = {name: event[name] for name in ("Event", "Stage ID", "Stage Attempt ID", "Task End Reason")}
                metrics = {"Executor Run Time": run, "Shuffle Read Metrics": read}
                log.write(line(task | {"Task Info": info, "Task Metrics": metrics}))
    return path


def test_a_stage_of_100_000_tasks_stays_small_and_keeps_its_outlier(browser, tmp_path):
    file = write_page(tmp_path / "page.html", "diagnose", write_wide_stage(tmp_path / "log", 100_000), "--no-keys")
    assert file.stat().st_size < 5_000_000
    with opened(browser, file) as page:
        if folder := os.environ.get("UNSKEW_SCREENSHOTS"):
            page.screenshot(path=Path(folder) / "wide-stage.png", full_page=True)
        assert "100,012 tasks" in page.inner_text("body")
        timeline, scatter, *_ = page.locator('figure svg[role="img"]').all()
        assert "14.1 s" in timeline.text_content() and "14.1 s" in scatter.text_content()
