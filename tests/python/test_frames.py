"""The rewrite cases through the Python package: the same rows as plain Spark, and a smaller largest task."""

import pytest

import cases
import frames
from support import MANY_TASKS, SMALL_DATA, digest, largest_task, spark_conf


@pytest.fixture(scope="module")
def tables(spark, tmp_path_factory):
    with frames.opened_tables(spark, tmp_path_factory.mktemp("tables")) as tables:
        yield tables


def test_every_call_has_its_case():
    assert frames.CALLS.keys() <= {case.name.removesuffix(f"-{case.remedy}") for case in frames.CASES}


@pytest.mark.parametrize("case", cases.parameters("package", [case for case in frames.CASES if not case.halves]))
def test_same_rows(spark, tables, plain_result, case):
    with spark_conf(spark, SMALL_DATA):
        frames.check(spark, tables, case, plain_result)


@pytest.mark.parametrize("case", cases.parameters("package", [case for case in frames.CASES if case.halves]))
def test_halves_the_largest_task(spark, tables, plain_result, case):
    def run(df):
        digests = []
        largest = largest_task(spark, lambda: digests.append(digest(df)), case.halves)
        return digests[0], largest

    with spark_conf(spark, case.conf | MANY_TASKS):
        expected, before = plain_result(case.halves, case, lambda: run(spark.sql(case.query)))
        actual, after = run(frames.rewritten(spark, tables, case))
    assert actual == expected
    assert after <= before / 2
