"""The drop-in calls as PySpark users write them: spellings, awkward frames, fallbacks, and no side effects."""

import datetime as dt
import re
import warnings
from contextlib import contextmanager
from decimal import Decimal

import pytest
from pyspark.errors import AnalysisException
from pyspark.sql import Window
from pyspark.sql import functions as F

import cases
import frames
import unskew
from frames import fires, jobs, leaves
from support import columns, digest, same_multiset, same_rows, spark_conf

pytestmark = [pytest.mark.filterwarnings("error::unskew.NotRewrittenWarning"), pytest.mark.quick_run("either")]

ANY_JOIN = "broadcast|isolate|salt"
MOSCOW = {"hot_keys": ["Москва"], "hot_side": "left"}
SALT = {"remedy": "salt", **MOSCOW}
ISOLATE = {"remedy": "isolate", **MOSCOW}

OPERATORS = {
    "join": lambda df, **options: unskew.join(df, df.selectExpr("city").distinct(), "city", "full", **options),
    "aggregate": lambda df, **options: unskew.aggregate(df, "city", middle="median(spent)", **options),
    "window": lambda df, **options: unskew.window(df, "city", "id", n="rank()", **options),
    "rebalance": lambda df, **options: unskew.rebalance(df, "city", **options),
    "sort": lambda df, **options: unskew.sort(df, "city", **options),
}


@pytest.fixture(scope="module")
def tables(spark, tmp_path_factory):
    with frames.opened_tables(spark, tmp_path_factory.mktemp("tables")) as tables:
        yield tables


@contextmanager
def no_job(spark):
    with jobs(spark) as started:
        yield
    assert started == []


