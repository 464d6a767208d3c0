"""From the real plan of an ordinary job, `diagnose` names the key, and every line that it prints runs."""

import re
from itertools import product

import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

import traces
import unskew
from support import same_multiset, spark_conf
from traces import CASES

pytestmark = [pytest.mark.filterwarnings("error::unskew.NotRewrittenWarning"), pytest.mark.quick_run("either")]

INTERNAL_NAME = re.compile(r"\b_w|\bwe?\d\b|groupingexpression|_extract_|pythonUDF|spark_grouping_id")


@pytest.fixture(scope="module")
def lake(spark, tmp_path_factory):
    yield from traces.lake(spark, tmp_path_factory.mktemp("lake"))


def finding_of(spark, frame, folder, *flags):
    """Collects a DataFrame, and returns its rows and the finding of its latest stage that has one."""
    rows = []
    findings = traces.diagnose(spark, lambda: rows.extend(frame.collect()), folder, *flags)
    finding = max(findings, key=lambda finding: finding["stage_id"])
    # The log hides nothing about these tests' jobs, so their user would just delete each blank in the code.
    for owner, field in [(finding, "operator_query"), *product(finding["remedies"], ["code", "python"])]:
        owner[field] = owner[field] and re.sub(r"^<.*>\n", "", owner[field], flags=re.M)
    return rows, finding


def run(spark, script):
    return [spark.sql(statement) for statement in script.split(";\n")][-1]


@pytest.mark.parametrize("name", CASES)
def test_the_key_is_named(spark, lake, tmp_path, name):
    case = CASES[name]
    with spark_conf(spark, case.conf):
        rows, finding = finding_of(spark, case.rows(spark, lake).join(spark.table("buyers"), "k", "full"), tmp_path)
        keys = [row.k for row in rows]
        hot = max(set(keys), key=keys.count)
        key, on_spark = run(spark, finding["key_query"]).first()

    assert key == hot
    assert on_spark >= keys.count(hot) if case.confirmation == "upper_bound" else on_spark == keys.count(hot)
    assert finding["confirmation"] == (case.confirmation or "not_counted"), finding["key_remarks"]
    if case.confirmation:
        assert (finding["hot_keys"][0]["values"], finding["hot_keys"][0]["rows"]) == ([hot], on_spark)
    if case.confirmation == "upper_bound":
        assert finding["operator_query"] is None and "unskew.profile" in finding["key_remarks"][1]
    assert not INTERNAL_NAME.search(finding["key_query"] + (finding["operator_query"] or ""))


def test_a_csv_table_out_of_reach_gets_a_view(spark, lake, tmp_path):
    folder = f"{spark.conf.get('spark.sql.warehouse.dir')}/sales_csv"
    orders = spark.read.csv(folder, header=True).withColumnRenamed("buyer", "k")
    _, finding = finding_of(spark, orders.join(spark.table("buyers"), "k", "full"), tmp_path, "--no-keys")
    assert tuple(run(spark, finding["key_query"]).first()) == ("guest", 1400)


def test_a_checkpoint_is_traced_to_its_tables(spark, lake, tmp_path):
    def job():
        kept = traces.keyed("buyer", "seq > 99")(spark, lake).localCheckpoint()
        kept.join(spark.table("buyers"), "k", "full").collect()

    (finding,) = traces.diagnose(spark, job, tmp_path)
    assert (finding["confirmation"], finding["hot_keys"][0]["rows"]) == ("confirmed", 1330)


@pytest.mark.quick_run("both")
@pytest.mark.parametrize("is_filling_logged", [True, False])
def test_a_cached_scan_is_checked_against_the_query_that_filled_the_cache(spark, lake, tmp_path, is_filling_logged):
    """The code needs no blank for the reader's options if the log shows how many rows the scan gave."""
    kept = traces.keyed("buyer")(spark, lake).cache()

    def job():
        kept.count()
        kept.join(spark.table("buyers"), "k", "full").collect()

    try:
        if not is_filling_logged:
            kept.count()
        (finding,) = traces.diagnose(spark, job, tmp_path)
    finally:
        kept.unpersist()
    has_blank = finding["operator_query"].startswith("<")
    assert has_blank != is_filling_logged, finding["operator_query"]


