"""The SQL that `diagnose` prints for a recorded run works as pasted, and returns the plain operator's rows."""

import functools
import json

import pyarrow.parquet as pq
import pytest

from support import CORPUS, digest, unskew

pytestmark = pytest.mark.quick_run("either")

TRUTHS = {path.parent.name: json.loads(path.read_text("utf-8")) for path in sorted(CORPUS.glob("*/truth.json"))}
WITH_HOT_KEY = [name for name, truth in TRUTHS.items() if any(f.get("hot_keys") for f in truth["findings"])]
MAY_HAVE_NO_REWRITE = {"collect_list_hot_key", "aqe_handled"}


@pytest.fixture(scope="module")
def digest_of(spark, tmp_path_factory):
    """A function that returns a query's digest on a sample of the corpus's tables.

    The printed code must be right for any rows, and the whole tables would take minutes.
    """
    warehouse, smaller = CORPUS / "warehouse", tmp_path_factory.mktemp("warehouse")
    for file in warehouse.rglob("*.parquet"):
        rows, copy = pq.ParquetFile(file).read(), smaller / file.relative_to(warehouse)
        copy.parent.mkdir(parents=True, exist_ok=True)
        # A small table stays whole, so that the keys of the large tables still find their partners.
        pq.write_table(rows if len(rows) < 5000 else rows.take(list(range(0, len(rows), 23))), copy)

    # Several recorded runs have the same query, which need not run again.
    @functools.cache
    def run(query):
        return digest(spark.sql(query.replace(str(warehouse), str(smaller))))

    # One recorded run read `sales` and `stock` from the catalog, so the code printed for it does too.
    for table in ["sales", "stock"]:
        spark.sql(f"CREATE TABLE {table} USING parquet LOCATION '{smaller / table}'")
    yield run
    for table in ["sales", "stock"]:
        spark.sql(f"DROP TABLE {table}")


@pytest.mark.parametrize("name", WITH_HOT_KEY)
def test_code_equals_the_operator(digest_of, name):
    log, mapping = CORPUS / name / TRUTHS[name]["log"], f"file:/warehouse={CORPUS / 'warehouse'}"
    report = json.loads(unskew("diagnose", log, "--format", "json", "--map-path", mapping).stdout)
    finding = report["applications"][0]["findings"][0]

    code = next((remedy["code"] for remedy in finding["remedies"] if remedy["code"] and not remedy["conf"]), None)
    if code is None:
        assert name in MAY_HAVE_NO_REWRITE, finding["remedies"]
        return
    print(code)  # Pytest shows the code if the test fails.
    columns, rows, hashes = digest_of(finding["operator_query"])
    assert rows > 0
    assert digest_of(code) == (columns, rows, hashes)
