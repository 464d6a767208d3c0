"""Small jobs that a careless cure breaks, changes or slows. Each gives Spark's own result, and is cured or declined."""

from contextlib import contextmanager

import pytest
from pyspark.sql import functions as F

import skewed
from skewed import FULL, MEDIANS, NUMBERED
from support import digest, spark_conf
from with_plugin import LINE, NO_BROADCAST

pytestmark = pytest.mark.quick_run("either")

ROWS = 6000
SIZES = {
    "spark.sql.shuffle.partitions": "8",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "8k",
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "16k",
}
ANSI = {"spark.sql.ansi.enabled": "true"}
IN_ORDER = "may count on a key's rows lying together and in order"


@pytest.fixture
def fresh_runner(spark, log):
    """A `PluginRunner` on a new session, so that one test's functions and settings reach no other test."""
    session = spark.newSession()
    for name, value in SIZES.items():
        session.conf.set(name, value)
    for statement in skewed.views(ROWS, 600):
        session.sql(statement)
    yield skewed.PluginRunner(session, log)
    for table in session.sql("SHOW TABLES LIKE 'harm_*'").collect():
        session.sql(f"DROP TABLE {table.tableName}")


def collected(df):
    return sorted(map(tuple, df.collect()), key=repr)


def summed_by_key(events):
    return f"SELECT e.k, sum(e.id) FROM ({events}) e JOIN range(0, 2000, 1, 2) u ON e.k = u.id GROUP BY e.k"


@contextmanager
def cores(spark, count):
    """Makes the cluster seem to have `count` cores.

    Spark reads `spark.default.parallelism` each time that it is asked for the cluster's size.
    """
    conf = spark.sparkContext._jsc.sc().conf()
    conf.set("spark.default.parallelism", str(count))
    try:
        assert spark.sparkContext.defaultParallelism == count
        yield
    finally:
        conf.remove("spark.default.parallelism")


# A cure must not make a job fail or run for ever.


def test_joins_to_an_aggregate_have_sides_with_equal_numbers_of_tasks(fresh_runner):
    query = """SELECT * FROM (SELECT user, count(*) AS accounts FROM users GROUP BY user) totals
               LEFT JOIN users u ON totals.user = u.user LEFT JOIN events e ON totals.user = e.user"""
    _, plugin_run = fresh_runner.compare(query, action=collected)
    assert plugin_run.remedies == ["split"]


def test_a_partition_of_many_warm_keys_is_cured_only_once(fresh_runner):
    events = "SELECT id, id % 2000 AS k FROM range(0, 40000, 1, 2) WHERE id < 2000 OR pmod(hash(id % 2000), 8) = 3"
    _, plugin_run = fresh_runner.compare(summed_by_key(events), action=collected)
    assert plugin_run.remedies == ["split"] and "no one key stands out" in plugin_run.lines[0]


def test_a_condition_is_not_tested_on_rows_without_a_partner(fresh_runner):
    """The condition's cast would fail on the hot rows, which have no partner."""
    query = """SELECT * FROM (SELECT id, user, IF(user = 'guest', 'n/a', string(amount)) AS code FROM events) e
               FULL JOIN (SELECT * FROM users WHERE user <> 'guest') u ON e.user = u.user AND int(e.code) > 1"""
    _, plugin_run = fresh_runner.compare(query, ANSI | NO_BROADCAST, collected)
    assert plugin_run.remedies == ["split"]


def test_a_running_sum_does_not_overflow_within_a_range(fresh_runner):
    """The later rows alone add up to more than a BIGINT holds, but the negative earlier rows make room for them."""
    step = """CASE WHEN user <> 'guest' THEN 0 WHEN id < 50 THEN -2e17BD
                   WHEN id BETWEEN 3000 AND 3085 THEN 2e17BD ELSE 0 END"""
    query = f"SELECT id, sum(bigint({step})) OVER (PARTITION BY user ORDER BY id) FROM events"
    _, plugin_run = fresh_runner.compare(query, ANSI, collected)
    assert plugin_run.remedies == ["window"]


# The session's settings, functions and optimiser rules take no part in a cure.

