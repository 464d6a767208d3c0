"""The package's reports, whose keys Spark counts, equal the command's reports, whose keys the command counts itself."""

import json
import re
import warnings

import pytest

import frames
import unskew
from support import CORPUS, ROOT, spark_conf
from support import unskew as command

pytestmark = pytest.mark.quick_run("either")

EXAMPLE = ROOT / "examples" / "cities"


@pytest.fixture(scope="module")
def tables(spark, tmp_path_factory):
    with frames.opened_tables(spark, tmp_path_factory.mktemp("tables")) as tables:
        yield tables


def commands_profile(df, key, *flags):
    folder = df.inputFiles()[0].rpartition("/")[0]
    return json.loads(command("profile", folder, "--key", key, "--partitions", 13, "--format", "json", *flags).stdout)


def measured(profile):
    """The fields of a profile that depend neither on the table's location nor on an estimate of its rows' width."""
    names = ["severity", "key_columns", "key_types", "exact", "rows", "null_rows", "distinct_keys", "rows_per_key"]
    return {name: profile[name] for name in [*names, "partitions"]} | {"top_keys": top_keys(profile)}


def top_keys(profile):
    return [{name: value for name, value in key.items() if "bytes" not in name} for key in profile["top_keys"]]


def hot_keys(finding):
    return finding["confirmation"], finding["hot_keys"], [remedy["name"] for remedy in finding["remedies"]]


class TestOnAnySession:
    """Tests that test_connect.py also runs on Spark Connect."""

    def test_an_exact_profile(self, tables):
        report = unskew.profile(tables["clicks"], "user_id", top=2, partitions=13)
        assert measured(report.to_dict()) == measured(commands_profile(tables["clicks"], "user_id", "--top", 2))
        assert [(key.values, key.rows) for key in report.top_keys] == [(["bot"], 600), ([None], 150)]
        assert "'bot'" in str(report)

    def test_an_approximate_profile(self, tables):
        report = unskew.profile(tables["events"], "user_id", approx=True, top=1, partitions=13).to_dict()
        exact = commands_profile(tables["events"], "user_id", "--top", 1)
        assert (report["rows"], top_keys(report)) == (exact["rows"], top_keys(exact))
        assert report["partitions"]["rows"] == exact["partitions"]["rows"]
        assert report["distinct_keys"] == pytest.approx(exact["distinct_keys"], rel=0.05)

    def test_partition_stats_count_empty_partitions_and_warn(self, spark):
        df = spark.range(0, 1200, 1, 12).where("id < 100 OR id = 1199")
        with frames.logged() as messages, pytest.warns(unskew.SkewWarning, match="after_filter"):
            stats = unskew.partition_stats(df, "after_filter")
        counts = stats.label, stats.partitions, stats.rows, stats.min, stats.max, stats.empty
        assert counts == ("after_filter", 12, 101, 0, 100, 10)
        assert (stats.mean, stats.ratio) == pytest.approx((101 / 12, 1200 / 101))
        assert ["after_filter" in message for message in messages] == [True]

    def test_spark_counts_the_keys_of_a_diagnosis(self, spark):
        log, warehouse = EXAMPLE / "eventlog.zstd", EXAMPLE / "warehouse"
        report = unskew.diagnose(log, spark, map_path={"file:/warehouse": str(warehouse)})
        done = command("diagnose", log, "--map-path", f"file:/warehouse={warehouse}", "--format", "json")
        (from_spark,), (from_command,) = (
            r["applications"][0]["findings"] for r in (report.to_dict(), json.loads(done.stdout))
        )
        assert hot_keys(from_spark) == hot_keys(from_command)
        assert (from_spark["confirmation"], from_spark["hot_keys"][0]["values"]) == ("confirmed", ["Москва"])


@pytest.mark.parametrize(
    ("table", "key", "where"),
    [
        ("payments", ["price", "day", "seen", "active"], None),
        ("payments", ["ratio"], None),
        ("orders", ["shop", "city"], "amount > 20"),
        ("no_orders", ["city"], None),
    ],
    ids=["types", "nan_and_zero", "where", "empty"],
)
def test_exact_profiles_of_other_keys(tables, table, key, where):
    report = unskew.profile(tables[table], key, where=where, top=2, partitions=13)
    flags = ["--top", 2, *(["--where", where] if where else [])]
    assert measured(report.to_dict()) == measured(commands_profile(tables[table], ",".join(key), *flags))


