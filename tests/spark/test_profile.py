"""`profile` places rows as a real `repartition(n, key)` does, on Parquet that Spark wrote."""

import json
from collections import Counter

import pytest

from support import SMALL_DATA, spark_conf, unskew

pytestmark = pytest.mark.quick_run("4.3")

PARTITIONS = 37

# `n` is 7 on a third of the rows, NULL on about a tenth, and otherwise runs from -100 to 110.
NUMBERS = """
    SELECT id, CASE WHEN id % 3 = 0 THEN 7 WHEN id % 7 = 0 THEN NULL ELSE id % 211 - 100 END AS n
    FROM range(0, 2000, 1, 2)
"""
SPECIAL = (
    "CASE n WHEN 1 THEN '-0.0' WHEN 2 THEN 'NaN' WHEN 3 THEN '-Infinity' WHEN 4 THEN '1e21' ELSE string(n / 8) END"
)
TEXT = (
    "CASE n WHEN 1 THEN '' WHEN 2 THEN '東京🙂' WHEN 7 THEN 'Москва' ELSE concat(repeat('é', int(pmod(n, 4))), n) END"
)
COLUMNS = {
    "a_boolean": "n > 0",
    "a_tinyint": "CAST(n AS TINYINT)",
    "a_smallint": "CAST(n * 250 AS SMALLINT)",
    "an_int": "CAST(n * 19000000 AS INT)",
    "a_bigint": "n * 80000000000000000",
    "a_float": f"CAST({SPECIAL} AS FLOAT)",
    "a_double": f"CAST({SPECIAL} AS DOUBLE)",
    # Parquet stores decimals as INT32, INT64 or fixed-length bytes, by precision. Spark's hash changes past 18 digits.
    "decimal_9": "CAST(n / 4 AS DECIMAL(9, 2))",
    "decimal_18": "CAST(n * 1000000007 AS DECIMAL(18, 4))",
    "decimal_19": "CAST(n * 2 AS DECIMAL(19, 0))",
    "decimal_38": "CAST(n * 80000000000000000 AS DECIMAL(38, 10))",
    "a_date": "date_add(DATE '1970-01-01', int(n * 300))",
    "a_timestamp": "timestamp_micros(n * 20000000123456)",
    # Past the year 2262, a timestamp in nanoseconds overflows 64 bits.
    "a_far_timestamp": "timestamp_seconds(253402300799 - abs(n))",
    "a_timestamp_ntz": "CAST(timestamp_micros(n * 20000000123456) AS TIMESTAMP_NTZ)",
    "a_string": TEXT,
    "a_varchar": "CAST(n AS VARCHAR(8))",
    "a_binary": f"CAST({TEXT} AS BINARY)",
    "an_array": "CASE WHEN n = 1 THEN array() WHEN n <> 2 THEN array(n, nullif(n % 3, 0)) END",
    "a_struct": f"IF(n = 5, NULL, struct({TEXT} AS city, struct(int(n) AS zip, DATE '2024-01-01' AS since) AS geo))",
}
NESTED = ["a_struct.city", "a_struct.geo.zip", "a_struct.geo"]
COMPOSITE = [
    "a_string,an_int",
    "an_int,a_string",
    "a_boolean,decimal_38,a_date,a_double",
    "a_struct.city,a_timestamp",
    "an_array,a_binary",
    "a_boolean,id",
]


@pytest.fixture(scope="module")
def rows(spark):
    return spark.sql(NUMBERS).selectExpr("id", *(f"{value} AS {name}" for name, value in COLUMNS.items()))