class TestOnAnySession:
    """Tests that test_connect.py also runs on Spark Connect."""

    def test_auto_rewrites_and_logs_how_to_skip_the_sampling(self, tables):
        visits, cities = tables["visits"], tables["cities"]
        with fires(ANY_JOIN) as messages:
            result = unskew.join(visits, cities, "city", "full")
        same_rows(result, visits.join(cities, "city", "full"))
        assert re.search(r"hot_keys=\[.Москва.", "\n".join(messages))

    def test_a_healthy_join_is_left_alone(self, spark):
        left, right = spark.range(0, 2000, 1, 2), spark.range(1000, 3000, 1, 2)
        with fires() as messages:
            result = unskew.join(left, right, "id", "full")
        assert [message.startswith("left the ") for message in messages] == [True]
        assert result.sameSemantics(left.join(right, "id", "full"))

    def test_a_self_join_by_aliases(self, tables):
        a, b = tables["orders"].alias("a"), tables["orders"].alias("b")
        on = [F.col("a.city") == F.col("b.city"), F.col("a.amount") > F.col("b.amount") + 80]
        with fires("salt"):
            result = unskew.join(a, b, on, "left", remedy="salt", hot_keys=["Москва"], hot_side="both")
        picked = ["a.order_id", "b.order_id", "b.city"]
        same_rows(result.select(picked), a.join(b, on, "left").select(picked))

    @pytest.mark.parametrize("adaptive", ["true", "false"])
    def test_rebalance_spreads_the_hot_key(self, spark, tables, adaptive):
        events = tables["events"]
        settings = {
            "spark.sql.adaptive.enabled": adaptive,
            "spark.sql.adaptive.advisoryPartitionSizeInBytes": "128k",
            "spark.sql.files.minPartitionNum": "8",
        }
        with spark_conf(spark, settings):
            with fires("rebalance"):
                result = unskew.rebalance(events, "user_id")
            # The hash keeps every column in the shuffle, as a write would.
            counted = result.groupBy(F.spark_partition_id()).agg(F.count("*"), F.max(F.hash(*events.columns)))
            sizes = [row[1] for row in counted.collect()]
        assert columns(result) == columns(events)
        assert sum(sizes) == 80_000
        assert max(sizes) < 32_000

    def test_nothing_is_left_behind_or_lost(self, spark, tables):
        def state():
            return [spark.sql(query).collect() for query in ("SET", "SHOW VIEWS")]

        kept = tables["visits"].where("id >= 0").cache()
        try:
            before = state()
            results = [call(kept) for call in OPERATORS.values()]
            results += [unskew.sql(spark, "SELECT * FROM visits FULL JOIN cities USING (city)")]
            assert state() == before
            assert kept.storageLevel.useMemory
            assert not any(result.storageLevel.useMemory for result in results)
            assert all(result.count() for result in results), "no result depends on a view that is gone"
        finally:
            kept.unpersist()

    def test_a_remedy_and_hot_keys_read_no_row(self, tables):
        unreadable = tables["visits"].where("reflect('java.lang.Long', 'parseLong', concat('x', id)) <> ''")
        with fires("salt"):
            result = unskew.join(unreadable, tables["cities"], "city", **SALT)
        with pytest.raises(Exception, match="NumberFormatException|InvocationTargetException|For input string"):
            result.collect()

    def test_a_star_keeps_a_column_selected_twice(self, tables):
        left, right = tables["orders"].select("amount", "*").alias("l"), tables["offers"].alias("r")
        on = F.col("l.city") == F.col("r.city")
        with fires("salt"):
            result = unskew.join(left, right, on, "left", **SALT)
        same_rows(result.select("l.*"), left.join(right, on, "left").select("l.*"))

    def test_a_random_input_is_not_read_twice(self, tables):
        random = tables["visits"].selectExpr("*", "rand() AS luck")
        with pytest.raises(unskew.DeclinedError, match="twice"):
            unskew.join(random, tables["cities"], "city", "left", **ISOLATE)

    def test_a_join_without_an_equality_runs_plain(self, tables):
        regions, cities = tables["regions"], tables["cities"]
        with pytest.warns(unskew.NotRewrittenWarning, match="equality"):
            result = unskew.join(regions, cities, regions.tax > cities.size)
        same_rows(result, regions.join(cities, regions.tax > cities.size))

    @pytest.mark.parametrize("operator", OPERATORS)
    def test_a_stream_is_refused(self, spark, operator):
        stream = spark.readStream.format("rate").load().selectExpr("value AS id", "value AS spent", "'x' AS city")
        with pytest.raises(unskew.StreamingError, match="stream"):
            OPERATORS[operator](stream)


def test_the_inputs_columns_still_resolve(tables):
    """This test needs a classic session, as Spark Connect does not look for the inputs' columns below a union."""
    visits, cities = tables["visits"], tables["cities"]
    on = visits.city == cities.city
    with fires("isolate"):
        result = unskew.join(visits, cities, on, "full", **ISOLATE)
    plain = visits.join(cities, on, "full")
    assert columns(result.drop(cities.city)) == columns(plain.drop(cities.city))
    picked = [cities.city, visits.id, visits["city"]]
    same_rows(result.where(cities.size < 9).select(picked), plain.where(cities.size < 9).select(picked))


def test_every_spelling_of_how(tables):
    visits, cities = tables["visits"], tables["cities"]
    spellings = "inner cross outer fullouter full_outer leftouter LEFT_OUTER rightouter right_outer"
    for how in [*spellings.split(), "leftsemi", "left_semi", "leftanti", "left_anti"]:
        on = visits.city == cities.city
        usual = {"cross": "inner", "outer": "full"}.get(how) or re.sub("_?outer|left_?(?=semi|anti)", "", how.lower())
        with fires("salt", "salt"):
            result, expected = (unskew.join(visits, cities, on, name, **SALT) for name in (how, usual))
        assert columns(result) == columns(visits.join(cities, on, how))
        assert same_rows(result, expected) if how == "cross" else result.sameSemantics(expected), how


