"""A quick sample of the generated queries. `python -m generated --only plugin` runs as many as you like."""

from generated.case import generate
from generated.harness import opened
from generated.kinds import KINDS
from generated.report import Tally, describe


def test_nothing_differs_and_much_is_cured(spark, log, tmp_path):
    tally, differences = Tally(), []
    # Its tables have the names of the other tests' views.
    with opened(spark.newSession(), tmp_path, log) as harness:
        for case in map(generate, range(len(KINDS))):
            for front_end, verdict in harness.check(case, ["plugin"]):
                tally.add(case, front_end, verdict)
                differences += [describe(case, front_end, verdict)] * (verdict.outcome == "different")
    assert not differences, "\n".join(differences)
    assert tally.counts["plugin"]["equal"] > tally.counts["plugin"].total() / 2, str(tally)
