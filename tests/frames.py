"""Runs the rewrite cases through the Python package, on a classic session or on Spark Connect."""

import logging
import re
import uuid
from contextlib import contextmanager

from pyspark.sql import functions as F

import cases
import unskew
from support import spark_conf

CASES = cases.load()

# The `hot_side` to pass for these hot keys. For any other key, the package guesses the side.
HOT_SIDES = {"Москва": "left", "Oslo": "right", "Lima": "both", None: "left", "Bern": "left", "Riga": "right"}
RUNNING = "OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW)"


def aggregate(table, by, **aggregates):
    return lambda tables, **options: unskew.aggregate(tables[table], by, **options, **aggregates)


def window(table, partition_by, order_by, *, keep="id", **functions):
    def call(tables, **options):
        result = unskew.window(tables[table], partition_by, order_by, **options, **functions)
        return result if keep == "*" else result.select(keep, *map(cases.quoted, functions))

    return call


def rebalance(table, by):
    return lambda tables, **options: unskew.rebalance(tables[table], by, **options)


def two_windows(tables, **options):
    clicks = tables["clicks"].where("bytes > 0")
    ranked = unskew.window(clicks, F.upper("user_id"), (F.col("minute") % 7).desc(), r="rank()", **options)
    return unskew.window(ranked, "site", "id", before="lag(id)", **options).selectExpr("id", "r", "id - before AS gap")


def beside_sums(tables, **options):
    aggregates = {
        "sum(price)": "sum(price)",
        "pages": "size(collect_set(page))",
        "n": "count(*)",
        "median(rare)": "median(rare)",
        "avg(score)": "avg(score)",
    }
    return unskew.aggregate(tables["clicks"].where("id > 5"), ["user_id", "site"], **options, **aggregates).where(
        "n > 1"
    )


def grouped_by_an_expression(tables, **options):
    who = F.upper("user_id").alias("who")
    result = unskew.aggregate(tables["clicks"], who, middle="median(minute % 10) + 1", **options)
    return result.orderBy(F.desc("middle"), "who")


def no_partition(tables, **options):
    functions = {"n": "row_number()", "d": "dense_rank()", "after": "lead(user_id, 2)", "s": "sum(bytes)"}
    return window("clicks", None, ["score DESC", "id"], **functions)(tables, **options).orderBy(F.desc("n"))


# The drop-in call of each case that a single operator can express. A join's call is built from its `TableJoin`, and all
# other cases go through `unskew.sql`.
CALLS = {
    "aggregate-collect_set": aggregate("clicks", "user_id", pages="sort_array(collect_set(page))"),
    "aggregate-percentiles": aggregate(
        "clicks",
        "user_id",
        **{
            "percentile(bytes, 0.9, 1)": "percentile(bytes, 0.9)",
            "quartiles": "percentile(bytes, array(0.25, 0.5))",
            "median(bytes)": "median(bytes)",
        },
    ),
    "aggregate-beside_sums": beside_sums,
    "aggregate-expressions_and_order_by": grouped_by_an_expression,
    "aggregate-no_key": aggregate(
        "clicks",
        [],
        **{"median(price)": "median(price)", "sites": "sort_array(collect_set(site))", "max(id)": "max(id)"},
    ),
    "aggregate-empty_input": aggregate(
        "no_orders", "city", **{"median(amount)": "median(amount)", "count(1)": "count(*)"}
    ),
    "window-numbering_and_shifts": window(
        "clicks",
        "user_id",
        ["minute", "id"],
        n="row_number()",
        before="lag(page)",
        after="lead(bytes)",
        third="lag(bytes, 3, -1)",
        far="lead(page, 70, 'none')",
        same="lag(id, 0)",
    ),
    "window-ties": window(
        "clicks",
        "user_id",
        "minute",
        r="rank()",
        d="dense_rank()",
        s="sum(bytes)",
        n="count(*)",
        pages="count(page)",
        low="min(page)",
        high="max(rare)",
        mean="avg(bytes)",
    ),
    "window-descending_ties": window(
        "clicks",
        ["user_id", "site"],
        ["page DESC", "minute ASC NULLS LAST"],
        r="rank()",
        d="dense_rank()",
        s="sum(rare)",
    ),
    "window-rows_frame": window(
        "clicks",
        "user_id",
        ["seen DESC NULLS FIRST", "id"],
        s=f"sum(score) {RUNNING}",
        n="count(rare) OVER (ROWS UNBOUNDED PRECEDING)",
        low=f"min(seen) {RUNNING}",
        high=f"max(price) {RUNNING}",
        mean=f"avg(score) {RUNNING}",
    ),
    "window-whole_partition": window(
        "clicks",
        "user_id",
        None,
        keep="*",
        s="sum(bytes)",
        n="count(*)",
        low="min(score)",
        high="max(page)",
        short_mean="avg(price)",
        long_mean="avg(total)",
    ),
    "window-decimals": window(
        "clicks",
        "user_id",
        "price DESC",
        short_mean="avg(price)",
        long_mean="avg(total)",
        short_sum="sum(price)",
        long_sum="sum(total)",
    ),
    "window-no_partition": no_partition,
    "window-two_windows_on_expressions": two_windows,
    "window-duplicate_rows_and_wrong_hot_keys": window("orders", "city", "order_id", keep="*", n="row_number()"),
    "window-odd_names_and_values": window(
        "odd_facts", "`the ``key```", "`select`", keep="select", **{"the sum": "sum(`a.b`)"}
    ),
    "window-empty_input": window("no_orders", "city", "amount", keep="order_id", r="rank()"),
    "window-fills_across_long_gaps": window(
        "clicks",
        "user_id",
        ["minute", "id"],
        filled="last(rare, true)",
        earliest="first_value(rare) IGNORE NULLS",
        third="nth_value(rare, 3) IGNORE NULLS",
        far="nth_value(page, 90)",
        head="first(page)",
        last_page="last(page)",
        before="lag(rare, 2) IGNORE NULLS",
        after="lead(rare, 1, -1) IGNORE NULLS",
    ),
    "window-moving_ranges_with_ties": window(
        "clicks",
        "user_id",
        "minute",
        near="sum(bytes) OVER (RANGE BETWEEN 3 PRECEDING AND 2 FOLLOWING)",
        n="count(*) OVER (ORDER BY seen DESC RANGE BETWEEN INTERVAL 2 SECONDS PRECEDING AND CURRENT ROW)",
        high="max(page) OVER (ORDER BY score NULLS LAST RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING)",
        low="min(id) OVER (ORDER BY price DESC RANGE BETWEEN 1000 FOLLOWING AND 200000 FOLLOWING)",
    ),
    "window-shares_with_ties": window("clicks", "user_id", "minute", p="percent_rank()", c="cume_dist()"),
    "large-pages": aggregate("events", "user_id", pages="sort_array(collect_set(page))"),
    "large-hot_partition": window("events", "user_id", ["page", "id"], n="row_number()"),
    "large-no_partition": window("events", None, "id", total="sum(user_id)"),
    "large-salted": rebalance("events", "user_id"),
    "large-hinted": rebalance("events", "user_id"),
}