def test_tiny_decimals_are_written_in_full(spark):
    df = spark.range(3).selectExpr("CAST((id - 1) * 0.0000000015 AS DECIMAL(20, 10)) AS k")
    with spark_conf(spark, {"spark.sql.ansi.enabled": "false"}):
        keys = {key.values[0] for key in unskew.profile(df, "k").top_keys}
    assert keys == {"-0.0000000015", "0.0000000000", "0.0000000015"}


def test_a_sampled_profile(tables):
    first, again, other = (unskew.profile(tables["events"], "user_id", sample=0.1, seed=seed) for seed in (1, 1, 2))
    assert first.to_dict() == again.to_dict() != other.to_dict()
    assert (first.exact, first.distinct_keys, first.top_keys[0].values) == (False, None, ["0"])
    low, high = first.top_keys[0].rows_interval
    assert 60_000 < low <= 64_000 <= high < 68_000
    assert first.partitions.count == 16, "it follows the session's setting"


def test_a_profile_can_mask_its_keys(tables):
    report = unskew.profile(tables["visits"], "city", mask_keys=True)
    assert report.top_keys[0].rows > 700
    assert "Москва" not in str(report) + report._repr_html_() + repr(report.to_dict())


def test_a_stream_is_refused(spark):
    stream = spark.readStream.format("rate").load()
    with pytest.raises(unskew.StreamingError):
        unskew.profile(stream, "value")
    with pytest.raises(unskew.StreamingError):
        unskew.partition_stats(stream, "stream")


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda spark: spark.range(0, 100, 1, 4), (4, 100, 25, 25, 0)),
        (lambda spark: spark.range(0, 400, 1, 4).where("id < 200"), (4, 200, 0, 100, 2)),
        (lambda spark: spark.range(0, 100, 1, 4).where("id < 0"), (4, 0, 0, 0, 4)),
        (lambda spark: spark.range(0, 100, 1, 2).selectExpr("id % 1 AS k").repartition(5, "k"), (5, 100, 0, 100, 4)),
    ],
    ids=["even", "empty_at_the_end", "no_rows", "after_a_shuffle"],
)
def test_partition_stats_under_the_threshold(spark, build, expected):
    with warnings.catch_warnings(action="error", category=unskew.SkewWarning):
        stats = unskew.partition_stats(build(spark), "rows")
    assert (stats.partitions, stats.rows, stats.min, stats.max, stats.empty) == expected


def test_spark_notices_that_the_tables_have_changed(spark, tmp_path):
    for name in ("orders", "city_info"):
        spark.read.parquet(str(EXAMPLE / "warehouse" / name)).limit(100).write.parquet(str(tmp_path / name))
    report = unskew.diagnose(EXAMPLE / "eventlog.zstd", spark, map_path={"file:/warehouse": str(tmp_path)})
    assert report.applications[0].findings[0].confirmation == "mismatch"


def test_a_table_that_spark_cannot_read_still_gives_a_diagnosis(spark, tmp_path):
    report = unskew.diagnose(EXAMPLE / "eventlog.zstd", spark, map_path={"file:/warehouse": str(tmp_path)})
    finding = report.applications[0].findings[0]
    assert (finding.cause, finding.confirmation) == ("key_skew", "not_counted")


@pytest.mark.parametrize("name", ["aqe_full_outer", "null_keys_left_join", "composite_key_hash_join", "window_hot_key"])
def test_the_printed_line_fires_its_remedy(spark, name):
    log = CORPUS / name / json.loads((CORPUS / name / "truth.json").read_text("utf-8"))["log"]
    finding = unskew.diagnose(log, map_path={"file:/warehouse": str(CORPUS / "warehouse")}).applications[0].findings[0]
    remedy = next(remedy for remedy in finding.remedies if remedy.python)
    names = [path.name for path in (CORPUS / "warehouse").iterdir() if re.search(rf"\b{path.name}\b", remedy.python)]
    inputs = {name: spark.read.parquet(str(CORPUS / "warehouse" / name)) for name in names}
    with spark_conf(spark, frames.cases.CONF), frames.fires(remedy.name):
        eval(remedy.python, {"unskew": unskew, **inputs})


def test_the_manuals_examples_run(spark, monkeypatch):
    monkeypatch.chdir(ROOT)
    blocks = re.findall(r"^```python\n(.*?)^```$", (ROOT / "docs/python.md").read_text("utf-8"), re.S | re.M)
    with spark_conf(spark, frames.cases.CONF), frames.logged() as messages:
        exec("\n".join(blocks), {"spark": spark})
    assert sum(message.startswith("rewrote") for message in messages) >= 5, messages
