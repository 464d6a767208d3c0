"""When `--fail-on` fails a run, and how `--baseline` compares two runs. test_failures.py has the runs that crash."""

import json
import re

import pytest

from inputs import (
    DAY_MS,
    SEED,
    SEED_STAGE,
    SEED_START_MS,
    SEED_STRAGGLER,
    SEED_STRAGGLER_MS,
    commands_with_hot_key,
    diagnosis,
    line,
    recorded,
    task_of,
    write_run,
)
from support import unskew

SKEWED, SPLIT, HEALTHY = recorded("cities_join"), recorded("aqe_handled"), recorded("healthy_uniform_join")


def status(*arguments):
    return unskew(*arguments, check=False).returncode


def gate(*arguments, at="low"):
    return status("diagnose", *arguments, "--no-keys", "--fail-on", at)


@pytest.mark.parametrize(
    ("case", "at", "expected"),
    [
        ("cities_join", "low", 1),
        ("cities_join", "medium", 1),
        ("cities_join", "high", 0),
        ("hot_task_fails", "critical", 1),
        ("aqe_handled", "medium", 0),
        ("healthy_wasteful", "low", 0),
    ],
)
def test_diagnose_trips_at_the_severity_or_above(case, at, expected):
    assert gate(recorded(case), at=at) == expected


def test_profile_and_plan_trip_only_on_skew(tmp_path):
    commands = commands_with_hot_key(tmp_path, "hot")
    _, table, _ = commands["profile"]
    _, query, *options = commands["plan"]
    assert status("profile", table, "--key=account", "--fail-on=medium") == 1
    assert status("profile", table, "--key=ticket_id", "--fail-on=medium") == 0
    assert status("plan", query, *options, "--fail-on=medium") == 1
    assert status("plan", "SELECT * FROM tickets a JOIN tickets b USING (ticket_id)", *options, "--fail-on=medium") == 0


def test_a_tripped_gate_still_writes_its_report(tmp_path):
    assert gate(SKEWED, "--format=json", "-o", tmp_path / "report.json") == 1
    assert json.loads((tmp_path / "report.json").read_bytes())["applications"][0]["findings"]


def test_a_log_that_could_not_be_read_passes_no_gate(tmp_path):
    (tmp_path / "app-empty").touch()
    for unreadable in (tmp_path / "app-missing", tmp_path / "app-empty"):
        assert gate(HEALTHY, unreadable, at="critical") == 2
        assert gate(HEALTHY, "--baseline", unreadable, at="critical") == 2
        assert gate(unreadable, "--baseline", HEALTHY, at="critical") == 2


def changes(log, baseline):
    return diagnosis(log, "--baseline", baseline)["comparison"]["changes"]


@pytest.mark.parametrize("cured", [SPLIT, recorded("healthy_broadcast_join")], ids=["split", "broadcast"])
def test_a_cure_is_fixed_and_its_undoing_is_new(cured):
    (fixed,) = changes(cured, SKEWED)
    assert (fixed["status"], fixed["operator"], fixed["key_columns"]) == ("fixed", "join", ["city"])
    assert fixed["before"]["stage_ids"] == [4]
    assert fixed["after"]["longest_task_ms"] < fixed["before"]["longest_task_ms"]
    assert gate(cured, "--baseline", SKEWED) == 0

    (new,) = changes(SKEWED, cured)
    assert (new["status"], new["before"], new["after"]) == ("new", fixed["after"], fixed["before"])
    assert (gate(SKEWED, "--baseline", cured, at="medium"), gate(SKEWED, "--baseline", cured, at="high")) == (1, 0)


def test_stages_are_matched_by_their_place_in_the_plan_and_not_by_id():
    (change,) = changes(recorded("aqe_below_threshold"), SKEWED)
    assert change["status"] in ("unchanged", "worse")
    assert (change["before"]["stage_ids"], change["after"]["stage_ids"]) == ([4], [6])