@pytest.mark.parametrize("how", ["inner", "left", "right", "full", "semi"])
def test_names_keep_sparks_column_order_and_types(tables, how):
    """The key is an int on one side and a bigint on the other, and its name is written in three letter cases."""
    left = tables["payments"].select("id", "code", "customer")
    right = tables["customers"].selectExpr("code", "customer AS Customer")
    with fires("salt"):
        result = unskew.join(left, right, "CUSTOMER", how, remedy="salt", hot_keys=[7], hot_side="left")
    same_rows(result, left.join(right, "CUSTOMER", how))


def test_hot_keys_may_be_python_values(tables):
    left, right, on = tables["payments"], tables["customers"], ["price", "day", "seen", "active", "customer"]
    key = (Decimal("3.5"), dt.date(2024, 2, 29), dt.datetime(2024, 2, 29, 12, 0, 0, 250_000, dt.UTC), True, 7)
    with fires("salt"):
        result = unskew.join(left, right, on, remedy="salt", hot_keys=[key], hot_side="left")
    same_rows(result, left.join(right, on))
    with spark_conf(left.sparkSession, {"spark.sql.adaptive.coalescePartitions.enabled": "false"}):
        assert result.select(F.spark_partition_id(), "customer").distinct().where("customer = 7").count() > 1


def test_a_self_join_by_name(tables):
    orders = tables["orders"]
    with fires(ANY_JOIN):
        result = unskew.join(orders, orders, ["city", "shop"], "full")
    same_rows(result, orders.join(orders, ["city", "shop"], "full"))


def test_a_join_with_a_frame_derived_from_it(tables):
    visits = tables["visits"]
    totals = visits.groupBy("city").agg(F.sum("spent").alias("total"))
    with fires("isolate"):
        result = unskew.join(visits, totals, "city", "left", **ISOLATE)
    same_rows(result, visits.join(totals, "city", "left"))


def test_joins_chain(tables):
    visits, cities, regions = tables["visits"], tables["cities"], tables["regions"]
    first, second = visits.city == cities.city, cities.region == regions.region
    with fires("isolate", "salt"):
        placed = unskew.join(visits, cities, first, "left", **ISOLATE)
        result = unskew.join(placed, regions, second, "left", remedy="salt")
    plain = visits.join(cities, first, "left").join(regions, second, "left")
    same_rows(result.drop(cities.city, regions.region), plain.drop(cities.city, regions.region))


def test_a_condition_of_expressions(tables):
    visits, cities = tables["visits"], tables["cities"]
    on = F.upper(cities.city).eqNullSafe(F.upper(visits.city)) & (visits.spent.isin(1, 2) | (cities.region != "it's"))
    with fires("salt"):
        result = unskew.join(visits, cities, on, "left", remedy="salt")
    same_rows(result, visits.join(cities, on, "left"))


def test_awkward_columns_pass_through_every_operator(tables):
    """The columns have repeated and odd names, names that recipes use, and types that cannot be hashed or compared."""
    names = ["twice", "twice", "TWICE", "a.b", "tick`", "two words", "${x}", "left_piece", "piece", "c0", "select"]
    extra = [(F.col("id") + at).alias(name) for at, name in enumerate(names)]
    df = tables["visits"].select("*", *extra, F.create_map("id", "spent").alias("a_map"), F.lit(None).alias("void"))
    cities = tables["cities"].select("*", F.col("size").alias("twice"), F.col("size").alias("piece"))
    ranked = df.select("*", F.rank().over(Window.partitionBy("city").orderBy("id")).alias("n"))
    with fires("salt", "window", "rebalance", "aggregate"):
        same_rows(unskew.join(df, cities, "city", "full", **SALT), df.join(cities, "city", "full"))
        same_rows(OPERATORS["window"](df, remedy="window"), ranked)
        same_rows(OPERATORS["rebalance"](df, remedy="rebalance"), df)
        grouped = OPERATORS["aggregate"](df, remedy="aggregate")
        same_rows(grouped, df.groupBy("city").agg(F.median("spent").alias("middle")))


