"""The rewrite cases of `tests/cases`, as plain queries: the plug-in keeps their rows, and cures most of them."""

import pytest

import cases
import with_plugin
from support import SMALL_DATA, spark_conf

pytestmark = pytest.mark.quick_run("either")

# The plug-in picks its own remedy and finds its own keys, so the cases that differ only in those are one case here.
QUERIES = {(case.query, repr(case.conf)): case for case in reversed(cases.load()) if not case.halves}
CASES = list(reversed(QUERIES.values()))
# The plug-in cuts a partition between map tasks, so each small table is read by several.
SETTINGS = SMALL_DATA | with_plugin.TINY_SIZES | {"spark.sql.files.minPartitionNum": "4"}
# Each piece and each partition is a task, so there are only as many as a cure needs.
SETTINGS |= {"spark.sql.adaptive.advisoryPartitionSizeInBytes": "1k", "spark.sql.shuffle.partitions": "8"}
# The cases that get no cure, by the start of their names. Every other case must get one.
LEFT_ALONE = (
    # On so few rows, each map task has already dropped the repeats of a value.
    "aggregate-",
    # The plug-in leaves a repartition that no partitioned write follows, and these writes have no shuffle.
    "rebalance-",
    # AQE broadcasts a side that is empty.
    "join-empty_",
    "subquery-empty-",
    "window-empty_input-",
    # Its keys have equal numbers of rows.
    "window-odd_names_and_values-",
    # It has a running sum of floats.
    "window-rows_frame-",
    # Their frames span much of the few hot rows.
    "window-fills_across_long_gaps-",
    "window-moving_rows-",
    "window-picks_from_any_frame-",
    "window-totals_of_results_from_further_back_than_a_range-",
)
if with_plugin.LINE == "3.5":
    # The cure would read the rows of a LIMIT twice, which is safe only under shuffle checksums.
    LEFT_ALONE += ("join-one_pass_with_a_predicate_and_wrong_hot_keys-salt-full",)


@pytest.fixture(scope="module")
def session(spark, tmp_path_factory):
    """A session of its own, as the cases' tables have the names of the other tests' views."""
    session = spark.newSession()
    for name, path in cases.write_tables(tmp_path_factory.mktemp("tables")).items():
        session.read.parquet(str(path)).createOrReplaceTempView(name)
    return session


@pytest.mark.parametrize("case", CASES, ids=str)
def test_same_rows(session, log, case):
    with spark_conf(session, case.conf | SETTINGS):
        with spark_conf(session, with_plugin.OFF):
            expected = case.result(session, lambda: session.sql(case.query))
        with log.watching() as lines:
            actual = case.result(session, lambda: session.sql(case.query))

    case.assert_same(expected, actual)
    assert not with_plugin.failures(lines)
    assert bool(with_plugin.cures(lines)) != case.name.startswith(LEFT_ALONE), "\n".join(lines)
