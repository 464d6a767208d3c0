"""Fixtures for every Python test. Pytest puts this folder on the path, so tests can import `support`."""

import os
import sys

import pytest
from pyspark.sql import SparkSession

from support import QUICK_JVM


@pytest.fixture(scope="session")
def spark_settings(tmp_path_factory):
    return {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": QUICK_JVM,
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        # The plans and stages of finished queries would otherwise fill the heap.
        "spark.sql.ui.retainedExecutions": "5",
        "spark.ui.retainedStages": "100",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.dir": tmp_path_factory.mktemp("events").as_uri(),
        "spark.eventLog.compress": "false",
        "spark.eventLog.rolling.enabled": "false",
        # Spark 4 would otherwise ask the driver, over RPC, for each class that generated code might mean.
        "spark.sql.artifact.isolation.enabled": "false",
        # These two settings make shuffles quick: a map task writes one file instead of one for each partition, and the
        # memory pages that a task must zero are small.
        "spark.shuffle.sort.bypassMergeThreshold": "0",
        "spark.buffer.pageSize": "1m",
        # Many tests run the same scans and filters, which need not be compiled again.
        "spark.sql.codegen.cache.maxEntries": "1000",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "16",
        "spark.sql.warehouse.dir": tmp_path_factory.mktemp("warehouse").as_uri(),
    }


@pytest.fixture(scope="session")
def spark(spark_settings):
    """One local Spark session, which writes a plain event log for `support.largest_task` to read."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    os.environ["PYSPARK_PYTHON"] = sys.executable
    builder = SparkSession.builder.master("local[2]").appName("unskew-tests")
    session = builder.config(map=spark_settings).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")
    yield session
    session.stop()


@pytest.fixture(scope="module")
def plain_result():
    """A function that computes the result of a case's plain query only once, as several remedies share a query."""
    results = {}

    def once(purpose, case, compute):
        key = repr((purpose, case.query, case.setup, case.conf))
        if key not in results:
            results[key] = compute()
        return results[key]

    return once
