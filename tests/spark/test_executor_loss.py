"""A salted join returns the same rows when an executor dies in the middle of it, and its map tasks run again."""

from collections import Counter

import pytest

import unskew
from support import digest

pyspark = pytest.importorskip("pyspark")
cluster = pytest.importorskip("local_cluster")
pytestmark = pytest.mark.skipif(pyspark.__version__.startswith("3."), reason="slow, so it runs on one version of Spark")


def join_and_kill(folder):
    with cluster.session(folder) as spark:
        # After a shuffle, a task that runs again may get its rows in another order, which a random salt cannot survive.
        events = spark.range(0, 40_000, 1, 4).repartition(6, "id").selectExpr("id", "IF(id % 5 > 0, 0, id % 999) AS k")
        users = spark.range(0, 1200, 1, 4).selectExpr("id % 1100 AS k", "id AS user")
        salted = unskew.join(events, users, "k", "full", remedy="salt", hot_keys=[0], hot_side="left")
        assert cluster.digest_despite_a_loss(spark, salted, folder) == digest(events.join(users, "k", "full"))


def test_a_salted_join_survives_the_loss_of_an_executor(tmp_path):
    events = cluster.run_apart(join_and_kill, tmp_path)
    tasks = [event for event in events if event["Event"] == "SparkListenerTaskEnd"]

    # A stage that runs again may have a new id, but it computes the same RDD.
    stages = [event["Stage Info"] for event in events if event["Event"] == "SparkListenerStageSubmitted"]
    rdd = {stage["Stage ID"]: max(info["RDD ID"] for info in stage["RDD Info"]) for stage in stages}
    finished = Counter(
        (rdd[task["Stage ID"]], task["Task Info"]["Partition ID"])
        for task in tasks
        if (task["Task Type"], task["Task End Reason"]["Reason"]) == ("ShuffleMapTask", "Success")
    )
    assert len({rdd for (rdd, _), runs in finished.items() if runs > 1}) >= 3, "the maps of both sides ran again"
