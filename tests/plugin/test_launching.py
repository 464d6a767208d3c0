"""The plug-in under each of Spark's launchers, and with a JAR that cannot work. Each test starts a JVM of its own."""

import zipfile

import pytest

import local_cluster
import servers
import skewed
import with_plugin
from skewed import FULL
from support import ROOT, digest, spark_conf
from with_plugin import LINE, DriverLog, jar

SETTINGS = servers.SETTINGS | skewed.SETTINGS
# Those of the Scala job, whose key has 14,000 of its 20,000 rows.
TOTALS = "totals 20000 14000 1306809799224"
on_spark_4 = pytest.mark.skipif(LINE == "3.5", reason="slow, so it runs on one line of Spark")
on_spark_3 = pytest.mark.skipif(LINE != "3.5", reason="slow, so it runs on one line of Spark")


def submit(folder, users_jar, plugin_jar):
    """Returns the plug-in's lines."""
    log = DriverLog(folder)
    printed = servers.run(
        "spark-submit", folder, log.turning_on(SETTINGS, [plugin_jar]), "--class=users.Job", users_jar
    )
    assert TOTALS in printed
    return log.lines()


def test_the_totals_are_those_of_the_scala_job():
    users = {}
    for id_ in range(20_000):
        users.setdefault("guest" if id_ % 10 < 7 else id_ % 997, []).append(id_)
    assert TOTALS.endswith(f" {sum(n * id_ for ids in users.values() for n, id_ in enumerate(ids, 1))}")


def test_a_scala_job_under_spark_submit(tmp_path, users_jar):
    (line,) = submit(tmp_path, users_jar, jar())
    assert "'guest' has about 70" in line and with_plugin.cures([line])


@on_spark_3
def test_the_manuals_example_is_cured_at_sparks_own_sizes(tmp_path):
    log = DriverLog(tmp_path)
    settings = log.turning_on(servers.SETTINGS | {"spark.driver.extraJavaOptions": ""})
    # The guest's 20M clicks, 25 for each of 66,667 other users of that plan, and 266,666 users with none.
    assert "|   0|21933341|" in servers.run("spark-submit", tmp_path, settings, ROOT / "examples/guest_job.py")
    (line,) = log.lines()
    assert "'guest' has about" in line and with_plugin.cures([line])[0] in (ROOT / "README.md").read_text("utf-8")


def test_the_jar_of_another_spark_says_so(tmp_path, users_jar):
    other = "4.3" if LINE == "3.5" else "3.5"
    (line,) = submit(tmp_path, users_jar, jar(other))
    assert line.startswith("WARN unskew: the plug-in is off") and f"this JAR is for Spark {other}" in line


@on_spark_3
def test_a_native_library_that_will_not_load_says_so(tmp_path, users_jar):
    with zipfile.ZipFile(jar()) as whole, zipfile.ZipFile(tmp_path / "damaged.jar", "w") as damaged:
        for name in whole.namelist():
            damaged.writestr(name, b"no library" if "libunskew_plugin" in name else whole.read(name))
    (line,) = submit(tmp_path, users_jar, tmp_path / "damaged.jar")
    assert line.startswith("WARN unskew: the plug-in is off") and "UnsatisfiedLinkError" in line


@on_spark_3
def test_spark_sql_obeys_set(tmp_path):
    log, total = DriverLog(tmp_path), f"SELECT 'total', count(*), sum(hash(*)) FROM ({FULL})"
    modes = [f"SET spark.unskew.mode={mode}; {total}" for mode in ["off", "observe", "fix"]]
    settings = log.turning_on(SETTINGS | {"spark.sql.catalogImplementation": "in-memory"})
    printed = servers.run("spark-sql", tmp_path, settings, "-e", ";\n".join(skewed.VIEWS + modes))
    totals = [line for line in printed.splitlines() if line.startswith("total")]
    assert len(totals) == 3 and len(set(totals)) == 1
    observed, cured = log.lines()
    assert "would cure it" in observed and with_plugin.cures([cured])


@on_spark_4
def test_a_connect_server(tmp_path):
    log = DriverLog(tmp_path)
    with servers.connect_session(tmp_path, log.turning_on(SETTINGS)) as spark:
        for statement in skewed.VIEWS:
            spark.sql(statement)
        with spark_conf(spark, with_plugin.OFF):
            expected = digest(spark.sql(FULL))
        assert digest(spark.sql(FULL)) == expected
    assert len(with_plugin.cures(log.lines())) == len(log.lines()) == 1


def cut_and_kill(folder):
    with local_cluster.session(folder, DriverLog(folder).turning_on(local_cluster.SETTINGS | skewed.SETTINGS)) as spark:
        for statement in skewed.VIEWS:
            spark.sql(statement)
        query = (
            "SELECT *, lag(segment + ts) OVER (PARTITION BY user ORDER BY id) FROM events LEFT JOIN users USING (user)"
        )
        after_a_loss = local_cluster.digest_despite_a_loss(spark, spark.sql(query), folder)
        with spark_conf(spark, with_plugin.OFF):
            assert after_a_loss == digest(spark.sql(query))


@on_spark_4
def test_the_loss_of_an_executor_after_the_cut(tmp_path):
    names = [event["Event"] for event in local_cluster.run_apart(cut_and_kill, tmp_path)]
    assert names.index("unskew.spark.HotKeysEvent") < names.index("SparkListenerExecutorRemoved")
    assert len(with_plugin.cures(DriverLog(tmp_path).lines())) == 1
