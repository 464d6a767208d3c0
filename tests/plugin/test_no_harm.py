"""What the plug-in leaves alone, and that a failure of the plug-in never fails the query."""

from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import pytest
from pyspark.sql import Observation
from pyspark.sql import functions as F

import with_plugin
from skewed import FULL, NUMBERED, ROWS
from support import digest, spark_conf

pytestmark = pytest.mark.quick_run("either")

HELD = "SELECT user, ts, max(amount + segment) FROM events JOIN users USING (user) GROUP BY user, ts"

HEALTHY = {
    "an even join": "SELECT * FROM events e FULL JOIN users u ON e.id = u.account",
    "an even join of many to many": "SELECT a.id, b.ts FROM events a JOIN events b ON a.id % 4000 = b.ts % 4000",
    "a partial aggregate": "SELECT user, sum(amount), count(DISTINCT ts) FROM events GROUP BY user",
    "the latest row of each key": f"SELECT * FROM ({NUMBERED}) WHERE n = 1",
    "a sketch of all rows": "SELECT approx_percentile(id, .5, 100000) FROM events",
    "a few equal keys": "SELECT *, rank() OVER (PARTITION BY id % 3 ORDER BY ts) FROM events",
    "a hot key of few rows": f"SELECT * FROM ({NUMBERED.replace('FROM events', 'FROM events WHERE id < 2000')})",
}
DECLINED = {
    "collect_list": (
        "SELECT user, sort_array(collect_list(ts * id)) FROM events GROUP BY user",
        "every row of",
    ),
    "values that do not repeat": ("SELECT user, median(ts * id) FROM events GROUP BY user", "hardly repeat"),
    "a window with no remedy": (
        "SELECT *, bit_xor(amount) OVER (PARTITION BY user ORDER BY ts, id) FROM events",
        "no form in ranges",
    ),
    "a repartition": ("SELECT /*+ REPARTITION(user) */ * FROM events", "stays as it was written"),
    "the task's id": (f"SELECT *, spark_partition_id() FROM ({FULL})", "spark_partition_id() would give other"),
    "a seeded rand": (f"SELECT *, rand(7) FROM ({NUMBERED})", "rand() would give other"),
    "a running sum of floats": (
        "SELECT id, sum(amount / 7D) OVER (PARTITION BY user ORDER BY ts, id) FROM events",
        "add up the floats of sum()",
    ),
    "a running sum of very long decimals": (
        """SELECT id, sum(CAST(IF(id BETWEEN 9000 AND 9020, 4e36BD, IF(id < 20, -4e36BD, 1)) AS DECIMAL(38, 0)))
           OVER (PARTITION BY user ORDER BY id) FROM events""",
        "could overflow within a range",
    ),
    "the first of rows that were sorted earlier": (
        "SELECT id, first(ts) OVER (PARTITION BY user) FROM (SELECT * FROM events ORDER BY ts, id)",
        "first() takes the rows as they arrive",
    ),
    "a frame of rows without an order": (
        "SELECT id, sum(ts) OVER (PARTITION BY user ROWS UNBOUNDED PRECEDING) FROM events",
        "sum() takes the rows as they arrive",
    ),
    "an order in which most rows tie": (
        "SELECT id, rank() OVER (PARTITION BY user ORDER BY IF(amount < 380, NULL, ts)) FROM events",
        "most of the hot rows tie",
    ),
    "an offset of much of the hot rows": (
        "SELECT id, lag(ts, 5000) OVER (PARTITION BY user ORDER BY ts, id) FROM events",
        "spans so much of the hot rows",
    ),
    "a window that its own tasks compute twice": (
        f"""SELECT * FROM ({NUMBERED})
            JOIN (SELECT user, max(n * ts) AS most FROM ({NUMBERED}) GROUP BY user) USING (user)""",
        "about as large in that partition",
    ),
    "a constant order": ("SELECT user, rank() OVER (PARTITION BY user ORDER BY 1) FROM events", "all tie in ORDER BY"),
    "an order of long texts": (
        "SELECT id, rank() OVER (PARTITION BY user ORDER BY repeat('x', IF(amount < 8, 1, 300)) || id) FROM events",
        "too long",
    ),
    "a sort that breaks a window's ties": (
        """SELECT lag(id) OVER (PARTITION BY user ORDER BY ts) AS before, amount
           FROM (SELECT * FROM events DISTRIBUTE BY user SORT BY user, ts, id DESC)""",
        "a window may count on the order",
    ),
    "a sketch in a window's order": (
        f"SELECT user, percentile_approx(ts * n, 0.5, 100) FROM ({NUMBERED}) GROUP BY user",
        "percentile_approx() may count on the order",
    ),
    "a wider key that is as hot, after a join": (
        "SELECT rank() OVER (PARTITION BY user, segment ORDER BY id) FROM events JOIN users USING (user)",
        "in one task again",
    ),
    "a wider key that is as hot, after a window": (
        f"SELECT n, sum(n) OVER (PARTITION BY user, account + 1 ORDER BY id) FROM ({NUMBERED})",
        "in one task again",
    ),
    "sessions after a join": (
        """SELECT user, count(*) FROM events JOIN users USING (user)
           GROUP BY user, session_window(timestamp_seconds(ts), '2 seconds')""",
        "no remedy for MergingSessions",
    ),
    "a list in a window's order": (
        f"SELECT user, n % 50, collect_list(n) FROM ({NUMBERED}) GROUP BY ALL",
        "collect_list() may count on the order",
    ),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_query_gets_no_more_work(runner, name):
    plain, plugin_run = runner.compare(HEALTHY[name])
    assert plugin_run.work == plain.work and not plugin_run.lines and not plugin_run.reports


@pytest.mark.parametrize(
    ("query", "conf"),
    [
        ("SELECT * FROM events JOIN users USING (user)", {}),
        (HELD, {"spark.sql.adaptive.forceOptimizeSkewedJoin": "true"}),
    ],
    ids=["by itself", "when forced"],
)
def test_what_aqe_splits_is_only_named(runner, query, conf):
    plain, plugin_run = runner.compare(query, conf)
    assert plugin_run.work == plain.work and "skew=true" in plugin_run.plan
    (report,) = plugin_run.reports
    assert (report["aqe"], report["outcome"], report["keys"][0]["values"]) == ("handled", "left_to_spark", ["guest"])
    assert [line.split()[0] for line in plugin_run.lines] == ["INFO"]


@pytest.mark.parametrize("name", DECLINED)
def test_what_it_cannot_cure_is_named_and_left(runner, name):
    query, reason = DECLINED[name]
    _, plugin_run = runner.compare(query)
    (report,) = plugin_run.reports
    assert report["outcome"] == "declined" and reason in report["summary"]
    assert report["keys"][0]["values"] == ["guest"] and "UnskewCut" not in plugin_run.plan


RANK = "rank() OVER (PARTITION BY user ORDER BY ts) AS place"
IN_ORDER = {
    "ranges": (lambda rows: rows.repartitionByRange("user").selectExpr("*", RANK), "repartitionByRange"),
    "a window": (lambda rows: rows.selectExpr("*", RANK).sortWithinPartitions("user", "id"), "sortWithinPartitions"),
    "a sort": (lambda rows: rows.orderBy("user").sortWithinPartitions("user", "id"), "sortWithinPartitions"),
    "a sort and a generator": (
        lambda rows: rows.orderBy("user").selectExpr("*", "explode(array(1))").sortWithinPartitions("user", "id"),
        "sortWithinPartitions",
    ),
}


@pytest.mark.parametrize("name", IN_ORDER)
def test_an_order_that_the_job_has_built_from_partitions_is_kept(runner, name):
    def of_guest(df):
        rows = df.collect()
        assert len(list(groupby(row.user for row in rows))) == len({row.user for row in rows})
        return [row.ts if name == "ranges" else row.id for row in rows if row.user == "guest"]

    job, reason = IN_ORDER[name]
    _, plugin_run = runner.compare(lambda: job(runner.spark.table("events")), action=of_guest)
    assert plugin_run.result == sorted(plugin_run.result) and reason in plugin_run.refusal


@pytest.mark.parametrize("window", ["ORDER BY ts, id", "PARTITION BY user ORDER BY ts, id"])
def test_a_repartition_to_one_still_writes_one_file(runner, tmp_path, window):
    def files(df):
        df.write.mode("overwrite").parquet(str(tmp_path))
        return len(list(tmp_path.glob("part-*")))

    query = f"SELECT *, rank() OVER ({window}) AS place FROM (SELECT /*+ REPARTITION(1) */ * FROM events)"
    _, plugin_run = runner.compare(query, action=files)
    assert plugin_run.result == 1 and "a repartition stays" in plugin_run.refusal


def test_a_key_of_invalid_text_stops_a_recipe_but_not_a_split(runner):
    key = "IF(device IS NULL, string(X'FFFE'), id || '')"
    _, window = runner.compare(f"SELECT id, rank() OVER (PARTITION BY {key} ORDER BY ts) AS n FROM events")
    assert "not valid UTF-8" in window.refusal
    _, join = runner.compare(f"SELECT * FROM events FULL JOIN users u ON {key} = u.user")
    assert join.remedies == ["split"]


@pytest.mark.parametrize("query", [FULL, NUMBERED], ids=["join", "window"])
def test_a_limit_on_broadcasts_below_one_page_is_kept(runner, query):
    _, plugin_run = runner.compare(query, {"spark.sql.maxBroadcastTableSize": "900k"})
    assert with_plugin.cures(plugin_run.lines) and "Broadcast" not in plugin_run.plan


def tasks_of_guest(df):
    return df.rdd.mapPartitions(lambda rows: [any(row.user == "guest" for row in rows)]).sum()


def test_a_job_that_reads_its_own_partitions_keeps_them(runner):
    events, users = runner.spark.table("events"), runner.spark.table("users")
    _, plugin_run = runner.compare(lambda: events.repartition("user").join(users, "user"), action=tasks_of_guest)
    assert plugin_run.result == 1 and "the job's own RDD" in plugin_run.refusal


def test_an_rdd_keeps_the_places_that_a_window_gave_it(runner):
    _, plugin_run = runner.compare(NUMBERED, action=tasks_of_guest)
    assert plugin_run.result == 1 and "the job's own RDD" in plugin_run.refusal


@pytest.mark.parametrize("above", [FULL, "SELECT *, rank() OVER (ORDER BY ts) FROM events"], ids=["join", "window"])
def test_metrics_that_are_observed_below_a_cut_arrive(runner, above):
    seen = Observation()
    events = runner.spark.table("events").observe(seen, F.count("*").alias("rows"))
    plugin_run = runner.run(lambda: digest(runner.spark.sql(above.replace("events", "{events}"), events=events)))
    assert with_plugin.cures(plugin_run.lines) and seen.get == {"rows": ROWS}


def test_the_plan_has_each_stage_once(runner):
    _, plugin_run = runner.compare(FULL)
    assert plugin_run.plan.partition("== Initial Plan ==")[0].count("Range (") == 2


def test_a_limit_starts_no_cure(runner):
    _, plugin_run = runner.compare(NUMBERED, action=lambda df: len(df.take(3)))
    assert "a limit follows" in plugin_run.refusal


def test_observing_changes_no_work(runner):
    plain, plugin_run = runner.compare(FULL, {"spark.unskew.mode": "observe"})
    assert plugin_run.work == plain.work
    assert [(report["outcome"], report["remedies"]) for report in plugin_run.reports] == [("would_cure", ["split"])]


def test_an_indeterminate_stage_is_not_read_twice(runner):
    _, plugin_run = runner.compare(FULL, {"users.fault": "indeterminate"})
    assert "indeterminate" in plugin_run.refusal


def test_nondeterministic_rows_are_read_twice_only_under_checksums(runner):
    some = "(SELECT * FROM events WHERE rand(1) < .9)"
    _, once = runner.compare(f"SELECT user, max(ts + segment) FROM {some} JOIN users USING (user) GROUP BY user")
    assert once.remedies == ["split"]
    _, twice = runner.compare(f"SELECT * FROM {some} FULL JOIN users USING (user)")
    if with_plugin.LINE == "3.5":
        assert "it would read its left side twice, and rand()" in twice.refusal
    else:
        assert twice.remedies == ["split"]


def test_large_partners_get_no_hash_table(runner):
    """The hot key's large partners are too few for a sample to see, and compress to almost nothing."""
    partners = """SELECT IF(id < 4, 'guest', concat('u', id)) AS user, repeat('x', IF(id < 4, 300000, 1)) AS text
                  FROM range(60000)"""
    query = f"SELECT id, ascii(text) FROM events FULL JOIN ({partners}) USING (user)"
    _, plugin_run = runner.compare(query, {"spark.unskew.maxBroadcast": "1m"})
    assert plugin_run.remedies == ["split"] and "HashJoin" not in plugin_run.plan
    assert "HashJoin" in runner.run(lambda: digest(runner.spark.sql(query))).plan


@pytest.mark.parametrize(
    ("conf", "cause"),
    [
        ({"users.fault": "exception"}, "IllegalStateException"),
        ({"users.fault": "linkage"}, "NoSuchMethodError"),
        ({"spark.unskew.maxBroadcast": "lots"}, "maxBroadcast takes a size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_leaves_sparks_plan_and_one_warning(runner, conf, cause):
    plain, plugin_run = runner.compare(FULL, conf)
    (line,) = plugin_run.lines
    assert line.startswith("WARN") and with_plugin.failures([line]) and cause in line
    assert plugin_run.work == plain.work


@pytest.mark.skipif(with_plugin.LINE == "3.5", reason="it cannot cancel a job before that starts")
def test_a_cancelled_query_stays_cancelled(runner):
    """The job that gets cancelled is the plug-in's probe, which counts the repeats among an aggregate's values."""
    context = runner.spark.sparkContext
    context.setJobGroup("to be cancelled", "")
    try:
        with (
            spark_conf(runner.spark, {"users.fault": "cancel"}),
            runner.log.watching() as lines,
            pytest.raises(Exception, match="(?s)cancelled.*Probes"),
        ):
            runner.spark.sql(DECLINED["values that do not repeat"][0])._jdf.collect()
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
    assert not lines


def test_the_users_extension_and_evaluator_still_run(runner):
    counts = runner.spark._jvm.users.Counts
    before = counts.optimizerRuns(), counts.evaluations()
    with spark_conf(runner.spark, {"spark.sql.adaptive.customCostEvaluatorClass": "users.Evaluator"}):
        plugin_run = runner.run(lambda: digest(runner.spark.sql(FULL)))
    assert with_plugin.cures(plugin_run.lines)
    assert counts.optimizerRuns() > before[0] and counts.evaluations() > before[1]


@pytest.mark.parametrize(
    ("conf", "message"),
    [
        ({"spark.sql.adaptive.enabled": "false"}, "spark.sql.adaptive.enabled is false"),
        ({"users.fault": "columnar"}, "columnar shuffles"),
        ({"spark.unskew.mode": "fixx"}, "takes fix, observe or off"),
    ],
    ids=["no AQE", "another engine's shuffle", "a misspelt mode"],
)
def test_it_says_once_what_it_leaves_alone(runner, conf, message):
    # The warning is logged once in an application, so an earlier test may have triggered it already.
    runner.spark._jvm.unskew.spark.support.Log.forget()
    plain, plugin_run = runner.compare(FULL, conf)
    assert len(plugin_run.lines) == 1 and message in plugin_run.lines[0]
    assert plugin_run.work == plain.work
    assert not runner.run(lambda: digest(runner.spark.sql(FULL)), conf).lines


def test_a_least_saving_other_than_zero_gives_one_warning_and_the_same_cure(runner):
    def lines(saving):
        return runner.run(lambda: digest(runner.spark.sql(FULL)), {"spark.unskew.minSaving": saving}).lines

    accepted, (warning, *first), second = lines("0"), lines("30s"), lines("30s")
    assert warning.startswith("WARN unskew: spark.unskew.minSaving takes only 0")
    assert [(len(log_lines), len(with_plugin.cures(log_lines))) for log_lines in (accepted, first, second)] == [
        (1, 1)
    ] * 3


def test_a_stream_is_left_alone(runner, tmp_path):
    spark, events = runner.spark, runner.spark.table("events")
    events.write.parquet(str(tmp_path / "in"))
    joined = spark.readStream.schema(events.schema).parquet(str(tmp_path / "in")).join(spark.table("users"), "user")
    writer = joined.writeStream.format("noop").option("checkpointLocation", str(tmp_path / "state"))
    plugin_run = runner.run(lambda: writer.trigger(availableNow=True).start().awaitTermination())
    assert plugin_run.lines == ["WARN unskew: streaming queries are left alone"] and not plugin_run.reports


def test_concurrent_queries_each_get_their_own_key(runner):
    def with_key(name):
        events = runner.spark.table("events").withColumn("user", F.replace("user", F.lit("guest"), F.lit(name)))
        return digest(events.join(runner.spark.table("users"), "user", "full"))

    names = ["u100", "u200", "nobody"]
    expected = runner.run(lambda: list(map(with_key, names)), with_plugin.OFF).result
    with ThreadPoolExecutor(len(names)) as pool:
        plugin_run = runner.run(lambda: list(pool.map(with_key, names)), with_plugin.UNMASKED)
    assert plugin_run.result == expected
    assert sorted(key["values"][0] for report in plugin_run.reports for key in report["keys"]) == sorted(names)
