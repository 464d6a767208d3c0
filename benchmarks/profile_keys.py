#!/usr/bin/env python3
"""Time the whole `unskew profile` process against DuckDB and Polars finding the top ten keys in-process.

Needs duckdb, numpy, polars and pyarrow. The tables of ten times the rows are timed once.
"""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb
import polars as pl

import harness
from harness import Options, Timed
from tables import CLICKS, EVENTS, ORDERS, Table

APPROX_MIB = 256
Counts = dict[tuple[str, ...], int]


@dataclass(frozen=True)
class ProfileCase:
    title: str
    table: Table
    key: tuple[str, ...]
    target: float
    approx: bool = False


CASES = [
    ProfileCase("100M rows, 200 cities", ORDERS, ("city",), 1.5),
    ProfileCase("50M rows, 50,003 users", CLICKS, ("user_id",), 1.5),
    ProfileCase("50M rows, user and page", CLICKS, ("user_id", "page_id"), 1.0),
    ProfileCase("50M rows, 20M bigints, `--approx`", EVENTS, ("id",), 1.5, approx=True),
]


def time_profile(options: Options, case: ProfileCase, table: Path, runs: int) -> Timed[str]:
    flags = ["--key", ",".join(case.key), "--top", "10", "--format", "json", *(["--approx"] if case.approx else [])]
    return harness.time_process([options.binary, "profile", table, *flags], runs)


def top_keys(profile: Timed[str]) -> Counts:
    return {tuple(key["values"]): key["rows"] for key in json.loads(profile.answer)["top_keys"]}


def duckdb_top_ten(file: Path, key: tuple[str, ...]) -> list[int]:
    query = f"SELECT {', '.join(key)}, count(*) AS n FROM read_parquet(?) GROUP BY ALL ORDER BY n DESC LIMIT 10"
    with duckdb.connect() as connection:
        return [row[-1] for row in connection.execute(query, [str(file)]).fetchall()]


def polars_top_ten(file: Path, key: tuple[str, ...]) -> list[int]:
    return sorted(pl.scan_parquet(file).group_by(key).len().top_k(10, by="len").collect()["len"], reverse=True)


def true_counts(file: Path, key: tuple[str, ...], keys: Counts) -> Counts:
    """Returns DuckDB's counts of the given keys. Asking for them by value avoids ties for tenth place."""
    columns = ", ".join(key)
    one_key = "(" + " AND ".join(f"{column} = ?" for column in key) + ")"
    query = f"SELECT {columns}, count(*) FROM read_parquet(?) WHERE {' OR '.join([one_key] * len(keys))} GROUP BY ALL"
    with duckdb.connect() as connection:
        rows = connection.execute(query, [str(file), *(value for values in keys for value in values)]).fetchall()
    return {tuple(map(str, row[:-1])): row[-1] for row in rows}


def compare_with_peers(options: Options, case: ProfileCase, file: Path) -> Timed[str]:
    harness.warm(file)
    unskew = time_profile(options, case, file, options.runs)
    duck = harness.time_call(partial(duckdb_top_ten, file, case.key), options.runs)
    polars = harness.time_call(partial(polars_top_ten, file, case.key), options.runs)

    keys = top_keys(unskew)
    # A sketch cannot rank keys of a dozen rows among 20M, so only the hot key's place is checked with --approx.
    ranked = 1 if case.approx else 10
    harness.require_equal("Polars against DuckDB", polars.answer, duck.answer)
    harness.require_equal(case.title, list(keys.values())[:ranked], duck.answer[:ranked])
    harness.require_equal(case.title, keys, true_counts(file, case.key, keys))

    ratio = min(duck.seconds, polars.seconds) / unskew.seconds
    target = harness.at_least(ratio, case.target) + (f"; {harness.under(unskew, APPROX_MIB)}" if case.approx else "")
    harness.print_row(case.title, unskew.time, duck.time, polars.time, f"{ratio:.2f}x", target, unskew.memory)
    return unskew


def scale_up(options: Options, case: ProfileCase, file: Path, small: Timed[str]) -> None:
    large = time_profile(options, case, harness.ten_times(file), runs=1)
    harness.require_equal(case.title, max(top_keys(large).values()), 10 * max(top_keys(small).values()))
    ratio = large.seconds / small.seconds
    target = harness.at_most(ratio, harness.MAX_SLOWDOWN_AT_10X)
    if case.approx:
        target += f"; {harness.flat_memory(small, large)}"
    harness.print_row(case.title, large.time, f"{ratio:.1f}x", target, large.memory)


def main() -> None:
    options = harness.parse_options(__doc__)
    files = {case: case.table.provide(options.data) for case in CASES}
    if options.prepare:
        return
    harness.print_header("Table", "unskew", "DuckDB", "Polars", "Speed-up on the faster", "Target", "Peak RSS")
    results = {case: compare_with_peers(options, case, files[case]) for case in CASES}
    if not options.skip_10x:
        harness.print_header("Ten times the rows of", "unskew", "Time ratio", "Target", "Peak RSS")
        for case in CASES:
            scale_up(options, case, files[case], results[case])


if __name__ == "__main__":
    main()
