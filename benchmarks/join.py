#!/usr/bin/env python3
"""Time `unskew run` on skewed joins against stock DataFusion (`--no-skew-join`) and DuckDB.

Needs duckdb, numpy and pyarrow. unskew and stock DataFusion are whole processes, timed --runs times.
DuckDB runs in-process. It, the shared hash table and the runs under a memory limit are timed once.
unskew's queries run in ANSI mode, whose checks for overflow take about a tenth of the first join's time.
"""

import csv
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
from numpy.random import Generator

import harness
from harness import Options, Timed
from tables import MILLION, Integers, Table, amounts, skewed

KEYS = 4 * MILLION
MEMORY_LIMIT = ("--memory-limit", "64MB")


def hot_then_unique(name: str, rows: int, hot_rows: int, value: str) -> Table:
    """Returns a table with `hot_rows` rows of key 0, then one row for each of the keys 1, 2, 3 and so on."""
    return Table(name, rows, lambda random, row: {"k": np.maximum(row - hot_rows + 1, 0), value: amounts(random, row)})


def hot_facts(name: str, rows: int, share: float) -> Table:
    return Table(
        name, rows, lambda random, row: {"k": skewed(random, len(row), KEYS, [share]), "v": amounts(random, row)}
    )


def even_facts(random: Generator, row: Integers) -> dict[str, object]:
    return {"k": random.integers(0, KEYS, len(row)), "v": amounts(random, row)}


def zipf_facts(random: Generator, row: Integers) -> dict[str, object]:
    return {"k": (random.zipf(1.2, len(row)) - 1) % KEYS, "v": amounts(random, row)}


@dataclass(frozen=True)
class JoinCase:
    title: str
    facts: Table
    dimension: Table
    target: float = 0.9
    join: str = "JOIN"

    @property
    def query(self) -> str:
        return f"SELECT count(*) AS n, sum(f.v + d.w) AS total FROM facts f {self.join} dim d ON f.k = d.k"


DIMENSION = hot_then_unique("dim_41", KEYS, 41, "w")
HOT_KEY = JoinCase(
    "30M x 4M rows, 80% on a key with 41 partners", hot_facts("facts_hot", 30 * MILLION, 0.8), DIMENSION, 1.5
)
CASES = [
    HOT_KEY,
    JoinCase("30M x 4M rows, even keys", Table("facts_even", 30 * MILLION, even_facts), DIMENSION),
    JoinCase(
        "full outer, 6M x 4M rows, 80% on that key",
        hot_facts("facts_6m", 6 * MILLION, 0.8),
        DIMENSION,
        join="FULL JOIN",
    ),
    JoinCase(
        "6M x 4M rows, a key with 30,000 x 5,000 rows",
        hot_facts("facts_both", 6 * MILLION, 0.005),
        hot_then_unique("dim_5000", KEYS, 5000, "w"),
    ),
    JoinCase("15M x 4M rows, Zipf with exponent 1.2", Table("facts_zipf", 15 * MILLION, zipf_facts), DIMENSION),
]


def time_duckdb(case: JoinCase, facts: Path, dimension: Path) -> Timed[list[int]]:
    with duckdb.connect() as connection:
        connection.read_parquet(str(facts)).create_view("facts")
        connection.read_parquet(str(dimension)).create_view("dim")
        return harness.time_call(lambda: list(connection.execute(case.query).fetchall()[0]), runs=1)


@dataclass(frozen=True)
class PreparedJoin:
    """A join case with its files, and the answer that every engine must give."""

    options: Options
    case: JoinCase
    facts: Path
    dimension: Path
    expected: list[int]

    def time(self, *flags: str, runs: int = 1) -> Timed[str]:
        tables = ["--table", f"facts={self.facts}", "--table", f"dim={self.dimension}"]
        command: harness.Command = [self.options.binary, "run", self.case.query, *tables, "--format", "csv", *flags]
        timed = harness.time_process(command, runs)
        _header, row = csv.reader(timed.answer.splitlines())
        harness.require_equal(" ".join([self.case.title, *flags]), [int(cell) for cell in row], self.expected)
        return timed


def compare(options: Options, case: JoinCase, facts: Path, dimension: Path) -> tuple[PreparedJoin, Timed[str]]:
    harness.warm(facts, dimension)
    duck = time_duckdb(case, facts, dimension)
    join = PreparedJoin(options, case, facts, dimension, duck.answer)
    unskew, stock = join.time(runs=options.runs), join.time("--no-skew-join", runs=options.runs)
    ratio = stock.seconds / unskew.seconds
    target = harness.at_least(ratio, case.target)
    harness.print_row(
        case.title, unskew.time, stock.time, duck.time, f"{ratio:.2f}x", target, unskew.memory, stock.memory
    )
    return join, stock


def vary(join: PreparedJoin, stock: Timed[str]) -> None:
    harness.print_header("The first join", "Time", "Speed-up on stock", "Target", "Peak RSS")
    shared = join.time("--no-skew-join", "--shared-table")
    harness.print_row("DataFusion, one shared hash table", shared.time, speed_up(stock, shared), "", shared.memory)
    limited = join.time(*MEMORY_LIMIT)
    harness.print_row("unskew, `--memory-limit 64MB`", limited.time, speed_up(stock, limited), "", limited.memory)
    if not join.options.skip_10x:
        expected = [10 * figure for figure in join.expected]
        large = PreparedJoin(join.options, join.case, harness.ten_times(join.facts), join.dimension, expected).time(
            *MEMORY_LIMIT
        )
        harness.print_row("the same, 300M fact rows", large.time, "", harness.flat_memory(limited, large), large.memory)


def speed_up(stock: Timed[str], other: Timed[str]) -> str:
    return f"{stock.seconds / other.seconds:.2f}x"


def main() -> None:
    options = harness.parse_options(__doc__)
    files = {case: (case.facts.provide(options.data), case.dimension.provide(options.data)) for case in CASES}
    if options.prepare:
        return
    harness.print_header("Join", "unskew", "Stock", "DuckDB", "Speed-up on stock", "Target", "Peak RSS", "Stock's RSS")
    results = {case: compare(options, case, *files[case]) for case in CASES}
    vary(*results[HOT_KEY])


if __name__ == "__main__":
    main()
