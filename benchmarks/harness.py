"""The code that the benchmarks share: their options, cached data, timing and the printed table."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Generic, TypeVar

ROOT = Path(__file__).resolve().parent.parent
MIB = 1024 * 1024
MAX_SLOWDOWN_AT_10X = 12.0

T = TypeVar("T")
Command = Sequence[str | Path]


@dataclass(frozen=True)
class Options:
    binary: Path
    data: Path
    runs: int
    prepare: bool
    skip_10x: bool


def parse_options(description: str | None) -> Options:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/unskew", help="the command to time")
    parser.add_argument("--data", type=Path, default=ROOT / "target/bench", help="where generated data is cached")
    parser.add_argument("--runs", type=int, default=3, help="report the median of this many runs (default: 3)")
    parser.add_argument("--prepare", action="store_true", help="only make the data")
    parser.add_argument("--skip-10x", action="store_true", help="leave out the runs on ten times the data")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    if not args.prepare and not args.binary.is_file():
        parser.error(f"{args.binary} does not exist: run `cargo build --release`, or pass --binary")
    return Options(args.binary.resolve(), args.data.resolve(), args.runs, args.prepare, args.skip_10x)


@contextmanager
def creating(path: Path) -> Iterator[Path]:
    """Yields a name to write to, and renames it to `path` when done, so that the cache holds no half-made file."""
    print(f"making {path}", file=sys.stderr)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    yield partial
    partial.rename(path)


def ten_times(file: Path) -> Path:
    """Returns a folder that holds ten hard links to `file`."""
    folder = file.with_name(f"{file.stem}_10x")
    folder.mkdir(exist_ok=True)
    for copy in range(10):
        link = folder / f"part-{copy}{file.suffix}"
        if not link.exists():
            os.link(file, link)
    return folder


def warm(*files: Path) -> None:
    """Reads files into the page cache, so that the first program to be timed does not pay for the disk."""
    for file in files:
        with file.open("rb") as stream:
            while stream.read(8 * MIB):
                pass


@dataclass(frozen=True)
class Timed(Generic[T]):
    seconds: float
    answer: T
    peak_mib: float | None = None

    @property
    def time(self) -> str:
        return f"{self.seconds:.2f} s"

    @property
    def memory(self) -> str:
        return "" if self.peak_mib is None else f"{self.peak_mib:.0f} MiB"


def time_call(call: Callable[[], T], runs: int) -> Timed[T]:
    """Returns the median time of a call in this process, and the call's result."""
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        answer = call()
        seconds.append(time.perf_counter() - start)
    return Timed(median(seconds), answer)


def time_process(command: Command, runs: int) -> Timed[str]:
    """Returns the median time of a whole process, its stdout, and the highest resident memory of any run.

    The memory includes the program's own pages, and differs by 20 MiB or so between copies of one build.
    """
    # GNU time measures the memory, because a direct child would inherit this process's high-water mark, which DuckDB
    # and Polars raise to gigabytes.
    gnu_time = shutil.which("gtime") or shutil.which("time") or sys.exit("GNU time is needed: apt-get install time")
    words = [str(word) for word in command]
    with tempfile.NamedTemporaryFile("r") as peaks:

        def run() -> bytes:
            done = subprocess.run([gnu_time, "-f", "%M", "-a", "-o", peaks.name, *words], capture_output=True)
            if done.returncode != 0:
                sys.exit(f"{shlex.join(words)}\nexited {done.returncode}:\n{done.stderr.decode()}")
            return done.stdout

        timed = time_call(run, runs)
        return Timed(timed.seconds, timed.answer.decode(), max(map(int, peaks)) / 1024)


def require_equal(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        sys.exit(f"wrong answer, {what}:\n  got      {str(actual)[:500]}\n  expected {str(expected)[:500]}")


def at_least(ratio: float, target: float) -> str:
    return verdict(ratio >= target, f"at least {target:g}x")


def at_most(ratio: float, target: float) -> str:
    return verdict(ratio <= target, f"at most {target:g}x")


def under(timed: Timed[str], mib: float) -> str:
    return verdict(timed.peak_mib is not None and timed.peak_mib < mib, f"under {mib:g} MiB")


def flat_memory(small: Timed[str], large: Timed[str]) -> str:
    """Returns the verdict on whether memory stayed flat, allowing a fifth more for the allocator's noise."""
    assert small.peak_mib is not None and large.peak_mib is not None
    return verdict(large.peak_mib <= 1.2 * small.peak_mib, "memory within 20%")


def verdict(met: bool, target: str) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + "---|" * len(names))


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
