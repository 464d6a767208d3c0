"""`diagnose` on a fleet, which is many runs in one report: the ranking of jobs, and each job's trend."""

import re
import shutil

import pytest

from inputs import (
    DAY_MS,
    FORMATS,
    SEED_NAME,
    SEED_START_MS,
    diagnosis,
    recorded,
    write_run,
)
from support import unskew

SKEWED, HEALTHY = recorded("cities_join"), recorded("healthy_uniform_join")


def write_runs(folder, growths, names=None):
    """Writes one run a day, each with its straggler scaled by one of `growths`.

    The file names sort in the opposite order, so that only the times in the logs can tell the trend.
    """
    for day, growth in enumerate(growths):
        name, start_ms = names[day] if names else SEED_NAME, SEED_START_MS + day * DAY_MS
        write_run(folder / f"app-{9 - day}", name=name, app_id=f"app-{9 - day}", start_ms=start_ms, growth=growth)
    return folder


FLEET = [recorded(case) for case in ("healthy_uniform_join", "cities_join", "join_explosion", "gzip_input")]
RANKED = ["bought-together", "traffic-report", "orders-with-cities", "merchant-tokens"]


def test_jobs_are_ranked_by_time_lost():
    report = diagnosis(*FLEET)
    lost = {app["name"]: sum(finding["time_lost_ms"] for finding in app["findings"]) for app in report["applications"]}
    assert [(job["name"], job["time_lost_ms"]) for job in report["jobs"]] == [(name, lost[name]) for name in RANKED]
    assert [job["severity"] for job in report["jobs"]] == ["medium", "medium", "medium", None]
    assert {(job["runs"], job["trend"]) for job in report["jobs"]} == {(1, None)}
    assert report["jobs"][0]["logs"] == [str(recorded("join_explosion"))]


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_a_fleets_report_leads_with_the_ranking(form):
    text = unskew("diagnose", *FLEET, "--no-keys", "--format", form).stdout.split("<body")[-1]
    places = [text.index(name) for name in RANKED]
    assert places == sorted(places) and places[-1] < text.index("SortMergeJoin")


@pytest.mark.parametrize(
    ("growths", "trend"), [([1, 2, 4, 8], "growing"), ([8, 4, 2, 1], "shrinking"), ([2, 2.1, 1.9, 2], "steady")]
)
def test_the_runs_of_a_job_show_a_trend(tmp_path, growths, trend):
    (job,) = diagnosis(write_runs(tmp_path, growths))["jobs"]
    assert (job["name"], job["runs"], len(job["logs"]), job["trend"]) == (SEED_NAME, 4, 4, trend)


def test_runs_named_after_their_date_are_one_job(tmp_path):
    names = ["billing 2026-01-30", "billing 2026-01-31", "billing 2026-02-01", "shipping 2026-02-01"]
    assert [job["runs"] for job in diagnosis(write_runs(tmp_path, [1] * 4, names))["jobs"]] == [3, 1]


@pytest.mark.parametrize("form", FORMATS)
def test_unreadable_logs_are_listed_and_the_rest_is_finished(tmp_path, form):
    shutil.copy(SKEWED, tmp_path)
    shutil.copy(HEALTHY, tmp_path)
    (tmp_path / "app-broken").write_bytes(b"\x28\xb5\x2f\xfd" + b"\xff" * 100)
    done = unskew("diagnose", tmp_path, "--no-keys", "--format", form, check=False)
    assert done.returncode == 2
    assert all(name in done.stdout for name in ("orders-with-cities", "merchant-tokens", "app-broken"))


def test_a_trend_follows_the_straggler_and_not_the_time_lost(tmp_path):
    """The later runs have the same tasks and more cores, so they lose more time to the same straggler."""
    for log in sorted(write_runs(tmp_path, [1] * 4).iterdir())[:2]:
        log.write_text(log.read_text(encoding="utf-8").replace('"Total Cores":2', '"Total Cores":64'), encoding="utf-8")
    report = diagnosis(tmp_path)
    lost = [
        app["findings"][0]["time_lost_ms"] for app in sorted(report["applications"], key=lambda app: app["start_ms"])
    ]
    assert lost[-1] > 1.5 * lost[0] and report["jobs"][0]["trend"] == "steady"


def test_a_job_lists_its_runs_by_cost_with_their_dates(tmp_path):
    text = unskew("diagnose", write_runs(tmp_path, [2, 8, 1]), "--no-keys").stdout
    listed = re.findall(r"^  (app-\d) +(\S+) \d\d:\d\d UTC", text, re.MULTILINE)
    assert listed == [("app-8", "2026-12-26"), ("app-9", "2026-12-25"), ("app-7", "2026-12-27")]
