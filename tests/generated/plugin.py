"""Runs a case's own query with the plug-in on and off, under sizes that make its few rows skewed."""

import with_plugin
from support import spark_conf

from .comparing import Failure, Verdict, difference, evaluate


def settings(seed):
    """Some cases have one map task, which cannot be read in pieces, and some may broadcast nothing."""
    map_tasks = {
        "spark.sql.files.minPartitionNum": "1" if seed % 5 == 0 else "8",
        "spark.sql.files.openCostInBytes": "0",
    }
    return with_plugin.TINY_SIZES | map_tasks | ({"spark.unskew.maxBroadcast": "0"} if seed % 3 == 0 else {})


def check(spark, log, sql, ordered, conf):
    with spark_conf(spark, conf):
        with spark_conf(spark, with_plugin.OFF):
            expected = evaluate(lambda: spark.sql(sql))
        if isinstance(expected, Failure):
            return Verdict("skipped")
        with spark_conf(spark, {"spark.unskew.mode": "fix"}), log.watching() as lines:
            actual = evaluate(lambda: spark.sql(sql))
    messages = "\n".join(lines)
    if verdict := difference(expected, actual, ordered):
        return Verdict("different", verdict.reason, f"{messages}\n{verdict.detail}")
    # The rows are then Spark's own, but it is a fault all the same.
    if with_plugin.failures(lines):
        return Verdict("different", "the plug-in failed", messages)
    if with_plugin.cures(lines):
        return Verdict("equal", messages=messages)
    refusals = with_plugin.refusals(lines)
    return Verdict("declined", refusals[0]) if refusals else Verdict("unchanged")