def test_a_column_selected_twice_passes_through_what_works_in_place(tables):
    df, cities = tables["visits"].select("spent", "*"), tables["cities"]
    ranked = df.select("*", F.rank().over(Window.partitionBy("city").orderBy("id")).alias("n"))
    with fires("salt", "window", "rebalance"):
        same_rows(unskew.join(df, cities, "city", "left", **SALT), df.join(cities, "city", "left"))
        same_rows(OPERATORS["window"](df, remedy="window"), ranked)
        same_rows(OPERATORS["rebalance"](df, remedy="rebalance", hot_keys=["Москва"]), df)


def test_isolate_declines_a_column_selected_twice(tables):
    with pytest.raises(unskew.DeclinedError, match="one column is selected twice"):
        unskew.join(tables["visits"].select("spent", "*"), tables["cities"], "city", "full", **ISOLATE)


def test_auto_cures_a_full_join_with_a_column_selected_twice(tables):
    df, cities = tables["visits"].select("spent", "*"), tables["cities"]
    with fires("salt"):
        same_rows(unskew.join(df, cities, "city", "full"), df.join(cities, "city", "full"))


def test_ntile_is_rewritten(spark, tables):
    with fires("window"):
        result = unskew.window(tables["visits"], "city", "id", n="ntile(3)")
    same_rows(result, spark.sql("SELECT *, ntile(3) OVER (PARTITION BY city ORDER BY id) AS n FROM visits"))


@pytest.mark.parametrize(("month", "order"), [(1, "seen"), (3, "seen DESC")])
def test_a_frame_of_a_month_at_the_ends_of_months(spark, month, order):
    day, hour = "IF(id % 3 = 0, 28, 28 + pmod(xxhash64(id), 4))", "pmod(xxhash64(id, 1), 24)"
    seen = f"make_timestamp(1995 + id DIV 150, IF(id % 3 = 0, 2, {month}), {day}, {hour}, id % 60, 0) AS seen"
    df, frame = spark.range(3000).selectExpr("id", seen), "RANGE BETWEEN CURRENT ROW AND INTERVAL 1 MONTH FOLLOWING"
    with spark_conf(spark, {"spark.sql.shuffle.partitions": "16"}):
        fixed = unskew.window(df, None, order, n=f"count(*) OVER ({frame})", remedy="window")
        same_rows(df.selectExpr("*", f"count(*) OVER (ORDER BY {order} {frame}) AS n"), fixed)


def test_a_window_replaces_a_column_of_the_same_name(tables):
    visits = tables["visits"]
    with fires("window"):
        result = unskew.window(visits, F.col("city"), F.col("id").desc_nulls_first(), spent="sum(spent)")
    running = F.sum("spent").over(Window.partitionBy("city").orderBy(F.col("id").desc_nulls_first()))
    same_rows(result, visits.withColumn("spent", running))


@pytest.mark.parametrize("constant", ["lit(1)", "lit(0)", "expr('-1 % 3').desc()"])
def test_a_constant_in_a_windows_order_is_no_position(tables, constant):
    visits, order = tables["visits"], [eval(f"F.{constant}"), F.col("spent")]
    with fires("window"):
        result = unskew.window(visits, "city", order, n="rank()", near="count(*) OVER (ROWS 0 PRECEDING)")
    same_rows(result, visits.selectExpr("*", "rank() OVER (PARTITION BY city ORDER BY spent) AS n", "1L AS near"))


def test_an_alias_is_no_part_of_a_windows_order(tables):
    visits, order = tables["visits"], (-F.col("id")).alias("latest")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", unskew.NotRewrittenWarning)
        result = unskew.window(visits, "city", order, n="rank()")
    same_rows(result, visits.withColumn("n", F.rank().over(Window.partitionBy("city").orderBy(order))))


def test_a_ratio_of_whole_sums_may_order_a_window(tables):
    groups = tables["visits"].groupBy("city", "id").agg(F.sum("spent").alias("total"), F.count("*").alias("visits"))
    with fires("window"):
        result = unskew.window(groups, "city", "total / visits", n="rank()", remedy="window")
    same_rows(result, groups.selectExpr("*", "rank() OVER (PARTITION BY city ORDER BY total / visits) AS n"))


