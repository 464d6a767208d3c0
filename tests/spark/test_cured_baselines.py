"""`diagnose --baseline` attributes every stage of a drop-in's cure to the operator that was cured."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from support import ROOT, unskew

pytestmark = pytest.mark.quick_run("3.5")

ROWS = 60_000
LAG = "selectExpr('*', 'lag(id) OVER (PARTITION BY k ORDER BY ts) AS earlier')"
WINDOW = "'k', 'ts', earlier='lag(id)', remedy='window')"
JOBS = {
    "window": (f"events.{LAG}", f"unskew.window(events, {WINDOW}"),
    "salt": ("events.join(users, 'k', 'full')", "unskew.join(events, users, 'k', 'full', remedy='salt')"),
    "salt in one pass": (
        "events.join(users.sample(0.9, 1), 'k', 'full')",
        "unskew.join(events, users.sample(0.9, 1), 'k', 'full', remedy='salt')",
    ),
    "join and window": (
        f"events.join(users, 'k', 'left').{LAG}",
        f"unskew.window(events.join(users.hint('broadcast'), 'k', 'left'), {WINDOW}",
    ),
}
SCRIPT = """
import sys
from pathlib import Path
from separate_spark import session, write_log_of_python

folder, settings = Path(sys.argv[1]), {"spark.eventLog.compress": "false", "spark.eventLog.rolling.enabled": "false"}
settings["spark.sql.adaptive.coalescePartitions.enabled"] = "false"
with session(settings) as spark:
    columns = "id", "IF(id % 10 < 9, 0, id % 1000) AS k", "xxhash64(id) AS ts"
    spark.range(0, int(sys.argv[2]), 1, 4).selectExpr(*columns).write.parquet(str(folder / "events"))
    spark.range(1000).selectExpr("id AS k", "id AS v").write.parquet(str(folder / "users"))
for at, line in enumerate(sys.argv[3:]):
    (folder / str(at)).mkdir()
    write_log_of_python(line, [folder / "events", folder / "users"], settings, folder / str(at))
"""


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("cures"), [line for pair in JOBS.values() for line in pair]
    subprocess.run(
        [sys.executable, "-c", SCRIPT, folder, str(ROWS), *lines], cwd=ROOT / "tests", check=True, timeout=600
    )
    return {line: next((folder / str(at)).glob("local*")) for at, line in enumerate(lines)}


def timed_by_rows(log):
    """Edits a log so that each task takes 1 ms for each shuffled row that it read.

    Returns the ids of the stages that read at least `ROWS` rows.
    """
    events, read = [json.loads(line) for line in log.read_bytes().splitlines()], Counter()
    for task in (event for event in events if event["Event"] == "SparkListenerTaskEnd"):
        rows = task["Task Metrics"]["Shuffle Read Metrics"]["Total Records Read"]
        task["Task Metrics"]["Executor Run Time"] = rows
        read[task["Stage ID"]] += rows
    log.write_text("".join(json.dumps(event, separators=(",", ":")) + "\n" for event in events))
    return {stage for stage, rows in read.items() if rows >= ROWS}


@pytest.mark.parametrize(
    ("name", "shuffles"), [("window", 2), ("salt", 1), ("salt in one pass", 2), ("join and window", 2)]
)
def test_no_stage_of_a_cure_is_left_out(logs, name, shuffles):
    plain, cured = (logs[line] for line in JOBS[name])
    assert len(timed_by_rows(plain)) == 1
    stages = timed_by_rows(cured)
    done = unskew("diagnose", cured, "--baseline", plain, "--no-keys", "--format=json")
    (change,) = json.loads(done.stdout)["comparison"]["changes"]
    assert change["status"] == "fixed"
    assert len(stages) == shuffles and stages <= set(change["after"]["stage_ids"])
