"""`plan` against real Spark: the rows in each shuffle partition, and what AQE does about them."""

import json
from collections import defaultdict
from contextlib import contextmanager

import pytest

from support import CORPUS, ROOT, SMALL_DATA, logged_events, spark_conf, unskew

pytestmark = pytest.mark.quick_run("either")

NO_BROADCAST = {"spark.sql.autoBroadcastJoinThreshold": "-1"}

VISITS = """
    SELECT id,
           CAST(CASE WHEN id % 10 < 5 THEN 7 WHEN id % 10 = 5 THEN NULL ELSE id % 97 END AS INT) AS visitor,
           CAST(IF(id % 3 = 0, 7, id % 89) AS STRING) AS visitor_text,
           IF(id % 4 = 0, 'guest', CAST(id % 89 AS STRING)) AS visitor_or_guest,
           CASE WHEN id % 7 < 3 THEN 'Москва' WHEN id % 7 = 3 THEN NULL ELSE concat('city_', id % 23) END AS city,
           CAST(id % 41 / 2 AS DECIMAL(10, 2)) AS price,
           CAST(id % 41 / 2 AS FLOAT) AS weight,
           date_add(DATE '2024-01-01', CAST(id % 31 AS INT)) AS day,
           IF(id % 11 < 4, 'closed', 'open') AS status
    FROM range(0, 3000, 1, 3)
"""
USERS = """
    SELECT IF(id % 50 = 49, NULL, id) AS id,
           CAST(id AS INT) AS number,
           IF(id % 9 = 0, NULL, concat('city_', id % 23)) AS city,
           timestamp_seconds(1704067200 + id * 43200) AS seen,
           CAST(date_add(DATE '2024-01-01', CAST(id AS INT)) AS STRING) AS day_text,
           CAST(id % 5 AS INT) AS tier
    FROM range(0, 150, 1, 2)
"""


def join(condition, how="", rest=""):
    return f"SELECT v.id FROM visits v {how} JOIN users u ON {condition} {rest}"


def kept(condition, how, rest=""):
    """A join that selects from both sides, so that Spark cannot drop either."""
    return f"SELECT v.id, u.tier FROM visits v {how} JOIN users u ON {condition} {rest}"


ANSI = "spark.sql.ansi.enabled"
SHUFFLES = {
    "same_type": (join("v.visitor = u.number"), {}),
    "int_to_bigint": (join("v.visitor = u.id"), {}),
    "string_and_int": (join("v.visitor_text = u.number"), {}),
    "string_and_int_ansi": (join("v.visitor_text = u.number"), {ANSI: "true"}),
    "unparsable_strings": (join("v.visitor_or_guest = u.number"), {ANSI: "false"}),
    "decimal_and_bigint": (join("v.price = u.id"), {}),
    "float_and_int": (join("v.weight = u.number"), {}),
    "date_and_timestamp": (join("v.day = u.seen"), {}),
    "date_and_string": (join("v.day = u.day_text"), {}),
    "explicit_cast": (join("CAST(v.visitor AS STRING) = CAST(u.id AS STRING)"), {}),
    "expression": (join("upper(v.city) = upper(u.city)"), {}),
    "coalesce": (join("coalesce(v.visitor, -1) = u.number"), {}),
    "where": (join("v.city = u.city", rest="WHERE v.status = 'open' AND u.tier IN (1, 2)"), {}),
    "filter_in_on": (join("v.city = u.city AND v.id % 2 = 0 AND u.tier > 1"), {}),
    "filter_on_the_key": (join("v.visitor = u.number", rest="WHERE v.visitor < 40"), {}),
    "filter_on_both_sides": (join("v.city = u.city AND v.visitor > u.id"), {}),
    "left": (kept("v.visitor = u.id", "LEFT"), {}),
    "left_with_filters": (
        kept("v.visitor = u.id AND v.id > 500 AND u.tier > 1", "LEFT", "WHERE v.status = 'open'"),
        {},
    ),
    "left_made_inner": (kept("v.visitor = u.id", "LEFT", "WHERE u.tier = 2"), {}),
    "right": (kept("v.visitor = u.id", "RIGHT"), {}),
    "full": (kept("v.city = u.city", "FULL"), {}),
    "semi": (join("v.visitor = u.id", "LEFT SEMI"), {}),
    "anti": (join("v.visitor = u.id", "LEFT ANTI"), {}),
    "null_safe": (join("v.city <=> u.city"), {}),
    "null_safe_with_cast": (kept("v.visitor <=> u.id", "LEFT"), {}),
    "composite": (join("v.visitor = u.id AND v.city = u.city"), {}),
    "composite_reversed": (kept("u.city = v.city AND u.id = v.visitor", "LEFT"), {}),
    "composite_half_null_safe": (join("v.city <=> u.city AND v.visitor = u.number"), {}),
    "using": ("SELECT city, tier FROM visits LEFT JOIN users USING (city)", {}),
    "cte_and_alias": (
        """WITH v AS (SELECT id, visitor AS who FROM visits WHERE day > '2024-01-10')
           SELECT v.id FROM v JOIN users u ON v.who = u.id""",
        {},
    ),
    "window": ("SELECT id, rank() OVER (PARTITION BY city, visitor ORDER BY id) FROM visits WHERE id % 3 > 0", {}),
}
# In these queries every row has a different key, so Spark's partial aggregate merges no rows and shuffles them all.
DISTINCTS = {
    "one": "SELECT visitor, count(DISTINCT id) FROM visits GROUP BY visitor",
    "no_group": "SELECT count(DISTINCT id, city) FROM visits",
}
GROUPINGS = ["ROLLUP(city, visitor)", "CUBE(city, status)", "GROUPING SETS ((visitor), (status, visitor), ())"]

