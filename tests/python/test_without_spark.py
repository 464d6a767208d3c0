"""The Python package without Spark: reports, errors, Ctrl-C, the command, and the public signatures."""

import inspect
import json
import os
import subprocess
import sys

import numpy
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import unskew
from support import ROOT
from support import unskew as command

pytestmark = pytest.mark.quick_run("4.3")

LOG = ROOT / "examples/cities/eventlog.zstd"
WAREHOUSE = ROOT / "examples/cities/warehouse"
ORDERS = WAREHOUSE / "orders"

# The package's public signatures. Arguments may be added, but the ones listed must stay.
SIGNATURES = """
aggregate(df, by, *, remedy='auto', hot_keys=None, **aggregates)
diagnose(log, spark=None, *, map_path=None, tables=None, keys=True, remote_data=False, baseline=None, mask_keys=False, \
show_sql=False)
join(left, right, on, how='inner', *, remedy='auto', hot_keys=None, hot_side=None, max_broadcast='64MB')
partition_stats(df, label)
profile(df_or_path, key, *, where=None, sample=None, approx=False, top=10, partitions=None, seed=42, mask_keys=False)
rebalance(df, by, *, remedy='auto', hot_keys=None)
sort(df, by, *, remedy='auto')
sql(spark, query, args=None, *, remedy='auto', hot_keys=None, max_broadcast='64MB')
window(df, partition_by=None, order_by=None, *, remedy='auto', hot_keys=None, **functions)
"""
PARENTS = {
    "UnskewError": Exception,
    "UsageError": unskew.UnskewError,
    "StreamingError": unskew.UsageError,
    "InputError": unskew.UnskewError,
    "DeclinedError": unskew.UnskewError,
    "NotRewrittenWarning": UserWarning,
    "SkewWarning": UserWarning,
}

# A script that interrupts a long call. Its thread can send the signal only if the native call has released the GIL.
INTERRUPTED = """
import os, signal, sys, threading, time, unskew

def interrupt_once_busy():
    start = time.process_time()
    while time.process_time() < start + 0.5:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt_once_busy, daemon=True).start()
try:
    unskew.profile(sys.argv[1], "id", approx=True)
except KeyboardInterrupt:
    busy = True
    while busy:
        start = time.process_time()
        time.sleep(0.5)
        busy = time.process_time() > start + 0.02
    print("interrupted; then", unskew.profile(sys.argv[1] + "/0.parquet", "id", approx=True).rows)
"""


def python(*arguments):
    """Runs Python with an empty PATH and no JAVA_HOME, so that it cannot find Java."""
    environment = {name: value for name, value in os.environ.items() if name != "JAVA_HOME"} | {"PATH": ""}
    words = [sys.executable, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, encoding="utf-8", env=environment, timeout=120)


def test_the_public_signatures():
    def bare(function):
        parameters = [
            parameter.replace(annotation=parameter.empty)
            for parameter in inspect.signature(function).parameters.values()
        ]
        return f"{function.__name__}{inspect.Signature(parameters)}"

    functions = list(filter(inspect.isfunction, (getattr(unskew, name) for name in unskew.__all__)))
    assert sorted(map(bare, functions)) == SIGNATURES.strip().splitlines()
    assert all(">>>" in function.__doc__ for function in functions), "each has an example"


@pytest.mark.parametrize("name", PARENTS)
def test_the_exceptions_parents(name):
    assert name in unskew.__all__
    assert issubclass(getattr(unskew, name), PARENTS[name])


def test_it_needs_neither_java_nor_pyspark():
    script = """
import sys
sys.modules["pyspark"] = None
import unskew
print(unskew.profile(sys.argv[1], "city").rows, unskew.diagnose(sys.argv[2]).applications[0].findings[0].cause)
"""
    done = python("-c", script, ORDERS, LOG)
    assert (done.stdout, done.returncode) == ("2000000 key_skew\n", 0), done.stderr


@pytest.mark.parametrize(
    ("key", "options", "flags"),
    [
        ("city", {}, "--key city"),
        (["city", "amount"], {"where": "amount>990", "top": 3}, "--key city,amount --where amount>990 --top 3"),
        ("city", {"approx": True, "partitions": 7}, "--key city --approx --partitions 7"),
        ("city", {"sample": 0.1, "seed": 5}, "--key city --sample 0.1 --seed 5"),
    ],
    ids=["exact", "filtered", "approx", "sampled"],
)
def test_a_profile_is_the_commands(key, options, flags):
    report = unskew.profile(ORDERS, key, **options)
    assert report.to_dict() == json.loads(command("profile", ORDERS, *flags.split(), "--format", "json").stdout)
    assert str(report).strip() == command("profile", ORDERS, *flags.split()).stdout.strip()


def test_a_profile_takes_numpys_numbers_and_none_for_a_default():
    profile = unskew.profile(ORDERS, "city", top=numpy.int64(2), partitions=None, seed=None)
    assert (len(profile.top_keys), len(profile.partitions.rows)) == (2, 200)


