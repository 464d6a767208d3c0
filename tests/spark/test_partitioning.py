"""Joins whose partitioning matters to other operators: a side is bucketed, or the next operator has the same key."""

import pytest
from pyspark.sql import functions as F

import cases
import frames
import support
import unskew
from support import MANY_TASKS, SMALL_DATA, columns, digest, largest_task, same_rows, spark_conf

pytestmark = pytest.mark.quick_run("either")

# Small row groups, and a small cost of opening a file, let several tasks read the hot bucket's file.
ROW_GROUPS = {"parquet.block.size": "16384"}
SETTINGS = cases.CONF | MANY_TASKS | {"spark.sql.files.openCostInBytes": "16384"}
BUCKETED = "SELECT * FROM bucketed_events e {} JOIN {} u ON e.user_id = u.user_id"
JOINED = "FROM events e LEFT JOIN users u ON e.user_id = u.user_id"
FOLLOWED = {
    "window": f"SELECT id, name, rank() OVER (PARTITION BY e.user_id ORDER BY page) AS r {JOINED}",
    "aggregate": f"SELECT e.user_id, median(id % 100) AS middle, max(name) AS name {JOINED} GROUP BY e.user_id",
}


@pytest.fixture(scope="module")
def paths(spark, tmp_path_factory):
    """The paths of the cases' tables and of two bucketed tables.

    `bucketed_events` has NULL keys too, and `bucketed_users` lacks some of the events' keys.
    """
    folder = tmp_path_factory.mktemp("tables")
    with frames.opened_tables(spark, folder) as tables, spark_conf(spark, SMALL_DATA | SETTINGS):
        bucketed = {
            "bucketed_events": tables["events"].selectExpr("id", "nullif(user_id, 7) AS user_id", "page"),
            "bucketed_users": tables["users"].where("user_id % 10 <> 9"),
        }
        for name, df in bucketed.items():
            df.coalesce(1).write.options(**ROW_GROUPS).bucketBy(16, "user_id").saveAsTable(
                name, path=str(folder / name)
            )
        yield {name: folder / name for name in [*tables, *bucketed]}
        for name in bucketed:
            spark.sql(f"DROP TABLE {name}")


@pytest.fixture
def fix(spark, paths):
    def run(query, *flags):
        options = [f"--table={name}={path}" for name, path in paths.items() if name in query.split()]
        options += [f"--conf={key}={value}" for key, value in SETTINGS.items()]
        return support.unskew("fix", query, *options, "--spark-version", spark.version, *flags)

    return run


def by_task(df):
    """Returns a digest of `df` (its columns, row count and sum of hashes), and the most rows that one task returned.

    The scan's tasks are not measured, as Spark reads a bucket in one task whatever the join does.
    """
    names = [f"c{at}" for at in range(len(df.columns))]
    hashed = F.shiftright(F.xxhash64(*names, *map(F.isnull, names)), 28)
    tasks = df.toDF(*names).groupBy(F.spark_partition_id()).agg(F.count("*"), F.sum(hashed))
    _, rows, hashes = zip(*tasks.collect(), strict=True)
    return (columns(df), sum(rows), sum(hashes)), max(rows)


def assert_spread(result, plain):
    (actual, after), (expected, before) = by_task(result), by_task(plain)
    assert actual == expected
    assert after <= before / 2


def shuffles(df):
    return df._jdf.queryExecution().executedPlan().toString().count("Exchange ")


@pytest.mark.parametrize("caller", ["fix", "sql", "join"])
def test_a_hot_bucket_is_cured(spark, fix, caller):
    query, events, users = BUCKETED.format("LEFT", "users"), spark.table("bucketed_events"), spark.table("users")
    calls = {
        "fix": lambda: spark.sql(fix(query).stdout),
        "sql": lambda: unskew.sql(spark, query),
        "join": lambda: unskew.join(events, users, events.user_id == users.user_id, "left"),
    }
    assert_spread(calls[caller](), spark.sql(query))


@pytest.mark.parametrize("remedy", ["isolate", "salt"])
def test_two_bucketed_sides_take_a_named_remedy_and_wrong_hot_keys(spark, fix, remedy):
    query = BUCKETED.format("FULL", "bucketed_users")
    fixed = fix(query, f"--remedy={remedy}", *(f"--hot-key={key}" for key in (0, 9, -1, "[null]")))
    assert f"with {remedy}:" in fixed.stderr
    assert_spread(spark.sql(fixed.stdout), spark.sql(query))


def test_fix_adds_no_shuffle_to_a_query_that_has_none(spark, fix):
    query = BUCKETED.format("FULL", "bucketed_users")
    fixed = fix(query)
    assert [shuffles(spark.sql(text)) for text in (query, fixed.stdout)] == [0, 0]
    assert "would add a shuffle to a query that has none" in fixed.stderr


@pytest.mark.parametrize("follower", FOLLOWED)
def test_a_join_and_its_follower_are_both_cured(spark, fix, follower):
    query = FOLLOWED[follower]
    fixed = fix(query)
    assert fixed.stderr.count("rewrote the ") == 2, fixed.stderr
    digests = []
    before = largest_task(spark, lambda: digests.append(digest(spark.sql(query))))
    after = largest_task(spark, lambda: digests.append(digest(spark.sql(fixed.stdout))))
    assert digests[0] == digests[1]
    assert after <= before / 5


def test_a_full_join_and_a_window_keep_nulls_and_ties_with_wrong_hot_keys(spark, fix):
    query = """
        SELECT order_id, offer_id, sum(budget) OVER (PARTITION BY city ORDER BY amount) AS so_far
        FROM orders FULL JOIN offers USING (city)"""
    fixed = fix(query, *(f"--hot-key={key}" for key in ("Москва", "Oslo", "[null]", "Atlantis")))
    assert fixed.stderr.count("rewrote the ") == 2, fixed.stderr
    same_rows(spark.sql(fixed.stdout), spark.sql(query))
