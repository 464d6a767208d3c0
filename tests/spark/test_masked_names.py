"""A masked report hides a value even where Spark has made a column's name of it."""

import json

import pytest
from pyspark.sql import Window
from pyspark.sql import functions as F

import traces
import unskew
from support import spark_conf
from support import unskew as command

pytestmark = pytest.mark.quick_run("either")


@pytest.fixture(scope="module")
def visits(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("masked") / "visits"
    spark.sql("""
        SELECT id, IF(id % 2 = 0, 'quokka', 'QZ') AS kind, IF(id % 10 < 7, 5, id) AS shop,
               IF(id % 10 < 7, 'x', string(id)) AS word,
               map('quokka', IF(id % 10 < 7, 5, id), 'QZ', IF(id % 10 < 7, 5, id)) AS labels
        FROM range(0, 2000, 1, 2)""").write.parquet(str(folder))
    with spark_conf(spark, traces.SETTINGS):
        yield spark.read.parquet(str(folder)), folder


NAMING = {
    "a pivot": lambda rows: rows.groupBy("id").pivot("kind", ["quokka", "QZ"]).agg(F.max("shop")),
    "a pivot of text": lambda rows: rows.groupBy("id").pivot("kind", ["quokka", "QZ"]).agg(F.max("word")),
    "a pivot with odd values": lambda rows: (
        rows.groupBy("id").pivot("kind", ["sad :(", "quokka", "QZ"]).agg(F.max("shop"))
    ),
    "a pivot in a checkpoint": lambda rows: NAMING["a pivot"](rows).localCheckpoint(),
    "a map": lambda rows: rows.select("id", "labels.quokka", "labels.QZ"),
}


@pytest.mark.parametrize("name", NAMING)
@pytest.mark.parametrize("key", ["quokka", "QZ"])
def test_in_a_diagnosis(spark, visits, tmp_path, name, key):
    def job():
        NAMING[name](visits[0]).withColumn("place", F.rank().over(Window.partitionBy(key).orderBy("id"))).collect()

    assert key in json.dumps(traces.diagnose(spark, job, tmp_path))
    for form in ["json", "html"]:
        masked = command("diagnose", tmp_path / "log", "--mask-keys", f"--format={form}").stdout
        assert "Window" in masked and "quokka" not in masked and "QZ" not in masked


@pytest.mark.parametrize("key", ["quokka", "QZ"])
def test_in_a_forecast_and_a_profile(visits, key):
    query = f"SELECT id, labels.{key}, rank() OVER (PARTITION BY labels.{key} ORDER BY id) FROM visits"
    for arguments in (["plan", query, f"--table=visits={visits[1]}"], ["profile", visits[1], f"--key=labels.{key}"]):
        assert key in command(*arguments, "--format=json").stdout
        assert key.lower() not in command(*arguments, "--format=json", "--mask-keys").stdout.lower()


def test_in_an_error_of_sparks(spark, visits):
    with spark_conf(spark, {"spark.sql.ansi.enabled": "true"}), pytest.raises(unskew.UnskewError) as raised:
        unskew.profile(visits[0].selectExpr("int(kind) AS number"), "number", mask_keys=True)
    assert "quokka" not in str(raised.value) and "QZ" not in str(raised.value)
