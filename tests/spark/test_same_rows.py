"""On the queries of `cases/traps.sql`, `fix` keeps Spark's rows, and `run` gives them or refuses."""

import json
import math
import re
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import support
import unskew
from frames import fires
from generated.comparing import Failure, difference, evaluate
from support import ROOT, SMALL_DATA, same_rows, spark_conf

CONF = {"spark.sql.autoBroadcastJoinThreshold": "-1", "spark.sql.shuffle.partitions": "16"}

HOT = [1] * 32 + list(range(2, 10))
VARIANT = pa.struct([pa.field("value", pa.binary(), False), pa.field("metadata", pa.binary(), False)])
TABLES = {
    "l": {"id": range(100, 140), "k": HOT, "v": [at % 7 for at in range(40)]},
    "r": {"id": range(4), "k": [1, 2, 3, 50], "v": [10, 20, 30, 40]},
    "floats": {"id": range(60), "x": [math.nan] * 48 + [0.0, -0.0] * 2 + list(map(float, range(1, 9)))},
    "float_names": {"x": [math.nan, 1.0, 0.0, 77.0], "name": list("abcd")},
    "texts": {"id": range(100), "code": [None] * 70 + ["2.0"] * 5 + list(map(str, range(25)))},
    "repeats": {"id": range(1000), "k": [1] * 900 + list(range(2, 102)), "x": [math.nan, 1.0] * 500},
    "docs": {"id": range(40), "k": HOT, "doc": pa.array([{"value": b"\x0c\1", "metadata": b"\1\0\0"}] * 40, VARIANT)},
    "long_ids": {
        "id": range(100),
        "a": pa.array([Decimal(10**18 + max(0, at - 79)) for at in range(100)], pa.decimal128(20, 0)),
    },
    "long_texts": {"b": [str(10**18 + at) for at in range(20)]},
}
# Only Spark's own schema, in the footer, tells a variant from a struct.
DOCS_FIELDS = [
    {"name": name, "type": type, "nullable": True, "metadata": {}}
    for name, type in [("id", "long"), ("k", "long"), ("doc", "variant")]
]
DOCS_FOOTER = {
    "org.apache.spark.version": "4.0.0",
    "org.apache.spark.sql.parquet.row.metadata": json.dumps({"type": "struct", "fields": DOCS_FIELDS}),
}


@dataclass(frozen=True)
class Trap:
    """One query of `cases/traps.sql`, whose header describes the fields."""

    name: str
    query: str
    flags: list
    untold: dict  # The settings of `-- session:` lines, which Spark gets and the command is not told of.
    fix_leaves: str
    run_refuses: str
    spark_4: bool

    def __str__(self):
        return self.name

    @property
    def conf(self):
        settings = [flag.removeprefix("--conf=") for flag in self.flags if flag.startswith("--conf=")]
        return CONF | dict(setting.split("=", 1) for setting in settings)


def load():
    for text in (ROOT / "tests" / "cases" / "traps.sql").read_text().split("\n-- name: ")[1:]:
        name, *lines = text.splitlines()
        yield Trap(
            name,
            query="\n".join(line for line in lines if not line.startswith("--")).strip().removesuffix(";"),
            flags=" ".join(re.findall(r"^-- flags: (.*)", text, re.M)).split(),
            untold=dict(re.findall(r"^-- session: (.*?)=(.*)", text, re.M)),
            fix_leaves="".join(re.findall(r"^-- fix leaves: (.*)", text, re.M)),
            run_refuses="".join(re.findall(r"^-- run refuses: (.*)", text, re.M)),
            spark_4="-- spark 4" in lines,
        )


TRAPS = list(load())