@pytest.mark.parametrize(
    ("growth", "verdict", "exit_status"), [(1, "unchanged", 0), (1.1, "unchanged", 0), (4, "worse", 1)]
)
def test_only_a_finding_that_grew_trips_the_gate(tmp_path, growth, verdict, exit_status):
    later = write_run(tmp_path / "later", app_id="app-later", start_ms=SEED_START_MS + DAY_MS, growth=growth)
    (change,) = changes(later, SEED)
    assert (change["status"], change["after"]["stage_ids"]) == (verdict, [SEED_STAGE])
    longest = [change[side]["longest_task_ms"] for side in ("before", "after")]
    assert longest == pytest.approx([SEED_STRAGGLER_MS, SEED_STRAGGLER_MS * growth], rel=0.01)
    assert change["after"]["wall_ms"] >= longest[1]
    assert gate(later, "--baseline", SEED) == exit_status


def test_a_comparison_gives_the_spill():
    (change,) = changes(recorded("window_hot_key"), recorded("window_hot_key"))
    assert change["before"]["spill_bytes"] == change["after"]["spill_bytes"] > 0


def test_skew_on_another_key_is_new():
    found = {change["key_columns"][0]: change for change in changes(SEED, SKEWED)}
    assert (found["account"]["status"], found["account"]["before"]) == ("new", None)


@pytest.mark.parametrize("case", ["healthy_uniform_join", "healthy_task_retry", "healthy_tiny_stages"])
def test_a_healthy_job_trips_nothing_against_itself(case):
    assert changes(recorded(case), recorded(case)) == []
    assert gate(recorded(case), "--baseline", recorded(case)) == 0


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_a_comparison_leads_the_report(form):
    text = unskew("diagnose", SPLIT, "--baseline", SKEWED, "--no-keys", "--format", form).stdout.split("<body")[-1]
    assert text.lower().index("fixed") < text.index("max/median")


def test_a_smaller_straggler_is_better_and_not_fixed(tmp_path):
    earlier = write_run(tmp_path / "earlier", app_id="app-earlier", growth=4)
    assert [change["status"] for change in changes(SEED, earlier)] == ["better"]
    assert gate(SEED, "--baseline", earlier) == 0


def with_times(path, time_of):
    """Writes the log `SEED` with each task of the skewed stage taking `time_of(index)` milliseconds."""
    events = [json.loads(event) for event in SEED.read_text(encoding="utf-8").splitlines()]
    for event in events:
        if (task := task_of(event)) and task[0] == SEED_STAGE:
            ms = time_of(task[1])
            event["Task Metrics"] |= {"Executor Run Time": ms, "Executor CPU Time": ms * 1_000_000}
    path.write_text("".join(map(line, events)), encoding="utf-8")
    return path


def straggling(path, ms):
    return with_times(path, lambda index: ms if index == SEED_STRAGGLER else 300)


def test_a_task_that_doubled_is_worse_though_it_no_longer_stands_out(tmp_path):
    later = with_times(tmp_path / "later", lambda index: 35_000)
    assert diagnosis(later)["applications"][0]["findings"] == []
    assert [change["status"] for change in changes(later, SEED)] == ["worse"]
    assert gate(later, "--baseline", SEED) == 1


def test_a_finding_that_comes_and_goes_with_noise_is_neither_new_nor_fixed(tmp_path):
    quick, slow = straggling(tmp_path / "quick", 1_250), straggling(tmp_path / "slow", 3_100)
    assert [len(diagnosis(log)["applications"][0]["findings"]) for log in (quick, slow)] == [0, 1]
    for log, baseline, status in [(quick, slow, "better"), (slow, quick, "unchanged")]:
        assert [change["status"] for change in changes(log, baseline)] == [status]
        assert gate(log, "--baseline", baseline) == 0


@pytest.mark.parametrize("baseline", [SKEWED, recorded("healthy_broadcast_join")], ids=["skewed", "healthy"])
def test_an_unrelated_application_is_not_compared(baseline):
    report = diagnosis(HEALTHY, "--baseline", baseline)
    assert [caveat["kind"] for caveat in report["caveats"]] == ["not_compared"]
    assert {change["status"] for change in report["comparison"]["changes"]} <= {"not_compared"}
    assert gate(HEALTHY, "--baseline", baseline, at="critical") == 1


def test_a_run_on_a_sliver_of_the_data_is_not_fixed(tmp_path):
    text = straggling(tmp_path / "log", 300).read_text(encoding="utf-8")
    (tmp_path / "log").write_text(re.sub(r'(Records Read":\d+)\d\d', r"\1", text), encoding="utf-8")
    assert [change["status"] for change in changes(tmp_path / "log", SEED)] == ["not_compared"]


