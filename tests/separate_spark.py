"""Spark jobs that each get a new SparkContext. Call them in another process, so that the shared session survives."""

import os

from pyspark.sql import SparkSession

from support import QUICK_JVM

BASE = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": QUICK_JVM,
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.shuffle.partitions": "16",
}


def session(settings):
    return SparkSession.builder.master("local[2]").config(map=BASE | settings).getOrCreate()


def start_jvm(warehouse, warm_up_query):
    """Starts the JVM with a warm-up session. That session's settings become the JVM's defaults, so it gets no job's."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    with session({"spark.sql.warehouse.dir": warehouse.as_uri()}) as spark:
        spark.sql(warm_up_query).collect()


def final_plan(query, settings):
    with session(settings) as spark:
        plan = spark.sql(query)._jdf.queryExecution().executedPlan()
        return plan.finalPhysicalPlan().toString()


def logging_session(settings, folder):
    return session(settings | {"spark.eventLog.enabled": "true", "spark.eventLog.dir": folder.as_uri()})


def write_log(query, settings, folder):
    with logging_session(settings, folder) as spark:
        spark.sql(query).write.format("noop").mode("overwrite").save()


def write_log_of_python(line, tables, settings, folder):
    import unskew  # The plug-in's tests share this module, and run without the package.

    with logging_session(settings, folder) as spark:
        frames = {table.name: spark.read.parquet(str(table)) for table in tables}
        eval(line, frames | {"unskew": unskew}).write.format("noop").mode("overwrite").save()
