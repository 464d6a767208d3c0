"""The plug-in under each of Spark's launchers, and with a JAR that cannot work. Each test starts a JVM of its own."""

import zipfile

import pytest

import servers
import skewed
import with_plugin
from skewed import FULL, MEDIANS, NUMBERED
from support import ROOT, digest, spark_conf
from with_plugin import LINE, DriverLog, jar

SETTINGS = servers.SETTINGS | skewed.SETTINGS
# The totals that the Scala job `users.Job` prints. Its hot key has 14,000 of its 20,000 rows.
TOTALS = "totals 20000 14000 1306809799224"
# With these settings, Kryo refuses any class that the plug-in sends without having registered it.
STRICT_KRYO = {
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    "spark.kryo.registrationRequired": "true",
}
on_spark_3 = pytest.mark.quick_run("3.5")
on_spark_4 = pytest.mark.quick_run("4.3")


def submit(folder, users_jar, plugin_jar):
    """Runs the Scala job with `spark-submit`, checks its totals, and returns the lines that the plug-in logged."""
    log = DriverLog(folder)
    printed = servers.run(
        "spark-submit", folder, log.turning_on(SETTINGS, [plugin_jar]), "--class=users.Job", users_jar
    )
    assert printed.count(TOTALS) == 2
    return log.lines()


def test_the_totals_are_those_of_the_scala_job():
    users = {}
    for id_ in range(20_000):
        users.setdefault("guest" if id_ % 10 < 7 else id_ % 997, []).append(id_)
    assert TOTALS.endswith(f" {sum(n * id_ for ids in users.values() for n, id_ in enumerate(ids, 1))}")


@on_spark_3
def test_a_scala_job_under_spark_submit(tmp_path, users_jar):
    mapped, stored = submit(tmp_path, users_jar, jar())
    assert all("'guest' has about 70" in line for line in (mapped, stored)) and with_plugin.cures([stored])
    # Without shuffle checksums, as on Spark 3.5, nothing would notice if the job's `map` gave other rows on a retry.
    if LINE == "3.5":
        assert "store those rows first, as localCheckpoint() does" in with_plugin.refusals([mapped])[0]
    else:
        assert with_plugin.cures([mapped])


@pytest.mark.quick_run("never")
def test_the_manuals_example_is_cured_at_sparks_own_sizes(tmp_path):
    log = DriverLog(tmp_path)
    settings = log.turning_on(servers.SETTINGS | {"spark.driver.extraJavaOptions": ""})
    # The count is the guest's 20M clicks, 25 for each of 66,667 other users on plan 0, and 266,666 users with none.
    assert "|   0|21933341|" in servers.run("spark-submit", tmp_path, settings, ROOT / "examples/guest_job.py")
    (line,) = log.lines()
    assert "'guest' has about" in line and with_plugin.cures([line])[0] in (ROOT / "README.md").read_text("utf-8")


@on_spark_4
def test_the_jar_of_another_spark_says_so(tmp_path, users_jar):
    other = "4.3" if LINE == "3.5" else "3.5"
    (line,) = submit(tmp_path, users_jar, jar(other))
    assert line.startswith("WARN unskew: the plug-in is off") and f"this JAR is for Spark {other}" in line


@on_spark_4
def test_a_native_library_that_will_not_load_says_so(tmp_path, users_jar):
    with zipfile.ZipFile(jar()) as whole, zipfile.ZipFile(tmp_path / "damaged.jar", "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, b"no library" if "libunskew_plugin" in name else whole.read(name))
    (line,) = submit(tmp_path, users_jar, tmp_path / "damaged.jar")
    assert line.startswith("WARN unskew: the plug-in is off") and "UnsatisfiedLinkError" in line


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Runs `spark-sql` once, with keys masked from the start. Returns each query's totals, and the plug-in's lines."""
    folder = tmp_path_factory.mktemp("shell")
    by_account = "SELECT e.id, u.user FROM events e FULL JOIN users u USING (account)"
    runs = [("off", by_account), ("observe", by_account), ("fix", by_account)]
    runs += [(mode, query) for query in (NUMBERED, MEDIANS) for mode in ("off", "fix")]
    statements = [*skewed.VIEWS, "SET spark.unskew.maskKeys=false"]
    for mode, query in runs:
        statements += [f"SET spark.unskew.mode={mode}", f"SELECT 'total', count(*), sum(hash(*)) FROM ({query})"]
    log, shell_settings = (
        DriverLog(folder),
        {"spark.sql.catalogImplementation": "in-memory", "spark.unskew.maskKeys": "true"},
    )
    printed = servers.run(
        "spark-sql", folder, log.turning_on(SETTINGS | STRICT_KRYO | shell_settings), "-e", ";\n".join(statements)
    )
    return [line for line in printed.splitlines() if line.startswith("total")], log.lines()


@on_spark_4
def test_spark_sql_obeys_set(shell):
    (plain, when_observed, when_cured, *_), (observed, cured, *_) = shell
    assert plain == when_observed == when_cured
    assert "would cure it" in observed and with_plugin.cures([cured])


@on_spark_4
def test_set_cannot_show_keys_that_the_application_masked_at_its_start(shell):
    _, (observed, cured, *_) = shell
    assert all("skewed on account: 'key_1' has about" in line for line in (observed, cured))


@on_spark_4
def test_a_window_and_an_aggregate_are_cured_under_strict_kryo(shell):
    (*_, plain_numbers, numbers, plain_medians, medians), (_, _, window, aggregate) = shell
    assert (numbers, medians) == (plain_numbers, plain_medians)
    assert "the window of" in window and "the aggregate of" in aggregate
    assert len(with_plugin.cures([window, aggregate])) == 2


@pytest.mark.skipif(LINE == "3.5", reason="PySpark 3.5 ships no Connect server")
def test_a_connect_server_cures_a_join_a_window_and_an_aggregate_under_strict_kryo(tmp_path):
    log, queries = DriverLog(tmp_path), [FULL, NUMBERED, MEDIANS]
    with servers.connect_session(tmp_path, log.turning_on(SETTINGS | STRICT_KRYO)) as spark:
        for statement in skewed.VIEWS:
            spark.sql(statement)
        with spark_conf(spark, with_plugin.OFF):
            expected = [digest(spark.sql(query)) for query in queries]
        assert [digest(spark.sql(query)) for query in queries] == expected
    assert len(with_plugin.cures(log.lines())) == len(log.lines()) == len(queries), log.lines()
