"""In a chain of drop-in calls, the plan and the number of jobs grow in step with the calls, and do not multiply."""

import re
from contextlib import contextmanager

import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

import frames
import unskew
from frames import fires, jobs, leaves
from quick_run import only_in_full_run
from support import SMALL_DATA, columns, same_multiset, same_rows, spark_conf

pytestmark = [pytest.mark.filterwarnings("error::unskew.NotRewrittenWarning"), pytest.mark.quick_run("either")]

ANY_JOIN = "broadcast|isolate|salt"
HOT = {"hot_keys": ["Москва", "Atlantis"], "hot_side": "left"}
# For each chain: the options of its joins, and whether every second call is a window.
CHAINS = {
    "auto": ({}, False),
    "isolate": ({"remedy": "isolate", **HOT}, False),
    "salt": ({"remedy": "salt", **HOT}, False),
    "with_windows": ({}, True),
}


@pytest.fixture(scope="module")
def tables(spark, tmp_path_factory):
    with frames.opened_tables(spark, tmp_path_factory.mktemp("tables")) as tables, spark_conf(spark, SMALL_DATA):
        yield tables


@pytest.fixture(scope="module")
def plain_results():
    """A cache of the plain chains' rows, as several remedies are compared with the same chain."""
    return {}


# With `isolate` alone, the table is read dozens of times, which takes a minute.
@pytest.mark.parametrize("chain", ["auto", only_in_full_run("isolate"), only_in_full_run("salt"), "with_windows"])
def test_eight_calls_grow_linearly(spark, tables, plain_results, chain):
    options, has_windows = CHAINS[chain]
    result = plain = tables["visits"]
    scans, sampling = [], []
    for at in range(8):
        name = f"step_{at}"
        with jobs(spark) as started:
            if has_windows and at % 2:
                with fires("window"):
                    result = unskew.window(result, "city", "id", **{name: f"sum(spent + step_{at - 1})"})
                over = Window.partitionBy("city").orderBy("id")
                plain = plain.withColumn(name, F.expr(f"sum(spent + step_{at - 1})").over(over))
            else:
                sizes = tables["cities"].where("city <> 'СПб'").selectExpr("city", f"size + {at} AS {name}")
                with fires(ANY_JOIN):
                    result = unskew.join(result, sizes, "city", "full", **options)
                plain = plain.join(sizes, "city", "full")
        scans.append(leaves(result))
        sampling.append(len(started))
    with jobs(spark) as running:
        rows = result.collect()
    print(f"{chain}: leaves {scans}, jobs to sample {sampling}, jobs to run {len(running)}")

    assert columns(result) == columns(plain)
    if has_windows not in plain_results:
        plain_results[has_windows] = plain.collect()
    same_multiset(rows, plain_results[has_windows])
    # The first calls may isolate, which reads both sides again. From then on, a call adds only its own table.
    assert scans[7] - scans[3] <= 4 and scans[7] <= 40
    assert sum(sampling[4:]) <= sum(sampling[:4])
    assert len(running) <= 8 * 5


def deduplicated(visits):
    numbered = visits.selectExpr("*", "row_number() OVER (PARTITION BY id ORDER BY spent) AS copy")
    return numbered.where("copy = 1").drop("copy")


DEDUPS = {
    "row_number": (deduplicated, {"id", "spent"}),
    "cached": (lambda visits: deduplicated(visits).cache(), {"id", "spent"}),
    "drop_duplicates": (lambda visits: visits.dropDuplicates(["id"]), {"id"}),
}


@pytest.mark.parametrize("name", DEDUPS)
def test_after_a_dedup_no_row_is_placed_by_what_its_copies_differ_in(tables, name):
    """Which of two copies of a row survives is nondeterministic, so a retried task may keep the other copy."""
    dedup, alike = DEDUPS[name]
    unique = dedup(tables["visits"].selectExpr("id", "spent", "city", "concat(city, id) AS note"))
    with fires("salt"):
        joined = unskew.join(unique, tables["cities"], "city", remedy="salt")
    hashed = re.findall(r"\bhash\(([\w#, ]+), 42\)", joined._jdf.queryExecution().analyzed().toString())
    assert {column for columns in hashed for column in re.findall(r"([a-z]+)#", columns)} == alike
    with pytest.raises(unskew.DeclinedError, match="when a task is retried"):
        unskew.window(unique, "city", "note", place="rank()", remedy="window")
    with pytest.raises(unskew.DeclinedError, match="when a task is retried"):
        unskew.aggregate(unique, "city", middle="median(length(note))", remedy="aggregate")
    unique.unpersist()


def test_calls_after_a_stored_dedup_are_rewritten(tables):
    unique, cities = deduplicated(tables["visits"]).localCheckpoint(), tables["cities"]
    with fires(ANY_JOIN, "window", "rebalance", "aggregate"):
        joined = unskew.join(unique, cities, "city", "full")
        ranked = unskew.window(joined, "city", "spent", place="rank()")
        result = unskew.rebalance(ranked, "city")
        middles = unskew.aggregate(unique, "city", middle="median(spent)", remedy="aggregate")
    plain = unique.join(cities, "city", "full")
    same_rows(result, plain.selectExpr("*", "rank() OVER (PARTITION BY city ORDER BY spent) AS place"))
    same_rows(middles, unique.groupBy("city").agg(F.median("spent").alias("middle")))


