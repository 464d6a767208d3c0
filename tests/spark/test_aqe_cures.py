"""The settings that `diagnose` prints make real Spark split the join that it had left whole."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import separate_spark as jobs
from quick_run import only_in_full_run
from support import unskew

pytestmark = pytest.mark.quick_run("4.3")

# Without this setting, AQE coalesces the small join into one task, which has no peers to be judged against.
SMALL_TASKS = {"spark.sql.adaptive.coalescePartitions.minPartitionSize": "16k"}
SCALED = SMALL_TASKS | {
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "256k",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "256k",
}

JOINED = """
    (SELECT IF(id % 10 < 9, 7, id DIV 10) AS k, xxhash64(id) AS a FROM range(0, 200000, 1, 8))
    JOIN (SELECT id AS k, xxhash64(id) AS b FROM range(0, 20000, 1, 2)) USING (k)
"""
# Sleeping a millisecond on every fiftieth row makes the hot task take over 3.5 s on any machine.
WORK = "IF(pmod(a, 50) = 0, reflect('java.lang.Thread', 'sleep', 1L), '')"
JOIN = f"SELECT k, a, b, {WORK} AS work FROM {JOINED}"
JOIN_THEN_GROUP = f"SELECT k, max(b), sum(length(work)) FROM ({JOIN}) GROUP BY k"

CASES = {
    # This case has Spark's default skew thresholds, so switching AQE on is not enough.
    "disabled": (JOIN, {"spark.sql.adaptive.enabled": "false"}),
    "below_threshold": (JOIN, SMALL_TASKS),
    "extra_shuffle": (JOIN_THEN_GROUP, SCALED),
    "size_averaging": (JOIN, SCALED | {"spark.sql.shuffle.partitions": "2001"}),
}


@pytest.fixture(scope="module")
def in_separate_jvm(tmp_path_factory):
    """A way to call a function in another process.

    Changing `spark.shuffle.*` needs a new SparkContext, and the session that other tests share must survive.
    """
    arguments = (tmp_path_factory.mktemp("warehouse"), f"SELECT max(a ^ b) FROM {JOINED}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), jobs.start_jvm, arguments) as pool:
        yield lambda function, *args: pool.submit(function, *args).result(timeout=300)


@pytest.mark.parametrize("reason", CASES)
def test_the_printed_settings_make_aqe_split(in_separate_jvm, tmp_path, reason):
    query, settings = CASES[reason]
    in_separate_jvm(jobs.write_log, query, settings, tmp_path)
    (log,) = tmp_path.glob("[!.]*")

    (application,) = json.loads(unskew("diagnose", log, "--no-keys", "--format", "json").stdout)["applications"]
    finding = application["findings"][0]
    assert (finding["cause"], finding["operator"], finding["aqe"]) == ("key_skew", "join", reason)
    remedy = next(remedy for remedy in finding["remedies"] if remedy["name"] == "aqe_settings")
    assert not remedy["conf"].items() & settings.items(), "it suggests a setting that was already on"

    assert "skew=true" in in_separate_jvm(jobs.final_plan, query, settings | remedy["conf"])


def test_a_window_in_the_joins_task_shares_its_cure(in_separate_jvm, tmp_path):
    query = f"SELECT *, rank() OVER (PARTITION BY k ORDER BY a) AS n FROM ({JOIN})"
    in_separate_jvm(jobs.write_log, query, SCALED, tmp_path)
    (application,) = json.loads(unskew("diagnose", tmp_path, "--no-keys", "--format", "json").stdout)["applications"]
    remedy, plugin = application["findings"][0]["remedies"]
    assert plugin["name"] == "plugin"
    assert (remedy["name"], remedy["conf"]) == ("window", {})
    # The job computes a column between the join and the window, so each gets its own line of Python.
    assert remedy["python"].splitlines() == [
        'unskew.join(left, right.hint("broadcast"), on="k", how="inner", remedy="broadcast")',
        'unskew.window(df, partition_by="k", order_by="a", n="rank()", remedy="window")',
    ]


def write_events_and_users(folder, files):
    """Writes `events`, nine in ten of which are of user 7, and `users`.

    The users without events have long texts, which make that side too large to broadcast.
    """
    events, users, ids = folder / "events", folder / "users", range(-20_000, 20_000)
    for table in (events, users):
        table.mkdir()
    for file in range(files):
        rows = range(200_000 * file // files, 200_000 * (file + 1) // files)
        columns = {"k": [7 if at % 10 else at // 10 for at in rows], "a": [at * 7919 % 200_003 for at in rows]}
        pq.write_table(pa.table(columns), events / f"{file}.parquet")
    pq.write_table(pa.table({"k": ids, "bio": ["x" * 6_000 * (at < 0) for at in ids]}), users / "0.parquet")
    return events, users


@pytest.mark.parametrize(("files", "is_left_to_aqe"), [(16, True), only_in_full_run(1, False)])
def test_a_join_is_left_to_aqe_if_only_its_window_held_it(in_separate_jvm, tmp_path, files, is_left_to_aqe):
    """AQE splits a partition only between map tasks, so events that lie in one file still need a salt."""
    events, users = tables = write_events_and_users(tmp_path, files)
    before, after = tmp_path / "before", tmp_path / "after"
    for log in (before, after):
        log.mkdir()
    settings = SCALED | {"spark.sql.files.minPartitionNum": "16"}
    joined = f"parquet.`{events}` JOIN parquet.`{users}` USING (k)"
    windowed = f"SELECT *, rank() OVER (PARTITION BY k ORDER BY a) AS n FROM {joined}"
    in_separate_jvm(jobs.write_log, f"SELECT *, {WORK} AS work FROM ({windowed})", settings, before)

    def application(log, *flags):
        return json.loads(unskew("diagnose", log, *flags, "--format", "json").stdout)["applications"][0]

    for flags in (["--no-keys"], []):
        remedy, _plugin = application(before, *flags)["findings"][0]["remedies"]
        assert ("leave the join for AQE to split" in remedy["description"]) == is_left_to_aqe, remedy
        assert ('remedy="salt"' in remedy["python"]) != is_left_to_aqe, remedy
    assert remedy["code"].count("/* unskew:") == (1 if is_left_to_aqe else 2)

    in_separate_jvm(jobs.write_log_of_python, remedy["python"], tables, settings, after)
    stages = application(after, "--no-keys")["stages"]
    assert max(stage["summary"]["shuffle_read_records"]["max"] for stage in stages) < 90_000


@pytest.mark.parametrize(("where", "frame"), [("true", "events"), ("a % 100 <> 1", "prepared_events")])
def test_a_window_that_only_spark_can_sample_keeps_its_line(in_separate_jvm, tmp_path, where, frame):
    rows, log, table = range(200_000), tmp_path / "log", tmp_path / "events"
    for folder in (log, table):
        folder.mkdir()
    columns = {"k": [7 if at % 11 else at for at in rows], "a": rows, "seen": pa.array(rows, pa.timestamp("ms", "UTC"))}
    pq.write_table(pa.table(columns), table / "part.parquet")
    counted = "count(*) OVER (PARTITION BY k ORDER BY CAST(seen AS BIGINT))"
    windowed = f"SELECT k, a, {counted} AS n FROM parquet.`{table}` WHERE {where}"
    in_separate_jvm(jobs.write_log, f"SELECT *, {WORK} AS work FROM ({windowed})", SCALED, log)
    (application,) = json.loads(unskew("diagnose", log, "--format", "json").stdout)["applications"]
    assert application["findings"][0]["remedies"][0]["python"].startswith(f"unskew.window({frame}, ")
