"""`diagnose --baseline` sees each of the plug-in's cures, and all that it cost."""

import json
from collections import Counter

import pytest

from cured import CASES
from skewed import MEDIANS
from support import most_rows, unskew

pytestmark = pytest.mark.needs_command

JOBS = {name: (case.query, case.conf) for name, case in CASES.items()} | {"medians": (MEDIANS, {})}


def slowed(line):
    """A task takes a millisecond for each row, or for each of its bytes where it has few rows."""
    if not line.startswith(b'{"Event":"SparkListenerTaskEnd"'):
        return line
    event = json.loads(line)
    read = event["Task Metrics"]["Shuffle Read Metrics"]
    work = max(most_rows(event), read["Local Bytes Read"] // 16) if read["Total Records Read"] else 0
    event["Task Metrics"]["Executor Run Time"] = work
    return json.dumps(event).encode() + b"\n"


def written(run, path):
    path.write_bytes(b"".join(run.opening + [slowed(line) for line in run.events]))
    return path


def cpu_ms_by_stage(run):
    total = Counter()
    for task in run.tasks:
        total[task["Stage ID"]] += task["Task Metrics"]["Executor CPU Time"] // 1_000_000
    return total


RANKED = "SELECT id, rank() OVER (PARTITION BY {} ORDER BY ts, id) AS place FROM events"
JOBS["two cures in one stage"] = (f"{RANKED.format('user')} UNION ALL {RANKED.format('device')}", {})


@pytest.mark.parametrize("name", JOBS)
def test_a_cure_is_seen_with_all_its_stages(tried, tmp_path, name):
    plain, ours = tried.both(*JOBS[name])
    logs = written(plain, tmp_path / "plain"), written(ours, tmp_path / "cured")
    done = unskew("diagnose", logs[1], "--baseline", logs[0], "--no-keys", "--format=json")
    (change,) = json.loads(done.stdout)["comparison"]["changes"]
    assert change["status"] in ("fixed", "better"), change

    others = []
    for run, cost in [(plain, change["before"]), (ours, change["after"])]:
        by_stage = cpu_ms_by_stage(run)
        assert cost["cpu_ms"] == sum(by_stage[stage] for stage in cost["stage_ids"])
        others.append(len(by_stage) - len(cost["stage_ids"]))
    assert others[0] == others[1], "every stage that the cure added is the operator's"
