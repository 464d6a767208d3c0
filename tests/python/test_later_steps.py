"""The steps that a job applies to a drop-in's result must work the same on the day that its data becomes skewed."""

import random
import warnings

import pytest
from pyspark.sql import functions as F

import unskew
from frames import fires
from support import MANY_TASKS, SMALL_DATA, largest_task, same_rows, spark_conf

pytestmark = pytest.mark.quick_run("either")

HOT = {"hot_keys": [1], "hot_side": "left"}
SETTINGS = {"spark.sql.autoBroadcastJoinThreshold": "-1", "spark.sql.ansi.enabled": "false"}
NO_BROADCAST = {"max_broadcast": 1}


@pytest.fixture
def sides(spark):
    left = spark.sql("SELECT id, IF(id < 90, 1, id) AS k FROM range(100)")
    right = spark.sql("SELECT * FROM VALUES (2L, 5L), (95L, 6L) r(k, v)")
    with spark_conf(spark, SMALL_DATA | SETTINGS):
        yield left, right


def outcome(action):
    try:
        return sorted(map(repr, action().collect()))
    except Exception as error:
        return type(error).__name__


class TestOnAnySession:
    @pytest.mark.parametrize("how", ["left", "full"])
    @pytest.mark.parametrize("partners", ["inline", "constant"])
    def test_not_in_keeps_the_rows_without_a_partner(self, spark, sides, how, partners):
        left, right = sides
        right = right if partners == "inline" else spark.sql("SELECT 95L AS k, id AS v FROM range(2)")
        later = "v NOT IN (SELECT id FROM range(10) WHERE hash(id) = 0)"
        with fires("isolate"):
            joined = unskew.join(left, right, "k", how, remedy="isolate", **HOT)
        same_rows(joined.where(later), left.join(right, "k", how).where(later))

    @pytest.mark.parametrize("how", ["inner", "left", "right", "full"])
    @pytest.mark.parametrize("hot_side", ["left", "right", "both"])
    def test_a_join_keeps_every_way_to_name_a_column(self, sides, how, hot_side):
        left, right = sides[0].alias("l"), sides[1].alias("r")
        with fires("salt"):
            joined = unskew.join(left, right, "k", how, hot_keys=[1], hot_side=hot_side, **NO_BROADCAST)
        for columns in (["l.*"], ["r.*"], ["r.k", "l.k"], [left["id"], right["v"]], [right["k"]], [left["*"]]):
            assert outcome(lambda: joined.select(*columns)) == outcome(  # noqa: B023
                lambda: left.join(right, "k", how).select(*columns)  # noqa: B023
            )

    @pytest.mark.parametrize("how", ["semi", "anti"])
    def test_a_join_that_only_filters_keeps_its_input_in_reach(self, sides, how):
        left, right = sides
        with fires("isolate|salt"):
            joined = unskew.join(left, right, "k", how, hot_keys=[1, 2], hot_side=["left", "right"], **NO_BROADCAST)
        same_rows(joined.select(left["id"]), left.join(right, "k", how).select(left["id"]))

    def test_a_window_and_a_write_keep_their_input_in_reach(self, sides):
        left, _ = sides
        with fires("window"):
            ranked = unskew.window(left, "k", "id", hot_keys=[1], n="row_number()")
        assert ranked.select(left["id"], "n").count() == 100
        with fires("rebalance"):
            assert unskew.rebalance(left, "k", hot_keys=[1]).select(left["id"]).count() == 100

    def test_what_a_union_hides_is_hidden_without_skew_too(self, spark, sides):
        left, _ = sides
        even, skewed = (
            unskew.aggregate(left, "k", **keys, ids="collect_set(id % 3)") for keys in ({}, {"hot_keys": [1]})
        )
        for later in (lambda df: df.select(left["k"]), lambda df: df.where(F.count("id") > 1).select("k")):
            assert outcome(lambda: later(even)) == outcome(lambda: later(skewed))  # noqa: B023

    @pytest.mark.parametrize("how", ["inner", "full"])
    @pytest.mark.parametrize("bad", ["int(text) AS n", "10 div (id % 10) AS n"])
    def test_a_later_filter_still_guards_a_bad_value(self, spark, sides, how, bad):
        left, right = sides
        with spark_conf(spark, {"spark.sql.ansi.enabled": "true"}):
            parsed = left.selectExpr("*", "IF(id % 10 = 0, 'n/a', string(id)) AS text").selectExpr("*", bad)
            with pytest.warns(unskew.NotRewrittenWarning, match="a later filter or select may drop"):
                joined = unskew.join(parsed, right, "k", how, **HOT, **NO_BROADCAST)
            same_rows(joined.where("text <> 'n/a'"), parsed.join(right, "k", how).where("text <> 'n/a'"))

    def test_a_cast_that_no_value_fails_is_rewritten(self, spark, sides):
        left, right = sides
        with spark_conf(spark, {"spark.sql.ansi.enabled": "true"}), fires("salt"):
            parsed = left.selectExpr("*", "int(concat('1', id)) AS n")
            same_rows(unskew.join(parsed, right, "k", "full", **HOT), parsed.join(right, "k", "full"))


@pytest.fixture
def drawn(spark, sides):
    """A DataFrame over an RDD that draws new random keys each time that it is read."""
    rows = spark.sparkContext.parallelize(range(2000), 4).map(lambda at: (at, 1 if random.random() < 0.5 else 95))
    return spark.createDataFrame(rows, "id BIGINT, k BIGINT")


def test_an_rdd_is_read_once(sides, drawn):
    with fires("salt"):
        joined = unskew.join(drawn, sides[1], drawn.k == sides[1].k, "left", remedy="isolate", **HOT)
    assert sorted(row.id for row in joined.collect()) == list(range(2000))


