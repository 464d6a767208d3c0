"""Fixtures for one session with the plug-in and a user's extension. Run this folder in its own pytest process."""

import functools
import subprocess
import zlib

import pyspark
import pytest

import servers
import skewed
from cured import CASES
from support import QUICK_JVM, ROOT
from with_plugin import JARS, UNMASKED, DriverLog, jar


@pytest.fixture(scope="session")
def users_jar():
    """The classes of `plugin/src/test/scala/users`, built with the compiler that Spark ships."""
    sources = sorted((ROOT / "plugin/src/test/scala/users").rglob("*.scala"))
    # Compiling takes ten seconds, so the JAR is kept under a name that changes with its sources.
    checksum = zlib.crc32(b"".join(source.read_bytes() for source in sources))
    path = JARS / "users" / f"{pyspark.__version__}-{checksum:x}.jar"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        unfinished = path.with_suffix(".part.jar")
        scalac = ["java", *QUICK_JVM.split(), "-cp", f"{servers.HOME}/jars/*", "scala.tools.nsc.Main", "-usejavacp"]
        subprocess.run([*scalac, "-Xfatal-warnings", "-d", unfinished, *sources], check=True)
        unfinished.rename(path)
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
