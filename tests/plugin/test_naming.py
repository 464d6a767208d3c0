"""How hot keys appear in the driver's log and the event log, and what `diagnose` and a History Server show of them."""

import json

import pytest

import servers
import with_plugin
from skewed import FULL
from support import digest, unskew
from with_plugin import UNMASKED

pytestmark = pytest.mark.quick_run("either")

SECRET = "card-4929-1111"
HOW_TO_SEE = "(spark.unskew.maskKeys=false shows the values)"


def findings(run, tmp_path, *flags):
    report = json.loads(unskew("diagnose", run.write_log(tmp_path / "log"), "--format=json", *flags).stdout)
    return report["applications"][0]["findings"]


@pytest.fixture(scope="module")
def secrets(runner, tmp_path_factory):
    """A table whose hot key and whose sort keys hold `SECRET`, so that no query on the table has to spell it out."""
    path = str(tmp_path_factory.mktemp("secrets") / "table")
    rows = f"SELECT IF(account = 42, '{SECRET}', user) AS user, concat('{SECRET}', ts) AS at FROM events"
    runner.spark.sql(rows).write.parquet(path)
    return runner.spark.read.parquet(path)


def ranked(runner, secrets, conf, column="user"):
    rows = secrets.toDF(column, "at").selectExpr("*", f"rank() OVER (PARTITION BY {column} ORDER BY at)")
    return runner.run(lambda: digest(rows), conf | {"spark.sql.ui.explainMode": "formatted"})


def by_key(runner, key, conf):
    """Runs a window that is partitioned by `key`.

    The input is checkpointed, or Spark would write the definitions of its columns into the key.
    """
    rows = runner.spark.sql("SELECT *, upper(user) AS password FROM events").localCheckpoint()
    return runner.run(lambda: digest(rows.selectExpr(f"rank() OVER (PARTITION BY {key} ORDER BY ts)")), conf)


@pytest.mark.needs_command
def test_diagnose_reports_a_cure_as_reassurance(runner, tmp_path):
    run = runner.run(lambda: digest(runner.spark.sql(FULL)))
    (finding,) = (finding for finding in findings(run, tmp_path) if finding["plugin"])
    assert (finding["severity"], finding["aqe"], finding["confirmation"]) == ("low", "join_type", "sampled")
    assert (finding["operator"], finding["key_columns"], finding["remedies"]) == ("join", ["user"], [])
    assert finding["hot_keys"][0]["values"] == ["guest"]
    assert finding["hot_keys"][0]["share"] == pytest.approx(0.7, abs=0.02)
    text = unskew("diagnose", tmp_path / "log").stdout
    assert "which the plug-in cured" in text and "user = 'guest' has about " in text


@pytest.mark.needs_command
def test_a_key_of_a_python_function_is_named(runner, tmp_path):
    groups = runner.spark.table("events").groupBy("user")
    run = runner.run(lambda: groups.applyInPandas(lambda rows: rows[["id"]].head(1), "id long").count())
    (finding,) = (finding for finding in findings(run, tmp_path, "--no-keys") if finding["plugin"])
    assert finding["hot_keys"][0]["values"] == ["guest"]
    assert finding["plugin"]["outcome"] == "declined" and "FlatMapGroupsInPandas" in finding["plugin"]["summary"]


@pytest.mark.parametrize("mode", ["fix", "observe"])
def test_a_key_is_masked_by_default_and_the_line_says_how_to_see_it(runner, secrets, mode):
    run = ranked(runner, secrets, {"spark.unskew.mode": mode})
    (line,), (report,) = run.lines, run.reports
    assert "'key_1' has about" in line and HOW_TO_SEE in line and SECRET not in line
    assert report["keys"][0]["values"] == ["key_1"] and report["is_masked"]
    assert not any(SECRET.encode() in event for event in run.events)


@pytest.mark.parametrize(("key", "shown"), [("user", "'guest'"), ("device", "NULL")])
def test_null_and_placeholders_are_shown_by_default(runner, key, shown):
    (line,) = by_key(runner, key, {"spark.unskew.mode": "observe"}).lines
    assert f"{shown} has about" in line and HOW_TO_SEE not in line


