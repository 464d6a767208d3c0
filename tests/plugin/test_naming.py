"""The keys in the driver's log and in the event log, and what `diagnose` and a History Server make of that log."""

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
def secrets(tried, tmp_path_factory):
    """A table whose hot key and whose sort keys hold the secret, which no query on it spells out."""
    path = str(tmp_path_factory.mktemp("secrets") / "table")
    rows = f"SELECT IF(account = 42, '{SECRET}', user) AS user, concat('{SECRET}', ts) AS at FROM events"
    tried.spark.sql(rows).write.parquet(path)
    return tried.spark.read.parquet(path)


def ranked(tried, secrets, conf, column="user"):
    rows = secrets.toDF(column, "at").selectExpr("*", f"rank() OVER (PARTITION BY {column} ORDER BY at)")
    return tried.run(lambda: digest(rows), conf | {"spark.sql.ui.explainMode": "formatted"})


def by_key(tried, key, conf):
    """Its columns are stored, or Spark would write their definitions into the key."""
    rows = tried.spark.sql("SELECT *, upper(user) AS password FROM events").localCheckpoint()
    return tried.run(lambda: digest(rows.selectExpr(f"rank() OVER (PARTITION BY {key} ORDER BY ts)")), conf)


@pytest.mark.needs_command
def test_diagnose_reports_a_cure_as_reassurance(tried, tmp_path):
    run = tried.run(lambda: digest(tried.spark.sql(FULL)))
    (finding,) = (own for own in findings(run, tmp_path) if own["plugin"])
    assert (finding["severity"], finding["aqe"], finding["confirmation"]) == ("low", "join_type", "sampled")
    assert (finding["operator"], finding["key_columns"], finding["remedies"]) == ("join", ["user"], [])
    assert finding["hot_keys"][0]["values"] == ["guest"]
    assert finding["hot_keys"][0]["share"] == pytest.approx(0.7, abs=0.02)
    text = unskew("diagnose", tmp_path / "log").stdout
    assert "which the plug-in cured" in text and "user = 'guest' has about " in text


@pytest.mark.needs_command
def test_a_key_of_a_python_function_is_named(tried, tmp_path):
    groups = tried.spark.table("events").groupBy("user")
    run = tried.run(lambda: groups.applyInPandas(lambda rows: rows[["id"]].head(1), "id long").count())
    (finding,) = (own for own in findings(run, tmp_path, "--no-keys") if own["plugin"])
    assert finding["hot_keys"][0]["values"] == ["guest"]
    assert finding["plugin"]["outcome"] == "declined" and "FlatMapGroupsInPandas" in finding["plugin"]["summary"]


@pytest.mark.parametrize("mode", ["fix", "observe"])
def test_a_key_is_masked_by_default_and_the_line_says_how_to_see_it(tried, secrets, mode):
    run = ranked(tried, secrets, {"spark.unskew.mode": mode})
    (line,), (report,) = run.lines, run.reports
    assert "'key_1' has about" in line and HOW_TO_SEE in line and SECRET not in line
    assert report["keys"][0]["values"] == ["key_1"] and report["is_masked"]
    assert not any(SECRET.encode() in event for event in run.events)


@pytest.mark.parametrize(("key", "shown"), [("user", "'guest'"), ("device", "NULL")])
def test_null_and_placeholders_are_shown_by_default(tried, key, shown):
    (line,) = by_key(tried, key, {"spark.unskew.mode": "observe"}).lines
    assert f"{shown} has about" in line and HOW_TO_SEE not in line


def test_a_number_as_a_key_is_not_in_the_generated_code(tried, capsys):
    rows = tried.spark.sql("SELECT account * 117359 AS card, ts FROM events").localCheckpoint()
    ranks = rows.selectExpr("rank() OVER (PARTITION BY card ORDER BY ts)")
    assert tried.run(ranks.collect).remedies == ["window"]
    ranks.explain("codegen")
    code = capsys.readouterr().out
    assert "range_id" in code and str(42 * 117359) not in code


def test_a_key_that_is_asked_for_is_in_the_report_but_in_no_plan(tried, secrets):
    run = ranked(tried, secrets, UNMASKED)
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
def test_a_secret_key_is_in_no_log(tried, secrets, conf, column, shown):
    run = ranked(tried, secrets, conf, column)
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
def test_redaction_sees_through_a_computed_key(tried, key, conf):
    run = by_key(tried, key, conf | UNMASKED)
    assert run.reports[0]["keys"][0]["values"] == ["*********(redacted)"]


def test_a_computed_key_is_named_by_its_expression(tried):
    shown, masked = (
        by_key(tried, "coalesce(string(device), 'nobody')", {"spark.unskew.maskKeys": own}).reports[0]["key_columns"]
        for own in ["false", "true"]
    )
    assert (shown, masked) == (["coalesce(device, nobody)"], ["coalesce(device, ?)"])


def test_a_long_key_is_cut_and_stays_on_its_line(tried):
    key = "IF(account = 42, concat('a\\nb', repeat('é', 3000)), user)"
    _, ours = tried.both(f"SELECT id, rank() OVER (PARTITION BY {key} ORDER BY ts) AS n FROM events", UNMASKED)
    assert len(ours.lines) == 1 and with_plugin.cures(ours.lines)
    assert ours.reports[0]["keys"][0]["values"] == ["a\nb" + "é" * 97 + "…"]


def test_a_stock_history_server_shows_the_cut(tried, tmp_path):
    run = tried.run(lambda: digest(tried.spark.sql(FULL)))
    application = tried.spark.sparkContext.applicationId
    (tmp_path / "logs").mkdir()
    run.write_log(tmp_path / "logs" / f"{application}.inprogress")
    with servers.history_server(tmp_path / "logs", 1, tmp_path) as url:
        (query,) = servers.get_json(f"{url}/api/v1/applications/{application}/sql?planDescription=false")
    metrics = {node["nodeName"]: {own["name"]: own["value"] for own in node["metrics"]} for node in query["nodes"]}
    assert metrics["UnskewCut"] == {"number of hot keys": "1", "number of skewed partitions": "1"}
    assert set(metrics["UnskewSlice"]) == {"number of tasks", "size of the slice"}
    assert metrics["Exchange"]["shuffle records written"]
