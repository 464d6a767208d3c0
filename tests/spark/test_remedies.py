"""On real Spark, each rewrite returns the rows of the untouched query, and shrinks its largest task."""

import pytest

import cases
from support import MANY_TASKS, SMALL_DATA, columns, digest, largest_task, spark_conf, unskew

CASES = cases.load()

FEW_TASKS = {"spark.sql.shuffle.partitions": "3"}


@pytest.fixture(scope="module")
def tables(spark, tmp_path_factory):
    paths = cases.write_tables(tmp_path_factory.mktemp("tables"))
    for name, path in paths.items():
        spark.read.parquet(str(path)).createOrReplaceTempView(name)
    yield paths
    for name in paths:
        spark.catalog.dropTempView(name)


def rewritten(spark, tables, case, *flags):
    done = unskew(*case.arguments(tables), "--spark-version", spark.version, *flags)
    case.assert_fired(done.stderr)
    print(done.stdout)  # Pytest shows the rewrite if the test fails.
    return done.stdout


@pytest.mark.parametrize("case", cases.parameters("command", [case for case in CASES if not case.halves]))
def test_same_rows(spark, tables, plain_result, case):
    fixed = rewritten(spark, tables, case)
    with spark_conf(spark, SMALL_DATA | case.conf | ({} if case.remedy == "rebalance" else FEW_TASKS)):
        expected = plain_result("rows", case, lambda: case.result(spark, lambda: spark.sql(case.query)))
        case.assert_same(expected, case.result(spark, lambda: spark.sql(fixed)))


@pytest.mark.parametrize("case", cases.parameters("command", [case for case in CASES if case.halves]))
def test_halves_the_largest_task(spark, tables, plain_result, case):
    def run(query):
        digests = []
        largest = largest_task(spark, lambda: digests.append(digest(spark.sql(query))), case.halves)
        return digests[0], largest

    fixed = rewritten(spark, tables, case, *(f"--conf={key}={value}" for key, value in MANY_TASKS.items()))
    with spark_conf(spark, SMALL_DATA | case.conf | MANY_TASKS):
        (expected, before), (actual, after) = plain_result(case.halves, case, lambda: run(case.query)), run(fixed)

    print(f"largest task of {case}: {before:,} {case.halves} before, {after:,} after")
    assert actual == expected
    assert after <= before / 2


def test_a_long_chain_of_windows_stays_within_the_analysers_passes(spark, tables):
    items = ", ".join(f"sum(bytes) OVER (PARTITION BY user_id ORDER BY id + {n}) AS c{n}" for n in range(6))
    query = f"SELECT id, {items} FROM clicks"
    done = unskew("fix", query, f"--table=clicks={tables['clicks']}", f"--spark-version={spark.version}")
    assert "rewrote the window" in done.stderr and "spark.sql.analyzer.maxIterations" in done.stderr
    assert columns(spark.sql(done.stdout)) == columns(spark.sql(query))