@contextmanager
def opened_tables(spark, folder):
    """Yields the cases' tables as DataFrames by name. Each table is a temporary view too."""
    tables = {name: spark.read.parquet(str(path)) for name, path in cases.write_tables(folder).items()}
    for name, df in tables.items():
        df.createOrReplaceTempView(name)
    with spark_conf(spark, cases.CONF):
        yield tables
    for name in tables:
        spark.catalog.dropTempView(name)


@contextmanager
def logged():
    """Collects what the package logs."""
    logger, handler, messages = logging.getLogger("unskew"), logging.Handler(), []
    handler.emit = lambda record: messages.append(record.getMessage())
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def fires(*remedies):
    """Asserts that the block makes exactly the rewrites in `remedies`, each a remedy's name or a pattern."""
    with logged() as messages:
        yield messages
    used = [found[1] for message in messages if (found := re.match(r"rewrote the .*? with (\w+):", message, re.S))]
    assert len(used) == len(remedies) and all(map(re.fullmatch, remedies, used)), messages


@contextmanager
def jobs(spark):
    """Collects the ids of the Spark jobs that the block starts. This does not work on Spark Connect."""
    context, group, started = spark.sparkContext, str(uuid.uuid4()), []
    context.setLocalProperty("spark.jobGroup.id", group)
    try:
        yield started
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
    context._jsc.sc().listenerBus().waitUntilEmpty()
    started += context.statusTracker().getJobIdsForGroup(group)


def leaves(df):
    """How many times the optimised plan of `df` reads a source. This does not work on Spark Connect."""
    return df._jdf.queryExecution().optimizedPlan().collectLeaves().size()


def rewritten(spark, tables, case):
    """Returns the case's query as the package rewrites it, and asserts that the case's remedy was applied."""
    options = {"remedy": case.remedy}
    if case.hot_keys:
        options["hot_keys"] = [key[0] if len(key) == 1 else tuple(key) for key in case.hot_values]
    if case.max_broadcast:
        options["max_broadcast"] = case.max_broadcast

    with fires(*[case.remedy] * case.rewrites):
        if case.join:
            return _join(spark, case.join, options)
        if call := CALLS.get(case.name.removesuffix(f"-{case.remedy}")):
            return call(tables, **options)
        return unskew.sql(spark, case.query, **options)


def _join(spark, join, options):
    if "hot_keys" in options and all(key in HOT_SIDES for key in options["hot_keys"]):
        options["hot_side"] = [HOT_SIDES[key] for key in options["hot_keys"]]
    on = join.keys if join.using else F.expr(join.condition)
    left, right = (spark.sql(f"SELECT * FROM {side}") for side in (join.left, join.right))
    return unskew.join(left.alias("l"), right.alias("r"), on, join.how, **options)


def check(spark, tables, case, plain_result):
    """Asserts that the package's rewrite of a case returns, or writes, the same rows as the case's plain query.

    `plain_result` is the fixture that caches the plain queries' results.
    """
    with spark_conf(spark, case.conf):
        expected = plain_result("rows", case, lambda: case.result(spark, lambda: spark.sql(case.query)))
        case.assert_same(expected, case.result(spark, lambda: rewritten(spark, tables, case)))
