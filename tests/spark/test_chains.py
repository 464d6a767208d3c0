"""Drop-ins that read one another's results: the plan and the jobs grow with the calls, and do not multiply."""

import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

import frames
import unskew
from frames import fires, jobs, leaves
from support import SMALL_DATA, columns, same_multiset, same_rows, spark_conf

pytestmark = pytest.mark.filterwarnings("error::unskew.NotRewrittenWarning")

ANY_JOIN = "broadcast|isolate|salt"
HOT = {"hot_keys": ["Москва", "Atlantis"], "hot_side": "left"}
# The options of each join, and whether every other call is a window.
CHAINS = {
    "auto": ({}, False),
    "isolate": ({"remedy": "isolate", **HOT}, False),
    "salt": ({"remedy": "salt", **HOT}, False),
    "with_windows": ({}, True),
}


@pytest.fixture(scope="module")
def tables(spark, tmp_path_factory):
    with frames.opened_tables(spark, tmp_path_factory.mktemp("tables")) as tables, spark_conf(spark, SMALL_DATA):
        yield tables


@pytest.fixture(scope="module")
def untouched():
    """The plain chains' rows, as several remedies share one."""
    return {}


@pytest.mark.parametrize("chain", CHAINS)
def test_eight_calls_grow_linearly(spark, tables, untouched, chain):
    options, has_windows = CHAINS[chain]
    result = plain = tables["visits"]
    scans, sampling = [], []
    for at in range(8):
        name = f"step_{at}"
        with jobs(spark) as started:
            if has_windows and at % 2:
                with fires("window"):
                    result = unskew.window(result, "city", "id", **{name: f"sum(spent + step_{at - 1})"})
                over = Window.partitionBy("city").orderBy("id")
                plain = plain.withColumn(name, F.expr(f"sum(spent + step_{at - 1})").over(over))
            else:
                sizes = tables["cities"].where("city <> 'СПб'").selectExpr("city", f"size + {at} AS {name}")
                with fires(ANY_JOIN):
                    result = unskew.join(result, sizes, "city", "full", **options)
                plain = plain.join(sizes, "city", "full")
        scans.append(leaves(result))
        sampling.append(len(started))
    with jobs(spark) as running:
        rows = result.collect()
    print(f"{chain}: leaves {scans}, jobs to sample {sampling}, jobs to run {len(running)}")

    assert columns(result) == columns(plain)
    if has_windows not in untouched:
        untouched[has_windows] = plain.collect()
    same_multiset(rows, untouched[has_windows])
    # The first calls may isolate, which reads both sides again. From then on, a call adds only its own table.
    assert scans[7] - scans[3] <= 4 and scans[7] <= 40
    assert sum(sampling[4:]) <= sum(sampling[:4])
    assert len(running) <= 8 * 5


def test_calls_after_a_dedup_are_rewritten(tables):
    """Which of two copies of a row stays is left to chance."""
    numbered = tables["visits"].selectExpr("*", "row_number() OVER (PARTITION BY id ORDER BY spent) AS copy")
    unique, cities = numbered.where("copy = 1").drop("copy"), tables["cities"]
    with fires(ANY_JOIN, "window", "rebalance", "aggregate"):
        joined = unskew.join(unique, cities, "city", "full")
        ranked = unskew.window(joined, "city", "spent", place="rank()")
        result = unskew.rebalance(ranked, "city")
        middles = unskew.aggregate(unique, "city", middle="median(spent)", remedy="aggregate")
    plain = unique.join(cities, "city", "full")
    same_rows(result, plain.selectExpr("*", "rank() OVER (PARTITION BY city ORDER BY spent) AS place"))
    same_rows(middles, unique.groupBy("city").agg(F.median("spent").alias("middle")))
