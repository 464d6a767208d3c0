"""What `diagnose` says of recorded logs, and of those logs edited into shapes that other Sparks write."""

import json
import os
import re

import pyarrow as pa
import pytest

from inputs import diagnosis, recorded
from support import CORPUS, ROOT, unskew

RECORDED = ROOT / "tests" / "data" / "recorded"
MAPPED = f"--map-path=file:/warehouse={CORPUS / 'warehouse'}"


def log_of(name):
    folder = next(root / name for root in [CORPUS, RECORDED] if (root / name).exists())
    return folder / json.loads((folder / "truth.json").read_text("utf-8"))["log"]


def text_of(name):
    log = log_of(name)
    parts = sorted(log.glob("events_*")) if log.is_dir() else [log]
    streams = (pa.input_stream(part, compression="zstd" if part.suffix == ".zstd" else None) for part in parts)
    return "".join(stream.read().decode() for stream in streams)


def with_plans(text, change):
    """Returns a log's text with `change` applied to each plan node. It edits the node, or returns a replacement."""

    def walk(node):
        node["children"] = [walk(child) for child in node["children"]]
        return change(node) or node

    events = [json.loads(line) for line in text.splitlines()]
    for event in events:
        if "sparkPlanInfo" in event:
            event["sparkPlanInfo"] = walk(event["sparkPlanInfo"])
    return "".join(json.dumps(event) + "\n" for event in events)


def findings(log, *flags):
    return json.loads(unskew("diagnose", log, "--format=json", *flags).stdout)["applications"][0]["findings"]


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "log").write_text(text, "utf-8")
        return tmp_path / "log"

    return save


def advice(finding):
    return [remedy["name"] for remedy in finding["remedies"]]


ADVICE = {
    "huge_row": ["split_row"],
    "hot_bucket": ["isolate", "salt", "ignore_buckets"],
    "jdbc_ranges": ["jdbc_ranges", "repartition"],
    "quadratic_frame": ["window", "mirror_frame"],
    "range_join_placeholder": ["salt", "narrow_join"],
    "pandas_group": ["split_group"],
    "one_row_group": ["repartition", "split_input"],
    "delta_merge": ["plugin", "narrow_merge"],
    "iceberg_merge": ["plugin", "narrow_merge"],
}


@pytest.mark.parametrize("name", ADVICE)
def test_each_straggler_gets_the_advice_that_fits(name):
    (finding,) = findings(log_of(name), "--no-keys")
    assert advice(finding) == ADVICE[name]
    assert " 0 B" not in finding["explanation"]


def counted(name):
    return findings(log_of(name), f"--map-path=file:/warehouse={RECORDED / 'warehouse'}")


def test_a_value_that_a_cast_made_is_a_wrong_result():
    (finding,) = counted("ids_merged_by_cast")
    assert re.match(r"A cast made this value: .* such as '\d{19}' .* probably wrong", finding["key_remarks"][0])
    assert next(remedy["name"] for remedy in finding["remedies"] if remedy["changes_results"]) == "check_cast"


def test_a_value_that_may_be_a_placeholder_is_pointed_out():
    assert "'0' may be a real key, or a placeholder" in counted("range_join_placeholder")[0]["key_remarks"][-1]
    assert "placeholder" not in str(counted("pandas_group")[0]["key_remarks"])


ORIGINS = {
    "scala_job": {"call_site": "parquet at Payouts.scala:24", "writes": "file:/warehouse/payouts"},
    "dbt_model": {"dbt_model": "model.fleet.driver_trips", "reads": [["fleet.drivers"], ["fleet.trips"]]},
    "described_loop": {"description": "score the trips", "job_group": "nightly", "writes": "fleet.scores_0"},
    "delta_merge": {"description": None, "reads": [["fleet.drivers"], ["fleet.fares"]], "writes": "fleet.fares"},
    "delta_join": {"call_site": None, "writes": "fleet.receipts"},
    "iceberg_merge": {"writes": "lake.fleet.tolls"},
}


@pytest.mark.parametrize("name", ORIGINS)
def test_where_in_the_code(name):
    origin = findings(log_of(name), "--no-keys")[0]["origin"]
    assert {field: origin[field] for field in ORIGINS[name]} == ORIGINS[name]
    assert (origin["hint"] is None) == bool(origin["call_site"] or origin["description"])


def test_a_loop_is_shown_once_and_listed_in_full():
    found = counted("described_loop")
    total = sum(finding["time_lost_ms"] for finding in found)
    assert [finding["repeats"] for finding in found] == [{"shown_stage_id": 3, "stages": 3, "time_lost_ms": total}] * 3
    assert all(
        finding["hot_keys"] == found[0]["hot_keys"] != [] and finding["remedies"][0]["code"] for finding in found
    )
    page = unskew("diagnose", log_of("described_loop"), "--no-keys").stdout
    assert page.count("a hot key") == 1 and "It happened 3 times" in page


