"""The first advice for each straggler of examples/nightly.py runs as printed, and cures it."""

import json
import re

import pytest

from support import run_example, unskew

pytestmark = pytest.mark.quick_run("never")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("nightly")


@pytest.fixture(scope="module", autouse=True)
def printed(folder):
    return run_example("nightly.py", folder, timeout=900)


def application(log):
    return json.loads(unskew("diagnose", log, "--format", "json", "--no-keys").stdout)["applications"][0]


def largest_read(log):
    return max(stage["summary"]["shuffle_read_records"]["max"] for stage in application(log)["stages"])


def test_each_first_advice_is_applied_as_the_command_prints_it(folder, printed):
    findings = [finding for finding in application(folder / "before")["findings"] if finding["cause"] == "key_skew"]
    first = {finding["key_columns"][0]: finding["remedies"][0] for finding in findings}
    # The join's two rewrites are ranked by their prices, which rest on the run's times.
    assert first["campaign_id"]["name"] in ("salt", "isolate")
    assert [first[key]["name"] for key in ["user_id", "country"]] == ["window", "rebalance"] and len(first) == 3
    calls = {key: advice["python"].splitlines()[-1] for key, advice in first.items()}
    assert calls["user_id"].startswith('unskew.window(unskew.join(events_with_campaigns, users.hint("broadcast"), ')
    assert re.findall("^Applying: (.*)", printed, re.MULTILINE) == list(calls.values())


def test_no_price_is_out_of_all_proportion(folder):
    findings = [finding for finding in application(folder / "before")["findings"] if finding["cause"] == "key_skew"]
    assert all(
        finding["remedies"][0]["price"]["wall_ms"] < 10 * finding["as_written"]["wall_ms"] for finding in findings
    )


def test_the_rows_are_the_same(printed):
    before, after = re.findall(r"^(?:before|after): +Row\(rows=(\d+), checksum=(\d+)\)", printed, re.MULTILINE)
    assert before == after
    assert int(before[0]) > 2_000_000


def test_the_stragglers_are_gone(folder):
    assert [finding for finding in application(folder / "after")["findings"] if finding["cause"] == "key_skew"] == []
    assert largest_read(folder / "after") * 8 < largest_read(folder / "before")


def test_the_fixed_job_passes_a_gate_against_the_first_run(folder):
    against = ["--baseline", folder / "before", "--no-keys", "--fail-on=low", "--format=json"]
    changes = json.loads(unskew("diagnose", folder / "after", *against).stdout)["comparison"]["changes"]
    statuses = {change["key_columns"][0]: change["status"] for change in changes if change["key_columns"]}
    assert statuses == {"campaign_id": "fixed", "user_id": "fixed", "country": "fixed"}
