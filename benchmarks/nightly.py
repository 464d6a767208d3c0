#!/usr/bin/env python3
"""Compare the CPU time of `examples/nightly.py` as written, and with the first advice for each of its findings."""

import argparse
import json
import os
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from runpy import run_path
from statistics import median

import harness
from spark_runs import cpu_seconds

MAX_CPU = 1.3


def cpu_of(folder: Path) -> float:
    (log,) = folder.glob("[!.]*")
    with log.open("rb") as lines:
        tasks = [event for event in map(json.loads, lines) if event["Event"] == "SparkListenerTaskEnd"]
    return sum(cpu_seconds(task["Task Metrics"]) for task in tasks)


def main(folder: Path, rows: int, runs: int) -> None:
    example = run_path(str(harness.ROOT / "examples" / "nightly.py"))
    example["SETTINGS"].update({"spark.eventLog.compress": "false", "spark.eventLog.rolling.enabled": "false"})
    with redirect_stdout(sys.stderr):
        example["write_tables"](folder, rows)
        # The first run provides the log to diagnose, and also warms the JVM.
        plain = example["Job"]()
        plain.run(folder, "first")
        jobs = {"plain": plain, "fixed": example["with_first_advice"](plain, folder / "first")}
        for run in range(runs):
            for name, job in jobs.items():
                job.run(folder, f"{name}{run}")
    before, after = (median(cpu_of(folder / f"{name}{run}") for run in range(runs)) for name in jobs)
    print(f"CPU: {before:.1f} s → {after:.1f} s, {harness.at_most(after / before, MAX_CPU)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="distinct events (default: 2000000)")
    parser.add_argument("--runs", type=int, default=3, help="report the median of so many runs (default: 3)")
    options = parser.parse_args()
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), options.rows, options.runs)