def test_a_diagnosis_is_the_commands():
    report = unskew.diagnose(LOG, map_path={"file:/warehouse": WAREHOUSE})
    arguments = ["diagnose", LOG, "--map-path", f"file:/warehouse={WAREHOUSE}"]
    assert report.to_dict() == json.loads(command(*arguments, "--format", "json").stdout)
    assert str(report).strip() == command(*arguments).stdout.strip()
    assert "Москва" in report._repr_html_()

    finding = report.applications[0].findings[0]
    assert (finding.hot_keys[0].values, finding.hot_keys[0].rows) == (["Москва"], 1_600_000)
    assert finding.to_dict() == report.to_dict()["applications"][0]["findings"][0]
    with pytest.raises(AttributeError, match="colour"):
        _ = finding.colour


def test_keys_can_be_skipped_or_masked():
    options = {"map_path": {"file:/warehouse": WAREHOUSE}}
    assert unskew.diagnose(LOG, keys=False, **options).applications[0].findings[0].confirmation == "not_counted"
    for report in unskew.diagnose(LOG, mask_keys=True, **options), unskew.profile(ORDERS, "city", mask_keys=True):
        assert "1,600,000" in str(report)
        assert "Москва" not in str(report) + report._repr_html_() + repr(report.to_dict())


def test_a_baseline_is_compared():
    expected = json.loads(command("diagnose", LOG, "--baseline", LOG, "--no-keys", "--format", "json").stdout)
    assert unskew.diagnose(LOG, baseline=LOG, keys=False).comparison.to_dict() == expected["comparison"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: unskew.profile(ROOT / "no such table", "city"), unskew.InputError, "no such table"),
        (lambda: unskew.diagnose(ROOT / "no such log"), unskew.InputError, "no such log"),
        (lambda: unskew.diagnose(ROOT / "LICENSE"), unskew.InputError, "LICENSE"),
        (lambda: unskew.profile(ORDERS, "citty"), unskew.UsageError, "citty"),
        (lambda: unskew.profile(ORDERS, []), unskew.UsageError, "key"),
        (lambda: unskew.profile(ORDERS, "city", sample=2), unskew.UsageError, "sample"),
        (lambda: unskew.profile(ORDERS, "city", sample=0.1, approx=True), unskew.UsageError, "approx"),
        (lambda: unskew.profile(ORDERS, "city", partitions=0), unskew.UsageError, "partitions"),
        (lambda: unskew.profile(ORDERS, "city", top=2.7), unskew.UsageError, "2.7"),
    ],
    ids=["no_table", "no_log", "not_a_log", "no_column", "no_key", "fraction", "two_modes", "partitions", "not_whole"],
)
def test_errors_are_specific(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("key", 1),
        ("key", ["city", None]),
        ("where", False),
        ("sample", True),
        ("sample", float("nan")),
        ("approx", "no"),
        ("top", False),
        ("partitions", "8"),
        ("seed", -1),
        ("mask_keys", "no"),
    ],
)
def test_profile_names_an_argument_of_the_wrong_type(name, value):
    with pytest.raises(unskew.UsageError, match=f"^{name} takes "):
        unskew.profile(ORDERS, **{"key": "city", name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("log", b"log"),
        ("baseline", [LOG]),
        ("map_path", ["a=b"]),
        ("tables", {"orders": 1}),
        ("keys", "no"),
        ("remote_data", "no"),
    ],
)
def test_diagnose_names_an_argument_of_the_wrong_type(name, value):
    with pytest.raises(unskew.UsageError, match=f"^{name} takes "):
        unskew.diagnose(**{"log": LOG, name: value})


def test_a_long_call_releases_the_gil_and_stops_on_ctrl_c(tmp_path):
    pq.write_table(pa.table({"id": range(4_000_000)}), tmp_path / "0.parquet")
    for copy in range(1, 10_000):
        os.link(tmp_path / "0.parquet", tmp_path / f"{copy}.parquet")
    done = python("-c", INTERRUPTED, tmp_path)
    assert (done.stdout, done.returncode) == ("interrupted; then 4000000\n", 0), done.stderr


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--version"], 0),
        (["profile", ORDERS, "--key", "city"], 0),
        (["diagnose", LOG, "--no-keys", "--fail-on", "low"], 1),
        (["profile", "--no-such-flag"], 2),
    ],
    ids=["version", "done", "gate", "usage"],
)
def test_the_module_is_the_command(arguments, status):
    as_module, as_command = python("-m", "unskew", *arguments), command(*arguments, check=False)
    assert (as_module.returncode, as_module.stdout, as_module.stderr) == (status, as_command.stdout, as_command.stderr)


@pytest.mark.parametrize("has_list", [True, False])
def test_no_hidden_setting_is_asked_for_on_serverless(monkeypatch, has_list):
    """On Databricks serverless, each request for a hidden setting logs an error."""
    shown = {"spark.sql.ansi.enabled": "true", "spark.sql.shuffle.partitions": "auto"}
    readable = shown | {"spark.sql.session.timeZone": "Etc/UTC", "spark.sql.files.maxPartitionBytes": None}
    members = {"get": lambda _, name, default=None: readable[name]}
    if has_list:
        members["getAll"] = shown
    else:
        monkeypatch.setenv("DATABRICKS_RUNTIME_VERSION", "client.2.5")
    session = type("Session", (), {"conf": type("Conf", (), members)()})()
    found = unskew._spark.settings(session, unskew._bridge.call("settings"))
    assert found == shown | {"spark.sql.session.timeZone": "Etc/UTC"}
