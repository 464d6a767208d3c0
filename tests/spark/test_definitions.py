"""`fix` sees files and not the catalog, so a rewrite must hold under any definition of a table, or fail and say why."""

import pytest

import unskew
from support import SMALL_DATA, same_rows, spark_conf
from support import unskew as command

pytestmark = pytest.mark.quick_run("either")

SETTINGS = {"spark.sql.autoBroadcastJoinThreshold": "-1", "spark.sql.ansi.enabled": "false"}
FILES = {
    "a": "SELECT id, IF(id < 90, 'ab', string(id)) AS k, IF(id % 2 = 0, 'x', 'y') AS flag FROM range(0, 100, 1, 1)",
    "b": "SELECT * FROM VALUES ('ab ', 1), ('95', 2), ('ab', 3) b(k, v)",
}
PLAIN_A, PLAIN_B = "id BIGINT, k STRING, flag STRING", "k STRING, v INT"


@pytest.fixture
def fixed(spark, tmp_path):
    """A function that declares the tables `a` and `b`, and returns the DataFrame of `fix`'s rewrite of a query.

    The tables' files do not record the declarations, so `fix` cannot see them.
    """

    def fix(query, remedy, a=PLAIN_A, b=PLAIN_B, form="parquet"):
        for name, columns in (("a", a), ("b", b)):
            spark.sql(FILES[name]).coalesce(1).write.options(header=True).save(str(tmp_path / name), form)
            spark.sql(
                f"CREATE TABLE {name} ({columns}) USING {form} OPTIONS (header true) LOCATION '{tmp_path / name}'"
            )
        flags = [f"--table={name}={tmp_path / name}" for name in FILES]
        flags += [f"--conf={name}={value}" for name, value in SETTINGS.items()]
        done = command("fix", query, f"--remedy={remedy}", "--check", f"--spark-version={spark.version[:3]}", *flags)
        assert done.stderr.startswith("rewrote"), done.stderr
        return spark.sql(done.stdout)

    with spark_conf(spark, SMALL_DATA | SETTINGS):
        yield fix
    for name in FILES:
        spark.sql(f"DROP TABLE IF EXISTS {name}")


@pytest.mark.parametrize("of_b", ["STRING", "CHAR(5)"])
@pytest.mark.parametrize(
    ("remedy", "query"),
    [
        ("salt", "SELECT a.id, b.v FROM a LEFT JOIN b ON a.k = b.k"),
        ("isolate", "SELECT a.id, b.v FROM a FULL JOIN b ON a.k = b.k"),
        ("salt", "SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND v < 3)"),
        ("salt", "SELECT id FROM a WHERE k IN (SELECT k FROM b WHERE v < 3)"),
    ],
    ids=["salt", "isolate", "exists", "in"],
)
def test_a_char_key_matches_as_it_did(spark, fixed, remedy, query, of_b):
    same_rows(fixed(query, remedy, a="id BIGINT, k CHAR(3), flag STRING", b=f"k {of_b}, v INT"), spark.sql(query))


def test_a_star_may_name_its_tables_database(spark, fixed):
    query = "SELECT default.a.* FROM default.a LEFT JOIN default.b ON a.k = b.k"
    same_rows(fixed(query, "salt"), spark.sql(query))


FILTERED = "SELECT a.id, b.v FROM a LEFT JOIN b ON a.k = b.k WHERE a.flag = 'x'"


def test_a_char_column_that_is_compared_later_is_named(fixed):
    with pytest.raises(Exception, match=r"unskew: a table declares flag as CHAR"):
        fixed(FILTERED, "salt", a="id BIGINT, k STRING, flag CHAR(2)").collect()


def test_a_string_that_is_compared_later_passes(spark, fixed):
    same_rows(fixed(FILTERED, "salt"), spark.sql(FILTERED))


def test_a_session_declines_a_char_column_that_it_can_see(spark, fixed):
    fixed(FILTERED, "salt", a="id BIGINT, k STRING, flag CHAR(2)")
    with pytest.raises(unskew.DeclinedError, match=r"flag is CHAR\(n\)"):
        unskew.sql(spark, FILTERED, remedy="salt")


@pytest.mark.parametrize(
    "columns", [PLAIN_A + ", added INT", "k STRING, id BIGINT, flag STRING"], ids=["more", "order"]
)
@pytest.mark.parametrize(
    ("remedy", "query"),
    [
        ("salt", "SELECT * FROM a LEFT JOIN b USING (k)"),
        ("salt", "SELECT x.*, b.v FROM (SELECT * FROM a) x LEFT JOIN b ON x.k = b.k"),
        ("window", "SELECT *, rank() OVER (PARTITION BY k ORDER BY id) AS n FROM a"),
    ],
    ids=["join", "subquery", "window"],
)
def test_a_star_never_loses_or_moves_a_column(fixed, remedy, query, columns):
    with pytest.raises(Exception, match="unskew: a table has other columns than its files"):
        fixed(query, remedy, a=columns).collect()


RANKED = "SELECT id, rank() OVER (PARTITION BY k ORDER BY id) AS n FROM a"


def test_an_order_that_is_declared_as_text_is_named(fixed):
    with pytest.raises(Exception, match="unskew: a table declares another type for a_id"):
        fixed(RANKED, "window", a="id STRING, k STRING, flag STRING", form="csv").collect()


def test_a_wider_integer_passes(spark, fixed):
    same_rows(fixed(RANKED, "window", form="csv"), spark.sql(RANKED))


def test_malformed_records_are_dropped_as_they_were(spark, tmp_path):
    """Spark finds a price malformed only if it reads that column, which the query that selects only `id` does not."""
    (tmp_path / "prices.csv").write_text(
        "id,k,price\n" + "".join(f"{at},{max(at, 90)},{at % 2 or 'n/a'}\n" for at in range(100))
    )
    path, options = tmp_path / "prices.csv", "header true, mode 'DROPMALFORMED'"
    spark.sql(f"CREATE TEMP VIEW prices (id INT, k INT, price INT) USING csv OPTIONS (path '{path}', {options})")
    flags = [f"--table=prices={path}", "--remedy=salt", f"--spark-version={spark.version[:3]}"]
    flags += [f"--conf={name}={value}" for name, value in SETTINGS.items()]
    with spark_conf(spark, SMALL_DATA | SETTINGS):
        for columns in ["id, price", "id"]:
            query = f"SELECT {columns}, n FROM prices FULL JOIN (VALUES (90, 1), (7, 2)) AS few(k, n) USING (k)"
            done = command("fix", query, *flags)
            assert done.stderr.startswith("rewrote") and same_rows(spark.sql(done.stdout), spark.sql(query))
    spark.catalog.dropTempView("prices")
