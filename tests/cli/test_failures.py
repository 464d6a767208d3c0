"""Real runs that end badly never read as healthy or fixed, and reruns of a healthy job trip nothing.

`scripts/record_failures.py` records the logs.
"""

import html
import json
import re
from itertools import pairwise

import pytest

from inputs import FORMATS
from support import ROOT, unskew

# Runs of the same healthy job. The first run has a cold JVM.
RERUNS = [f"healthy{number}" for number in range(11)]
CAVEATS = {"task_throws": "failed", "out_of_memory": "failed", "killed": "incomplete"}
ENDINGS = ["driver_throws", *CAVEATS]


@pytest.fixture(params=["3.5", "4.3"])
def runs(request):
    return ROOT / "tests" / "data" / "failures" / request.param


def diagnose(log, *flags):
    return unskew("diagnose", log, "--no-keys", *flags, check=False)


def report(log, *flags):
    return json.loads(diagnose(log, "--format=json", *flags).stdout)


def words(log, form, *flags):
    """The text that a reader sees in a report, without an HTML page's styles and markup."""
    text = diagnose(log, "--format", form, *flags).stdout
    return html.unescape(re.sub(r"<script.*|<[^>]*>", " ", text.split("<body>")[-1], flags=re.DOTALL))


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("ending", CAVEATS)
def test_every_format_opens_with_what_went_wrong(runs, ending, form):
    text = words(runs / ending, form)
    assert CAVEATS[ending] in text[:100].lower()
    assert "No skew found" not in text


@pytest.mark.parametrize("ending", CAVEATS)
def test_a_broken_run_passes_no_gate(runs, ending):
    done = diagnose(runs / ending, "--fail-on=critical")
    assert done.returncode == 1 and "gate is not passed" in done.stderr


@pytest.mark.parametrize("baseline", ["skewed", "healthy0"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_broken_run_is_not_fixed_and_passes_no_baseline_gate(runs, ending, baseline):
    against = ["--baseline", runs / baseline]
    assert diagnose(runs / ending, *against, "--fail-on=critical").returncode == 1
    for form in FORMATS:
        assert not re.search("fixed|better|No skew found|neither run", words(runs / ending, form, *against), re.I)


@pytest.mark.parametrize(
    ("ending", "statuses"),
    [
        ("task_throws", ["not_compared"]),
        ("driver_throws", ["not_compared"]),
        # Depending on when the job was killed, its hot task may already have run for longer than the baseline's.
        ("killed", ["not_compared", "worse"]),
        ("out_of_memory", ["worse"]),
        ("previewed", ["not_compared"]),
        ("healthy1", ["fixed"]),
        ("salted", ["fixed"]),
        ("beside_a_cache", ["fixed"]),
    ],
)
def test_what_became_of_the_join(runs, ending, statuses):
    (change,) = report(runs / ending, "--baseline", runs / "skewed")["comparison"]["changes"]
    assert change["operator"] == "join" and change["status"] in statuses


def test_a_run_that_stopped_before_the_skewed_turn_of_a_loop_is_not_fixed(runs):
    (change,) = report(runs / "healthy1", "--baseline", runs / "two_turns")["comparison"]["changes"]
    assert change["status"] == "not_compared"


def test_a_task_that_ran_out_of_memory_has_its_data_but_no_price(runs):
    (application,) = report(runs / "out_of_memory")["applications"]
    (finding,) = application["findings"]
    assert (finding["severity"], finding["task"]["state"]) == ("critical", "failed")
    assert finding["task"]["read_records"] == pytest.approx(180_000, rel=0.05)
    assert "ran out of memory" in application["failures"][0]
    assert [advice for advice in finding["remedies"] if advice["price"]] == []


def test_an_error_message_stays_out_of_the_report(runs):
    assert "a bad order" not in diagnose(runs / "task_throws", "--format=json").stdout


def test_a_gate_can_be_told_to_judge_a_part(runs):
    assert diagnose(runs / "task_throws", "--fail-on=low", "--allow=failed").returncode == 0
    assert diagnose(runs / "task_throws", "--fail-on=low", "--allow=incomplete").returncode == 1
    assert diagnose(runs / "out_of_memory", "--fail-on=low", "--allow=failed").returncode == 1


def test_ten_reruns_of_a_healthy_job_trip_nothing(runs):
    cold, *others = (runs / name for name in RERUNS)
    for baseline, rerun in [*pairwise([cold, *others]), *((other, cold) for other in others)]:
        done = diagnose(rerun, "--baseline", baseline, "--fail-on=low")
        assert done.returncode == 0, done.stdout
    assert diagnose(cold, *others, "--fail-on=medium").returncode == 0


def test_a_broken_run_is_no_sign_of_a_trend(runs):
    (job,) = report(runs / "skewed", runs / "task_throws")["jobs"]
    assert (job["runs"], job["partial_runs"], job["trend"]) == (2, 1, None)
