"""Inputs for the command's tests: recorded logs, edited copies of the log `SEED`, and small tables with a hot key."""

import json
import os
import re

import pyarrow as pa
import pyarrow.parquet as pq

from support import CORPUS, ROOT, unskew

BINARY = os.environ.get("UNSKEW_BIN") or str(ROOT / "target" / "debug" / "unskew")
FORMATS = ["text", "json", "markdown", "html"]
REPORTS = ["diagnose", "profile", "plan"]
DAY_MS = 86_400_000


def recorded(case):
    """The log of a case of tests/data/corpus or tests/data/recorded."""
    folder = CORPUS / case if (CORPUS / case).exists() else CORPUS.parent / "recorded" / case
    return folder / json.loads((folder / "truth.json").read_bytes())["log"]


def diagnosis(*arguments):
    return json.loads(unskew("diagnose", *arguments, "--no-keys", "--format", "json").stdout)


def applications(*arguments):
    """The diagnosed applications, without the one field that says where a log came from."""
    return [application | {"log": None} for application in diagnosis(*arguments)["applications"]]


# The log that tests copy and edit. It is uncompressed, and joins `tickets` to `accounts` on `account`, with AQE off.
SEED = recorded("filter_changes_hot_key")
SEED_ID, SEED_NAME, SEED_START_MS = "local-1798218346616", "open-tickets", 1798218346480
SEED_STAGE, SEED_STRAGGLER, SEED_STRAGGLER_MS, SEED_STRAGGLER_END_MS = 4, 3, 14084, 1798218364303


def line(event):
    return json.dumps(event, separators=(",", ":")) + "\n"


def task_of(event):
    """The stage id and the index of the task whose end an event reports, or None for any other event."""
    return (event["Stage ID"], event["Task Info"]["Index"]) if event["Event"] == "SparkListenerTaskEnd" else None


def write_run(path, *, name=SEED_NAME, app_id=SEED_ID, attempt=None, start_ms=SEED_START_MS, growth=1):
    """Writes the log `SEED` as another run, whose straggler has `growth` times the data and the run time."""
    delay = int(SEED_STRAGGLER_MS * (growth - 1))

    def move(time):
        return str(int(time[0]) + start_ms - SEED_START_MS + delay * (int(time[0]) >= SEED_STRAGGLER_END_MS))

    text = re.sub(r'(?<=":)1798218\d{6}\b', move, SEED.read_text(encoding="utf-8")).replace(SEED_ID, app_id)
    events = [json.loads(event) for event in text.splitlines()]
    for event in events:
        if event["Event"] == "SparkListenerApplicationStart":
            event |= {"App Name": name} | ({"App Attempt ID": attempt} if attempt else {})
        if task_of(event) == (SEED_STAGE, SEED_STRAGGLER):
            event["Task Metrics"]["Executor Run Time"] += delay
            read = event["Task Metrics"]["Shuffle Read Metrics"]
            read |= {metric: int(read[metric] * growth) for metric in ("Local Bytes Read", "Total Records Read")}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(map(line, events)), encoding="utf-8")
    return path


def commands_with_hot_key(folder, key, log=SEED):
    """Writes the two tables of the log `SEED`, with `key` on most rows of `tickets`.

    Returns the arguments with which `diagnose`, `profile` and `plan` each report that key.
    """
    others = [f"account-{number}" if isinstance(key, str) else number for number in range(200)]
    keys = [key] * 3000 + others * 2
    tickets = {"ticket_id": range(len(keys)), "account": keys, "status": ["open"] * len(keys)}
    tickets["priority"] = pa.array([2] * len(keys), pa.int32())
    accounts = {"account": [key, *others], "owner": ["owner"] * (len(others) + 1)}
    for name, columns in {"tickets": tickets, "accounts": accounts}.items():
        (folder / name).mkdir(parents=True)
        pq.write_table(pa.table(columns), folder / name / "part-0.parquet")
    tables = [f"--table={name}={folder / name}" for name in ("tickets", "accounts")]
    # With no broadcast to offer, the first remedy's code spells out the hot key.
    no_broadcast = ["--conf=spark.sql.autoBroadcastJoinThreshold=-1", "--max-broadcast=1"]
    return {
        "diagnose": ["diagnose", log, f"--map-path=file:/warehouse={folder}"],
        "profile": ["profile", folder / "tickets", "--key=account"],
        "plan": ["plan", "SELECT * FROM tickets JOIN accounts USING (account)", *tables, *no_broadcast],
    }
