"""Jobs that differ in how they are started and labelled: a Scala JAR, a dbt model, and a loop in a job group."""

import subprocess
from pathlib import Path

from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

from record.cases import AQE, AQE_SPLITS, TRIPS, PlantedSkew, RecordedCase, SparkCommand, short_receipt
from record.catalog import CatalogTable

PAYOUTS = Path(__file__).resolve().parents[2] / "plugin/src/test/scala/users/Payouts.scala"
DBT_COMMENT = (
    '/* {"app": "dbt", "dbt_version": "1.9.0", "profile_name": "p", "target_name": "prod", '
    '"node_id": "model.fleet.driver_trips"} */'
)


def payouts(temp: Path) -> list[str]:
    jar = temp / "payouts.jar"
    scalac = ["java", "-cp", f"{temp}/spark/jars/*", "scala.tools.nsc.Main", "-usejavacp"]
    subprocess.run([*scalac, "-d", str(jar), str(PAYOUTS)], check=True)
    return ["spark-submit", "--class", "users.Payouts", str(jar), f"file:{temp}/warehouse"]


def dbt_model(temp: Path) -> list[str]:
    script = temp / "model.sql"
    script.write_text(
        f"""CREATE DATABASE fleet;
CREATE TABLE fleet.trips USING parquet LOCATION 'file:{temp}/warehouse/trips';
CREATE TABLE fleet.drivers USING parquet LOCATION 'file:{temp}/warehouse/drivers';
{DBT_COMMENT}
create table fleet.driver_trips
using parquet
as
select d.driver_id, t.trip_id, {short_receipt("t.trip_id, d.name", 2000)} as receipt
from fleet.drivers d
left join fleet.trips t on d.driver_id = t.driver_id;
""",
        encoding="utf-8",
    )
    return ["spark-sql", "-f", str(script)]


def score_nightly(spark: SparkSession) -> None:
    spark.sparkContext.setJobGroup("nightly", "score the trips")
    for night in range(3):
        position = F.row_number().over(Window.partitionBy("driver_id").orderBy("trip_id"))
        numbered = spark.table("fleet.trips").withColumn("position", position)
        scores = numbered.selectExpr("trip_id", f"{short_receipt('position, driver_id', 2000)} AS score")
        scores.write.saveAsTable(f"fleet.scores_{night}")


CASES = [
    RecordedCase(
        "scala_job",
        "3.5",
        "A compiled Scala job under spark-submit: a left join of typed Datasets that is hot on the right, trips. "
        "The other side passes through a lambda's filter and map.",
        ("trips", "drivers"),
        SparkCommand(payouts),
        PlantedSkew(aqe="join_type", rows=f"{TRIPS} WHERE status <> 'cancelled'"),
        AQE_SPLITS,
        markers=("Payouts.scala:", "SerializeFromObject"),
    ),
    RecordedCase(
        "dbt_model",
        "4.3",
        "CREATE TABLE AS SELECT with dbt's query comment, run by spark-sql; its left join is hot on the right.",
        (),
        SparkCommand(dbt_model),
        PlantedSkew(aqe="join_type", rows="SELECT driver_id FROM fleet.trips"),
        AQE_SPLITS,
        markers=("model.fleet.driver_trips",),
        catalog=(CatalogTable("trips"), CatalogTable("drivers")),
    ),
    RecordedCase(
        "described_loop",
        "4.3",
        "One window on a hot key, run three times by a loop in one job group; each ends in saveAsTable.",
        (),
        score_nightly,
        PlantedSkew(operator="window", aqe="not_applicable", rows="SELECT driver_id FROM fleet.trips", stages=3),
        AQE,
        markers=("score the trips",),
        catalog=(CatalogTable("trips"),),
    ),
]