def test_an_rdd_is_not_placed_by_its_values_unless_it_is_stored(sides, drawn):
    with pytest.warns(unskew.NotRewrittenWarning, match="an RDD may give other values"):
        unskew.join(drawn, sides[1], "k", "full", **HOT)
    with pytest.warns(unskew.NotRewrittenWarning, match="an RDD may give other values"):
        unskew.window(drawn, "k", "id", hot_keys=[1], n="row_number()")
    with warnings.catch_warnings(), fires("isolate"):
        warnings.simplefilter("error")
        unskew.join(drawn.localCheckpoint(), sides[1], "k", "full", remedy="isolate", **HOT)


@pytest.mark.parametrize("how", ["left", "full"])
def test_a_salt_spreads_null_alone(spark, sides, how):
    left = spark.sql("SELECT id, IF(id % 10 < 8, NULL, id) AS k FROM range(0, 20000, 1, 8)")
    right = spark.sql("SELECT id AS j FROM range(0, 20000, 1, 8)")
    with spark_conf(spark, MANY_TASKS):
        salted = unskew.join(left, right, left.k == right.j, how, remedy="salt", hot_keys=[None], hot_side="left")
        assert largest_task(spark, salted.collect) < 8000


@pytest.mark.parametrize("remedy", ["salt", "window"])
def test_rows_that_are_only_a_key_are_declined(sides, remedy):
    keys = sides[0].select("k")
    with pytest.raises(unskew.DeclinedError, match="no column beside its key"):
        if remedy == "salt":
            unskew.join(keys, sides[1], "k", "full", remedy=remedy, **HOT)
        else:
            unskew.window(keys, "k", remedy=remedy, hot_keys=[1], n="count(*)")


def test_a_range_does_not_overflow_where_the_running_sum_does_not(spark, sides):
    """The running sum swings between the two ends of BIGINT, so the sum of a range is twice what fits."""
    step = "IF(id > 0 AND (id - 1) % 4 < 2, 1, -1) * 9000000000000000000"
    rows = spark.sql(f"SELECT id, 1 AS k, {step} AS step FROM range(3000)")
    with spark_conf(spark, {"spark.sql.ansi.enabled": "true"}), fires("window"):
        summed = unskew.window(rows, "k", "id", remedy="window", total="sum(step)")
        same_rows(summed, rows.selectExpr("*", "sum(step) OVER (PARTITION BY k ORDER BY id) AS total"))


FRAMES = [
    "",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
    "ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING",
]


@pytest.mark.parametrize("frame", FRAMES, ids=["running", "whole", "rest"])
def test_a_sum_in_halves_is_exact(spark, sides, frame):
    step = "IF(id % 7 = 0, NULL, xxhash64(id) div 5000)"
    rows = spark.sql(f"SELECT id, IF(id < 900, 1, id % 9) AS k, {step} AS step FROM range(1000)")
    with spark_conf(spark, {"spark.sql.ansi.enabled": "true"}), fires("window"):
        summed = unskew.window(rows, "k", "id", remedy="window", total=f"sum(step) OVER ({frame})")
        same_rows(summed, rows.selectExpr("*", f"sum(step) OVER (PARTITION BY k ORDER BY id {frame}) AS total"))


@pytest.mark.parametrize(("start", "step"), [(2**63 - 1000, 1), (-(2**63) + 999, -1)])
def test_a_sum_in_halves_overflows_just_where_sparks_does(spark, sides, start, step):
    def summed(count):
        rows = spark.sql(f"SELECT id, 1 AS k, IF(id = 0, {start}, {step}) AS step FROM range({count})")
        return unskew.window(rows, "k", "id", remedy="window", total="sum(step)").orderBy("id").collect()

    with spark_conf(spark, {"spark.sql.ansi.enabled": "true"}):
        assert summed(1000)[-1].total == start + 999 * step
        with pytest.raises(Exception, match="ARITHMETIC_OVERFLOW"):
            summed(1001)


@pytest.mark.parametrize("hot_key", [1, 2, 95, 1000])
def test_a_full_join_shuffles_once_and_computes_no_key_of_a_missing_row(spark, sides, hot_key):
    """Key 1 is only on the left, 2 only on the right, 95 on both, and 1000 on neither."""
    left, right = sides[0], sides[1].toDF("j", "v")
    on = "k = j * (1 + 0 div coalesce(j, 0))"
    with spark_conf(spark, {"spark.sql.ansi.enabled": "true"}), fires("salt"):
        joined = unskew.join(left, right, F.expr(on), "full", remedy="salt", hot_keys=[hot_key], hot_side="both")
        same_rows(joined, left.join(right, F.expr(on), "full"))
    assert "Window" not in joined._jdf.queryExecution().executedPlan().toString()


@pytest.mark.parametrize("hot_keys", [[4], [4, 3]])
@pytest.mark.parametrize("how", ["right", "full"])
@pytest.mark.parametrize("way", ["looked up", "apart", "gathered"])
def test_no_salt_computes_a_key_of_the_nulls_that_a_join_fills_in(spark, sides, way, how, hot_keys):
    left, right = (
        spark.range(1, 5).selectExpr("id AS a", "-id AS p"),
        spark.range(3, 7).selectExpr("id AS b", "-id AS q"),
    )
    left = left.limit(9) if way == "gathered" else left
    with spark_conf(spark, {"spark.sql.ansi.enabled": "true"}), fires("salt"):
        on = F.expr("12 div coalesce(a, 0) = b" + (" AND p + q < 0" if way == "apart" else ""))
        joined = unskew.join(left, right, on, how, remedy="salt", hot_keys=hot_keys, hot_side="both")
        same_rows(joined, left.join(right, on, how))
