"""Runs a job with the plug-in off and on, and compares the two."""

from contextlib import contextmanager

import with_plugin
from support import spark_conf

from .comparing import Failure, Verdict, difference, evaluate
from .deadline import deadline

ON = {"spark.unskew.mode": "fix"}
# This gives the same rows in far fewer tasks, and is planned only once.
CHEAP = with_plugin.OFF | {
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.files.minPartitionNum": "1",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
}


def check(spark, log, job):
    with _cores(spark, job.cores), log.watching() as lines:
        verdict = _compare(spark, job)
    messages = "\n".join(lines)
    if verdict and verdict.outcome == "different":
        return Verdict("different", verdict.reason, f"{messages}\n{verdict.detail}")
    # The rows are then Spark's own, but it is a fault all the same.
    if with_plugin.failures(lines):
        return Verdict("different", "the plug-in failed", messages)
    if verdict:
        return verdict
    if with_plugin.cures(lines):
        return Verdict("cured", messages=messages)
    if refusals := with_plugin.refusals(lines):
        return Verdict("declined", refusals[0])
    return Verdict("unchanged", "left to Spark" if "; left to Spark: " in messages else "no skew is seen")


def _compare(spark, job):
    """The Verdict, unless the job gives the same with the plug-in as without it."""
    expected = _run(spark, job, CHEAP)
    if isinstance(expected, Failure):
        return Verdict("skipped", expected.message)
    with deadline(spark, job.heading) as late:
        actual = _run(spark, job, ON)
    if late.is_set():
        return Verdict("different", "the job never ends")
    if not (verdict := difference(expected, actual, job.ordered)):
        return None
    # The plug-in is to blame only if Spark does better under the job's own settings.
    expected = _run(spark, job, with_plugin.OFF)
    if isinstance(expected, Failure):
        return Verdict("skipped", expected.message) if isinstance(actual, Failure) else verdict
    return difference(expected, actual, job.ordered)


def _run(spark, job, conf):
    def result():
        if job.kept:
            job.kept.create(spark)
        return spark.sql(job.sql)

    with spark_conf(spark, conf):
        outcome = evaluate(result)
    if job.kept:
        job.kept.drop(spark)
    return outcome


@contextmanager
def _cores(spark, cores):
    """A local Spark reads this setting of its context anew each time, so it needs no restart."""
    conf, key = spark.sparkContext._jsc.sc().conf(), "spark.default.parallelism"
    before = conf.get(key, None)
    conf.set(key, str(cores))
    try:
        assert spark.sparkContext.defaultParallelism == cores
        yield
    finally:
        conf.remove(key) if before is None else conf.set(key, before)