def test_an_order_that_cannot_be_read_is_named_where_a_result_needs_it(tables):
    visits, order = tables["visits"], F.udf(lambda number: -number, "bigint")("id")
    with pytest.raises(unskew.UsageError, match="cannot read the order .* pass it as SQL text"):
        unskew.window(visits, "city", order, gap="id - lag(id) OVER (ROWS 1 PRECEDING)")
    with pytest.raises(AnalysisException, match="no_such_column"):
        unskew.window(visits, "city", F.col("no_such_column"), n="rank()")


def test_a_join_under_a_correlated_filter_is_counted(spark, tables):
    query = """SELECT * FROM cities c WHERE NOT EXISTS (
        SELECT * FROM orders o LEFT JOIN offers r ON o.city = r.city WHERE r.budget = c.size)"""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        same_rows(unskew.sql(spark, query), spark.sql(query))
    assert [str(warning.message) for warning in caught if "not analysed" in str(warning.message)] == []


def test_healthy_operators_are_left_alone(spark):
    df = spark.range(0, 2000, 1, 2).selectExpr("id", "id % 500 AS city", "id % 7 AS spent")
    with fires() as messages:
        grouped, ranked = OPERATORS["aggregate"](df), OPERATORS["window"](df)
    assert [message.startswith("left the ") for message in messages] == [True, True]
    same_rows(grouped, df.groupBy("city").agg(F.median("spent").alias("middle")))
    same_rows(ranked, df.selectExpr("*", "rank() OVER (PARTITION BY city ORDER BY id) AS n"))


def test_the_logged_arguments_skip_the_sampling(spark, tables):
    left, right = tables["orders"], tables["offers"]
    with fires("isolate|salt") as messages:
        unskew.join(left, right, "city", "full")
    arguments = eval("dict(" + re.search(r"remedy=.*[\]\"']", "\n".join(messages))[0] + ")")
    with no_job(spark), fires(arguments["remedy"]):
        result = unskew.join(left, right, "city", "full", **arguments)
    same_rows(result, left.join(right, "city", "full"))


@pytest.mark.parametrize("remedy", ["broadcast", "isolate", "salt"])
def test_a_remedy_and_hot_keys_start_no_job(spark, tables, remedy):
    with no_job(spark), fires(remedy):
        unskew.join(tables["visits"], tables["cities"], "city", "left", remedy=remedy, hot_keys=["Москва"])


def test_sampling_is_seeded(spark):
    left = spark.range(0, 400_000, 1, 4).selectExpr("IF(id % 3 = 0, id, id % 2) AS k", "id")
    with fires("salt", "salt") as messages:
        for _ in range(2):
            unskew.join(left, spark.range(1000).toDF("k"), "k", "full", remedy="salt")
    assert messages[0] == messages[-1]


def test_no_setting_or_cache_is_touched(spark, tables):
    cache = spark._jsparkSession.sharedState().cacheManager()
    assert cache.isEmpty()
    for call in OPERATORS.values():
        call(tables["visits"])
    assert cache.isEmpty()


def test_a_failed_call_leaves_no_view(spark, tables):
    before = spark.sql("SHOW VIEWS").collect()
    with pytest.raises(Exception, match="is not true"):
        unskew.rebalance(tables["visits"].where("assert_true(id < 0) IS NULL"), "city")
    assert spark.sql("SHOW VIEWS").collect() == before


