"""`diagnose` on a recorded log with the plug-in's events, and its advice to turn the plug-in on."""

import json

import pyarrow as pa
import pytest

from inputs import applications
from support import CORPUS, ROOT, unskew

VERSION_1 = ROOT / "tests/data/plugin/version-1.zstd"


def by_outcome(log):
    (application,) = applications(log)
    return {
        (finding["plugin"]["outcome"], finding["cause"]): finding
        for finding in application["findings"]
        if finding["plugin"]
    }


def test_a_log_of_the_first_version_opens_whole():
    found = by_outcome(VERSION_1)
    keys = {
        outcome: (finding["key_columns"], finding["hot_keys"][0]["values"], finding["aqe"])
        for outcome, finding in found.items()
    }
    assert keys == {
        ("cured", "key_skew"): (["user"], ["guest"], "join_type"),
        ("left_to_spark", "key_skew"): (["user"], ["guest"], "handled"),
        ("declined", "key_skew"): (["user"], ["key_1"], "not_applicable"),
        ("cured", "join_explosion"): (["team"], ["0"], "not_applicable"),
        ("would_cure", "key_skew"): (["user"], ["guest"], "join_type"),
    }
    assert {finding["confirmation"] for finding in found.values()} == {"sampled"}
    assert found["cured", "key_skew"]["hot_keys"][0]["share"] == pytest.approx(0.7, abs=0.01)
    assert found["declined", "key_skew"]["plugin"]["is_masked"]


def test_a_cure_is_reassurance_and_an_observed_straggler_is_not():
    found = by_outcome(VERSION_1)
    cured, observed = found["cured", "key_skew"], found["would_cure", "key_skew"]
    assert (cured["severity"], cured["time_lost_ms"], cured["remedies"]) == ("low", 0, [])
    assert observed["time_lost_ms"] > 0 and observed["remedies"][0]["conf"] == {"spark.unskew.mode": "fix"}
    assert not any("spark.plugins" in advice["conf"] for finding in found.values() for advice in finding["remedies"])


@pytest.mark.parametrize("format_", ["text", "json", "html"])
def test_masking_covers_the_plugins_keys(format_):
    assert "guest" in unskew("diagnose", VERSION_1, f"--format={format_}", "--no-keys").stdout
    assert "guest" not in unskew("diagnose", VERSION_1, f"--format={format_}", "--no-keys", "--mask-keys").stdout


def test_events_of_a_later_version_give_a_warning(tmp_path):
    text = pa.input_stream(VERSION_1, compression="zstd").read()
    (tmp_path / "log").write_bytes(text.replace(b'HotKeysEvent","version":1', b'HotKeysEvent","version":2'))
    (application,) = applications(tmp_path / "log")
    assert (
        [warning for warning in application["warnings"] if "newer plug-in" in warning] == application["warnings"] != []
    )
    assert application["findings"] and not any(finding["plugin"] for finding in application["findings"])


def test_the_plugin_is_offered_only_where_it_would_help():
    offered = set()
    for truth in CORPUS.glob("*/truth.json"):
        (application,) = applications(truth.parent / json.loads(truth.read_text("utf-8"))["log"])
        remedies = [advice for finding in application["findings"] for advice in finding["remedies"]]
        offered |= {truth.parent.name for advice in remedies if "spark.plugins" in advice["conf"]}
    # The plug-in is not offered where AQE is off or splits the skew, nor under AQE's threshold or with no remedy.
    assert offered == {
        "aqe_aggregate_on_other_side",
        "aqe_extra_shuffle",
        "aqe_full_outer",
        "aqe_left_join_hot_right",
        "aqe_single_mapper",
        "aqe_single_mapper_split",
        "join_explosion",
    }
