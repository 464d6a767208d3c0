"""What `diagnose` says of the real logs in tests/data/jobs, on each of which it could easily say something false."""

import functools
import json
import re

import pyarrow as pa
import pytest

from inputs import line
from quick_run import choose, only_in_full_run
from support import ROOT, unskew

JOBS = ROOT / "tests" / "data" / "jobs"
MAPPED = f"--map-path=file:/warehouse={JOBS / 'warehouse'}"


def diagnosis(*arguments):
    return json.loads(unskew("diagnose", *arguments, "--format=json").stdout)


# Counting a job's keys takes seconds, and several tests read the same report.
recorded_diagnosis = functools.cache(diagnosis)


def findings(name):
    return recorded_diagnosis(JOBS / f"{name}.zstd", MAPPED)["applications"][0]["findings"]


def worst(name):
    return max(findings(name), key=lambda finding: finding["slowest_task_ms"])


def text(name, *flags):
    return unskew("diagnose", JOBS / f"{name}.zstd", MAPPED, *flags).stdout


def advice(finding):
    return [remedy["name"] for remedy in finding["remedies"]]


def edited(name, path, change):
    """Writes a copy of a job's log. `change` edits each event in place, or returns False to leave the event out."""
    lines = pa.input_stream(JOBS / f"{name}.zstd", compression="zstd").read().decode().splitlines()
    events = [json.loads(event_json) for event_json in lines]
    path.write_text("".join(line(event) for event in events if change(event) is not False), encoding="utf-8")
    return path


def test_a_range_join_on_a_busy_host_tests_too_many_pairs():
    finding = worst("range_join_busy_host")
    assert finding["cause"] == "join_explosion" and "every pair" in finding["explanation"]
    assert "speculation" not in advice(finding) and finding["remedies"][0]["python"]


@pytest.mark.parametrize(
    ("cpu_ms", "cause"), [(1_300, "join_explosion"), (60, "slow_task")], ids=["a little CPU", "as its peers"]
)
def test_the_cpu_time_tells_a_busy_host_from_a_wait(tmp_path, cpu_ms, cause):
    def shorten(event):
        metrics = event.get("Task Metrics", {})
        if metrics.get("Executor Run Time", 0) > 60_000:
            metrics |= {"Executor Run Time": 14_000, "Executor CPU Time": cpu_ms * 1_000_000}

    report = diagnosis(edited("range_join_busy_host", tmp_path / "log", shorten), "--no-keys")
    assert [finding["cause"] for finding in report["applications"][0]["findings"]] == [cause]


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("merged_then_explode", "spark.sql.adaptive.coalescePartitions.minPartitionSize"),
        ("merged_then_join", "spark.sql.adaptive.coalescePartitions.enabled"),
        ("iceberg_merge_one_task", "spark.sql.iceberg.advisory-partition-size"),
    ],
)
def test_a_shuffle_that_aqe_merged_has_too_few_tasks(name, setting):
    finding = worst(name)
    assert finding["cause"] == "few_tasks" and list(finding["remedies"][0]["conf"]) == [setting]


def test_an_early_spark_is_told_of_a_setting_that_it_has(tmp_path):
    def age(event):
        if "Spark Version" in event:
            event["Spark Version"] = "3.1.3"

    (finding,) = diagnosis(edited("merged_then_explode", tmp_path / "log", age))["applications"][0]["findings"]
    assert finding["remedies"][0]["conf"] == {"spark.sql.adaptive.coalescePartitions.enabled": "false"}


def test_a_partitioned_iceberg_write_gets_icebergs_own_size():
    (remedy,) = worst("iceberg_partitioned_write")["remedies"]
    assert list(remedy["conf"]) == ["spark.sql.iceberg.advisory-partition-size"] and not remedy["python"]


def test_what_the_plan_shows_unsplit_is_never_called_split(tmp_path):
    def expect_a_split(event):
        if "report" in event:
            event["report"] |= {"aqe": "handled", "aqe_reason": "AQE cuts the large partitions of a REBALANCE"}

    for log in [
        JOBS / "iceberg_merge_one_task.zstd",
        edited("iceberg_merge_one_task", tmp_path / "log", expect_a_split),
    ]:
        assert "handled" not in [finding["aqe"] for finding in diagnosis(log)["applications"][0]["findings"]]


@pytest.mark.parametrize("name", ["iceberg_3_5_branch", "iceberg_4_1_filters", "iceberg_4_1_versions"])
def test_an_iceberg_key_query_has_the_filters_and_the_branch(name):
    query = min(findings(name), key=lambda finding: finding["stage_id"])["key_query"]
    assert "FROM lake.fleet.rides.branch_audit " in query and "region_id IN (0, 2, 4)" in query


def test_code_for_a_table_with_versions_asks_which():
    assert all("the version of a table" in finding["operator_query"] for finding in findings("iceberg_4_1_versions"))


@pytest.mark.parametrize("name", ["except_all_hot_value", "intersect_all_hot_value"])
def test_a_set_operation_is_slow_for_its_repeated_row(name):
    finding = worst(name)
    assert finding["hot_keys"][0]["values"] == ["7"] and advice(finding) == ["repartition"]
    assert "a repeated row" in text(name) and "array" not in text(name)


@pytest.mark.parametrize(("name", "last"), [("graph_hub", "drop_placeholder"), ("find_duplicates", "deduplicate")])
def test_advice_that_changes_results_comes_last(name, last):
    assert advice(worst(name))[-1] == last and worst(name)["remedies"][0]["python"]


