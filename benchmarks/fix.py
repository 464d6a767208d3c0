#!/usr/bin/env python3
"""Time `unskew fix` on a join of a 100M-row table against `unskew profile` on the join's two keys.

Needs numpy and pyarrow. The table of ten times the rows is timed once.
"""

import json
from pathlib import Path

import harness
from harness import Options, Timed
from tables import CITIES, ORDERS

QUERY = "SELECT o.amount, c.region FROM orders o JOIN cities c ON o.city = c.city"
# With AQE or broadcasts on, Spark would cure the join by itself, and there would be nothing to fix.
CONF = ["--conf", "spark.sql.adaptive.enabled=false", "--conf", "spark.sql.autoBroadcastJoinThreshold=-1"]
MAX_COST = 2.0


def time_profile(options: Options, table: Path) -> Timed[str]:
    return harness.time_process([options.binary, "profile", table, "--key", "city", "--format", "json"], options.runs)


def time_fix(options: Options, orders: Path, cities: Path, flags: list[str], runs: int) -> Timed[str]:
    tables = ["--table", f"orders={orders}", "--table", f"cities={cities}"]
    fixed = harness.time_process([options.binary, "fix", QUERY, *tables, *CONF, *flags], runs)
    harness.require_equal("the query was rewritten", fixed.answer.strip().rstrip(";") != QUERY, True)
    return fixed


def main() -> None:
    options = harness.parse_options(__doc__)
    orders, cities = ORDERS.provide(options.data), CITIES.provide(options.data)
    if options.prepare:
        return
    harness.warm(orders, cities)
    harness.print_header("Command", "Time", "Time ratio", "Target", "Peak RSS")

    left, right = time_profile(options, orders), time_profile(options, cities)
    both = Timed(left.seconds + right.seconds, None, left.peak_mib)
    harness.print_row("`profile` on both keys", both.time, "1.00x", "", both.memory)

    def report(title: str, timed: Timed[str], baseline: float, limit: float) -> None:
        ratio = timed.seconds / baseline
        harness.print_row(title, timed.time, f"{ratio:.2f}x", harness.at_most(ratio, limit), timed.memory)

    fixed = time_fix(options, orders, cities, [], options.runs)
    report("`fix`", fixed, both.seconds, MAX_COST)

    salted = time_fix(options, orders, cities, ["--remedy", "salt"], options.runs)
    hot_key = json.loads(left.answer)["top_keys"][0]["values"][0]
    harness.require_equal(f"the salted query names {hot_key}", f"'{hot_key}'" in salted.answer, True)
    report("`fix --remedy salt`", salted, both.seconds, MAX_COST)

    if not options.skip_10x:
        large = time_fix(options, harness.ten_times(orders), cities, [], runs=1)
        report("`fix` on ten times the rows, against `fix`", large, fixed.seconds, harness.MAX_SLOWDOWN_AT_10X)


if __name__ == "__main__":
    main()
