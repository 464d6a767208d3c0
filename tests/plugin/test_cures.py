"""Each cure keeps the rows, names the key, and shrinks the largest task, with AQE on."""

import pyarrow.parquet as pq
import pytest

import with_plugin
from cured import CASES
from skewed import FULL, NUMBERED, ROWS
from support import digest

pytestmark = pytest.mark.quick_run("either")


@pytest.mark.parametrize("name", CASES)
def test_cures(runs_of, name):
    case = CASES[name]
    plain, plugin_run = runs_of(name)
    assert plugin_run.remedies == [case.remedies]
    (report,) = plugin_run.reports
    assert [key["values"] for key in report["keys"][:1]] == ([case.key] if case.key else [])
    assert plugin_run.largest_task < plain.largest_task / 2.5


def test_sessions_share_their_shuffles(runs_of):
    _, plugin_run = runs_of("sessions")
    assert plugin_run.work[2] < 2.6 * ROWS


@pytest.mark.parametrize("compared", ["id", "amount % 3"], ids=["that all differ", "that are mostly alike"])
def test_the_partners_that_all_pieces_match_make_no_new_straggler(runner, compared):
    rows = f"(SELECT user, id, {compared} AS n FROM events WHERE id % 20 = 0)"
    query = f"SELECT * FROM {rows} a FULL JOIN {rows} b ON a.user = b.user AND a.n < b.n"
    _, plugin_run = runner.compare(query)
    assert plugin_run.remedies == ["split"]
    read = max(task["Task Metrics"]["Shuffle Read Metrics"]["Total Records Read"] for task in plugin_run.tasks)
    assert read < 3 * ROWS / 20


def test_a_key_from_one_map_task_is_dealt_out(runner):
    query = "SELECT * FROM (SELECT /*+ COALESCE(1) */ * FROM events) JOIN users USING (user)"
    _, plugin_run = runner.compare(query)
    (report,) = plugin_run.reports
    assert (report["aqe"], report["outcome"]) == ("single_mapper", "cured")
    joining = [task for task in plugin_run.tasks if task["Stage ID"] == plugin_run.tasks[-2]["Stage ID"]]
    assert max(task["Task Metrics"]["Shuffle Read Metrics"]["Total Records Read"] for task in joining) < ROWS / 8


@pytest.mark.parametrize("calls", ["median(n)", "sort_array(collect_set(n)), percentile(n, array(.1, .9)), sum(ts)"])
def test_an_aggregate_that_ships_its_values(runner, calls):
    # In the groups with `k` of 50 or more, `n` is always NULL.
    rows = """SELECT IF(id > 900, 0, id % 97) AS k, id AS ts, IF(k < 50, hash(id % 1999), NULL) AS n
              FROM range(0, 40000, 1, 12)"""
    _, plugin_run = runner.compare(f"SELECT k, {calls} FROM ({rows}) GROUP BY k")
    (report,) = plugin_run.reports
    assert (report["outcome"], report["remedies"], report["share_of"]) == ("cured", ["aggregate"], "bytes")
    assert report["keys"][0]["values"] == ["0"]


def test_an_aggregate_of_all_rows_with_a_call_that_ships_its_values_and_one_that_does_not(runner):
    query = "SELECT max(id), size(collect_set(hash(id % 1999))) FROM range(0, 40000, 1, 12)"
    _, plugin_run = runner.compare(query, action=lambda df: df.collect())
    assert plugin_run.remedies == ["aggregate"]


def test_a_distinct_call_beside_one_that_ships_its_values(runner):
    rows = "SELECT IF(id > 900, 0, id % 97) AS k, id AS ts, hash(id % 1999) AS n FROM range(0, 80000, 1, 12)"
    _, plugin_run = runner.compare(f"SELECT k, count(DISTINCT ts), size(collect_set(n)) FROM ({rows}) GROUP BY k")
    assert plugin_run.remedies == ["aggregate"]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT id, sum(amount) OVER (PARTITION BY double(account) ORDER BY ts, id) FROM events",
        "SELECT id, lag(amount) OVER (PARTITION BY float(account), user ORDER BY ts, id) FROM events",
        "SELECT rank() OVER (PARTITION BY user, amount % 50 ORDER BY id) FROM events JOIN users USING (user)",
        f"SELECT * FROM ({NUMBERED}) WHERE n <= 2000",
    ],
    ids=["a key of doubles", "a key of floats", "a wider key after a join", "the top rows, of not many more"],
)
def test_a_cured_window_leaves_no_large_task(runner, query):
    plain, plugin_run = runner.compare(query)
    assert plugin_run.remedies and plugin_run.largest_task < plain.largest_task / 2.5


