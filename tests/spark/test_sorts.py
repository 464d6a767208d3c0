"""A sort whose ties are broken returns the same rows, with its keys in the same order."""

import pytest
from pyspark.sql import functions as F

import frames
import unskew
from frames import fires
from support import MANY_TASKS, SMALL_DATA, columns, largest_task, same_multiset, spark_conf

pytestmark = pytest.mark.quick_run("either")


@pytest.fixture(scope="module")
def tables(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    with frames.opened_tables(spark, folder) as tables, spark_conf(spark, SMALL_DATA | MANY_TASKS):
        yield tables


def assert_sorted_alike(result, plain, *keys):
    assert columns(result) == columns(plain)
    actual, expected = result.collect(), plain.collect()
    same_multiset(actual, expected)
    assert [[row[key] for key in keys] for row in actual] == [[row[key] for key in keys] for row in expected]


def test_the_drop_in_keeps_directions_and_the_place_of_nulls(tables):
    clicks = tables["clicks"]
    with fires("break_ties"):
        result = unskew.sort(clicks, ["user_id DESC NULLS FIRST", F.col("site")])
    assert_sorted_alike(result, clicks.orderBy(F.desc_nulls_first("user_id"), "site"), "user_id", "site")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT upper(city) AS k, id FROM guests ORDER BY 1 DESC",
        "SELECT city AS k, id FROM visits UNION ALL SELECT city, id FROM guests ORDER BY k NULLS LAST",
        "SELECT DISTINCT city AS k, spent, id % 9 AS part FROM visits ORDER BY k",
    ],
    ids=["position", "union", "distinct"],
)
def test_a_query_keeps_the_order_of_its_key(spark, tables, query):
    with fires("break_ties"):
        result = unskew.sql(spark, query, remedy="break_ties")
    assert_sorted_alike(result, spark.sql(query), "k")


def test_the_largest_task_shrinks(spark, tables):
    def largest(df):
        # The rows are written, not counted, as Spark would drop a sort below an aggregate.
        return largest_task(spark, df.write.format("noop").mode("overwrite").save)

    events = tables["events"]
    with fires("break_ties", "break_ties"):
        results = [unskew.sort(events, "user_id"), unskew.sql(spark, "SELECT * FROM events ORDER BY user_id")]
    assert max(map(largest, results)) <= largest(events.orderBy("user_id")) / 5


def test_a_sort_without_ties_is_left_alone(tables):
    with fires():
        result = unskew.sort(tables["clicks"], ["user_id", "id"])
    assert result.sameSemantics(tables["clicks"].orderBy("user_id", "id"))