def test_an_iceberg_table_needs_its_files_named():
    assert "--table NAME=PATH" in findings(log_of("iceberg_join"))[0]["key_remarks"][-1]
    for name in ["rides", "fleet.rides", "LAKE.fleet.rides"]:
        (finding,) = findings(log_of("iceberg_join"), f"--table={name}={RECORDED / 'warehouse' / 'rides'}")
        assert finding["confirmation"] == "confirmed" and "FROM lake.fleet.rides" in finding["key_query"]


def test_a_partial_distinct_is_no_obstacle_to_aqe(saved):
    def add(node):
        if node["nodeName"] == "Project" and "sha2" in node["simpleString"]:
            text = "HashAggregate(keys=[site#395], functions=[])"
            return {"nodeName": "HashAggregate", "simpleString": text, "children": [node], "metrics": []}

    assert findings(saved(with_plans(text_of("aqe_single_mapper"), add)), "--no-keys")[0]["aqe"] == "single_mapper"


def as_spark(version, text):
    return re.sub(r'"Spark Version":"[^"]+"', f'"Spark Version":"{version}"', text)


def test_the_plan_tells_whether_aqe_was_on(saved):
    text = as_spark("3.1.2-amzn-0", text_of("aqe_single_mapper")).replace('"spark.sql.adaptive.enabled"', '"other"')
    assert findings(saved(text), "--no-keys")[0]["aqe"] == "single_mapper"
    (without,) = findings(saved(text_of("aqe_single_mapper").replace("AdaptiveSparkPlan", "InputAdapter")), "--no-keys")
    assert without["aqe"] == "disabled" and "aqe_settings" not in advice(without)


@pytest.mark.parametrize(
    ("version", "origin", "aqe"),
    [
        ("3.1.3", "REPARTITION_WITH_NUM", "plan_shape"),
        ("3.1.3", "REPARTITION", "plan_shape"),
        ("3.0.3", "false", "single_mapper"),
    ],
)
def test_older_names_for_a_repartition(saved, version, origin, aqe):
    text = as_spark(version, text_of("aqe_single_mapper")).replace("ENSURE_REQUIREMENTS", origin)
    assert findings(saved(text), "--no-keys")[0]["aqe"] == aqe


def with_filter(condition):
    def change(node):
        if node["nodeName"] == "Filter" and "status#93" in node["simpleString"]:
            node["simpleString"] = f"Filter {condition}"

    return with_plans(text_of("filter_changes_hot_key"), change)


def test_a_list_that_is_cut_short_is_left_out(saved):
    values = ", ".join(f"s{number}" for number in range(25))
    (finding,) = findings(saved(with_filter(f"status#93 INSET {values}, ... 5 more fields")), "--no-keys")
    assert "s24" not in finding["key_query"] and "maxToStringFields" in finding["key_remarks"][0]


def test_what_stops_a_trace_quotes_no_value(saved):
    log = saved(with_filter("(isnotnull(status#93) AND (status#93 = SECRET (EU))"))
    assert "SECRET" not in unskew("diagnose", log, "--no-keys", "--mask-keys").stdout


def test_delta_in_a_path_is_no_format(saved):
    text = text_of("filter_changes_hot_key").replace("file:/warehouse/", "file:/DeltaLake/raw/")
    assert "FROM parquet.`" in findings(saved(text), "--no-keys")[0]["key_query"]


def test_a_pipe_in_a_log_is_not_opened(tmp_path):
    for name in os.listdir(CORPUS / "warehouse"):
        os.mkfifo(tmp_path / name)
    (finding,) = findings(log_of("filter_changes_hot_key"), f"--map-path=file:/warehouse={tmp_path}")
    assert "pipe" in finding["key_remarks"][-1]


def photon(node):
    """Edits a plan node into the form that Photon logs.

    Photon's scans apply their own filters, and its shuffles are three nodes, whose metrics have other names.
    """

    def with_metrics(name, text, children, names):
        metrics = [metric | {"name": names[metric["name"]]} for metric in node["metrics"] if metric["name"] in names]
        return {"nodeName": name, "simpleString": f"{name} {text}", "children": children, "metrics": metrics}

    kind, _, arguments = node["simpleString"].partition(" ")
    if kind == "Exchange":
        written = {"shuffle records written": "number of output rows", "shuffle bytes written": "num bytes written"}
        sink = with_metrics("PhotonShuffleExchangeSink", arguments.split(", ENSURE")[0], node["children"], written)
        stage = with_metrics("PhotonShuffleMapStage", "", [sink], {})
        read = {"records read": "number of output rows", "local bytes read": "local bytes read"}
        return with_metrics("PhotonShuffleExchangeSource", "", [stage], read)
    if kind == "Filter":
        scan = node
        while scan["children"]:
            scan = scan["children"][0]
        scan["metadata"]["RequiredDataFilters"] = f"[{arguments}]"
        return scan | {"nodeName": "Photon" + scan["nodeName"]}
    if kind == "Project":
        return node | {name: "Photon" + node[name] for name in ["nodeName", "simpleString"]}


