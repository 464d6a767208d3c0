"""Runs a job with the plug-in off and on, and compares the two results."""

from contextlib import contextmanager

import with_plugin
from support import spark_conf

from .comparing import Failure, Verdict, difference, evaluate
from .deadline import deadline

ON = {"spark.unskew.mode": "fix"}
# Settings for the expected result. They give the same rows in far fewer tasks, and Spark plans the query only once.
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
    # When the plug-in fails, Spark runs its own plan and the rows are right, but the failure is still a fault.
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
    """Returns a Verdict, or None if the job gives the same result with the plug-in as without it."""
    expected = _run(spark, job, CHEAP)
    if isinstance(expected, Failure):
        return Verdict("skipped", expected.message)
    with deadline(spark, job.heading) as late:
        actual = _run(spark, job, ON)
    if late.is_set():
        return Verdict("different", "the job never ends")
    if not (verdict := difference(expected, actual, job.ordered)):
        return None
    # The plug-in is to blame only if Spark alone, under the job's own settings, gives a different result.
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
    """Sets the cores that Spark believes it has. A local Spark reads the setting each time, so it needs no restart."""
    conf, key = spark.sparkContext._jsc.sc().conf(), "spark.default.parallelism"
    before = conf.get(key, None)
    conf.set(key, str(cores))
    try:
        assert spark.sparkContext.defaultParallelism == cores
        yield
    finally:
        conf.remove(key) if before is None else conf.set(key, before)
