"""Each of `diagnose`'s notes appears for a real log with the waste that it names, and not for a like log without."""

import json
import re

import pytest

from inputs import diagnosis, line, recorded
from support import ROOT, logged_events, spark_conf

# For each kind of note: a recorded run that gets it, and some of its words. `healthy_global_aggregate` gets none.
RECORDED = {
    "spill": ("window_hot_key", "was spilled to disk"),
    "group_by_key": ("rdd_group_by_key", "reduceByKey"),
    "small_side": ("cities_join", "its right side holds only 11.7 KiB"),
    "low_skew_factor": ("healthy_wasteful", "at 1.5,"),
    "random_key": ("healthy_wasteful", "the key is random"),
    "repeated_shuffle": ("healthy_wasteful", "already shuffled by this key"),
}

WIDE = "SELECT /*+ REPARTITION(4, id) */ id, repeat(string(id), {}) AS text FROM range(1000, 3000)"
SHUFFLED_THEN_FILTERED = "SELECT * FROM (SELECT /*+ REPARTITION(4, id) */ id FROM range(120000)) WHERE rand(1) < {}"
HINTED = "SELECT /*+ {} */ id % 3, count(*) FROM range(100) AS numbers GROUP BY 1"
# For each kind of note: a query with the waste, a query without it, and some of the note's words.
RUN = {
    "wide_rows": (WIDE.format(2000), WIDE.format(20), "rows of 7.8 KiB"),
    "late_filter": (SHUFFLED_THEN_FILTERED.format(0.1), SHUFFLED_THEN_FILTERED.format(0.9), "of 120,000 rows"),
    "skew_hint": (HINTED.format("SKEW('numbers')"), HINTED.format("COALESCE(1)"), "ignores this hint"),
}
BROADCAST = "SELECT /*+ BROADCAST(b) */ * FROM range(100) a JOIN range(10) b USING (id)"


def notes(log):
    return [(note["kind"], note["message"]) for note in diagnosis(log)["applications"][0]["notes"]]


def messages(log, kind):
    return [message for note_kind, message in notes(log) if note_kind == kind]


@pytest.fixture
def log_of(spark, tmp_path):
    def run(query, edit=lambda event: event):
        # The job is described by its query's text, as the SQL shell and the Thrift server do.
        spark.sparkContext.setJobDescription(query)
        try:
            with spark_conf(spark, {"spark.sql.adaptive.coalescePartitions.parallelismFirst": "false"}):
                write = spark.sql(query).write.format("noop").mode("overwrite")
                opening, events = logged_events(spark, write.save)
        finally:
            spark.sparkContext.setJobDescription(None)
        (tmp_path / "log").write_text("".join(line(edit(json.loads(event))) for event in opening + events))
        return tmp_path / "log"

    return run


@pytest.mark.parametrize("kind", RECORDED)
def test_a_note_of_a_recorded_run(kind):
    case, words = RECORDED[kind]
    assert any(words in message for message in messages(recorded(case), kind))
    assert not messages(recorded("healthy_global_aggregate"), kind)


@pytest.mark.parametrize("kind", RUN)
def test_a_note_of_a_query(log_of, kind):
    wasteful, thrifty, words = RUN[kind]
    (message,) = messages(log_of(wasteful), kind)
    assert words in message
    assert not messages(log_of(thrifty), kind)


def test_a_large_broadcast(log_of):
    def inflated(event):
        """Sets the driver's metrics in an event to 5 GiB, as a test cannot afford to broadcast that much."""
        if event["Event"].endswith("SparkListenerDriverAccumUpdates"):
            event["accumUpdates"] = [[metric, 5 << 30] for metric, _ in event["accumUpdates"]]
        return event

    (message,) = messages(log_of(BROADCAST, inflated), "large_broadcast")
    assert "over half of Spark's limits" in message
    assert not messages(log_of(BROADCAST), "large_broadcast")


def test_every_note_is_tested_and_documented():
    source = (ROOT / "crates" / "unskew-diagnose" / "src" / "notes.rs").read_text()
    kinds = set(re.findall(r'self\.note\(\s*"(\w+)"', source))
    section = (ROOT / "docs" / "diagnose.md").read_text("utf-8").partition("## Notes")[2].partition("\n## ")[0]
    assert kinds == {*RECORDED, *RUN, "large_broadcast"} == set(re.findall(r"^\| `(\w+)`", section, re.M)) - {"kind"}