def test_a_number_as_a_key_is_not_in_the_generated_code(runner, capsys):
    rows = runner.spark.sql("SELECT account * 117359 AS card, ts FROM events").localCheckpoint()
    ranks = rows.selectExpr("rank() OVER (PARTITION BY card ORDER BY ts)")
    assert runner.run(ranks.collect).remedies == ["window"]
    ranks.explain("codegen")
    code = capsys.readouterr().out
    assert "range_id" in code and str(42 * 117359) not in code


def test_a_key_that_is_asked_for_is_in_the_report_but_in_no_plan(runner, secrets):
    run = ranked(runner, secrets, UNMASKED)
    assert f"'{SECRET}' has about" in run.lines[0] and HOW_TO_SEE not in run.lines[0]
    assert with_plugin.cures(run.lines) and run.reports[0]["keys"][0]["values"] == [SECRET]
    assert [line for line in run.events if SECRET.encode() in line and b"HotKeysEvent" not in line] == []


@pytest.mark.parametrize(
    ("conf", "column", "shown"),
    [
        ({"spark.unskew.maskKeys": "fasle"}, "user", "key_1"),
        (UNMASKED | {"spark.sql.redaction.string.regex": r"card-[\d-]+"}, "user", "*********(redacted)"),
        (UNMASKED, "api_token", "*********(redacted)"),
        ({"users.fault": "exception"}, "user", None),
    ],
    ids=["a misspelt setting", "Spark's pattern for text", "Spark's pattern for secrets", "a failure that quotes it"],
)
def test_a_secret_key_is_in_no_log(runner, secrets, conf, column, shown):
    run = ranked(runner, secrets, conf, column)
    assert [report["keys"][0]["values"] for report in run.reports] == ([[shown]] if shown else [])
    assert len(run.lines) == 1 and SECRET not in run.lines[0]
    assert not any(SECRET.encode() in line for line in run.events)


@pytest.mark.parametrize(
    ("key", "conf"),
    [
        ("lower(password)", {}),
        ("named_struct('password', user)", {}),
        ("binary(user)", {"spark.sql.redaction.string.regex": "gu.st"}),
    ],
)
def test_redaction_sees_through_a_computed_key(runner, key, conf):
    run = by_key(runner, key, conf | UNMASKED)
    assert run.reports[0]["keys"][0]["values"] == ["*********(redacted)"]


def test_a_computed_key_is_named_by_its_expression(runner):
    shown, masked = (
        by_key(runner, "coalesce(string(device), 'nobody')", {"spark.unskew.maskKeys": mask_keys}).reports[0][
            "key_columns"
        ]
        for mask_keys in ["false", "true"]
    )
    assert (shown, masked) == (["coalesce(device, nobody)"], ["coalesce(device, ?)"])


def test_a_long_key_is_cut_and_stays_on_its_line(runner):
    key = "IF(account = 42, concat('a\\nb', repeat('é', 3000)), user)"
    _, plugin_run = runner.compare(
        f"SELECT id, rank() OVER (PARTITION BY {key} ORDER BY ts) AS n FROM events", UNMASKED
    )
    assert len(plugin_run.lines) == 1 and with_plugin.cures(plugin_run.lines)
    assert plugin_run.reports[0]["keys"][0]["values"] == ["a\nb" + "é" * 97 + "…"]


def test_a_stock_history_server_shows_the_cut(runner, tmp_path):
    run = runner.run(lambda: digest(runner.spark.sql(FULL)))
    application = runner.spark.sparkContext.applicationId
    (tmp_path / "logs").mkdir()
    run.write_log(tmp_path / "logs" / f"{application}.inprogress")
    with servers.history_server(tmp_path / "logs", 1, tmp_path) as url:
        (query,) = servers.get_json(f"{url}/api/v1/applications/{application}/sql?planDescription=false")
    metrics = {
        node["nodeName"]: {metric["name"]: metric["value"] for metric in node["metrics"]} for node in query["nodes"]
    }
    assert metrics["UnskewCut"] == {"number of hot keys": "1", "number of skewed partitions": "1"}
    assert set(metrics["UnskewSlice"]) == {"number of tasks", "size of the slice"}
    assert metrics["Exchange"]["shuffle records written"]
