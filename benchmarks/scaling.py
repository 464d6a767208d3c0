#!/usr/bin/env python3
"""Time `unskew fix` on queries of two sizes, and exit 1 if ten times the size takes over fifteen times as long.

Needs numpy and pyarrow. The tables are tiny, so the time is that of reading and rewriting the query.
"""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import harness
from harness import Options, Timed
from tables import Table

MAX_SLOWDOWN = 15.0
JOIN = "FROM l JOIN r ON l.k = r.k"
# With broadcasts on, Spark would broadcast these tiny tables, and there would be nothing to fix.
CONF = ["--conf", "spark.sql.autoBroadcastJoinThreshold=-1"]

RIGHT = Table("scaling_right", 4, lambda _, row: {"id": row, "k": row, "v": row * 10})


def left(columns: int) -> Table:
    """Returns the left table, in which four fifths of the rows have one key."""
    return Table(
        f"scaling_left_{columns}",
        40,
        lambda _, row: {"id": row, "k": np.maximum(row - 31, 0), **{f"v{at}": row % 7 for at in range(columns - 2)}},
    )


def joins(size: int) -> str:
    return "SELECT l.id FROM l " + " ".join(f"LEFT JOIN r r{at} ON l.k = r{at}.k" for at in range(size))


def or_terms(size: int) -> str:
    return f"SELECT l.id, r.v {JOIN} WHERE " + " OR ".join(f"l.id = {at}" for at in range(size))


def in_list(size: int) -> str:
    return f"SELECT l.id, r.v {JOIN} WHERE l.id IN ({', '.join(map(str, range(size)))})"


def long_sum(size: int) -> str:
    return f"SELECT {' + '.join(['v0'] * size)} AS total {JOIN}"


def lateral_aliases(size: int) -> str:
    items = "".join(f", CASE WHEN x{at} > 5 THEN x{at} ELSE 0 END AS x{at + 1}" for at in range(size))
    return f"SELECT l.id AS x0{items} {JOIN}"


def ctes(size: int) -> str:
    steps = "".join(f", c{at + 1} AS (SELECT x.id, y.k FROM c{at} x JOIN c{at} y ON x.id = y.id)" for at in range(size))
    return f"WITH c0 AS (SELECT id, k FROM l){steps} SELECT * FROM c{size} JOIN r USING (k)"


@dataclass(frozen=True)
class QueryShape:
    title: str
    size: int
    query: Callable[[int], str]
    table: Callable[[int], Table] = lambda _: left(3)


SHAPES = [
    QueryShape("LEFT JOINs in a chain", 4, joins),
    QueryShape("LEFT JOINs in a chain", 10, joins),
    QueryShape("columns under `SELECT *`", 200, lambda _: f"SELECT * {JOIN}", left),
    QueryShape("OR terms", 100, or_terms),
    QueryShape("values of an IN list", 2_000, in_list),
    QueryShape("terms of a sum", 190, long_sum),
    QueryShape("terms of a sum", 9_000, long_sum),
    QueryShape("lateral aliases, each read twice", 16, lateral_aliases),
    QueryShape("CTEs, each read twice", 3, ctes),
]


def time_fix(options: Options, shape: QueryShape, size: int) -> Timed[bool]:
    """Times `fix` on one query. The result's `answer` is whether the query was rewritten."""
    query = shape.query(size)
    tables = [f"--table=l={shape.table(size).provide(options.data)}", f"--table=r={RIGHT.provide(options.data)}"]
    # The query is passed in a file, because the longest queries do not fit in an argument.
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "query.sql"
        file.write_text(query)
        fixed = harness.time_process([options.binary, "fix", f"@{file}", *tables, *CONF], options.runs)
    return Timed(fixed.seconds, fixed.answer.strip().rstrip(";") != query, fixed.peak_mib)


def main() -> None:
    options = harness.parse_options(__doc__)
    for table in [RIGHT, *(shape.table(size) for shape in SHAPES for size in (shape.size, 10 * shape.size))]:
        table.provide(options.data)
    if options.prepare:
        return
    harness.print_header("Query", "Time", "Rewritten", "Time ratio", "Target", "Peak RSS")

    def report(shape: QueryShape, size: int, timed: Timed[bool], ratio: str = "", target: str = "") -> None:
        rewritten = "yes" if timed.answer else "no"
        harness.print_row(f"{size:,} {shape.title}", timed.time, rewritten, ratio, target, timed.memory)

    ratios = []
    for shape in SHAPES:
        small = time_fix(options, shape, shape.size)
        report(shape, shape.size, small)
        if not options.skip_10x:
            large = time_fix(options, shape, 10 * shape.size)
            ratios.append(large.seconds / small.seconds)
            report(shape, 10 * shape.size, large, f"{ratios[-1]:.2f}x", harness.at_most(ratios[-1], MAX_SLOWDOWN))
    sys.exit(1 if any(ratio > MAX_SLOWDOWN for ratio in ratios) else 0)


if __name__ == "__main__":
    main()