@pytest.fixture(scope="module")
def table(spark, rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("types") / "table"
    with spark_conf(spark, {"spark.sql.parquet.outputTimestampType": "INT96"}):
        rows.write.parquet(str(path))
    return path


def assert_equals_spark(spark, path, key, partitions=PARTITIONS):
    names = key.split(",")
    shuffled = spark.read.parquet(str(path)).repartition(partitions, *names)
    # Reports give binary values in hexadecimal, since their bytes need not be text.
    texts = [f"lower(hex({name}))" if name == "a_binary" else f"CAST({name} AS STRING)" for name in names]
    # Without ANSI mode, Spark writes a decimal zero as 0E-10.
    with spark_conf(spark, SMALL_DATA | {"spark.sql.ansi.enabled": "true"}):
        placed = shuffled.selectExpr("spark_partition_id()", *texts).collect()
    sizes = Counter(row[0] for row in placed)
    # Spark groups and joins -0.0 with 0.0.
    keys = Counter((row[0], *("0.0" if text == "-0.0" else text for text in row[1:])) for row in placed)

    done = unskew("profile", path, "--key", key, "--partitions", partitions, "--top", len(keys), "--format", "json")
    profile = json.loads(done.stdout)
    assert profile["partitions"]["rows"] == [sizes[partition] for partition in range(partitions)]
    assert {(top["partition"], *top["values"]): top["rows"] for top in profile["top_keys"]} == keys
    assert (profile["rows"], profile["distinct_keys"], profile["exact"]) == (len(placed), len(keys), True)


@pytest.mark.parametrize("key", [*COLUMNS, *NESTED, *COMPOSITE])
def test_every_key_type(spark, table, key):
    assert_equals_spark(spark, table, key)


@pytest.mark.parametrize("partitions", [1, 200])
def test_other_partition_counts(spark, table, partitions):
    assert_equals_spark(spark, table, "a_string", partitions)


@pytest.mark.parametrize("codec", ["uncompressed", "gzip", "zstd", "lz4", "lz4_raw"])
def test_codecs(spark, table, tmp_path, codec):
    path = tmp_path / "table"
    spark.read.parquet(str(table)).select("a_string").write.parquet(str(path), compression=codec)
    assert_equals_spark(spark, path, "a_string")


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS"}, "a_timestamp"),
        ({"spark.sql.parquet.outputTimestampType": "TIMESTAMP_MILLIS"}, "a_timestamp"),
        ({"spark.sql.parquet.writeLegacyFormat": "true"}, "decimal_9,an_array"),
        ({"parquet.writer.version": "v2"}, "a_string,a_boolean"),
        ({"parquet.enable.dictionary": "false"}, "a_string"),
        ({"parquet.dictionary.page.size": "900", "parquet.page.row.count.limit": "100"}, "a_string"),
    ],
    ids=["micros", "millis", "legacy_format", "version_2", "no_dictionary", "dictionary_overflow"],
)
def test_encodings(spark, rows, tmp_path, settings, key):
    path = tmp_path / "table"
    with spark_conf(spark, settings):
        rows.select(*key.split(",")).write.parquet(str(path))
    assert_equals_spark(spark, path, key)


@pytest.fixture(scope="module")
def partitioned(spark, tmp_path_factory):
    path = tmp_path_factory.mktemp("hive") / "table"
    spark.range(0, 200, 1, 1).selectExpr(
        "id % 17 AS item",
        "element_at(array('Москва', 'a/b=c: 100%', NULL), int(id % 3 + 1)) AS city",
        "int(nullif(id % 3, 1)) AS shop",
        "date_add(DATE '2024-02-29', int(id % 2)) AS day",
        "id % 2 + 5000000000 AS batch",
        "timestamp_seconds(1700000000 + id % 2) AS loaded",
    ).write.partitionBy("city", "shop", "day", "batch", "loaded").parquet(str(path))
    return path


@pytest.mark.parametrize("key", ["city", "shop", "day", "batch", "loaded", "item,city,shop"])
def test_hive_partition_columns_get_sparks_types(spark, partitioned, key):
    assert_equals_spark(spark, partitioned, key)


def test_a_collated_key_is_declined(spark, tmp_path):
    if spark.version.startswith("3."):
        pytest.skip("collations came with Spark 4.0")
    path = tmp_path / "table"
    spark.range(100).selectExpr("id", "IF(id % 2 = 0, 'a', 'A') COLLATE UTF8_LCASE AS name").write.parquet(str(path))

    done = unskew("profile", path, "--key", "name", "--partitions", PARTITIONS, "--format", "json", check=False)
    assert done.returncode == 2
    assert "collat" in done.stderr
    assert_equals_spark(spark, path, "id")
