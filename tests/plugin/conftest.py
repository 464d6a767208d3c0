"""Fixtures for one session with the plug-in and a user's extension. Run this folder in its own pytest process."""

import functools
import subprocess

import pytest

import servers
import skewed
from cured import CASES
from support import QUICK_JVM, ROOT
from with_plugin import UNMASKED, DriverLog, jar


@pytest.fixture(scope="session")
def users_jar(tmp_path_factory):
    """A JAR of the classes in `plugin/src/test/scala/users`, built with the Scala compiler that Spark ships."""
    path = tmp_path_factory.mktemp("users") / "users.jar"
    sources = sorted((ROOT / "plugin/src/test/scala/users").rglob("*.scala"))
    scalac = ["java", *QUICK_JVM.split(), "-cp", f"{servers.HOME}/jars/*", "scala.tools.nsc.Main", "-usejavacp"]
    subprocess.run([*scalac, "-Xfatal-warnings", "-d", path, *sources], check=True)
    return path


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    return DriverLog(tmp_path_factory.mktemp("log"))


@pytest.fixture(scope="session")
def spark_settings(spark_settings, log, users_jar):
    others = {"spark.sql.extensions": "users.Extensions"}
    return log.turning_on(spark_settings | skewed.SETTINGS | others, [jar(), users_jar])


@pytest.fixture(scope="session")
def runner(spark, log):
    for statement in skewed.VIEWS:
        spark.sql(statement)
    return skewed.PluginRunner(spark, log)


@pytest.fixture(scope="session")
def runs_of(runner):
    """A function that gives the plain and the cured run of a case of `cured.CASES`.

    The runs are cached, as several tests look at each.
    """
    return functools.cache(lambda name: runner.compare(CASES[name].query, CASES[name].conf | UNMASKED))
