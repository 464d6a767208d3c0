"""A quick sample of the generated jobs. `python -m generated --only plugin` runs as many as you like."""

import pytest

from generated import jobs
from generated.comparing import Failure, evaluate
from generated.deadline import deadline
from generated.harness import opened
from generated.report import Tally, describe

pytestmark = pytest.mark.quick_run("3.5")

# With these seeds, each kind of job comes up at least three times.
SEEDS = range(3 * len(jobs.JOB_KINDS))


@pytest.fixture(scope="module")
def checked(spark, log, tmp_path_factory):
    """Checks the generated jobs. Returns the tally of outcomes, and a description of each difference from Spark."""
    tally, differences = Tally(), []
    # The harness gets a new session, as its tables have the same names as the other tests' views.
    with opened(spark.newSession(), tmp_path_factory.mktemp("generated"), log) as harness:
        for job in map(jobs.generate, SEEDS):
            for front_end, verdict in harness.check(job, ["plugin"]):
                tally.add(job, front_end, verdict)
                differences += [describe(job, front_end, verdict)] * (verdict.outcome == "different")
    return tally, differences


def test_nothing_differs_and_much_is_cured(checked):
    tally, differences = checked
    assert not differences, "\n".join(differences)
    assert tally.counts["plugin"]["cured"] > len(SEEDS) / 2, str(tally)


@pytest.mark.parametrize("trait", [*sorted(set(jobs.JOB_KINDS)), "many cores"])
def test_each_kind_of_job_is_cured(checked, trait):
    tally, _ = checked
    assert tally.jobs[trait]["cured"], str(tally)


def test_a_job_that_never_ends_is_noticed(spark):
    endless = "SELECT max(hash(id)) FROM range(0, 1000000000000000, 1, 1)"
    with deadline(spark, "an endless job", seconds=0.5) as late:
        assert isinstance(evaluate(lambda: spark.sql(endless)), Failure)
    assert late.is_set()