CURES = {"split": FULL, "window": NUMBERED, "aggregate": MEDIANS}
each_cure = pytest.mark.parametrize("remedy", CURES)
UNUSUAL_SETTINGS = ANSI | {
    "spark.sql.ansi.doubleQuotedIdentifiers": "true",
    "spark.sql.ansi.relationPrecedence": "true",
    "spark.sql.caseSensitive": "true",
    "spark.sql.crossJoin.enabled": "false",
    "spark.sql.decimalOperations.allowPrecisionLoss": "false",
    "spark.sql.groupByAliases": "false",
    "spark.sql.groupByOrdinal": "false",
    "spark.sql.lateralColumnAlias.enableImplicitResolution": "false",
    "spark.sql.legacy.createEmptyCollectionUsingStringType": "true",
    "spark.sql.legacy.exponentLiteralAsDecimal.enabled": "true",
    "spark.sql.legacy.followThreeValuedLogicInArrayExists": "false",
    "spark.sql.legacy.setopsPrecedence.enabled": "true",
    "spark.sql.legacy.typeCoercion.datetimeToString.enabled": "true",
    "spark.sql.optimizer.disableHints": "true",
    "spark.sql.orderByOrdinal": "false",
    "spark.sql.parser.escapedStringLiterals": "true",
    "spark.sql.parser.quotedRegexColumnNames": "true",
    "spark.sql.timestampType": "TIMESTAMP_NTZ",
}


@each_cure
def test_the_settings_of_the_parser_and_of_functions_turn_no_cure_off(fresh_runner, remedy):
    _, plugin_run = fresh_runner.compare(CURES[remedy], UNUSUAL_SETTINGS, collected)
    assert plugin_run.remedies == [remedy]


def test_reserved_keywords_turn_no_cure_off(fresh_runner):
    """The query is parsed before the setting applies, as `user` is a reserved keyword."""
    frame = fresh_runner.spark.sql(NUMBERED)
    strict = ANSI | {"spark.sql.ansi.enforceReservedKeywords": "true"}
    _, plugin_run = fresh_runner.compare(lambda: frame.toDF(*frame.columns), strict, collected)
    assert plugin_run.remedies == ["window"]


@each_cure
def test_functions_that_are_named_like_built_ins_take_no_part_in_a_cure(fresh_runner, remedy):
    """On Spark 3.5 a UDF replaces the built-in function of its name, so the query is resolved before the UDFs exist."""
    frame = fresh_runner.spark.sql(CURES[remedy])
    for name in ["array", "coalesce", "count", "explode", "hash", "pmod", "sequence", "sum", "xxhash64"]:
        fresh_runner.spark.udf.register(name, lambda *_: "the user's own", "string")
    _, plugin_run = fresh_runner.compare(lambda: frame.toDF(*frame.columns), NO_BROADCAST, collected)
    assert plugin_run.remedies == [remedy]


@each_cure
def test_a_rule_that_limits_every_result_does_not_cut_a_cure_short(fresh_runner, remedy):
    with spark_conf(fresh_runner.spark, {"users.fault": "limit"}):
        assert len(fresh_runner.spark.table("events").collect()) == 100
    _, plugin_run = fresh_runner.compare(CURES[remedy], {"users.fault": "limit"}, digest)
    assert plugin_run.remedies == [remedy]


# A job's later code may count on where Spark leaves a key's rows, and on their order.


def test_a_list_from_a_cached_window_keeps_its_order(fresh_runner):
    def lists(df):
        try:
            df.cache().count()
            return collected(df.groupBy("user").agg(F.collect_list("n")))
        finally:
            df.unpersist()

    _, plugin_run = fresh_runner.compare(NUMBERED, action=lists)
    assert f"a cache {IN_ORDER}" in plugin_run.refusal


def test_the_first_row_of_a_checkpointed_window_stays_the_first(fresh_runner):
    _, plugin_run = fresh_runner.compare(
        NUMBERED, action=lambda df: collected(df.localCheckpoint().dropDuplicates(["user"]))
    )
    assert f"a checkpoint {IN_ORDER}" in plugin_run.refusal


def test_code_after_a_sort_sees_all_of_a_key_in_one_task(fresh_runner):
    def tasks_of_guest(df):
        return df.rdd.mapPartitions(lambda rows: [any(row.user == "guest" for row in rows)]).sum()

    _, plugin_run = fresh_runner.compare("SELECT * FROM events ORDER BY user", action=tasks_of_guest)
    assert plugin_run.result == 1 and f"the job's own RDD or iterator, {IN_ORDER}" in plugin_run.refusal


def test_an_export_keeps_one_csv_file_in_each_folder(fresh_runner, tmp_path):
    def exported(df):
        df.repartition("shop").write.mode("overwrite").partitionBy("shop").csv(str(tmp_path))
        return sorted((file.parent.name, sorted(file.read_text().splitlines())) for file in tmp_path.glob("*/part-*"))

    _, plugin_run = fresh_runner.compare(
        "SELECT *, IF(user = 'guest', 'web', string(id % 9)) AS shop FROM events", action=exported
    )
    assert len(plugin_run.result) == 10 and f"a write of csv files {IN_ORDER}" in plugin_run.refusal