def by_buyer():
    return Window.partitionBy("buyer").orderBy("seq")


OPERATORS = {
    "ntile": lambda orders, _: orders.withColumn("quartile", F.ntile(4).over(by_buyer())),
    "parts_of_expressions": lambda orders, _: orders.withColumn(
        "gap", F.col("seq") - F.lag(F.col("seq") * 2).over(by_buyer())
    ),
    "fill_over_an_if": lambda orders, _: orders.selectExpr(
        "*", "last(IF(seq % 9 = 0, id, NULL), true) OVER (PARTITION BY buyer ORDER BY seq) AS filled"
    ),
    "computed_window_key": lambda orders, _: orders.withColumn(
        "place", F.rank().over(Window.partitionBy(F.upper("buyer")).orderBy("seq"))
    ),
    "join_with_a_condition": lambda orders, buyers: orders.join(
        buyers, (orders.buyer == buyers.k) & (orders.seq > buyers.rank), "full"
    ),
    "join_of_computed_keys": lambda orders, buyers: orders.join(
        buyers, F.upper(orders.buyer) == F.upper(buyers.k), "full"
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_every_printed_line_runs(spark, lake, tmp_path, name):
    frames = {"orders": traces.orders(spark, lake).select("id", "buyer", "seq"), "buyers": spark.table("buyers")}
    rows, finding = finding_of(spark, OPERATORS[name](*frames.values()), tmp_path)
    rewrites = [remedy for remedy in finding["remedies"] if remedy["python"] or remedy["code"]]
    assert rewrites and finding["confirmation"] == "confirmed"
    of_the_operator = spark.sql(finding["operator_query"]).collect()
    assert len(of_the_operator) == len(rows) and spark.sql(finding["key_query"]).first().row_count == 1400
    for remedy in rewrites:
        assert not INTERNAL_NAME.search(" ".join([*finding["key_columns"], remedy["python"], remedy["code"]]))
        same_multiset(eval(remedy["python"], frames | {"unskew": unskew, "F": F}).collect(), rows)
        same_multiset(spark.sql(remedy["code"]).collect(), of_the_operator)


def test_the_operator_keeps_the_meaning_of_its_inputs(spark, lake, tmp_path):
    """Each selected expression has a part that a plan prints in a special way, or only in an earlier node."""
    inputs = spark.sql(f"""
        SELECT buyer AS k, id, count(*) FILTER (WHERE seq > 999) AS late, sum(price) AS spent,
               max(trim(BOTH 'gt' FROM buyer)) AS core, max(replace(buyer, 'b1', '007')) AS coded,
               max(concat(buyer, ', ', string(id))) AS label, max(struct(seq, shop)) AS latest,
               max(array_join(tags, ', ', '?')) AS listed, max(price / 3) AS third,
               max(replace(buyer, 'b2', 'None')) AS word,
               max(coalesce(nullif(buyer, 'b7'), 'null')) AS filled, max(buyer LIKE 'b!_%' ESCAPE '!') AS is_like,
               max(concat(buyer, '#', shop)) AS tagged, max(hash(id)) AS hashed,
               max(split_part(buyer, 'e', 2)) AS part
        FROM parquet.`{lake}/orders` WHERE buyer NOT IN ('null', '') GROUP BY buyer, id""")
    rows, finding = finding_of(
        spark, inputs.join(spark.table("buyers"), inputs.k == F.col("buyers.k"), "full"), tmp_path
    )
    same_multiset(spark.sql(finding["operator_query"]).collect(), rows)


def test_the_users_own_cast_stays_in_the_python(spark, lake, tmp_path):
    orders, buyers = traces.orders(spark, lake).selectExpr("id", "shop + 0.5 AS size"), spark.table("buyers")
    joined = orders.join(buyers, orders.size.cast("long") == buyers.rank, "full")
    rows, finding = finding_of(spark, joined, tmp_path, "--no-keys")
    frames = {"prepared_orders": orders, "buyers": buyers, "unskew": unskew, "F": F}
    same_multiset(eval(finding["remedies"][0]["python"], frames).collect(), rows)


def test_a_repartition_before_an_aggregate_is_the_fault(spark, lake, tmp_path):
    counted = traces.orders(spark, lake).repartition("buyer").groupBy("buyer").agg(F.countDistinct("seq"), F.sum("id"))
    _, finding = finding_of(spark, counted, tmp_path, "--no-keys")
    assert [remedy["name"] for remedy in finding["remedies"]] == ["drop_repartition"]


@pytest.mark.parametrize("keys", [None, ["id"]], ids=["stored rows", "after a dedup"])
def test_a_window_that_would_decline_is_told_to_store_its_input(spark, lake, tmp_path, keys):
    orders = traces.orders(spark, lake).select("id", "buyer", "seq")
    rows = orders.dropDuplicates(keys) if keys else orders
    _, finding = finding_of(spark, rows.withColumn("place", F.rank().over(by_buyer())), tmp_path, "--no-keys")
    assert ("Store the window's input first" in finding["remedies"][0]["description"]) == bool(keys)


def test_a_drop_ins_own_sampling_is_no_finding(spark, lake, tmp_path):
    joined = traces.keyed("buyer")(spark, lake).join(spark.table("buyers"), "k", "full")
    assert traces.diagnose(spark, lambda: joined.collect(), tmp_path, "--no-keys")
    assert traces.diagnose(spark, lambda: unskew.profile(joined.drop("k"), "rank"), tmp_path, "--no-keys") == []


def test_the_report_says_where_in_the_code(spark, lake, tmp_path):
    joined = spark.table("sales").join(spark.table("buyers"), F.col("buyer") == F.col("k"), "full")
    (collected,) = traces.diagnose(spark, lambda: joined.collect(), tmp_path, "--no-keys")
    assert re.fullmatch(r"collect at .*test_diagnose_traces\.py:\d+", collected["origin"]["call_site"])
    assert collected["origin"]["reads"] == [["default.sales"], ["default.buyers"]]

    (saved,) = traces.diagnose(spark, lambda: joined.write.saveAsTable("default.joined"), tmp_path, "--no-keys")
    spark.sql("DROP TABLE joined")
    assert (saved["origin"]["call_site"], saved["origin"]["writes"]) == (None, "default.joined")
    assert "setJobDescription" in saved["origin"]["hint"]


def test_a_function_that_sees_whole_partitions_gets_no_rewrite(spark, lake, tmp_path):
    placed = traces.orders(spark, lake).select("id", "buyer").repartition("buyer")
    _, finding = finding_of(spark, placed.mapInArrow(lambda batches: batches, placed.schema), tmp_path)
    assert finding["remedies"][0]["name"] == "split_group" and not any(
        remedy["python"] for remedy in finding["remedies"]
    )


def test_a_job_that_reads_both_keys_of_a_join_by_names_keeps_them(spark, lake, tmp_path):
    orders, buyers = traces.keyed("buyer")(spark, lake), spark.table("buyers")
    columns = [orders["id"], buyers["k"], buyers["rank"]]
    rows, finding = finding_of(spark, orders.join(buyers, "k", "full").select(columns), tmp_path)
    lines = [remedy["python"] for remedy in finding["remedies"] if remedy["python"]]
    assert lines and finding["remedies"][0]["python"]
    for line in lines:
        joined = eval(line, {"prepared_orders": orders, "buyers": buyers, "unskew": unskew})
        same_multiset(joined.select(columns).collect(), rows)


def test_a_streams_own_operators_get_nothing_that_it_cannot_take(spark, lake, tmp_path):
    def job():
        rows = spark.readStream.schema("id LONG, buyer STRING").parquet(f"{lake}/a")
        joined = rows.join(spark.table("buyers"), rows.buyer == F.col("k"), "left").dropDuplicates(["buyer"])
        writer = joined.writeStream.option("checkpointLocation", str(tmp_path / "state")).format("parquet")
        writer.trigger(availableNow=True).start(str(tmp_path / "out")).awaitTermination()

    findings = traces.diagnose(spark, job, tmp_path)
    remedies = [remedy for finding in findings for remedy in finding["remedies"]]
    assert findings and not any(remedy["python"] or remedy["code"] or remedy["conf"] for remedy in remedies)
    assert "repartition" not in [finding["operator"] for finding in findings]
