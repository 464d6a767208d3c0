"""Fuzzes the parsers that we wrote with libFuzzer, starting from the real logs. It is no part of CI.

    .venv-spark4/bin/python scripts/fuzz.py [--seconds 600] [codecs events plans pages]

Only our own crates are instrumented, so the debug build of the dependencies serves. Faults are kept under target/fuzz.
A panic inside the parquet crate counts as one here, though the command reports it as a damaged file.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
WORK = TARGET / "fuzz"
DATA = ROOT / "tests" / "data"
LOGS = sorted(log for log in DATA.glob("*/*/*.zstd") if not log.parent.name.startswith("healthy"))
BULK = {"physicalPlanDescription", "RDD Info", "Details", "details", "Classpath Entries", "Hadoop Properties"}

WRAPPER = """#!/bin/sh
cover="-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-pc-table
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-trace-compares"
case "$CARGO_CRATE_NAME" in
    unskew_eventlog | unskew_diagnose | unskew_model) exec "$@" $cover -Copt-level=2 -Cdebug-assertions=on ;;
    unskew_data) exec "$@" $cover ;;
    *) exec "$@" ;;
esac
"""


def events_of(log: Path) -> list[Any]:
    def without_bulk(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name not in BULK}

    return [json.loads(line, object_hook=without_bulk) for line in pa.input_stream(log, "zstd").read().splitlines()]


def codecs() -> Iterator[bytes]:
    for suffix in ("lz4", "lzf", "snappy", "zstd"):
        yield from (log.read_bytes()[:12_000] for log in sorted(DATA.glob(f"*/*/*.{suffix}"))[:2])


def events() -> Iterator[bytes]:
    """Yields each log with only a few tasks of each stage, including the stage's slowest."""
    for all_events in map(events_of, LOGS):
        ends = defaultdict(list)
        for event in all_events:
            if event["Event"] == "SparkListenerTaskEnd":
                ends[event["Stage ID"]].append(event["Task Info"])
        kept = set()
        for tasks in ends.values():
            tasks.sort(key=lambda task: task["Launch Time"] - task["Finish Time"])
            kept |= {task["Task ID"] for task in [tasks[0], *tasks[len(tasks) // 3 :][:3]]}
        small = [event for event in all_events if "Task Info" not in event or event["Task Info"]["Task ID"] in kept]
        yield "".join(json.dumps(event, separators=(",", ":")) + "\n" for event in small).encode()


def plans() -> Iterator[bytes]:
    for at, log in enumerate(LOGS):
        nodes = [event["sparkPlanInfo"] for event in events_of(log) if "sparkPlanInfo" in event]
        for node in nodes:
            nodes += node["children"]
        yield from (bytes([at]) + text.encode() for text in {node["simpleString"] for node in nodes})


def pages() -> Iterator[bytes]:
    numbers = [None if row % 7 == 0 else 0 if row < 150 else row % 23 for row in range(300)]
    texts = [None if number is None else f"key {number}" for number in numbers]
    for values, version, dictionary in itertools.product((numbers, texts), ("1.0", "2.0"), (True, False)):
        file, table = pa.BufferOutputStream(), pa.table({"a": values, "b": numbers[::-1]})
        options = {"compression": "none", "write_statistics": False, "store_schema": False, "write_batch_size": 100}
        pq.write_table(table, file, data_page_version=version, use_dictionary=dictionary, data_page_size=64, **options)
        yield file.getvalue().to_pybytes()


SEEDS = {seeds.__name__: seeds for seeds in (codecs, events, plans, pages)}


def build() -> None:
    wrapper = WORK / "rustc-with-coverage"
    WORK.mkdir(parents=True, exist_ok=True)
    wrapper.write_text(WRAPPER)
    wrapper.chmod(0o755)
    command = ["cargo", "build", "--workspace", "--features", "unskew-fuzz/libfuzzer-sys", "--bin", "unskew-fuzz"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"RUSTC_WORKSPACE_WRAPPER": str(wrapper)}, check=True)


def write_seeds(parser: str) -> list[Path]:
    (WORK / parser).mkdir(exist_ok=True)
    seeds = {WORK / parser / f"seed-{at}": seed for at, seed in enumerate(SEEDS[parser]())}
    for path, seed in seeds.items():
        path.write_bytes(seed)
    return list(seeds)


def fuzz(parser: str, seconds: int) -> list[Path]:
    corpus, faults = WORK / parser, WORK / f"{parser}-faults"
    faults.mkdir(exist_ok=True)
    write_seeds(parser)
    flags = f"-max_total_time={seconds} -fork=1 -ignore_crashes=1 -timeout=20 -rss_limit_mb=2048".split()
    settings = {"UNSKEW_FUZZ": parser, "UNSKEW_FUZZ_LOGS": os.pathsep.join(map(str, write_seeds("events")))}
    command = [str(TARGET / "debug" / "unskew-fuzz"), *flags, f"-artifact_prefix={faults}/", str(corpus)]
    subprocess.run(command, env=os.environ | settings, check=False)
    return sorted(faults.iterdir())


def main() -> int:
    command = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    command.add_argument("parsers", nargs="*", default=list(SEEDS), help=", ".join(SEEDS))
    command.add_argument("--seconds", type=int, default=600, help="for each parser")
    arguments = command.parse_args()
    build()
    faults = [fault for parser in arguments.parsers for fault in fuzz(parser, arguments.seconds)]
    print(*faults, f"{len(faults)} faults", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