def test_a_sort_that_spark_has_dropped_after_a_window_still_orders_each_file(runner, tmp_path):
    def rows_of_sorted_files(df):
        df.write.mode("overwrite").parquet(str(tmp_path))
        files = [pq.read_table(file).select(["user", "ts", "id"]).to_pylist() for file in tmp_path.glob("part-*")]
        return sum(len(rows) for rows in files if rows == sorted(rows, key=lambda row: tuple(row.values())))

    _, plugin_run = runner.compare(f"{NUMBERED} SORT BY user, ts, id", action=rows_of_sorted_files)
    assert plugin_run.remedies == ["window"] and plugin_run.result == ROWS


def test_a_sort_keeps_its_order(runner):
    def in_order(df):
        rows = df.collect()
        return [row.user for row in rows], sorted(row.id for row in rows)

    plain, plugin_run = runner.compare("SELECT * FROM events ORDER BY user DESC", action=in_order)
    assert plugin_run.remedies == ["break_ties"]
    assert plugin_run.largest_task < plain.largest_task / 2.5


@pytest.mark.parametrize(
    "calls",
    [
        "row_number() OVER w AS a",
        "lag(id) OVER w AS a, max(id) OVER (ORDER BY ts DESC, id ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) b",
        "rank() OVER w AS a, sum(amount) OVER () AS b",
    ],
    ids=["totals", "replicas", "two windows"],
)
def test_a_window_over_all_rows_leaves_them_sorted(runner, calls):
    query = f"SELECT id, ts, {calls} FROM events WHERE id < 6000 WINDOW w AS (ORDER BY ts DESC, id)"
    _, plugin_run = runner.compare(query, action=lambda df: df.collect())
    assert with_plugin.cures(plugin_run.lines)


@pytest.mark.parametrize("map_tasks", [8, 1])
def test_a_repartition_before_a_partitioned_write(runner, tmp_path, map_tasks):
    def written(df):
        df.write.mode("overwrite").partitionBy("shop").parquet(str(tmp_path))
        return digest(runner.spark.read.parquet(str(tmp_path)))

    rows = runner.spark.sql("SELECT *, IF(account = 42, 0, id % 20) AS shop FROM events").coalesce(map_tasks)
    _, plugin_run = runner.compare(lambda: rows.repartition("shop"), action=written)
    assert plugin_run.remedies == ["rebalance"]
    files = {folder.name: len(list(folder.glob("*.parquet"))) for folder in tmp_path.glob("shop=*")}
    assert files["shop=0"] >= 4 and sorted(files.values())[len(files) // 2] == 1


def test_a_cure_that_is_read_twice_is_run_once(runner):
    counts = f"SELECT ts % 9 AS k, count(segment) AS n FROM ({FULL}) GROUP BY 1"
    _, plugin_run = runner.compare(f"{counts} UNION ALL {counts}")
    assert len(with_plugin.cures(plugin_run.lines)) == 1


def test_a_join_is_cured_inside_a_subquery(runner):
    _, plugin_run = runner.compare(
        f"SELECT * FROM users WHERE account < (SELECT count(ts + segment) % 100 FROM ({FULL}))"
    )
    assert len(with_plugin.cures(plugin_run.lines)) == 1


def test_a_join_is_cured_inside_a_cache(runner):
    def through_a_cache(df):
        try:
            return digest(df.cache()), digest(df.groupBy("user").count())
        finally:
            df.unpersist()

    _, plugin_run = runner.compare(FULL, action=through_a_cache)
    assert plugin_run.remedies == ["split"]