def test_the_size_guard_forbids_a_broadcast(tables):
    with pytest.raises(unskew.DeclinedError, match="size guard"):
        unskew.join(tables["visits"], tables["cities"], "city", remedy="broadcast", max_broadcast="1b")


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("hot_keys", [None, ["Moscow"]])
def test_a_hint_vouches_for_the_side_to_broadcast(tables, side, hot_keys, capsys):
    frames = {"left": tables["visits"], "right": tables["cities"]}
    frames[side] = frames[side].hint("broadcast")
    unskew.join(*frames.values(), "city", remedy="broadcast", hot_keys=hot_keys, max_broadcast="1b").explain()
    assert f"Build{side.title()}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("call", "plain", "remedy", "reason"),
    [
        (
            lambda df, **options: unskew.window(df, "city", "id", n="size(collect_set(spent))", **options),
            "SELECT *, size(collect_set(spent) OVER (PARTITION BY city ORDER BY id)) AS n FROM visits",
            "window",
            "collect_set",
        ),
        (
            lambda df, **options: unskew.aggregate(df, "city", ids="sort_array(collect_list(id))", **options),
            "SELECT city, sort_array(collect_list(id)) AS ids FROM visits GROUP BY city",
            "aggregate",
            "collect_list",
        ),
    ],
    ids=["running_set", "collect_list"],
)
def test_what_cannot_be_rewritten_warns_or_raises(spark, tables, call, plain, remedy, reason):
    with fires(), pytest.warns(unskew.NotRewrittenWarning, match=reason) as warned:
        result = call(tables["visits"])
    assert warned.pop(unskew.NotRewrittenWarning).filename == __file__
    same_rows(result, spark.sql(plain))
    with pytest.raises(unskew.DeclinedError, match=reason):
        call(tables["visits"], remedy=remedy)


@pytest.mark.parametrize(
    ("unstable", "has_other_rows"),
    [
        (lambda df: df.where("rand() < 0.9"), True),
        (lambda df: df.withColumn("n", F.monotonically_increasing_id()), False),
        (lambda df: df.withColumn("n", F.expr("uuid()")), False),
        (lambda df: df.withColumn("n", F.udf(lambda: 1, "int").asNondeterministic()()), False),
        (lambda df: df.limit(900), True),
    ],
    ids=["rand", "increasing_id", "uuid", "udf", "limit"],
)
def test_an_unstable_input_declines_only_what_depends_on_it(tables, unstable, has_other_rows):
    df = unstable(tables["visits"])
    with pytest.raises(unskew.DeclinedError, match=r"twice.*localCheckpoint"):
        unskew.join(df, tables["cities"], "city", "left", **ISOLATE)
    with fires("salt"):
        assert leaves(unskew.join(df, tables["cities"], "city", "left", **SALT)) == 2
    with pytest.raises(unskew.DeclinedError, match="when a task is retried") if has_other_rows else fires("window"):
        assert leaves(unskew.window(df, "city", "id", place="rank()", remedy="window", hot_keys=["Москва"])) == 1


def test_a_window_on_a_random_key_is_left_to_spark(tables):
    random = tables["visits"].selectExpr("id", "IF(rand() < 0.9, 'Москва', 'town 11') AS city")
    with pytest.warns(unskew.NotRewrittenWarning, match=r"rand\(\) may give other values when a task is retried"):
        rows = unskew.window(random, "city", "id", n="row_number()").collect()
    same_multiset([(row.id,) for row in rows], tables["visits"].select("id").collect())
    for city in ("Москва", "town 11"):
        numbers = [n for _, n in sorted((row.id, row.n) for row in rows if row.city == city)]
        assert numbers == list(range(1, len(numbers) + 1))


def test_auto_joins_each_row_of_a_random_input_once(tables):
    random = tables["visits"].selectExpr("id", "IF(rand() < 0.9, 'Москва', 'Atlantis') AS city")
    with fires("salt"):
        result = unskew.join(random, tables["cities"], "city", "full")
    same_rows(result.where("id IS NOT NULL").select("id"), tables["visits"].select("id"))


