"""The plug-in, `fix` and the drop-ins agree on whether a retried task could move a window's rows."""

import pytest

import support
import with_plugin
from skewed import SETTINGS
from support import digest, spark_conf

pytestmark = [pytest.mark.needs_command, pytest.mark.quick_run("either")]

# Checksums are off, as with them the plug-in may cure more than `fix` and the drop-ins, which cannot see them.
NO_CHECKSUMS = {
    "spark.sql.shuffle.orderIndependentChecksum.enabled": "false",
    "spark.sql.shuffle.orderIndependentChecksum.enableFullRetryOnMismatch": "false",
}
SURVIVORS = "SELECT id, user, any_value(ts) AS ts, any_value(amount) AS amount FROM stored GROUP BY id, user"
NUMBERED = "row_number() OVER (PARTITION BY id % 5000 ORDER BY amount)"
# For each case: the window's input, its function, and the cause that every front end must name when it declines. A
# cause of None means that every front end must cure the window.
INPUTS = {
    "stored": ("SELECT * FROM stored", "sum(amount)", None),
    "computed": ("SELECT user, hash(ts) AS ts, amount + 1 AS amount FROM stored", "sum(amount)", None),
    "greatest": (SURVIVORS.replace("any_value", "max"), "sum(amount)", None),
    "a_uuid_that_is_only_passed_on": ("SELECT *, uuid() AS token FROM stored", "sum(amount)", None),
    "random_order": ("SELECT user, rand() AS ts, amount FROM stored", "rank()", "rand()"),
    "random_rows": ("SELECT * FROM stored WHERE rand() < 0.9", "rank()", "rand()"),
    "random_argument": ("SELECT user, ts, int(rand() * 9) AS amount FROM stored", "sum(amount)", "rand()"),
    "order_by_a_survivor": (SURVIVORS.replace("any_value", "first"), "rank()", "first()"),
    "order_by_ties": (f"SELECT user, {NUMBERED} AS ts FROM stored", "rank()", "tie"),
    "order_by_floats": ("SELECT user, sum(ts / 7) AS ts FROM stored GROUP BY id, user", "rank()", "floating-point"),
    "order_by_distinct_floats": (
        "SELECT user, sum(DISTINCT ts / 7) AS ts FROM stored GROUP BY id, user",
        "rank()",
        "floating-point",
    ),
}


@pytest.fixture(scope="module")
def stored(runner, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("three") / "stored")
    runner.spark.table("events").write.parquet(path)
    runner.spark.read.parquet(path).createOrReplaceTempView("stored")
    return path


def refusal(messages):
    """The messages as one text, or None if they say that the window was rewritten."""
    said = "\n".join(messages)
    return None if "with window:" in said else said


@pytest.mark.parametrize("name", INPUTS)
def test_all_three_cure_it_or_name_the_same_cause(runner, stored, name):
    # The imports are local, as `scripts/test plugin` collects this file without having built the package.
    import unskew
    from frames import logged

    (rows, call, cause), spark = INPUTS[name], runner.spark
    query = f"SELECT *, {call} OVER (PARTITION BY user ORDER BY ts) AS result FROM ({rows})"
    conf = NO_CHECKSUMS | {"spark.sql.files.minPartitionNum": "8", "spark.sql.files.openCostInBytes": "0"}

    lines = runner.run(lambda: digest(spark.sql(query)), conf).lines
    said = {"plug-in": None if with_plugin.cures(lines) else "\n".join(lines)}

    flags = [f"--conf={key}={value}" for key, value in SETTINGS.items()]
    fixed = support.unskew("fix", query, f"--table=stored={stored}", "--remedy=window", *flags, check=False)
    said["fix"] = refusal([fixed.stderr])

    with spark_conf(spark, with_plugin.OFF), logged() as messages:
        try:
            unskew.window(spark.sql(rows), "user", "ts", hot_keys=["guest"], remedy="window", result=call)
        except unskew.UnskewError as error:
            messages.append(str(error))
    said["drop-in"] = refusal(messages)

    if cause is None:
        assert said == dict.fromkeys(said)
    else:
        assert all(text and cause in text for text in said.values()), said
