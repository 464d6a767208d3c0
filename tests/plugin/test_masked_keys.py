"""`diagnose` recovers from the tables the hot keys that the plug-in has masked in the event log."""

import json

import pytest

from support import digest, unskew

pytestmark = pytest.mark.needs_command

SECRET = "card-4929-1111"
MAP_TASKS = {"spark.sql.files.minPartitionNum": "8", "spark.sql.files.openCostInBytes": "0"}
QUERIES = {
    "cured_join": "SELECT * FROM payments FULL JOIN users USING (user)",
    "cured_window": "SELECT *, rank() OVER (PARTITION BY user ORDER BY ts) FROM payments",
    "declined_list": "SELECT user, size(collect_list(ts)) FROM payments GROUP BY user",
}


@pytest.fixture(scope="module")
def payments(runner, tmp_path_factory):
    path = tmp_path_factory.mktemp("masked") / "payments"
    runner.spark.sql(f"SELECT IF(account = 42, '{SECRET}', user) AS user, ts FROM events").write.parquet(str(path))
    runner.spark.read.parquet(str(path)).createOrReplaceTempView("payments")
    return path


def reported(log, *flags):
    (application,) = json.loads(unskew("diagnose", log, "--format=json", *flags).stdout)["applications"]
    (finding,) = (finding for finding in application["findings"] if finding["plugin"])
    return finding


@pytest.mark.parametrize("name", QUERIES)
def test_the_tables_name_the_key_that_the_log_lacks(runner, payments, tmp_path, name):
    log = runner.run(lambda: digest(runner.spark.sql(QUERIES[name])), MAP_TASKS).write_log(tmp_path / "log")
    assert SECRET not in log.read_text()
    finding = reported(log)
    assert finding["plugin"]["outcome"] == name.split("_")[0]
    assert finding["hot_keys"][0]["values"] == [SECRET], finding["key_remarks"]
    assert SECRET not in json.dumps(reported(log, "--mask-keys"))

    without_tables = reported(log, f"--map-path={payments}={tmp_path / 'gone'}")
    assert without_tables["confirmation"] == "sampled"
    assert "spark.unskew.maskKeys=false" in " ".join(without_tables["key_remarks"])