def shuffles(df):
    return df._jdf.queryExecution().executedPlan().toString().count("Exchange hash")


def test_a_running_total_of_a_lag_needs_no_shuffle_of_its_own(tables):
    results = {"gap": "id - lag(id)", "session": "sum(int(gap > 2))"}
    with fires("window", "window", "window"):
        sessions = unskew.window(tables["clicks"], "user_id", "id", **results)
        gaps = unskew.window(tables["clicks"], "user_id", "id", gap=results["gap"])
    assert shuffles(sessions) == shuffles(gaps) == 2
    over = "OVER (PARTITION BY user_id ORDER BY id)"
    plain = tables["clicks"].selectExpr("*", f"id - lag(id) {over} AS gap")
    same_rows(sessions, plain.selectExpr("*", f"sum(int(gap > 2)) {over} AS session"))


def test_a_count_of_rows_that_a_view_samples_places_no_row_after_a_cured_window(spark, tables):
    tables["visits"].sample(0.5).createOrReplaceTempView("some_visits")
    query = """SELECT * FROM (SELECT city, id, id - lag(id) OVER (PARTITION BY city ORDER BY id) gap FROM visits) v
        CROSS JOIN (SELECT count(*) AS sampled_rows FROM some_visits) n FULL JOIN cities c ON v.city = c.city"""
    with fires("window", "salt"):
        result = unskew.sql(spark, query, hot_keys=["Москва"], max_broadcast=1)
    hashes = re.findall(r"\bhash\([^)]*\)", result._jdf.queryExecution().analyzed().toString())
    assert hashes and not any("sampled_rows" in hashed for hashed in hashes)


def test_a_later_total_is_not_carried_between_ranges_if_the_frame_makes_it_nondeterministic(tables):
    drawn = tables["clicks"].selectExpr("user_id", "id", "int(rand() * 9) AS drawn")
    with pytest.raises(unskew.DeclinedError, match="when a task is retried"):
        unskew.window(drawn, "user_id", "id", remedy="window", gap="id - lag(id)", total="sum(gap + drawn)")


@contextmanager
def cached(df):
    try:
        yield df.cache()
    finally:
        df.unpersist()


@pytest.mark.parametrize("later", ["true", "id > 5", "size > 0", "city = 'Atlantis'", "id IS NULL"])
def test_a_cached_dedup_keeps_its_rows_under_a_later_filter(tables, later):
    numbered = tables["visits"].selectExpr("*", "row_number() OVER (PARTITION BY id ORDER BY spent) AS copy")
    cities = tables["cities"].selectExpr("IF(size = 9, 'Atlantis', city) AS city", "size")
    with cached(numbered.where("copy = 1").drop("copy")) as unique:
        with fires("salt"):
            joined = unskew.join(unique, cities, "city", "full", remedy="salt", **HOT)
        assert leaves(joined) == 2
        same_rows(joined.where(later), unique.join(cities, "city", "full").where(later))


def test_nondeterminism_above_a_cache_is_read_once(tables):
    with cached(tables["visits"].limit(9000)) as visits, fires("salt"):
        joined = unskew.join(visits.where("rand() < 0.9"), tables["cities"], "city", "full", remedy="salt", **HOT)
        assert leaves(joined) == 2


@pytest.mark.parametrize("first", ["Москва", "Bern"])
def test_a_cache_that_comes_back_with_other_rows_gives_those_rows(spark, tables, tmp_path, first):
    """A cache can be lost and recomputed, so a second reading of it could disagree with the first."""

    def changing(_):
        try:
            (tmp_path / "read").mkdir()
            return first
        except FileExistsError:
            return "Bern" if first == "Москва" else "Москва"

    city = F.udf(changing, "string", useArrow=False).asNondeterministic()
    one_row = spark.range(0, 1, 1, 1).select(city("id").alias("city"))
    with cached(one_row.selectExpr("city", "explode(sequence(1, 200)) AS id")) as visits, fires("salt"):
        joined = unskew.join(visits, tables["cities"], "city", "full", remedy="salt", **HOT)
    rows = joined.collect()
    (seen,) = {row.city for row in rows if row.id is not None}
    assert len({row.id for row in rows} - {None}) == 200
    assert not any(row.city == seen for row in rows if row.id is None)


@pytest.mark.quick_run("4.3")
def test_a_collation_between_two_windows_keeps_its_rank(spark, tables):
    if spark.version < "4":
        pytest.skip("Spark 3 has no collations")
    results = {"before": "collate(lag(page), 'UTF8_LCASE')", "n": "sum(int(before = '/ярус' COLLATE UTF8_BINARY))"}
    with fires("window", "window"):
        counted = unskew.window(tables["clicks"], "user_id", "id", **results)
    assert counted.agg(F.max("n")).first()[0] == 0
