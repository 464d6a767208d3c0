"""Small jobs as people write them, each with a hot key `k`, and the means to diagnose their real plans."""

import json
from dataclasses import dataclass, field

from pyspark.sql import Window
from pyspark.sql import functions as F

from support import logged_events, spark_conf, unskew

# Unlike `support.SMALL_DATA`, these settings keep the full description of a plan in the log, as users have it.
SETTINGS = {
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
    "spark.sql.shuffle.partitions": "6",
}


def make_tables(spark, lake):
    """Writes the jobs' tables. Seven in ten orders are a guest's, and each of the first hundred ids comes twice."""
    orders = spark.sql("""
        SELECT *, to_json(named_struct('who', buyer, 'shop', named_struct('id', shop))) AS note,
               array(buyer, concat('t', id % 50)) AS tags, map('who', buyer) AS labels,
               named_struct('name', buyer, 'age', 30) AS person
        FROM (SELECT id % 1900 AS id, IF(id % 10 < 7, 'guest', concat('b', id % 400)) AS buyer,
                     IF(id % 10 < 7, 5, id % 400) AS shop, int(id) AS seq, CAST(id % 7 AS DECIMAL(9, 2)) AS price,
                     date_add(DATE '2026-03-01', int(id DIV 10 % 5)) AS day FROM range(0, 2000, 1, 2))""")
    flat = orders.select("id", "buyer", "shop", "seq")
    orders.write.parquet(f"{lake}/orders")
    orders.coalesce(1).write.partitionBy("day").saveAsTable("sales")
    flat.write.options(header=True, sep=";").csv(f"{lake}/orders_csv")
    flat.write.options(header=True).format("csv").saveAsTable("sales_csv")
    flat.write.parquet(f"{lake}/a")
    flat.select("buyer", "seq", "id", "shop").write.parquet(f"{lake}/b")
    spark.sql(f"CREATE TABLE padded (id BIGINT, buyer CHAR(5)) USING parquet LOCATION '{lake}/a'")
    flat.write.orc(f"{lake}/orders_orc")
    spark.sql(
        "SELECT IF(id = 0, 'guest', concat('b', id)) AS k, id AS rank FROM range(0, 400, 1, 1)"
    ).write.saveAsTable("buyers")


def lake(spark, folder):
    """The body of a `lake` fixture: writes the tables, yields their folder, and then drops the catalog's tables."""
    with spark_conf(spark, SETTINGS):
        make_tables(spark, folder)
        yield folder
    for name in ["sales", "sales_csv", "padded", "buyers"]:
        spark.sql(f"DROP TABLE {name}")


def diagnose(spark, action, folder, *flags):
    """Runs an action, and returns the findings of its log as if each row read from a shuffle had taken 5 ms."""
    opening, lines = logged_events(spark, action)
    log = folder / "log"
    log.write_bytes(b"".join(opening + [slowed(line) for line in lines]))
    return json.loads(unskew("diagnose", log, "--format=json", *flags).stdout)["applications"][0]["findings"]


def slowed(line):
    if not line.startswith(b'{"Event":"SparkListenerTaskEnd"'):
        return line
    event = json.loads(line)
    metrics = event["Task Metrics"]
    metrics["Executor Run Time"] = 5 * metrics["Shuffle Read Metrics"]["Total Records Read"]
    return json.dumps(event).encode() + b"\n"


@dataclass
class KeyTraceCase:
    """A job whose key `diagnose` must trace. `rows` builds its DataFrame from a session and the tables' folder."""

    rows: object
    # The `confirmation` that the finding must have, or None where only Spark can count the key.
    confirmation: str | None = "confirmed"
    conf: dict = field(default_factory=dict)


def orders(spark, lake):
    return spark.read.parquet(f"{lake}/orders")


def keyed(key, where="true"):
    return lambda spark, lake: orders(spark, lake).where(where).selectExpr("id", f"{key} AS k")


def sql(query):
    return lambda spark, lake: spark.sql(query.replace("ORDERS", f"parquet.`{lake}/orders`"))


def latest(spark, lake):
    newest = F.row_number().over(Window.partitionBy("id").orderBy(F.desc("seq")))
    return orders(spark, lake).withColumn("n", newest).where("n = 1").selectExpr("id", "buyer AS k")


def partition_folders(spark, lake):
    root = f"{spark.conf.get('spark.sql.warehouse.dir')}/sales"
    return spark.read.option("basePath", root).parquet(f"{root}/day=2026-03-02").selectExpr("day", "buyer AS k")


def python_filter(spark, lake):
    is_even = F.udf(lambda seq: seq % 4 == 0, "boolean", useArrow=False)
    return orders(spark, lake).where(is_even("seq")).selectExpr("id", "buyer AS k")


