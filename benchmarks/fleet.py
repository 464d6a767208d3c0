#!/usr/bin/env python3
"""Time `unskew diagnose --no-keys` on folders of 100 and 1,000 small logs, as a night's jobs would leave them.

The logs are the test corpus's single-file ones in turn, in all of Spark's codecs.
"""

import json
import resource
import shutil
import time
from collections import Counter
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import harness
from harness import Options, Timed

CORPUS = harness.ROOT / "tests/data/corpus"
LOGS = 100
MAX_MIB = 200
MIN_CORES = 1.5


@dataclass(frozen=True)
class CorpusLog:
    log: Path
    causes: list[str]


def seeds(count: int) -> list[CorpusLog]:
    truths = {file.parent: json.loads(file.read_bytes()) for file in sorted(CORPUS.glob("*/truth.json"))}
    cases = [CorpusLog(case / truth["log"], [f["cause"] for f in truth["findings"]]) for case, truth in truths.items()]
    return list(islice(cycle(seed for seed in cases if seed.log.is_file()), count))


def provide(data: Path, count: int) -> Path:
    folder = data / f"fleet_{count}"
    if not folder.exists():
        with harness.creating(folder) as partial:
            partial.mkdir(exist_ok=True)
            for number, seed in enumerate(seeds(count)):
                shutil.copyfile(seed.log, partial / f"local-{number:04}{seed.log.suffix}")
    return folder


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_fleet(options: Options, folder: Path, count: int) -> tuple[Timed[str], float]:
    """Returns the timed report, and how many cores were busy on average."""
    harness.warm(*folder.iterdir())
    cpu, wall = children_cpu_seconds(), time.perf_counter()
    timed = harness.time_process([options.binary, "diagnose", folder, "--no-keys", "--format", "json"], options.runs)
    cores = (children_cpu_seconds() - cpu) / (time.perf_counter() - wall)

    report = json.loads(timed.answer)
    causes = Counter(finding["cause"] for application in report["applications"] for finding in application["findings"])
    harness.require_equal("applications", len(report["applications"]), count)
    harness.require_equal("causes", causes, Counter(cause for seed in seeds(count) for cause in seed.causes))
    return timed, cores


def describe(folder: Path) -> str:
    sizes = [file.stat().st_size for file in folder.iterdir()]
    return f"{len(sizes):,} logs, {sum(sizes) / 1e6:,.0f} MB"


def main() -> None:
    options = harness.parse_options(__doc__)
    folder = provide(options.data, LOGS)
    large_folder = None if options.skip_10x else provide(options.data, 10 * LOGS)
    if options.prepare:
        return

    small, cores = time_fleet(options, folder, LOGS)
    harness.print_header("Folder", "Time", "Ratio", "Cores busy", "Peak RSS", "Target")
    harness.print_row(describe(folder), small.time, "", f"{cores:.2f}", small.memory, "")
    if large_folder:
        large, cores = time_fleet(options, large_folder, 10 * LOGS)
        ratio = large.seconds / small.seconds
        targets = [
            harness.at_most(ratio, harness.MAX_SLOWDOWN_AT_10X),
            harness.verdict(cores >= MIN_CORES, f"at least {MIN_CORES:g} cores"),
            harness.under(large, MAX_MIB),
        ]
        cells = [large.time, f"{ratio:.1f}x the time", f"{cores:.2f}", large.memory, "; ".join(targets)]
        harness.print_row(describe(large_folder), *cells)


if __name__ == "__main__":
    main()
