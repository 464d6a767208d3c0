"""The rewrite cases of `tests/cases`, as plain queries: the plug-in keeps their rows, and cures those that it should."""

import pytest

import cases
import with_plugin
from support import SMALL_DATA, spark_conf

pytestmark = pytest.mark.quick_run("either")

# The plug-in picks its own remedy and finds its own keys, so the cases that differ only in those are one case here.
QUERIES = {(case.query, repr(case.conf)): case for case in reversed(cases.load()) if not case.halves}
CASES = list(reversed(QUERIES.values()))
# A cluster with many cores, on which each small table is read by several map tasks.
SETTINGS = SMALL_DATA | with_plugin.TINY_SIZES | {"spark.sql.files.minPartitionNum": "4"}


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
    open("/tmp/w/plugcases.log", "a").write(
        f"{with_plugin.LINE} {case.name} {bool(with_plugin.cures(lines))} {[l[-110:] for l in lines if '; cured' not in l]}\n"
    )