def test_auto_finds_two_keys_that_share_all_the_rows(spark):
    """On 16 partitions, neither key's partition is far above the other's, nor many times the mean."""
    left = spark.range(0, 40_000, 1, 4).selectExpr("id", "IF(id % 20 < 11, 'most', 'rest') AS k")
    right = spark.sql("SELECT * FROM VALUES ('most', 1), ('rest', 2), ('none', 3), (NULL, 4) AS t(k, v)")
    with spark_conf(spark, cases.CONF), fires(ANY_JOIN, "window") as messages:
        joined, ranked = unskew.join(left, right, "k", "full"), unskew.window(left, "k", "id", n="rank()")
    for found in re.findall(r"hot_keys=\[.*?\]", "\n".join(messages)) or [""]:
        assert "most" in found and "rest" in found, messages
    assert digest(joined) == digest(left.join(right, "k", "full"))
    assert digest(ranked) == digest(left.selectExpr("*", "rank() OVER (PARTITION BY k ORDER BY id) AS n"))


@pytest.mark.parametrize("is_named", [True, False])
def test_sql_takes_args_as_spark_does(spark, tables, is_named):
    values = [5, 2**40, -1.5, "it's ${x}\\", Decimal("1.50"), dt.date(2024, 2, 29), dt.datetime(2024, 1, 2, 3), None]
    markers = [f":v{at}" if is_named else "?" for at in range(len(values))]
    args = {f"v{at}": value for at, value in enumerate(values)} if is_named else values
    items = ", ".join(f"{marker} AS c{at}" for at, marker in enumerate(markers[:-1]))
    query = f"SELECT v.id, region, {items} FROM visits v FULL JOIN cities USING (city) WHERE NOT v.id <=> {markers[-1]}"
    with spark_conf(spark, cases.CONF), fires(ANY_JOIN):
        result = unskew.sql(spark, query, args)
    same_rows(result, spark.sql(query, args))


def test_sql_takes_the_table_to_write_as_an_argument(spark, tables):
    query = "SELECT v.id, region FROM visits v FULL JOIN cities USING (city)"
    spark.sql("CREATE TABLE written (id BIGINT, region STRING) USING parquet")
    try:
        with spark_conf(spark, cases.CONF), fires(ANY_JOIN):
            unskew.sql(spark, f"INSERT INTO IDENTIFIER(:target) {query}", {"target": "written"})
        same_rows(spark.table("written"), spark.sql(query))
    finally:
        spark.sql("DROP TABLE written")


def test_sql_counts_keys_behind_an_in_of_several_columns(spark, tables):
    query = """SELECT id, rank() OVER (PARTITION BY city ORDER BY id) AS n FROM visits
        WHERE (id, city) IN (SELECT id + 1, city FROM visits)"""
    with spark_conf(spark, cases.CONF), fires("window"):
        result = unskew.sql(spark, query, remedy="window")
    same_rows(result, spark.sql(query))


def test_a_view_of_large_files_is_sampled_without_noise(spark, tmp_path, capfd):
    """A view hides which file a row is from, so sampling a few files fails and the whole input is read instead."""
    spark.range(0, 3_000_000, 1, 24).selectExpr("id", *(f"xxhash64(id, {n}) AS c{n}" for n in range(3))).write.parquet(
        str(tmp_path / "large")
    )
    large, small = spark.read.parquet(str(tmp_path / "large")), spark.range(100)
    with spark_conf(spark, cases.CONF), fires() as messages:
        unskew.join(large, small, "id")
        unskew.join(spark.sql("SELECT * FROM (SELECT * FROM {large})", large=large), small, "id")
    assert ["one file in 6" in message for message in messages][1:] == [False]
    assert "_metadata" not in capfd.readouterr().err


def test_a_join_whose_larger_side_is_read_whole_reads_all_files(spark, tmp_path):
    def table(rows):
        hashes = (f"xxhash64(id, {n}) AS c{rows}_{n}" for n in range(3))
        spark.range(0, rows, 1, 48).selectExpr("id", *hashes).write.parquet(str(tmp_path / str(rows)))
        return spark.read.parquet(str(tmp_path / str(rows)))

    with spark_conf(spark, cases.CONF), fires() as messages:
        unskew.join(table(3_000_000), table(3_500_000), "id", "left")
    assert ["one file in" in message for message in messages] == [False]


