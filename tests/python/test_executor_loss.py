"""A salted join returns the same rows when an executor dies in the middle of it, and its map tasks run again.

Spark 3.5 has no shuffle checksums, so there a salt that moved a row would lose it without an error.
"""

import pytest
from pyspark.sql import SparkSession

import local_cluster as cluster
import unskew

pytestmark = pytest.mark.quick_run("never")


def join_and_kill():
    events, users = map(SparkSession.active().table, ["events", "users"])
    salted = unskew.join(events, users, "user", "full", remedy="salt", hot_keys=[cluster.HOT_USER], hot_side="left")
    return cluster.lost_and_repeated(events.join(users, "user", "full").collect(), cluster.rows_despite_a_loss(salted))


def test_a_salted_join_survives_the_loss_of_an_executor(tmp_path):
    with cluster.started(tmp_path) as in_driver:
        assert in_driver(join_and_kill) == (0, 0)
