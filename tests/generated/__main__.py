"""Compares unskew with real Spark on generated cases, and exits 1 if they differ in any.

    PYTHONPATH=python:tests .venv-spark4/bin/python -m generated --seeds 0:1500 --cores 1

It runs the debug build, or $UNSKEW_BIN. With `--only plugin`, it runs the jars in target/plugin, or $UNSKEW_JARS,
and four seeds in seven give other cases: chains of joins, caches and warm keys.
"""

import argparse
import logging
import os
import sys
import tempfile
import time
from pathlib import Path

from support import QUICK_JVM

from . import jobs
from .case import generate
from .report import Tally, describe

FRONT_ENDS = ["fix", "run", "drop-ins", "spark", "plugin"]
JAVA_OPTIONS = f"{QUICK_JVM} -Xms2g -Xmn1g"
# Spark records the stack for each RDD and each phase of a query, so short stacks are quicker. Runs of the plug-in keep
# whole stacks, because the plug-in looks there for the caller that reads a result.
SHORT_STACKS = "-XX:MaxJavaStackTraceDepth=16"


def seeds(text):
    chosen = []
    for part in text.split(","):
        start, _, end = part.partition(":")
        chosen += range(int(start), int(end)) if end else [int(start)]
    return chosen


def front_ends(text):
    if unknown := [name for name in text.split(",") if name not in FRONT_ENDS]:
        raise argparse.ArgumentTypeError(f"{unknown[0]} is not one of {', '.join(FRONT_ENDS)}")
    if "plugin" in text and text != "plugin":
        raise argparse.ArgumentTypeError("plugin needs a session of its own, so it must be the only one")
    return text.split(",")


def parse():
    parser = argparse.ArgumentParser("generated", description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=seeds, default="0:100", help="A:B without B, or a list such as 3,17,40:50")
    parser.add_argument(
        "--only",
        type=front_ends,
        default="fix,run,drop-ins",
        help="some of fix,run,drop-ins; or plugin; or spark, which checks that Spark agrees with itself",
    )
    parser.add_argument("--show", action="store_true", help="print the cases and stop, without Spark")
    parser.add_argument("--cores", type=int, default=2, help="Spark's cores; with 1, two versions can run side by side")
    return parser.parse_args()


def session(cores, folder, plugin_log):
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": JAVA_OPTIONS if plugin_log else f"{JAVA_OPTIONS} {SHORT_STACKS}",
        "spark.driver.memory": "3g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        # A long run would fill the heap with old plans.
        "spark.sql.ui.retainedExecutions": "5",
        "spark.ui.retainedJobs": "20",
        "spark.ui.retainedStages": "20",
        # Each map task then writes one file, instead of a file for each partition as well.
        "spark.shuffle.sort.bypassMergeThreshold": "0",
        "spark.buffer.pageSize": "256k",
        "spark.broadcast.compress": "false",
        # The plug-in decides by the sizes of compressed blocks, as it does in real jobs.
        "spark.shuffle.compress": "true" if plugin_log else "false",
        "spark.shuffle.checksum.enabled": "false",
        "spark.sql.artifact.isolation.enabled": "false",
        "spark.sql.warehouse.dir": (folder / "warehouse").as_uri(),
    }
    settings = plugin_log.turning_on(settings) if plugin_log else settings
    spark = SparkSession.builder.master(f"local[{cores}]").config(map=settings).getOrCreate()
    # Each scan would copy, compress and broadcast Hadoop's thousand defaults.
    spark.sparkContext._jsc.hadoopConfiguration().clear()
    # Spark's errors are expected and the report counts them, so Spark need not log them.
    spark.sparkContext.setLogLevel("OFF")
    if not spark.version.startswith("3."):
        from pyspark.logger import PySparkLogger

        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            PySparkLogger.getLogger(name).setLevel(logging.CRITICAL)
    return spark


def cases(arguments):
    return map(jobs.generate if arguments.only == ["plugin"] else generate, arguments.seeds)


def main():
    arguments = parse()
    if arguments.show:
        print("\n\n".join(map(str, cases(arguments))))
        return 0

    with tempfile.TemporaryDirectory() as folder:
        return compare(arguments, Path(folder))


def compare(arguments, folder):
    from with_plugin import DriverLog

    from .harness import opened

    tally, done = Tally(), 0
    plugin_log = DriverLog(folder) if arguments.only == ["plugin"] else None
    with session(arguments.cores, folder, plugin_log) as spark, opened(spark, folder, plugin_log) as harness:
        start = time.monotonic()
        try:
            for case in cases(arguments):
                for front_end, verdict in harness.check(case, arguments.only):
                    tally.add(case, front_end, verdict)
                    if verdict.outcome == "different":
                        print(describe(case, front_end, verdict), flush=True)
                done += 1
                if done % 50 == 0:
                    print(f"{done} cases, {tally.differences} differences", file=sys.stderr, flush=True)
        finally:
            # The counts are printed even after Ctrl-C, which also stops Spark.
            seconds = (time.monotonic() - start) / max(done, 1)
            print(f"{tally}\n{done} cases on Spark {harness.version}, {seconds:.2f} s each", flush=True)
    return 1 if tally.differences else 0


if __name__ == "__main__":
    sys.exit(main())
