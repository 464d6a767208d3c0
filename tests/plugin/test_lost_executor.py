"""A cure gives the same rows when an executor dies in its last stage, and the retried map tasks' output differs.

Spark 3.5 has no shuffle checksums, so a row that moved would be lost without an error. On 4.3 the job would fail.
"""

import pytest
from pyspark.sql import SparkSession

import local_cluster
import with_plugin
from local_cluster import lost_and_repeated
from support import spark_conf
from with_plugin import DriverLog

pytestmark = pytest.mark.quick_run("3.5")

SIZES = {
    "spark.unskew.minSaving": "0",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "2k",
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "6k",
}
# Merges pairs of events. A retry changes which event of a pair `first` keeps.
DEDUPLICATED = "(SELECT id DIV 2 AS id, user, first(ts) AS ts FROM events GROUP BY 1, 2)"


def with_a_loss_and_plain(query):
    spark = SparkSession.active()
    rows = local_cluster.rows_despite_a_loss(spark.sql(query))
    with spark_conf(spark, with_plugin.OFF):
        return rows, list(map(tuple, spark.sql(query).collect()))


@pytest.fixture(scope="module")
def cured_despite_a_loss(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    log = DriverLog(folder)

    def run(query):
        with log.watching() as lines:
            results = in_driver(with_a_loss_and_plain, query)
        assert len(with_plugin.cures(lines)) == len(lines) == 1, lines
        return results

    with local_cluster.started(folder, log.turning_on(local_cluster.SETTINGS | SIZES)) as in_driver:
        yield run


def columns(rows, *places):
    return [[row[at] for at in places] for row in rows]


def test_a_join_in_pieces_keeps_its_rows(cured_despite_a_loss):
    # Spark 4.3 itself fails a job whose map task writes other values the second time.
    events = DEDUPLICATED if with_plugin.LINE == "3.5" else "events"
    rows, plain = cured_despite_a_loss(f"SELECT id, user, account, ts FROM {events} FULL JOIN users USING (user)")
    assert lost_and_repeated(columns(plain, 0, 1, 2), columns(rows, 0, 1, 2)) == (0, 0)


def test_a_window_with_ties_numbers_each_row_once(cured_despite_a_loss):
    rows, plain = cured_despite_a_loss("SELECT *, row_number() OVER (PARTITION BY user ORDER BY ts) FROM events")
    assert lost_and_repeated(columns(plain, 0, 1, 2), columns(rows, 0, 1, 2)) == (0, 0)
    # Tied rows may swap their numbers, as they may without the plug-in.
    assert lost_and_repeated(columns(plain, 1, 2, 3), columns(rows, 1, 2, 3)) == (0, 0)
