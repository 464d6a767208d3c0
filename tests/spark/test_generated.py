"""A quick sample of the generated cases. `python -m generated` runs as many as you like."""

import pytest

from generated.case import generate
from generated.harness import FRONT_ENDS, opened
from generated.kinds import KINDS, of_seed
from generated.report import Tally, describe

pytestmark = pytest.mark.quick_run("3.5")

# These seeds give each kind of case once, among mixed cases.
SEEDS = range(len(KINDS) * 3 // 2)
# Any one case may be declined with good reason, so a kind that `fix` has not yet rewritten gets two more tries.
SPARE_SEEDS = range(len(SEEDS), 3 * len(SEEDS))


def cases(tally):
    yield from map(generate, SEEDS)
    for seed in SPARE_SEEDS:
        if (kind := of_seed(seed)) and not tally.rewritten[kind.name, "fix"]:
            yield generate(seed)


@pytest.fixture(scope="module")
def checked(spark, tmp_path_factory):
    """Checks the generated cases. Returns the tally of outcomes, and a description of each difference from Spark."""
    tally, differences = Tally(), []
    with opened(spark, tmp_path_factory.mktemp("generated")) as harness:
        for case in cases(tally):
            for front_end, verdict in harness.check(case, FRONT_ENDS if case.seed in SEEDS else ["fix"]):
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


@pytest.mark.parametrize("kind", [kind.name for kind in KINDS])
def test_fix_rewrites_each_kind(checked, kind):
    tally, _ = checked
    assert tally.rewritten[kind, "fix"], str(tally)


def test_the_drop_ins_rewrite_most_kinds(checked):
    tally, _ = checked
    assert sum(tally.rewritten[kind.name, "drop-ins"] > 0 for kind in KINDS) > len(KINDS) / 2, str(tally)
