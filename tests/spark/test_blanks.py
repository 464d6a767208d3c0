"""Code that `diagnose` rebuilds from a log either gives the job's rows, or starts with a blank and does not run.

A blank is a line in angle brackets that asks the user about something that the log does not show.
"""

import pytest
from pyspark.errors import ParseException
from pyspark.sql import functions as F

import traces
import unskew
from support import columns, same_multiset, spark_conf

pytestmark = pytest.mark.quick_run("either")

ANSI, LEGACY = ({"spark.sql.ansi.enabled": value} for value in ["true", "false"])
OVER = "OVER (PARTITION BY buyer ORDER BY seq)"


@pytest.fixture(scope="module")
def lake(spark, tmp_path_factory):
    yield from traces.lake(spark, tmp_path_factory.mktemp("lake"))


def blanks(code):
    return [line for line in code.splitlines() if line.startswith("<")]


def first_fix(spark, frame, folder):
    rows = []
    findings = traces.diagnose(spark, lambda: rows.extend(frame.collect()), folder)
    return rows, max(findings, key=lambda finding: finding["stage_id"])["remedies"][0]


HIDDEN = {
    "ignore nulls": (f"lag(nullif(shop, 5)) IGNORE NULLS {OVER}", "IGNORE NULLS", LEGACY),
    "ignore nulls, ahead": (f"lead(seq) IGNORE NULLS {OVER}", "IGNORE NULLS", LEGACY),
    "text like a number": (f"max(IF(shop = 5, '9', '10')) {OVER}", "the type of a constant", LEGACY),
    "a double": (f"sum(IF(shop = 5, 0.1D, 0.5D)) {OVER}", "the type of a constant", LEGACY),
    "the word null": (f"count(IF(shop = 5, 'null', buyer)) {OVER}", "the word null", LEGACY),
    "a comma in a list": (f"max(buyer IN ('b1,b2', 'guest')) {OVER}", "commas", LEGACY),
    "try_divide": (f"max(try_divide(seq, id)) {OVER}", "try_divide", ANSI),
    "try_multiply": (f"count(try_multiply(seq, 2000000)) {OVER}", "try_multiply", LEGACY),
    "get": (f"max(get(tags, 2)) {OVER}", "try_divide, get", ANSI),
    "try_to_timestamp": (f"max(try_to_timestamp(buyer)) {OVER}", "try_to_date", ANSI),
    "a long as an argument": (f"max(shiftleft(1L, seq % 40)) {OVER}", "the type of a constant", LEGACY),
    "array_size": (f"min(array_size(tags)) {OVER}", "array_size", LEGACY),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_what_a_log_hides_is_a_blank(spark, lake, tmp_path, name):
    call, question, conf = HIDDEN[name]
    with spark_conf(spark, conf):
        orders = traces.orders(spark, lake).select("id", "buyer", "seq", "shop", "tags")
        _, fix = first_fix(spark, orders.selectExpr("*", f"{call} AS result"), tmp_path)
    assert question in str(blanks(fix["python"]))
    with pytest.raises(SyntaxError):
        compile(fix["python"], "pasted", "exec")
    if fix["code"]:
        assert question in str(blanks(fix["code"]))
        with pytest.raises(ParseException):
            spark.sql(fix["code"])


SHOWN = {
    "lag of the order": (f"lag(seq) {OVER}", LEGACY),
    "a count by CASE": (f"sum(CASE WHEN shop = 5 THEN 1 ELSE 0 END) {OVER}", ANSI),
    "text beside text": (f"max(IF(shop = 5, '9', 'none')) {OVER}", ANSI),
    "a division by a constant": (f"max(seq / 2) {OVER}", ANSI),
    "a division outside ANSI mode": (f"max(try_divide(seq, id)) {OVER}", LEGACY),
    "a small integer": (f"max(coalesce(smallint(shop), 0S)) {OVER}", LEGACY),
    "a rank from zero": (f"row_number() {OVER} - 1", ANSI),
}


@pytest.mark.parametrize("name", SHOWN)
def test_what_it_shows_needs_none(spark, lake, tmp_path, name):
    call, conf = SHOWN[name]
    with spark_conf(spark, conf):
        orders = traces.orders(spark, lake).select("id", "buyer", "seq", "shop")
        job = orders.selectExpr("*", f"{call} AS result")
        rows, fix = first_fix(spark, job, tmp_path)
        pasted = eval(fix["python"], {"orders": orders, "unskew": unskew, "F": F})
        assert columns(pasted) == columns(job) and same_multiset(pasted.collect(), rows)
        assert spark.sql(fix["code"]).count() == len(rows)


READERS = {
    "some of the files": lambda read, lake: read.option("pathGlobFilter", "part-00000*").parquet(f"{lake}/a"),
    "another type": lambda read, lake: read.schema("id LONG, buyer BINARY").parquet(f"{lake}/a"),
    "a column too many": lambda read, lake: (
        read.schema("other LONG, buyer STRING").parquet(f"{lake}/a").toDF("id", "buyer")
    ),
    "a word for NULL": lambda read, lake: read.options(header=True, sep=";", nullValue="b7").csv(f"{lake}/orders_csv"),
}


@pytest.mark.parametrize("name", READERS)
def test_a_readers_options_are_a_blank_in_sql_alone(spark, lake, tmp_path, name):
    rows = READERS[name](spark.read, lake).selectExpr("id", "string(buyer) AS k")
    (finding,) = traces.diagnose(spark, rows.join(spark.table("buyers"), "k", "full").collect, tmp_path)
    assert "the options of a reader" in str(blanks(finding["operator_query"]))
    assert not blanks(finding["remedies"][0]["python"])


def test_plain_files_need_no_blank(spark, lake, tmp_path):
    rows = traces.orders(spark, lake).where("buyer IN ('guest', 'b7', 'b8')").drop("labels")
    job = rows.selectExpr("*", f"max(CASE WHEN shop = 5 THEN 1L ELSE 0L END) {OVER} AS flag")
    (finding,) = traces.diagnose(spark, job.collect, tmp_path)
    assert spark.sql(finding["operator_query"]).schema["flag"].dataType == job.schema["flag"].dataType


def test_a_masked_report_keeps_its_blanks(spark, lake, tmp_path):
    job = traces.orders(spark, lake).selectExpr("id", f"lag(shop) {OVER} AS earlier")
    (finding,) = traces.diagnose(spark, job.collect, tmp_path, "--mask-keys")
    assert blanks(finding["remedies"][0]["python"])[0].endswith("Then delete this line.>")