def with_local_rows(spark, lake):
    open_shops = spark.sql("SELECT * FROM VALUES (5L), (7L), (8L), (9L), (17L), (18L), (19L) AS t(shop)")
    return orders(spark, lake).join(F.broadcast(open_shops), "shop").selectExpr("id", "buyer AS k")


V2 = {"spark.sql.sources.useV1SourceList": ""}
CASES = {
    "row_number_dedup": KeyTraceCase(latest),
    "drop_duplicates": KeyTraceCase(lambda *at: orders(*at).dropDuplicates(["id"]).selectExpr("id", "buyer AS k")),
    "distinct": KeyTraceCase(lambda *at: orders(*at).selectExpr("id", "buyer AS k").distinct()),
    "explode_makes_the_key": KeyTraceCase(keyed("explode(tags)")),
    "explode_beside_the_key": KeyTraceCase(
        sql("SELECT buyer AS k, at, tag FROM ORDERS LATERAL VIEW posexplode(tags) AS at, tag")
    ),
    "outer_explode_of_a_split": KeyTraceCase(keyed("explode_outer(split(concat(buyer, ',', id), ','))")),
    "exploded_map": KeyTraceCase(sql("SELECT name, k FROM ORDERS LATERAL VIEW explode(labels) AS name, k")),
    "if_and_empty_strings": KeyTraceCase(keyed("IF(buyer = 'guest', '', buyer)", "buyer <> ''")),
    "nested_if": KeyTraceCase(keyed("IF(shop = 5, IF(seq < 0, 'none', 'web shop'), coalesce(nullif(buyer, ''), ''))")),
    "case_with_empty_string": KeyTraceCase(keyed("CASE WHEN shop = 5 THEN '' WHEN shop < 0 THEN NULL ELSE buyer END")),
    "get_json_object": KeyTraceCase(keyed("get_json_object(note, '$.who')")),
    "json_tuple": KeyTraceCase(
        sql("SELECT k, id FROM ORDERS LATERAL VIEW json_tuple(note, 'who', 'shop') AS k, other")
    ),
    "from_json": KeyTraceCase(keyed("from_json(note, 'who STRING, shop STRUCT<id: BIGINT>').who")),
    "nested_from_json": KeyTraceCase(keyed("string(from_json(note, 'who STRING, shop STRUCT<id: BIGINT>').shop.id)")),
    "elements_and_fields": KeyTraceCase(
        keyed("concat_ws('-', tags[0], labels['who'], element_at(tags, 1), person.name)")
    ),
    "text_functions": KeyTraceCase(
        keyed("regexp_replace(upper(trim(substring(buyer, 1, 4))), '^X', '')", "buyer RLIKE '^[bg]'")
    ),
    "dates": KeyTraceCase(keyed("concat(buyer, date_format(day, 'yyyy'))", "day >= '2026-03-02' AND month(day) = 3")),
    "rollup": KeyTraceCase(sql("SELECT buyer AS k, id, count(*) AS n FROM ORDERS GROUP BY ROLLUP(buyer, id)")),
    "pruned_catalog_table": KeyTraceCase(sql("SELECT id, day, buyer AS k FROM sales WHERE day > '2026-03-01'")),
    "one_catalog_partition": KeyTraceCase(sql("SELECT id, day, buyer AS k FROM sales WHERE day = '2026-03-02'")),
    "partition_folders": KeyTraceCase(partition_folders),
    "csv_with_a_header": KeyTraceCase(
        lambda spark, lake: (
            spark.read.csv(f"{lake}/orders_csv", "id LONG, buyer STRING, shop LONG, seq INT", ";", header=True)
            .where("seq > 99")
            .selectExpr("id", "buyer AS k")
        )
    ),
    "char_column": KeyTraceCase(sql("SELECT id, buyer AS k FROM padded")),
    "files_in_two_orders": KeyTraceCase(
        lambda spark, lake: spark.read.parquet(f"{lake}/a", f"{lake}/b").selectExpr("id", "buyer AS k")
    ),
    "catalog_csv": KeyTraceCase(sql("SELECT id, buyer AS k FROM sales_csv")),
    "orc": KeyTraceCase(lambda spark, lake: spark.read.orc(f"{lake}/orders_orc").selectExpr("id", "buyer AS k"), None),
    "batch_scan": KeyTraceCase(keyed("buyer", "seq > 99"), conf=V2),
    "python_filter": KeyTraceCase(python_filter, "upper_bound"),
    "sample": KeyTraceCase(lambda *at: keyed("buyer")(*at).sample(0.5, seed=1), "upper_bound"),
    "scalar_subquery": KeyTraceCase(
        sql("SELECT id, buyer AS k FROM ORDERS WHERE seq > (SELECT max(rank) FROM buyers)"), "upper_bound"
    ),
    "join_with_local_rows": KeyTraceCase(with_local_rows, "upper_bound"),
}
