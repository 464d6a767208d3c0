#!/usr/bin/env python3
"""Compare the CPU time of `examples/nightly.py` as written, and with the first advice for each of its findings."""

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

RUNS, MAX_CPU = 3, 1.3


def cpu_of(folder: Path) -> float:
    (log,) = folder.glob("[!.]*")
    with log.open("rb") as lines:
        tasks = [event for event in map(json.loads, lines) if event["Event"] == "SparkListenerTaskEnd"]
    return sum(cpu_seconds(task["Task Metrics"]) for task in tasks)


def main(folder: Path) -> None:
    example = run_path(str(harness.ROOT / "examples" / "nightly.py"))
    example["SETTINGS"].update({"spark.eventLog.compress": "false", "spark.eventLog.rolling.enabled": "false"})
    with redirect_stdout(sys.stderr):
        example["write_tables"](folder)
        # The first run also warms the JVM.
        plain = example["Job"]()
        plain.run(folder, "first")
        jobs = {"plain": plain, "fixed": example["with_first_advice"](plain, folder / "first")}
        for run in range(RUNS):
            for name, job in jobs.items():
                job.run(folder, f"{name}{run}")
    before, after = (median(cpu_of(folder / f"{name}{run}") for run in range(RUNS)) for name in jobs)
    print(f"CPU: {before:.1f} s → {after:.1f} s, {harness.at_most(after / before, MAX_CPU)}")


if __name__ == "__main__":
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