def test_photon_gives_the_same_finding(saved):
    text = text_of("filter_changes_hot_key")
    (plain,) = findings(saved(text), MAPPED)
    edited = with_plans(text, photon).replace('"shuffle bytes written"', '"num bytes written"')
    (found,) = findings(saved(edited), MAPPED)
    fields = ["cause", "key_columns", "hot_keys", "key_remarks", "aqe"]
    assert [found[field] for field in fields] == [plain[field] for field in fields]


def test_a_hive_scan_is_read_by_its_name(saved):
    def as_hive(node):
        if node["nodeName"].startswith("Scan parquet fleet.rides"):
            columns = re.search(r"\[.*?\]", node["simpleString"])[0].replace(",", ", ")
            relation = "HiveTableRelation [`fleet`.`rides`, LazySimpleSerDe, Data Cols: [], Partition Cols: []]"
            text = f"Scan hive fleet.rides {columns}, {relation}, {node['metadata']['PartitionFilters']}"
            return node | {"nodeName": "Scan hive fleet.rides", "simpleString": text, "metadata": {}}

    log = saved(with_plans(text_of("spark_3_3"), as_hive))
    (finding,) = findings(log, f"--table=rides={RECORDED / 'warehouse' / 'rides'}")
    assert (finding["confirmation"], finding["hot_keys"][0]["rows"]) == ("confirmed", 105_000)


def with_slow_task(number, ms, records):
    """The log `warm_up`, with task `number` of its scan changed to take `ms` and to read `records`.

    In that log, one executor reads eight files of equal size, one after another.
    """
    events = [json.loads(line) for line in text_of("warm_up").splitlines()]
    ends = [event for event in events if event["Event"] == "SparkListenerTaskEnd" and event["Stage ID"] == 1]
    for at, end in enumerate(ends):
        end["Task Metrics"]["Executor Run Time"] = ms if at == number else 200
        end["Task Metrics"]["Input Metrics"]["Records Read"] = records if at == number else 37_500
    return "".join(json.dumps(event) + "\n" for event in events)


@pytest.mark.parametrize(
    ("ms", "records", "first", "later"),
    [
        (25_000, 37_500, [], ["slow_task"]),
        (4_000, 130_000, [], ["input_skew"]),
        (4_000, 900_000, ["input_skew"], ["input_skew"]),
        (90_000, 37_500, ["slow_task"], ["slow_task"]),
    ],
)
def test_warm_up_is_allowed_for_in_a_first_task_only(saved, ms, records, first, later):
    for number, causes in [(0, first), (5, later)]:
        found = findings(saved(with_slow_task(number, ms, records)), "--no-keys")
        assert [finding["cause"] for finding in found] == causes


@pytest.mark.parametrize(
    ("ms", "records", "causes"),
    [
        (1_300, 900_000, ["input_skew"]),
        (1_300, 130_000, []),
        (1_600, 130_000, ["input_skew"]),
        (1_100, 900_000, []),
    ],
)
def test_a_short_straggler_needs_the_data_to_explain_its_time(saved, ms, records, causes):
    found = findings(saved(with_slow_task(5, ms, records)), "--no-keys")
    assert [finding["cause"] for finding in found] == causes


@pytest.mark.parametrize("remainder", [7, 2])
def test_what_aqe_had_left_over_is_no_measure_of_a_task(saved, remainder):
    """The partitions are even, but AQE has coalesced them into one full task and one small task."""
    events = [json.loads(line) for line in text_of("window_in_two_tasks").splitlines()]
    ends = [event for event in events if event["Event"] == "SparkListenerTaskEnd" and event["Stage ID"] == 3]
    for end, size in zip(ends, [remainder, 60], strict=True):
        end["Task Metrics"]["Executor Run Time"] = size * 200
        end["Task Metrics"]["Shuffle Read Metrics"] |= {
            "Local Bytes Read": size << 20,
            "Total Records Read": size * 10_000,
        }
    for event in events:
        event.get("Spark Properties", {})["spark.sql.adaptive.coalescePartitions.parallelismFirst"] = "false"
    assert findings(saved("".join(json.dumps(event) + "\n" for event in events)), "--no-keys") == []


@pytest.mark.parametrize(("case", "side"), [("aqe_full_outer", "left"), ("aqe_left_join_hot_right", "right")])
def test_the_reason_names_the_side_that_has_the_hot_key(case, side):
    (finding, *_) = diagnosis(recorded(case))["applications"][0]["findings"]
    assert f"may not split the {side} side" in finding["aqe_reason"]
