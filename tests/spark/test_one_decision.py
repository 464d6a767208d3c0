"""On the same data, every front end finds the same hot keys and picks the same remedy."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

import pytest

import support
import unskew
from frames import logged
from inputs import recorded
from support import CORPUS, spark_conf

pytestmark = pytest.mark.quick_run("either")

WAREHOUSE = CORPUS / "warehouse"
TABLES = ["orders", "city_info", "clickstream", "payments"]
CONF = {"spark.sql.autoBroadcastJoinThreshold": "-1", "spark.sql.shuffle.partitions": "200"}


@dataclass(frozen=True)
class FrontEndJob:
    """One job as each front end takes it, with the remedy and the hot keys that they must agree on."""

    recorded_run: str | None  # The name of a recorded run of the job, for `diagnose`.
    query: str
    call: Callable
    remedy: str | None
    hot_keys: list


JOBS = {
    "full_join": FrontEndJob(
        "aqe_full_outer",
        "SELECT * FROM orders FULL JOIN city_info USING (city)",
        lambda table: unskew.join(table("orders"), table("city_info"), "city", "full"),
        "isolate",
        ["Москва", "СПб"],
    ),
    "window": FrontEndJob(
        "window_hot_key",
        "SELECT *, row_number() OVER (PARTITION BY user_id ORDER BY event_ts) AS n FROM clickstream",
        lambda table: unskew.window(table("clickstream"), "user_id", "event_ts", n="row_number()"),
        "window",
        ["bot_001", "guest", "unknown"],
    ),
    "repartition": FrontEndJob(
        "repartition_before_write",
        "SELECT * FROM payments DISTRIBUTE BY country",
        lambda table: unskew.rebalance(table("payments"), "country"),
        "rebalance",
        ["US"],
    ),
    "even_repartition": FrontEndJob(
        None,
        "SELECT * FROM payments DISTRIBUTE BY payment_id",
        lambda table: unskew.rebalance(table("payments"), "payment_id"),
        None,
        [],
    ),
}


@pytest.fixture(scope="module")
def session(spark):
    for name in TABLES:
        spark.read.parquet(str(WAREHOUSE / name)).createOrReplaceTempView(name)
    yield spark
    for name in TABLES:
        spark.catalog.dropTempView(name)


def chosen(messages):
    found = re.search(r"rewrote the .*? with (\w+):", "\n".join(messages))
    assert found or any(message.startswith("left the") for message in messages), messages
    return found and found[1]


def first_rewrite(remedies):
    return next((remedy["name"] for remedy in remedies if remedy["code"] and not remedy["conf"]), None)


def values(hot_keys):
    return [key["values"][0] for key in hot_keys]


@pytest.mark.parametrize("name", JOBS)
def test_the_front_ends_agree(session, name):
    job, remedies, keys = JOBS[name], {}, {}
    conf = CONF | ({"spark.sql.shuffle.partitions": "24"} if "repartition" in name else {})
    flags = [f"--table={table}={WAREHOUSE / table}" for table in TABLES]
    flags += [f"--conf={key}={value}" for key, value in conf.items()]

    if job.recorded_run:
        mapping = f"--map-path=file:/warehouse={WAREHOUSE}"
        report = json.loads(support.unskew("diagnose", recorded(job.recorded_run), mapping, "--format=json").stdout)
        (finding,) = report["applications"][0]["findings"]
        remedies["diagnose"], keys["diagnose"] = first_rewrite(finding["remedies"]), values(finding["hot_keys"])

    (operator,) = json.loads(support.unskew("plan", job.query, *flags, "--format=json").stdout)["operators"]
    remedies["plan"], keys["plan"] = first_rewrite(operator["remedies"]), values(operator["sides"][0]["hot_keys"])
    remedies["fix"] = chosen(support.unskew("fix", job.query, *flags).stderr.splitlines())

    with spark_conf(session, conf):
        with logged() as messages:
            unskew.sql(session, job.query)
        remedies["sql"] = chosen(messages)
        with logged() as messages:
            job.call(session.table)
        remedies["drop-in"] = chosen(messages)
    offered = re.search(r"hot_keys=(\[.*?\])", messages[0])
    keys["drop-in"] = json.loads(offered[1]) if offered else []

    # Two front ends pick salt for the full join. A drop-in avoids isolate's union in a join by column names, and on the
    # recorded run's two cores only a salt saves time.
    exceptions = {"drop-in": "salt", "diagnose": "salt"} if name == "full_join" else {}
    assert remedies == dict.fromkeys(remedies, job.remedy) | exceptions
    assert keys == dict.fromkeys(keys, job.hot_keys)