@pytest.mark.skipif(LINE == "3.5", reason="Python data sources came with Spark 4")
def test_a_writer_of_the_users_own_gets_all_of_a_key_in_one_task(runner, tmp_path):
    from pyspark.sql.datasource import DataSource, DataSourceWriter, WriterCommitMessage

    class GuestCounter(DataSourceWriter):
        def write(self, rows):
            message = WriterCommitMessage()
            message.has_guests = "guest" in {row.user for row in rows}
            return message

        def commit(self, messages):
            (tmp_path / "tasks").write_text(str(sum(message.has_guests for message in messages)))

    class Guests(DataSource):
        def writer(self, schema, overwrite):
            return GuestCounter()

    def tasks_of_guest(df):
        df.write.format("Guests").mode("append").save()
        return (tmp_path / "tasks").read_text()

    runner.spark.dataSource.register(Guests)
    _, plugin_run = runner.compare(NUMBERED, action=tasks_of_guest)
    assert plugin_run.result == "1" and f"PythonWrite {IN_ORDER}" in plugin_run.refusal


def test_a_write_that_is_known_not_to_care_gets_a_cure(fresh_runner):
    _, plugin_run = fresh_runner.compare(NUMBERED, action=lambda df: df.write.format("noop").mode("append").save())
    assert plugin_run.remedies == ["window"]


def test_a_bucketed_table_keeps_one_file_for_each_bucket(fresh_runner):
    def stored(df):
        df.write.mode("overwrite").bucketBy(8, "user").saveAsTable("harm_buckets")
        table = fresh_runner.spark.table("harm_buckets")
        return len(table.inputFiles()), collected(table)

    _, plugin_run = fresh_runner.compare(NUMBERED, action=stored)
    assert plugin_run.result[0] == 8 and f"a bucketed write {IN_ORDER}" in plugin_run.refusal


# A cure must help, and cost nothing elsewhere.


def test_rows_that_are_only_a_key_are_really_spread(fresh_runner):
    plain, plugin_run = fresh_runner.compare(
        "SELECT user FROM events FULL JOIN users USING (user)", NO_BROADCAST, collected
    )
    assert plugin_run.remedies == ["split"] and plugin_run.largest_task < plain.largest_task / 2


def test_idle_cores_do_not_make_an_even_shuffle_skewed(fresh_runner):
    with cores(fresh_runner.spark, 16):
        plain, plugin_run = fresh_runner.compare(
            summed_by_key("SELECT id, id % 2000 AS k FROM range(0, 12000, 1, 2)"), action=collected
        )
    assert plugin_run.work == plain.work and not plugin_run.lines


def test_a_cure_below_a_broadcast_still_prunes_the_other_sides_partitions(fresh_runner):
    fresh_runner.spark.sql("SELECT id, int(id % 20) AS day FROM range(0, 2000, 1, 1)").write.saveAsTable(
        "harm_facts", partitionBy="day"
    )
    fresh_runner.spark.table("events").write.saveAsTable("harm_events")
    query = """SELECT /*+ BROADCAST(days) */ facts.* FROM harm_facts facts
               JOIN (SELECT int(n) AS n
                     FROM (SELECT sum(1) OVER (PARTITION BY user ORDER BY ts, id) AS n
                           FROM harm_events WHERE amount > 0)
                     WHERE n = 15) days ON facts.day = days.n"""

    def rows_read(run):
        return sum(task["Task Metrics"]["Input Metrics"]["Records Read"] for task in run.tasks)

    plain, plugin_run = fresh_runner.compare(query, action=collected)
    assert plugin_run.remedies == ["window"]
    assert rows_read(plugin_run) == rows_read(plain) == ROWS + 100


# Keys stay out of the logs, as more people can read a log than the table.


def test_an_address_reaches_no_log(fresh_runner):
    addresses = "SELECT id, concat(IF(user = 'guest', 'ann', user), '@example.org') AS address FROM events"
    fresh_runner.spark.sql(addresses).write.saveAsTable("harm_mails")
    _, plugin_run = fresh_runner.compare(
        "SELECT id, rank() OVER (PARTITION BY address ORDER BY id) FROM harm_mails", action=collected
    )
    assert plugin_run.remedies == ["window"]
    assert "example.org" not in plugin_run.lines[0] and not any(b"example.org" in event for event in plugin_run.events)