@pytest.mark.parametrize("name", ["stream_plain", "stream_with_plugin", "comet_plain", "comet_with_plugin"])
def test_the_plugin_is_not_advised_where_it_declines(name):
    assert "plug-in" not in text(name) and worst(name)["remedies"][0]["python"]


def test_a_librarys_join_gets_a_setting_and_the_plugin():
    remedies = worst("graphframes_motif")["remedies"]
    assert [remedy["name"] for remedy in remedies[:2]] == ["aqe_settings", "plugin"]
    assert not any(remedy["python"] or remedy["code"] for remedy in remedies)


def test_where_neither_can_help_it_says_so():
    """One side of the join is a cache that is partitioned by the key, which neither AQE nor the plug-in can split."""
    offered = {tuple(advice(finding)) for finding in findings("graphframes_hub")}
    assert offered == {("library_options",), ("library_options", "drop_placeholder")}


def test_two_dbt_models_with_the_same_window_are_both_named():
    models = {finding["origin"]["dbt_model"]: finding["repeats"] for finding in findings("dbt_two_models")}
    assert models == {"trip_receipts": None, "trip_scores": None}
    report = text("dbt_two_models")
    assert all(f"Window on driver_id in {model}" in report for model in models)
    assert "In Python" not in report and "setJobDescription" not in report


def test_three_cured_dbt_models_are_three_changes():
    baseline = ["--baseline", JOBS / "dbt_three_plain.zstd"]
    changes = diagnosis(JOBS / "dbt_three_cured.zstd", *baseline)["comparison"]["changes"]
    assert {change["dbt_model"] for change in changes} == {"trip_receipts", "trip_scores", "driver_trips"}
    assert {change["status"] for change in changes} <= {"fixed", "better"}
    report = text("dbt_three_cured", *baseline)
    assert re.search(r"Against the baseline: .*; the whole run took \d+% longer and used \d+% more CPU", report)
    assert "stages 15, 16, 17" in report and "already shuffled" not in report


def test_a_run_that_ran_out_of_memory_names_the_task_and_a_next_step():
    finding = worst("out_of_memory_evenly")
    assert (finding["cause"], advice(finding)) == ("out_of_memory", ["more_memory", "more_partitions"])
    assert f"Task {finding['task']['id']} failed" in finding["explanation"]
    assert worst("out_of_memory")["cause"] == "key_skew"


def test_so_does_a_log_that_stops_as_the_memory_ran_out(tmp_path):
    has_died = False

    def cut(event):
        nonlocal has_died
        has_died |= event.get("Task End Reason", {}).get("Reason", "Success") != "Success"
        return not has_died

    report = unskew("diagnose", edited("out_of_memory_evenly", tmp_path / "log", cut)).stdout
    assert re.search(r"Task \d+ of stage 3 was still running .* in the log of executor 0", report)


def test_the_fleets_table_gives_each_cause(tmp_path):
    def rename(name):
        return lambda event: event.update({"App Name": name}) if "App Name" in event else None

    logs = [edited(name, tmp_path / name, rename(name)) for name in ["merged_then_join", "except_all_hot_value"]]
    table = unskew("diagnose", *logs, "--no-keys").stdout
    assert re.search(r"merged_then_join .* too few tasks", table) and re.search(
        r"except_all\w+ .* a repeated row", table
    )


def every_log():
    data = ROOT / "tests" / "data"
    for truth in sorted(data.glob("*/*/truth.json")):
        log = truth.parent / json.loads(truth.read_text("utf-8"))["log"]
        yield truth.parent.name, log, truth.parent.parent / "warehouse"
    yield from ((log.stem, log, JOBS / "warehouse") for log in sorted(JOBS.glob("*.zstd")))
    yield "demo", ROOT / "examples/cities/eventlog.zstd", ROOT / "examples/cities/warehouse"


def every_diagnosis():
    """Each log with its keys counted, and without. A quick run takes one of the two."""
    ways = {"counted": [], "from the log alone": ["--no-keys"]}
    for name, log, warehouse in every_log():
        for way, keys in ways.items():
            parameter = pytest.param if way == choose(list(ways), name) else only_in_full_run
            yield parameter(log, warehouse, keys, id=f"{way}-{name}")


@pytest.mark.parametrize(("log", "warehouse", "keys"), list(every_diagnosis()))
def test_the_first_fix_keeps_the_results_and_every_price_is_possible(log, warehouse, keys):
    for run in recorded_diagnosis(log, f"--map-path=file:/warehouse={warehouse}", *keys)["applications"]:
        for finding in (finding for finding in run["findings"] if finding["remedies"]):
            remedies = finding["remedies"]
            assert not remedies[0]["changes_results"]
            assert all(
                remedy["changes_results"] == ("changes the job's results" in remedy["description"])
                for remedy in remedies
            )
            prices = [remedy["price"] for remedy in remedies if remedy["price"]]
            assert all(price["total_work_ms"] <= 5 * finding["as_written"]["total_work_ms"] for price in prices)
            saves = [price["saving_ms"] >= price["wall_ms"] // 8 for price in prices]
            assert saves == sorted(saves, reverse=True)


def test_a_broadcast_that_was_too_large_is_named(tmp_path):
    def fail(event):
        if event["Event"].endswith("SQLExecutionEnd"):
            event["errorMessage"] = "Not enough memory to build and broadcast the table to all worker nodes."
        return event.get("Stage ID") != 3

    assert "a broadcast was too large" in unskew("diagnose", edited("merged_then_join", tmp_path / "log", fail)).stdout
