"""Spark finds a record malformed only by the columns that it reads, so a rewrite must read the same columns."""

import pytest

import unskew
from frames import fires
from support import SMALL_DATA, same_rows, spark_conf

pytestmark = [pytest.mark.filterwarnings("error::unskew.NotRewrittenWarning"), pytest.mark.quick_run("4.3")]

HOT = {"hot_keys": ["hot"], "hot_side": "left"}
RECORDS = [(at, "hot", "N/A") for at in range(5000)] + [(at, f"c{at % 3}", "15") for at in range(5000, 5010)]
LINES = {
    "csv": "{},{},{}\n",
    "json": '{{"id": {}, "city": "{}", "price": {}}}\n',
    "xml": "<row><id>{}</id><city>{}</city><price>{}</price></row>\n",
}


@pytest.fixture
def cities(spark):
    cities = spark.sql("SELECT * FROM VALUES ('hot', 1), ('c1', 2), ('none', 3) AS cities (city, size)")
    cities.createOrReplaceTempView("sized_cities")
    settings = {"spark.sql.shuffle.partitions": "4", "spark.sql.autoBroadcastJoinThreshold": "-1"}
    with spark_conf(spark, {**SMALL_DATA, **settings}):
        yield cities
    spark.catalog.dropTempView("sized_cities")


@pytest.fixture
def read_prices(spark, tmp_path):
    """A function that writes and reads the table `prices`. Every record of the hot key has a malformed price."""

    def read(form="csv", mode="DROPMALFORMED", more="", price="INT"):
        if form == "xml" and spark.version < "4":
            pytest.skip("Spark 3 does not read XML")
        quoted = '"N/A"' if form == "json" else "N/A"
        text = "".join(LINES[form].format(*record) for record in RECORDS).replace("N/A", quoted)
        (tmp_path / "prices").write_text(f"<rows>{text}</rows>" if form == "xml" else text)
        reader = spark.read.schema(f"id INT, city STRING, price {price}{more}").options(mode=mode, rowTag="row")
        prices = reader.load(str(tmp_path / "prices"), form)
        prices.createOrReplaceTempView("prices")
        return prices

    yield read
    spark.catalog.dropTempView("prices")


def assert_left_alone(left, right, on, how, **options):
    """Asserts that a join is not rewritten, as a later select may drop the price that makes a record malformed."""
    with pytest.warns(unskew.NotRewrittenWarning, match="has malformed records"):
        joined = unskew.join(left, right, on, how, **options)
    same_rows(joined.select("id"), left.join(right, on, how).select("id"))


@pytest.mark.parametrize("form", LINES)
def test_malformed_records_are_declined(cities, read_prices, form):
    assert_left_alone(read_prices(form), cities, "city", "full", **HOT)


def test_and_so_are_corrupt_records_that_are_kept(cities, read_prices):
    prices = read_prices(mode="PERMISSIVE", more=", _corrupt_record STRING").where("_corrupt_record IS NOT NULL")
    with pytest.raises(unskew.DeclinedError, match="has malformed records"):
        unskew.join(prices, cities, "city", "full", remedy="isolate", **HOT)
    on = (prices.city == cities.city) & (prices.id > cities.size)
    with pytest.raises(unskew.DeclinedError, match="has malformed records"):
        unskew.join(prices, cities, on, "semi", remedy="isolate", hot_keys=["hot"], hot_side="right")


@pytest.mark.parametrize("form", LINES)
@pytest.mark.parametrize("options", [{}, {"remedy": "isolate", **HOT}], ids=["auto", "isolate"])
def test_a_full_join_does_not_read_the_key_alone(cities, read_prices, form, options):
    prices = read_prices(form, price="STRING")
    with fires("salt"):
        joined = unskew.join(prices, cities, "city", "full", **options)
    same_rows(joined, prices.join(cities, "city", "full"))


def test_nor_from_a_cache_that_is_gone_when_it_runs(cities, read_prices):
    prices = read_prices().cache()
    with fires("salt"):
        joined = unskew.join(prices, cities, "city", "full", **HOT)
    prices.unpersist(blocking=True)
    same_rows(joined, prices.join(cities, "city", "full"))


@pytest.mark.parametrize("how", ["semi", "anti"])
def test_a_join_that_only_filters_reads_the_key_alone(cities, read_prices, how):
    prices = read_prices()
    with fires("isolate"):
        joined = unskew.join(cities, prices, "city", how, hot_keys=["hot"], hot_side="right")
    same_rows(joined, cities.join(prices, "city", how))


@pytest.mark.parametrize(
    ("remedy", "query"),
    [
        ("salt", "SELECT id, size FROM prices FULL JOIN sized_cities USING (city)"),
        ("salt", "SELECT id, size FROM (SELECT * FROM prices LEFT JOIN sized_cities USING (city))"),
        ("salt", "SELECT id FROM prices WHERE city IN (SELECT city FROM sized_cities)"),
        ("window", "SELECT id, count(*) OVER (PARTITION BY city) AS n FROM prices"),
    ],
    ids=["join", "dropped_later", "subquery", "window"],
)
def test_a_hash_reads_no_further_column(spark, cities, read_prices, remedy, query):
    read_prices()
    with fires(remedy):
        rewritten = unskew.sql(spark, query, remedy=remedy)
    same_rows(rewritten, spark.sql(query))