def test_a_baseline_that_failed_stops_no_gate():
    report = diagnosis(recorded("hot_task_fails"), "--baseline", recorded("still_running"))
    assert [caveat["kind"] for caveat in report["caveats"]] == ["failed", "partial_baseline"]
    assert gate(SPLIT, "--baseline", recorded("hot_task_fails"), "--allow=not_compared") == 0


def test_a_comparison_gives_the_cost_of_the_operator_and_of_the_application():
    comparison = diagnosis(SPLIT, "--baseline", SKEWED)["comparison"]
    for when, log in [("before", SKEWED), ("after", SPLIT)]:
        operator, whole = comparison["changes"][0][when], comparison["application"][when]
        assert whole["wall_ms"] == diagnosis(log)["applications"][0]["duration_ms"]
        assert 0 < operator["cpu_ms"] < whole["cpu_ms"] and 0 < operator["shuffle_bytes"] <= whole["shuffle_bytes"]
    text = unskew("diagnose", SPLIT, "--baseline", SKEWED, "--no-keys").stdout
    assert len(re.findall(r"^  change +-\d+% +[-+]\d+% +[-+]\d+%", text, re.MULTILINE)) == 2


def test_a_log_without_a_task_passes_no_gate(tmp_path):
    events = SEED.read_text(encoding="utf-8").splitlines(keepends=True)
    (tmp_path / "log").write_text(
        "".join(event for event in events if "ListenerApplication" in event[:50]), encoding="utf-8"
    )
    assert gate(tmp_path / "log", "--allow=failed,incomplete", at="critical") == 1


EVEN = "SELECT * FROM tickets a JOIN tickets b USING (ticket_id)"
LATEST = "SELECT max(owner) AS last FROM accounts a WHERE a.account = t.account"
UNKNOWN = "SELECT * FROM tickets a JOIN accounts b ON my_udf(a.account) = b.account"


@pytest.mark.parametrize(
    ("script", "caveats", "statuses"),
    [
        (f"DROP TABLE IF EXISTS old; CREATE TABLE new (id INT); USE shop; {EVEN}", [], (0, 0, 0)),
        ("SELECT * FROM tickets", [], (0, 0, 0)),
        (f"{EVEN}; {UNKNOWN}", ["not_analysed"], (1, 0, 1)),
        (f"{EVEN}; MERGE INTO t USING s ON t.a = s.a WHEN MATCHED THEN DELETE", ["not_analysed"], (1, 0, 1)),
        (UNKNOWN, ["not_analysed", "nothing_to_judge"], (1, 1, 1)),
        (f"SELECT 1; {UNKNOWN}", ["not_analysed", "nothing_to_judge"], (1, 1, 1)),
        (f"{EVEN}; SELECT * FROM tickets t, LATERAL ({LATEST})", ["not_analysed"], (1, 0, 1)),
        (f"{EVEN} WHERE a.status = 'typo'", ["not_analysed", "nothing_to_judge"], (1, 1, 1)),
        ("DROP TABLE old", ["nothing_to_judge"], (1, 1, 1)),
    ],
)
def test_a_query_that_was_not_analysed_passes_no_gate(tmp_path, script, caveats, statuses):
    _, _, *options = commands_with_hot_key(tmp_path, "hot")["plan"]
    report = json.loads(unskew("plan", script, *options, "--format=json").stdout)
    assert [caveat["kind"] for caveat in report["caveats"]] == caveats
    plan = ["plan", script, *options, "--fail-on=low"]
    assert (
        status(*plan),
        status(*plan, "--allow=not_analysed"),
        status("fix", script, *options, "--check"),
    ) == statuses


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_a_forecast_opens_with_what_it_left_out(tmp_path, form):
    _, _, *options = commands_with_hot_key(tmp_path, "hot")["plan"]
    text = unskew("plan", f"{EVEN}; {UNKNOWN}", *options, "--format", form).stdout.split("<body")[-1]
    assert text.index("NOT ANALYSED") < text.index("statement 2") < text.index("0 of 1 operator that we could analyse")


def test_a_profile_of_no_rows_passes_no_gate(tmp_path):
    assert status(*commands_with_hot_key(tmp_path, "hot")["profile"], "--where=false", "--fail-on=critical") == 1
