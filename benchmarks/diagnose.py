#!/usr/bin/env python3
"""Time `unskew diagnose --no-keys` against spark-advisor on a log of 66,000 tasks grown from a real one.

Needs uv, on PATH or named by the variable UV, to install spark-advisor with Python 3.12 under the data folder.
It also times that log in zstd, and logs of a skewed query in a loop. The larger logs take about 7 GB of disk.

spark-advisor runs in its static mode. unskew keeps each skewed query's plan and finding in memory, which together take
about 40 KiB.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa

import grow_log
import harness
from harness import Options, Timed

PEER = "spark-advisor-cli==0.1.21"
TASKS = 66_000
MIN_SPEED_UP = 11.0
MAX_MIB = 120
LOOPS = (2_000, 20_000)


def install_peer(data: Path) -> Path:
    venv = data / "spark-advisor"
    command = venv / "bin/spark-advisor"
    if not command.exists():
        uv = shutil.which(os.environ.get("UV", "uv")) or sys.exit("uv is needed: pip install uv")
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", "3.12", venv], check=True)
        subprocess.run([uv, "pip", "install", "--quiet", "--python", venv, PEER], check=True)
    return command


def compressed(log: Path) -> Path:
    """Returns a zstd copy of the log. Like Spark, it uses level 1, and ends a frame after every few events."""
    path = log.with_suffix(".zstd")
    if not path.exists():
        with harness.creating(path) as partial, partial.open("wb") as packed, log.open("rb") as plain:
            while lines := plain.readlines(1 << 20):
                packed.write(pa.Codec("zstd", 1).compress(b"".join(lines)))
    return path


def time_diagnose(options: Options, log: Path) -> Timed[str]:
    harness.warm(log)
    return harness.time_process([options.binary, "diagnose", log, "--no-keys", "--format", "json"], options.runs)


def unskew_tasks(report: Timed[str]) -> dict[int, int]:
    (application,) = json.loads(report.answer)["applications"]
    return {stage["stage_id"]: stage["successful_tasks"] for stage in application["stages"]}


def peer_tasks(report: Timed[str]) -> dict[int, int]:
    return {stage["stage_id"]: stage["tasks"]["task_count"] for stage in json.loads(report.answer)["job"]["stages"]}


def describe(log: Path, report: Timed[str]) -> str:
    return f"{log.stat().st_size / 1e6:,.0f} MB, {sum(unskew_tasks(report).values()):,} tasks"


def main() -> None:
    options = harness.parse_options(__doc__)
    advisor = install_peer(options.data)
    log = grow_log.provide(options.data / "eventlog.json", TASKS)
    large_log = None if options.skip_10x else grow_log.provide(options.data / "eventlog_10x.json", 10 * TASKS)
    packed_log = compressed(log)
    loops = {queries: grow_log.loop(options.data / f"loop_{queries}.json", queries) for queries in LOOPS}
    if options.prepare:
        return

    unskew = time_diagnose(options, log)
    peer = harness.time_process([advisor, "analyze", log, "--mode", "static", "--format", "json"], options.runs)
    harness.require_equal("tasks in each stage", unskew_tasks(unskew), peer_tasks(peer))
    verdicts = [finding["aqe"] for finding in json.loads(unskew.answer)["applications"][0]["findings"]]
    harness.require_equal("AQE split each query's join", verdicts, ["handled"] * (TASKS // grow_log.TASKS_IN_A_QUERY))

    ratio = peer.seconds / unskew.seconds
    target = f"{harness.at_least(ratio, MIN_SPEED_UP)}; {harness.under(unskew, MAX_MIB)}"
    harness.print_header("Command", "Log", "Time", "Ratio", "Target", "Peak RSS")
    harness.print_row("spark-advisor", describe(log, unskew), peer.time, "", "", peer.memory)
    harness.print_row("unskew", describe(log, unskew), unskew.time, f"{ratio:.1f}x the speed", target, unskew.memory)

    packed = time_diagnose(options, packed_log)
    harness.require_equal("tasks in each stage of the zstd log", unskew_tasks(packed), unskew_tasks(unskew))
    harness.print_row("unskew", f"the same in zstd, {describe(packed_log, packed)}", packed.time, "", "", packed.memory)

    times = []
    for queries, loop in loops.items():
        timed = time_diagnose(options, loop)
        repeats = [finding["repeats"]["stages"] for finding in json.loads(timed.answer)["applications"][0]["findings"]]
        harness.require_equal("findings of one problem", repeats, [queries] * queries)
        times.append(timed.seconds)
        growth = (
            f"{times[-1] / times[0]:.1f}x the time",
            harness.at_most(times[-1] / times[0], harness.MAX_SLOWDOWN_AT_10X),
        )
        what = f"{queries:,} skewed queries, {describe(loop, timed)}"
        harness.print_row("unskew", what, timed.time, *(growth if times[1:] else ("", "")), timed.memory)

    if large_log:
        large = time_diagnose(options, large_log)
        added = sum(unskew_tasks(large).values()) - sum(unskew_tasks(unskew).values())
        harness.require_equal("tasks added by the larger log", added, 9 * TASKS)
        ratio = large.seconds / unskew.seconds
        target = harness.at_most(ratio, harness.MAX_SLOWDOWN_AT_10X)
        harness.print_row(
            "unskew", describe(large_log, large), large.time, f"{ratio:.1f}x the time", target, large.memory
        )


if __name__ == "__main__":
    main()
