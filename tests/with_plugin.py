"""Starts Spark with the plug-in, and reads what the plug-in says in the driver's log."""

import os
import re
from contextlib import contextmanager
from pathlib import Path

import pyspark

from support import ROOT

LINE = ".".join(pyspark.__version__.split(".")[:2])
# The folder that scripts/build-plugin wrote to.
JARS = Path(os.environ.get("UNSKEW_JARS") or ROOT / "target" / "plugin")
# With these settings, a key of a few dozen rows counts as skewed.
TINY_SIZES = {
    "spark.unskew.minSaving": "0",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "200b",
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "400b",
    "spark.sql.adaptive.skewJoin.skewedPartitionFactor": "2",
    "spark.sql.adaptive.coalescePartitions.minPartitionSize": "100b",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
}
OFF = {"spark.unskew.mode": "off"}
UNMASKED = {"spark.unskew.maskKeys": "false"}
NO_BROADCAST = {"spark.unskew.maxBroadcast": "0"}
LOG4J = """
rootLogger.level = error
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
logger.unskew.name = unskew
logger.unskew.level = info
logger.unskew.additivity = false
logger.unskew.appenderRef.file.ref = file
appender.file.type = File
appender.file.name = file
appender.file.fileName = {file}
appender.file.layout.type = PatternLayout
appender.file.layout.pattern = %p %c{{1}}: %m%n
appender.file.layout.charset = UTF-8
"""


def jar(line=LINE):
    path = JARS / line / f"unskew-spark-{line}.jar"
    assert path.is_file(), f"{path} is missing: run scripts/build-plugin {line}"
    return path


class DriverLog:
    """A file that gets only the plug-in's lines of the driver's log. They have Spark's usual layout, less the time."""

    def __init__(self, folder):
        self.file, configuration = folder / "unskew.log", folder / "log4j2.properties"
        self.file.touch()
        configuration.write_text(LOG4J.format(file=self.file))
        self.java_option = f"-Dlog4j2.configurationFile={configuration.as_uri()}"

    def turning_on(self, settings, jars=None):
        """Returns `settings` with the plug-in and this log turned on. `jars`, if given, replaces the plug-in's JAR."""
        options = f"{settings.get('spark.driver.extraJavaOptions', '')} {self.java_option}"
        return settings | {
            "spark.jars": ",".join(map(str, jars or [jar()])),
            "spark.plugins": "unskew.spark.UnskewPlugin",
            "spark.driver.extraJavaOptions": options,
        }

    def lines(self, start=0):
        return self.file.read_bytes()[start:].decode().splitlines()

    @contextmanager
    def watching(self):
        """Collects the lines that the plug-in logs while the block runs."""
        start, lines = self.file.stat().st_size, []
        yield lines
        lines += self.lines(start)


def cures(lines):
    return [found[1] for line in lines if (found := re.search(r"; cured: (.*)", line))]


def refusals(lines):
    return [found[1] for line in lines if (found := re.search(r"; not cured: (.*)", line))]


def failures(lines):
    return [line for line in lines if "Spark runs its own plan" in line]