@pytest.fixture(scope="module")
def tables(spark, tmp_path_factory):
    paths = {name: tmp_path_factory.mktemp(name) for name in TABLES}
    for name, path in paths.items():
        table = pa.table(TABLES[name])
        with pq.ParquetWriter(path / "part.parquet", table.schema, store_schema=False) as file:
            file.write_table(table)
            file.add_key_value_metadata(DOCS_FOOTER if name == "docs" else {})
        spark.read.parquet(str(path)).createOrReplaceTempView(name)
    with spark_conf(spark, SMALL_DATA | CONF):
        yield paths
    for name in paths:
        spark.catalog.dropTempView(name)


@pytest.fixture(scope="module")
def plain_results():
    """A cache of Spark's result for each trap by name, which the tests of `fix` and `run` share."""
    return {}


@pytest.fixture
def expected(spark, tables, plain_results, trap):
    """Spark's result for the trap's query. The trap's settings stay in force for the test."""
    if trap.spark_4 and spark.version.startswith("3."):
        pytest.skip("needs Spark 4")
    with spark_conf(spark, trap.conf | trap.untold):
        if trap.name not in plain_results:
            plain_results[trap.name] = evaluate(lambda: spark.sql(trap.query))
        assert not isinstance(plain_results[trap.name], Failure)
        yield plain_results[trap.name]


def command(name, spark, tables, trap, *flags, check=True):
    arguments = [f"--table={table}={path}" for table, path in tables.items() if re.search(rf"\b{table}\b", trap.query)]
    arguments += [f"--conf={key}={value}" for key, value in trap.conf.items()]
    return support.unskew(name, trap.query, *arguments, f"--spark-version={spark.version}", *flags, check=check)


@pytest.mark.parametrize("trap", TRAPS, ids=str)
def test_fix_keeps_the_rows(spark, tables, trap, expected):
    done = command("fix", spark, tables, trap, *trap.flags)
    print(done.stdout, done.stderr)  # Pytest shows the output if the test fails.
    if trap.fix_leaves:
        assert trap.fix_leaves in done.stderr and done.stdout.strip() == trap.query
        return
    assert "rewrote the" in done.stderr and done.stdout.strip() != trap.query
    actual = evaluate(lambda: spark.sql(done.stdout))
    if not (trap.untold and isinstance(actual, Failure)):
        assert difference(expected, actual, ordered=False) is None


@pytest.mark.parametrize("trap", [trap for trap in TRAPS if not trap.untold], ids=str)
def test_run_gives_the_rows_or_refuses(spark, tables, trap, expected, tmp_path):
    output = tmp_path / "rows.parquet"
    done = command("run", spark, tables, trap, "-o", output, check=False)
    if trap.run_refuses:
        assert done.returncode == 2 and trap.run_refuses in done.stderr, done.stderr
    else:
        assert done.returncode == 0, done.stderr
        actual = evaluate(lambda: spark.read.parquet(str(output)))
        assert difference(expected, actual, ordered=False, names=False) is None


@pytest.mark.parametrize("remedy", ["isolate", "salt"])
def test_the_drop_in_join_keeps_unmatched_rows_under_a_later_not_in(spark, tables, remedy):
    left, right = spark.table("l"), spark.sql("SELECT nullif(k, 3) AS k, v AS w FROM r")
    query = "SELECT * FROM {joined} WHERE v NOT IN (SELECT id FROM texts WHERE code = 'none')"
    with spark_conf(spark, {"spark.sql.ansi.enabled": "false"}):
        with fires(remedy):
            result = unskew.join(left, right, "k", "full", remedy=remedy, hot_keys=[50, None])
        same_rows(spark.sql(query, joined=result), spark.sql(query, joined=left.join(right, "k", "full")))


@pytest.mark.parametrize("remedy", ["isolate", "salt"])
def test_the_drop_in_join_keeps_a_hot_nan(spark, tables, remedy):
    floats, names = spark.table("floats"), spark.table("float_names")
    with fires(remedy):
        result = unskew.join(floats, names, "x", "full", remedy=remedy)
    same_rows(result, floats.join(names, "x", "full"))