def test_sql_keeps_the_name_of_a_bare_parameter(spark, tables):
    query, args = "SELECT :x, v.id + :x, :y FROM visits v FULL JOIN cities USING (city)", {"x": 7, "y": 1.5}
    with spark_conf(spark, cases.CONF), warnings.catch_warnings(action="ignore"):
        same_rows(unskew.sql(spark, query, args), spark.sql(query, args))


def test_sql_that_cannot_be_analysed_runs_plain(spark, tables):
    query = "SELECT * FROM (SELECT city, spent FROM visits) PIVOT (sum(spent) FOR city IN ('Москва'))"
    with fires(), pytest.warns(unskew.NotRewrittenWarning, match="PIVOT"):
        result = unskew.sql(spark, query)
    same_rows(result, spark.sql(query))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"how": "sideways"}, "sideways"),
        ({"remedy": "pepper"}, "pepper"),
        ({"remedy": "window"}, "window"),
        ({"hot_keys": "Москва"}, "hot_keys"),
        ({"hot_keys": [("Москва", 1)]}, "key"),
        ({"hot_keys": ["Москва"], "hot_side": "top"}, "top"),
        ({"hot_keys": ["Москва"], "hot_side": ["left", "right"]}, "hot_side"),
        ({"max_broadcast": "lots"}, "lots"),
    ],
    ids=str,
)
def test_bad_arguments_are_usage_errors(tables, options, message):
    with pytest.raises(unskew.UsageError, match=message):
        unskew.join(tables["visits"], tables["cities"], "city", **options)


def test_two_spellings_of_a_hot_key_repeat_no_row(tables):
    left, right = (tables[name].selectExpr("double(customer) AS k", "code") for name in ("payments", "customers"))
    for remedy in ("isolate", "salt"):
        with fires(remedy):
            result = unskew.join(left, right, "k", remedy=remedy, hot_keys=[7, 7.0], hot_side=["left", "right"])
        same_rows(result, left.join(right, "k"))


def test_a_padded_key_is_not_split(spark):
    spark.sql("CREATE TABLE padded (k CHAR(5)) USING parquet")
    try:
        spark.sql("INSERT INTO padded VALUES ('ab')")
        left, right = spark.table("padded"), spark.sql("SELECT 'ab   ' AS k")
        for remedy in ("isolate", "salt"):
            with pytest.raises(unskew.DeclinedError, match=r"char\(5\)"):
                unskew.join(left, right, "k", remedy=remedy, hot_keys=["ab"])
        assert unskew.profile(left, "k").top_keys[0].values == ["ab   "]
    finally:
        spark.sql("DROP TABLE padded")


@pytest.mark.parametrize(
    ("item", "settings"),
    [
        ('"${day}"', {"day": "Monday"}),
        ('"spent"', {"spark.sql.ansi.enabled": "true", "spark.sql.ansi.doubleQuotedIdentifiers": "true"}),
    ],
    ids=["variable", "name"],
)
def test_double_quotes_that_are_not_plain_text_keep_their_meaning(spark, tables, item, settings):
    query = f"SELECT {item} AS said FROM visits FULL JOIN cities USING (city)"
    with spark_conf(spark, settings), fires("isolate"):
        same_rows(unskew.sql(spark, query), spark.sql(query))


def test_a_key_that_only_the_sample_fails_on_runs_plain(spark, tables):
    left = spark.range(100).selectExpr("id < 50 AS is_number", "IF(id < 50, string(id), 'text') AS code")
    right = spark.range(100)
    with spark_conf(spark, {"spark.sql.ansi.enabled": "true"}):
        number = left.code.cast("bigint")
        # A key that is just a cast is sampled with try_cast.
        assert unskew.join(left, right, left.is_number & (number == right.id)).count() == 50
        with pytest.warns(unskew.NotRewrittenWarning, match="CAST_INVALID_INPUT"):
            assert unskew.join(left, right, F.abs(number) == right.id).where("is_number").count() == 50
