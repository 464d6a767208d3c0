"""A quick sample of the generated cases. `python -m generated` runs as many as you like."""

import pytest

from generated.case import generate
from generated.harness import opened
from generated.report import Tally, describe

SEEDS = range(30)


@pytest.fixture(scope="module")
def checked(spark, tmp_path_factory):
    """The counts, and each difference as text."""
    tally, differences = Tally(), []
    with opened(spark, tmp_path_factory.mktemp("generated")) as harness:
        for case in map(generate, SEEDS):
            for front_end, verdict in harness.check(case):
                tally.add(case, front_end, verdict)
                if verdict.outcome == "different":
                    differences.append(describe(case, front_end, verdict))
    return tally, differences


def test_nothing_differs_from_spark(checked):
    _, differences = checked
    assert not differences, "\n".join(differences)


@pytest.mark.parametrize(
    ("front_end", "outcome", "share"),
    [("original", "rows", 0.75), ("fix", "equal", 0.5), ("run", "equal", 0.5), ("drop-ins", "equal", 0.5)],
)
def test_a_fair_share_is_really_compared(checked, front_end, outcome, share):
    """Nothing would differ if Spark rejected every query, or if unskew declined them all."""
    tally, _ = checked
    counts = tally.counts[front_end]
    assert counts[outcome] >= share * counts.total() > 0, str(tally)
