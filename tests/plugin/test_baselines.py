"""`diagnose` agrees with the plug-in: it sees each cure and all that it cost, and knows which writes get a cure."""

import json
from collections import Counter

import pytest

import with_plugin
from cured import CASES
from skewed import MEDIANS
from support import most_rows, unskew

pytestmark = [pytest.mark.needs_command, pytest.mark.quick_run("either")]

RANKED = "SELECT id, rank() OVER (PARTITION BY {} ORDER BY ts, id) AS place FROM events"
MORE_QUERIES = {
    "medians": MEDIANS,
    "two cures in one stage": f"{RANKED.format('user')} UNION ALL {RANKED.format('device')}",
}


def slowed(line):
    """Edits a log's line so that a task that read a shuffle takes 1 ms for each row, or for each 16 bytes if longer."""
    if not line.startswith(b'{"Event":"SparkListenerTaskEnd"'):
        return line
    event = json.loads(line)
    read = event["Task Metrics"]["Shuffle Read Metrics"]
    work = max(most_rows(event), read["Local Bytes Read"] // 16) if read["Total Records Read"] else 0
    event["Task Metrics"]["Executor Run Time"] = work
    return json.dumps(event).encode() + b"\n"


def written(run, path):
    path.write_bytes(b"".join(run.opening + [slowed(line) for line in run.events]))
    return path


def cpu_ms_by_stage(run):
    total = Counter()
    for task in run.tasks:
        total[task["Stage ID"]] += task["Task Metrics"]["Executor CPU Time"] // 1_000_000
    return total


@pytest.mark.parametrize("name", [*CASES, *MORE_QUERIES])
def test_a_cure_is_seen_with_all_its_stages(runner, runs_of, tmp_path, name):
    plain, plugin_run = runs_of(name) if name in CASES else runner.compare(MORE_QUERIES[name])
    logs = written(plain, tmp_path / "plain"), written(plugin_run, tmp_path / "cured")
    done = unskew("diagnose", logs[1], "--baseline", logs[0], "--no-keys", "--format=json")
    (change,) = json.loads(done.stdout)["comparison"]["changes"]
    assert change["status"] in ("fixed", "better"), change

    others = []
    for run, cost in [(plain, change["before"]), (plugin_run, change["after"])]:
        by_stage = cpu_ms_by_stage(run)
        assert cost["cpu_ms"] == sum(by_stage[stage] for stage in cost["stage_ids"])
        others.append(len(by_stage) - len(cost["stage_ids"]))
    assert others[0] == others[1], "every stage that the cure added is the operator's"


def repartitioned(rows):
    return rows.repartition("shop")


def ranked(rows):
    return rows.selectExpr("*", "rank() OVER (PARTITION BY shop ORDER BY id) AS place")


# The skewed step, the write after it, and whether the plug-in cures that step.
WRITES = {
    "a folder for each key": (repartitioned, lambda writer: writer.partitionBy("shop"), True),
    "folders of ORC": (repartitioned, lambda writer: writer.format("orc").partitionBy("parity", "shop"), True),
    "folders by another column": (repartitioned, lambda writer: writer.partitionBy("parity"), False),
    "folders of CSV": (repartitioned, lambda writer: writer.format("csv").partitionBy("shop"), False),
    "buckets": (repartitioned, lambda writer: writer.partitionBy("shop").bucketBy(2, "id"), False),
    "no folders": (repartitioned, lambda writer: writer, False),
    "a window into Parquet": (ranked, lambda writer: writer, True),
    "a window into JSON": (ranked, lambda writer: writer.format("json"), False),
}


@pytest.mark.parametrize("name", WRITES)
def test_diagnose_advises_the_plug_in_before_just_the_writes_that_it_cures(runner, tmp_path, name):
    step, configure, is_cured = WRITES[name]

    def write(df):
        try:
            configure(df.write).saveAsTable("written")
        finally:
            runner.spark.sql("DROP TABLE IF EXISTS written")

    rows = runner.spark.sql("SELECT id, id % 2 AS parity, IF(account = 42, 0, id % 20) AS shop FROM events")
    plain, plugin_run = runner.compare(lambda: step(rows), action=write)
    assert bool(with_plugin.cures(plugin_run.lines)) == is_cured, plugin_run.lines

    log = written(plain, tmp_path / "plain")
    log.write_bytes(log.read_bytes().replace(b"unskew.spark.UnskewPlugin", b""))
    (application,) = json.loads(unskew("diagnose", log, "--no-keys", "--format=json").stdout)["applications"]
    (finding,) = application["findings"]
    assert ("plugin" in [advice["name"] for advice in finding["remedies"]]) == is_cured