SCALED = NO_BROADCAST | {
    "spark.sql.files.minPartitionNum": "8",
    "spark.sql.shuffle.partitions": "32",
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "512k",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "512k",
}
PAYMENTS = "SELECT p.payment_id, p.amount, c.segment FROM payments p {} JOIN {} c ON p.cust_no = c.id"
INNER = PAYMENTS.format("", "customers")
# Queries and settings by AQE's expected verdict. Each differs from `handled` in the one thing that its verdict names.
VERDICTS = {
    "handled": (INNER, {}),
    "broadcast": (INNER, {"spark.sql.autoBroadcastJoinThreshold": "10m"}),
    "disabled": (INNER, {"spark.sql.adaptive.skewJoin.enabled": "false"}),
    "below_threshold": (INNER, {"spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "256m"}),
    "join_type": (PAYMENTS.format("FULL", "customers"), {}),
    "join_type-hot_right": (
        "SELECT p.payment_id, p.amount, c.segment FROM customers c LEFT JOIN payments p ON p.cust_no = c.id",
        {},
    ),
    "extra_shuffle": (
        """SELECT c.id, sum(p.payment_id), sum(p.amount), max(c.segment)
           FROM payments p JOIN customers c ON p.cust_no = c.id GROUP BY c.id""",
        {},
    ),
    "plan_shape": (PAYMENTS.format("", "(SELECT id, max(segment) AS segment FROM customers GROUP BY id)"), {}),
    "single_mapper": ("SELECT r.reading_id, r.reading, s.site FROM readings r JOIN sensors s USING (sensor_id)", {}),
}


def views(spark, tables):
    for name, path in tables.items():
        spark.read.parquet(str(path)).createOrReplaceTempView(name)
    yield tables
    for name in tables:
        spark.catalog.dropTempView(name)


@pytest.fixture(scope="module")
def small_tables(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    spark.sql(VISITS).write.parquet(str(folder / "visits"))
    spark.sql(USERS).write.parquet(str(folder / "users"))
    yield from views(spark, {name: folder / name for name in ("visits", "users")})


@pytest.fixture(scope="module")
def warehouse(spark):
    names = ("payments", "customers", "readings", "sensors")
    yield from views(spark, {name: CORPUS / "warehouse" / name for name in names})


def predict(spark, query, tables, settings):
    options = [f"--table={name}={path}" for name, path in tables.items()]
    options += [f"--conf={name}={value}" for name, value in settings.items()]
    options += ["--spark-version", spark.version, "--cores", spark.sparkContext.defaultParallelism]
    return json.loads(unskew("plan", query, *options, "--format", "json").stdout)["operators"]


def items(sequence):
    return [sequence.apply(at) for at in range(sequence.size())]


def kind(node):
    return node.getClass().getSimpleName()


def nodes(plan, wanted):
    """The nodes of the class `wanted` in a physical plan, with a node's left children first."""
    below = [plan.plan()] if kind(plan).endswith("QueryStageExec") else items(plan.children())
    return [plan] * (kind(plan) == wanted) + [node for child in below for node in nodes(child, wanted)]


def shuffled_rows(spark, query):
    """Runs each shuffle exchange of the query, and returns the number of rows in each of its partitions."""
    exchanges = nodes(spark.sql(query)._jdf.queryExecution().executedPlan(), "ShuffleExchangeExec")
    return [[rows.size() for rows in exchange.execute().toJavaRDD().glom().collect()] for exchange in exchanges]


def outcome(spark, query):
    """What AQE did with the join: `broadcast`, `split`, or `whole` if most of the hot partition stayed in one task."""
    plan = spark.sql(query)._jdf.queryExecution().executedPlan().finalPhysicalPlan()
    if nodes(plan, "BroadcastHashJoinExec"):
        return "broadcast"
    pieces = defaultdict(list)
    for read in nodes(plan, "AQEShuffleReadExec"):
        for spec in items(read.partitionSpecs()):
            if kind(spec) == "PartialReducerPartitionSpec":
                pieces[spec.reducerIndex()].append(spec.dataSize())
    hot = max(pieces.values(), key=sum, default=[1])
    return "split" if max(hot) < sum(hot) / 2 else "whole"


@pytest.mark.parametrize("case", SHUFFLES)
def test_partition_rows_equal_sparks(spark, small_tables, case):
    query, settings = SHUFFLES[case]
    settings = settings | NO_BROADCAST | {"spark.sql.adaptive.enabled": "false", "spark.sql.shuffle.partitions": "13"}
    with spark_conf(spark, SMALL_DATA | settings):
        expected = shuffled_rows(spark, query)
    (operator,) = predict(spark, query, small_tables, settings)
    assert [side["partition_rows"] for side in operator["sides"]] == expected


@pytest.mark.parametrize("case", VERDICTS)
def test_the_verdict_is_what_aqe_does(spark, warehouse, case):
    query, settings = VERDICTS[case]
    verdict = case.split("-")[0]
    with spark_conf(spark, SCALED | settings):
        assert outcome(spark, query) == {"handled": "split", "broadcast": "broadcast"}.get(verdict, "whole")
    operators = predict(spark, query, warehouse, SCALED | settings)
    assert [operator["aqe"] for operator in operators if operator["operator"] == "join"] == [verdict]


UNMERGED = {"spark.sql.adaptive.enabled": "false", "spark.sql.shuffle.partitions": "13"}


@pytest.mark.parametrize("case", DISTINCTS)
def test_count_distinct_is_shuffled_by_its_values_too(spark, small_tables, case):
    with spark_conf(spark, SMALL_DATA | UNMERGED):
        *_, first_shuffle = shuffled_rows(spark, DISTINCTS[case])
    (operator,) = predict(spark, DISTINCTS[case], small_tables, UNMERGED)
    assert operator["sides"][0]["partition_rows"] == first_shuffle
    assert operator["severity"] is None


def test_each_distinct_shuffles_its_own_copy_of_a_row(spark, small_tables):
    """The order of the columns in Spark's copies of a row is arbitrary, so only the sizes can be compared."""
    query = "SELECT city, count(DISTINCT id), count(DISTINCT id * 2, visitor) FROM visits GROUP BY city"
    with spark_conf(spark, SMALL_DATA | UNMERGED):
        *_, first_shuffle = shuffled_rows(spark, query)
    (operator,) = predict(spark, query, small_tables, UNMERGED)
    predicted = operator["sides"][0]["partition_rows"]
    assert sum(predicted) == sum(first_shuffle)
    assert max(predicted) == pytest.approx(max(first_shuffle), rel=0.2)


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_grouping_sets_land_in_sparks_partitions(spark, small_tables, grouping):
    query = f"SELECT count(*) AS n, collect_list(id) AS ids FROM visits GROUP BY {grouping}"
    with spark_conf(spark, SMALL_DATA | UNMERGED):
        groups = spark.sql(query).selectExpr("spark_partition_id() AS task", "n").collect()
    (operator,) = predict(spark, query, small_tables, UNMERGED)
    expected = [sum(n for task, n in groups if task == at) for at in range(13)]
    assert operator["sides"][0]["partition_rows"] == expected


def test_the_tasks_after_isolate_are_within_twice_sparks(spark):
    tables = {name: ROOT / "examples" / "cities" / "warehouse" / name for name in ("orders", "city_info")}
    settings = {"spark.sql.shuffle.partitions": "200"}
    (operator,) = predict(spark, "SELECT * FROM orders FULL JOIN city_info USING (city)", tables, settings)
    (isolate,) = (remedy for remedy in operator["remedies"] if remedy["name"] == "isolate")

    with contextmanager(views)(spark, tables), spark_conf(spark, settings):
        _, events = logged_events(spark, spark.sql(isolate["code"]).write.format("noop").mode("overwrite").save)
    ends = [json.loads(line) for line in events if line.startswith(b'{"Event":"SparkListenerTaskEnd"')]
    last = max(end["Stage ID"] for end in ends)
    rows = [
        end["Task Metrics"]["Shuffle Read Metrics"]["Total Records Read"] for end in ends if end["Stage ID"] == last
    ]

    print(f"predicted {len(isolate['task_rows'])} tasks of up to {isolate['largest_task_rows']:,} rows")
    print(f"Spark ran {len(rows)} of up to {max(rows):,}")
    assert 0.5 <= len(isolate["task_rows"]) / len(rows) <= 2
    assert 0.5 <= isolate["largest_task_rows"] / max(rows) <= 2
