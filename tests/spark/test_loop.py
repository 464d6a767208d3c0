"""From end to end: a skewed job, its diagnosis, the printed fix, and a second run with the same rows and no skew."""

import json
import re

import pytest

from support import run_example, unskew

pytestmark = pytest.mark.quick_run("never")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("loop")


@pytest.fixture(scope="module", autouse=True)
def printed(folder):
    return run_example("close_the_loop.py", folder, timeout=600)


def diagnose(*arguments):
    done = unskew("diagnose", *arguments, "--format", "json", check=False)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def findings(log):
    _, report = diagnose(log)
    (application,) = report["applications"]
    return application["findings"]


def test_the_first_run_is_skewed(folder):
    finding = findings(folder / "before")[0]
    assert (finding["cause"], finding["operator"], finding["aqe"]) == ("key_skew", "join", "join_type")
    assert (finding["hot_keys"][0]["values"], finding["confirmation"]) == (["guest"], "confirmed")


def test_the_applied_line_is_the_one_that_the_command_prints(folder, printed):
    (line,) = re.findall("^Applying: (.*)", printed, re.MULTILINE)
    assert line.startswith("unskew.join(orders, customers, ")
    assert line in unskew("diagnose", folder / "before").stdout


def test_the_rows_are_the_same(printed):
    before, after = re.findall(r"^(?:before|after): +Row\(rows=(\d+), checksum=(\d+)\)", printed, re.MULTILINE)
    assert before == after
    assert int(before[0]) == 1_005_000


def test_the_second_run_has_no_finding_above_low(folder):
    assert [finding for finding in findings(folder / "after") if finding["severity"] != "low"] == []


@pytest.mark.parametrize(
    ("log", "baseline", "change", "exit_status"), [("after", "before", "fixed", 0), ("before", "after", "new", 1)]
)
def test_a_baseline_shows_the_change(folder, log, baseline, change, exit_status):
    status, report = diagnose(folder / log, "--baseline", folder / baseline, "--fail-on", "low")
    assert [entry["status"] for entry in report["comparison"]["changes"]] == [change]
    assert status == exit_status
