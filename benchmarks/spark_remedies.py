#!/usr/bin/env python3
"""Run plain Spark, with AQE on, against unskew's drop-in calls, in one session on every core.

Needs unskew, PySpark and Java. Each query runs once to compare its rows, which also warms the JVM, and is then timed
into Spark's `noop` sink. Task times come from the event log, and unskew's figures include its sampling. The last table
compares the prices that `plan` and `diagnose` give with what happened.

A sample takes about half a second however small it is. Through a view, a sample must also read the keys of every file.
"""

import argparse
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from pyspark.sql import DataFrame, SparkSession

import harness
import unskew
from spark_runs import Run, Timer

FILES = 64
SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "6g",
    "spark.log.level": "ERROR",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.eventLog.enabled": "true",
    "spark.eventLog.compress": "false",
    "spark.eventLog.rolling.enabled": "false",
    "spark.sql.adaptive.enabled": "true",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.files.minPartitionNum": str(FILES),
    "spark.sql.files.openCostInBytes": "64k",
    "spark.sql.shuffle.partitions": "64",
}
JOIN_SPEED_UP, PLAIN_WINDOW_SPEED_UP, WINDOW_SPEED_UP, JOINT_SPEED_UP = 5.0, 20.0, 15.0, 10.0
MAX_CPU, MAX_AUTO_WALL = 1.3, 1.1
TASK_ERROR, SAVING_ERROR, SAVING_TO_JUDGE = 2.0, 0.35, 2.0
IN_ORDER = "PARTITION BY user_id ORDER BY ts"


@dataclass(frozen=True)
class QueryInput:
    sql: str
    frame: DataFrame


@dataclass(frozen=True)
class RemedyCase:
    title: str
    plain: str
    fixed: Callable[[], DataFrame]
    speed_up: float | None = None
    max_cpu: float | None = None
    max_wall: float | None = None


@dataclass(frozen=True)
class CaseRuns:
    case: RemedyCase
    plain: list[Run]
    fixed: list[Run]
    # The last remedy that the drop-ins chose, if they chose any.
    remedy: str | None


class Messages(logging.Handler):
    """Collects the log messages in which the drop-ins say what they did."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text += record.getMessage() + "\n"


def scaled_sizes(rows: int) -> dict[str, str]:
    """Returns AQE's size settings, shrunk with the data. The settings keep their default ratios.

    At 10M rows, the advisory size is 4 MB and the skew threshold is 16 MB.
    """
    advisory = rows * 2 // 5
    return {
        "spark.sql.adaptive.advisoryPartitionSizeInBytes": str(advisory),
        "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": str(4 * advisory),
        "spark.sql.adaptive.coalescePartitions.minPartitionSize": str(advisory // 64),
    }


def provide(spark: SparkSession, data: Path, rows: int) -> dict[str, Path]:
    """Writes the tables if they are missing, registers them as views, and returns their paths.

    In `events`, the key `hot` is 80% one user, `missing` is 80% NULL, and `even` is uniform. `users` has a fifth as
    many rows.
    """
    user, is_hot = f"pmod(xxhash64(id), {rows // 5})", "pmod(hash(id), 10) < 8"
    queries = {
        "events": f"""
            SELECT id, IF({is_hot}, 0, {user}) AS hot, IF({is_hot}, NULL, {user}) AS missing, {user} AS even,
                   xxhash64(id, 1) AS ts, pmod(xxhash64(id, 2), 1000) AS amount
            FROM range(0, {rows}, 1, {FILES})""",
        "users": f"SELECT id AS user_id, md5(string(id)) AS name FROM range(0, {rows // 5}, 1, {FILES // 4})",
    }
    paths = {name: data / f"spark_{name}_{rows}" for name in queries}
    for name, path in paths.items():
        if not path.exists():
            with harness.creating(path) as partial:
                spark.sql(queries[name]).write.mode("overwrite").parquet(str(partial))
        spark.read.parquet(str(path)).createOrReplaceTempView(name)
    return paths


def cases(spark: SparkSession, paths: dict[str, Path]) -> dict[str, RemedyCase]:
    def events(key: str) -> QueryInput:
        # The time is divided by four, so that the gap between two times cannot overflow.
        return table("events", "id", f"{key} AS user_id", "ts DIV 4 AS ts", "amount")

    def table(name: str, *items: str) -> QueryInput:
        return QueryInput(
            f"(SELECT {', '.join(items)} FROM {name})", spark.read.parquet(str(paths[name])).selectExpr(*items)
        )

    def join(title: str, left: QueryInput, right: QueryInput, how: str, remedy: str, **targets: float) -> RemedyCase:
        plain = f"SELECT * FROM {left.sql} l {how} JOIN {right.sql} r USING (user_id)"
        return RemedyCase(
            title, plain, lambda: unskew.join(left.frame, right.frame, "user_id", how, remedy=remedy), **targets
        )

    def window(title: str, function: str, targets: dict[str, float], rows: str = "") -> RemedyCase:
        plain = f"SELECT *, {function} OVER ({IN_ORDER} {rows}) AS value FROM {hot.sql}"
        result = f"{function} OVER ({rows})" if rows else function
        return RemedyCase(title, plain, lambda: unskew.window(hot.frame, "user_id", "ts", value=result), **targets)

    hot, users = events("hot"), table("users", "*")
    is_new = "CASE WHEN gap > 1000000000000 THEN 1 ELSE 0 END"
    viewed = QueryInput(events("even").sql, spark.sql(f"SELECT * FROM {events('even').sql}"))
    of_join = {"speed_up": JOIN_SPEED_UP, "max_cpu": MAX_CPU}
    of_window = {"speed_up": WINDOW_SPEED_UP, "max_cpu": MAX_CPU}
    gaps = f"SELECT *, ts - lag(ts) OVER ({IN_ORDER}) AS gap FROM {hot.sql}"
    return {
        "healthy": join("Healthy join", events("even"), users, "inner", "auto", max_wall=MAX_AUTO_WALL),
        "view": join("The same, through a view", viewed, users, "inner", "auto", max_wall=MAX_AUTO_WALL),
        "split": join("Inner join, which AQE splits", hot, users, "inner", "auto", max_wall=MAX_AUTO_WALL),
        "full": join("Full outer join, hot key", hot, users, "full", "auto", **of_join),
        "isolate": join("The same, with `isolate` named", hot, users, "full", "isolate", **of_join),
        "nulls": join("Full outer join, NULL keys", events("missing"), users, "full", "auto", **of_join),
        "left": join("Left join, hot key on the right", users, hot, "left", "auto", **of_join),
        "row_number": window("`row_number`", "row_number()", {"speed_up": PLAIN_WINDOW_SPEED_UP}),
        "running_sum": window("Running sum", "sum(amount)", {"speed_up": PLAIN_WINDOW_SPEED_UP}),
        "fill": window("Forward fill", "last(IF(amount < 50, amount, NULL), true)", of_window),
        "moving_sum": window("Moving sum", "sum(amount)", of_window, "ROWS BETWEEN 6 PRECEDING AND CURRENT ROW"),
        "ntile": window("`ntile`", "ntile(100)", of_window),
        "sessions": RemedyCase(
            "Sessionising",
            f"SELECT *, sum({is_new}) OVER ({IN_ORDER}) AS session FROM ({gaps})",
            lambda: unskew.window(hot.frame, "user_id", "ts", gap="ts - lag(ts)", session=f"sum({is_new})"),
            **of_window,
        ),
        "join_window": RemedyCase(
            "Join, then a running sum",
            f"SELECT *, sum(amount) OVER ({IN_ORDER}) AS value FROM {hot.sql} l JOIN users r USING (user_id)",
            lambda: unskew.window(unskew.join(hot.frame, users.frame, "user_id"), "user_id", "ts", value="sum(amount)"),
            speed_up=JOINT_SPEED_UP,
            max_cpu=MAX_CPU,
        ),
    }


def digest(df: DataFrame) -> object:
    values = ", ".join(f"{name}, isnull({name})" for name in df.columns)
    return df.dtypes, df.selectExpr("count(*)", f"sum(shiftright(xxhash64({values}), 28))").collect()


def split_by_aqe(df: DataFrame) -> bool:
    return "skew=true" in df._jdf.queryExecution().executedPlan().finalPhysicalPlan().toString()


def measure(spark: SparkSession, timer: Timer, case: RemedyCase, runs: int) -> CaseRuns:
    print(f"running: {case.title}", file=sys.stderr)
    log, messages = logging.getLogger("unskew"), Messages()
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [messages], False
    harness.require_equal(case.title, digest(case.fixed()), digest(spark.sql(case.plain)))
    remedies = re.findall(r"^rewrote the .* with (\w+):", messages.text, re.MULTILINE)
    pairs = [(timer.time(lambda: spark.sql(case.plain)), timer.time(case.fixed)) for _ in range(runs)]
    return CaseRuns(
        case, [plain for plain, _ in pairs], [fixed for _, fixed in pairs], remedies[-1] if remedies else None
    )


def medians(result: CaseRuns, figure: Callable[[Run], float]) -> tuple[float, float]:
    return median(map(figure, result.plain)), median(map(figure, result.fixed))


def print_times(results: list[CaseRuns]) -> None:
    def pair(before: float, after: float) -> str:
        return f"{before:.2f} s → {after:.2f} s"

    harness.print_header("Plain → unskew", "Remedy", "Longest task", "CPU", "Wall", "Sampling", "Target")
    for result in results:
        case, longest = result.case, medians(result, lambda run: run.longest)
        cpu, wall = medians(result, lambda run: run.cpu), medians(result, lambda run: run.wall)
        shorter, more_cpu, more_wall = longest[0] / longest[1], cpu[1] / cpu[0], wall[1] / wall[0]
        targets = [f"task shorter by {harness.at_least(shorter, case.speed_up)}"] if case.speed_up else []
        targets += [f"CPU {harness.at_most(more_cpu, case.max_cpu)}"] if case.max_cpu else []
        targets += [f"wall {harness.at_most(more_wall, case.max_wall)}"] if case.max_wall else []
        harness.print_row(
            case.title,
            result.remedy or "none",
            f"{pair(*longest)} ({shorter:.1f}x)",
            f"{pair(*cpu)} ({more_cpu:.2f}x)",
            f"{pair(*wall)} ({more_wall:.2f}x)",
            f"{medians(result, lambda run: run.sampling)[1]:.2f} s",
            "; ".join(targets),
        )


def planned_rows(result: CaseRuns, plan: list[str]) -> int:
    """Returns the rows of the largest task that `plan` predicts for the remedy that the drop-ins chose."""
    output = subprocess.run([*plan, result.case.plain], capture_output=True, encoding="utf-8", check=True).stdout
    operator = json.loads(output)["operators"][0]
    prices = [remedy["price"] for remedy in operator["remedies"] if remedy["name"] == result.remedy]
    return int((prices[0] if result.remedy else operator["as_written"])["largest_task_rows"])


def print_prices(results: list[CaseRuns], plan: list[str], log: Path) -> None:
    findings = unskew.diagnose(log, keys=False).applications[0].findings
    harness.print_header("Case", "Largest task's rows: `plan`, Spark", "Apart", "Saving: `diagnose`, real", "Apart")
    for result in results:
        planned, real = planned_rows(result, plan), medians(result, lambda run: run.largest_rows)[1]
        apart = max(planned / real, real / planned)
        cells = [result.case.title, f"{planned:,}, {real:,.0f}", harness.at_most(apart, TASK_ERROR)]
        offers = (
            advice
            for finding in findings
            if any(finding.stage_id in run.stages for run in result.plain)
            for advice in finding.remedies
        )
        promises = [advice.price.saving_ms / 1e3 for advice in offers if advice.name == result.remedy and advice.price]
        before, after = medians(result, lambda run: run.wall)
        if not promises:
            harness.print_row(*cells, "no price" if result.remedy else "", "")
            continue
        promised, saved = median(promises), before - after
        if saved > 0 and max(promised, saved) > SAVING_TO_JUDGE:
            error = abs(promised - saved) / saved
            verdict = harness.verdict(error <= SAVING_ERROR, f"{error:.0%}, at most {SAVING_ERROR:.0%}")
        else:
            verdict = harness.verdict(saved >= 0 or promised <= 0, "no loss is shown as a gain")
        harness.print_row(*cells, f"{promised:.1f} s, {saved:.1f} s", verdict)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=harness.ROOT / "target/bench", help="where tables are cached")
    parser.add_argument("--rows", type=int, default=10_000_000, help="rows of the skewed table (default: 10000000)")
    parser.add_argument("--runs", type=int, default=3, help="report the medians of so many runs (default: 3)")
    parser.add_argument("--only", nargs="+", metavar="CASE", help="such as healthy, full, fill or join_window")
    parser.add_argument("--binary", type=Path, default=harness.ROOT / "target/release/unskew", help="for `plan`")
    parser.add_argument("--keep-log", type=Path, metavar="FOLDER", help="an empty folder for the event log")
    parser.add_argument("--prepare", action="store_true", help="only make the data")
    options = parser.parse_args()
    if options.runs < 1 or options.rows < 100_000:
        parser.error("--runs must be at least 1, and --rows at least 100000")
    return options


def main() -> None:
    options = parse_options()
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as scratch:
        logs = options.keep_log or scratch
        settings = SETTINGS | scaled_sizes(options.rows) | {"spark.eventLog.dir": Path(logs).resolve().as_uri()}
        with SparkSession.builder.master("local[*]").config(map={**settings}).getOrCreate() as spark:
            tables = provide(spark, options.data.resolve(), options.rows)
            known = cases(spark, tables)
            if options.prepare:
                return
            names, cores = options.only or list(known), spark.sparkContext.defaultParallelism
            harness.require_equal("unknown cases", set(names) - set(known), set())
            if "split" in names:
                harness.require_equal("AQE splits the join", split_by_aqe(spark.sql(known["split"].plain)), True)
            print(f"Spark {spark.version}, {cores} cores, {options.rows:,} rows")
            plan = [
                str(options.binary),
                "plan",
                "--format=json",
                f"--cores={cores}",
                f"--spark-version={spark.version}",
            ]
            plan += [f"--table={name}={path}" for name, path in tables.items()]
            plan += [f"--conf={name}={value}" for name, value in settings.items()]

            timer = Timer(spark)
            results = [measure(spark, timer, known[name], options.runs) for name in names]

        (log,) = Path(logs).glob("[!.]*")
        timer.add_tasks(log)
        print_times(results)
        print_prices(results, plan, log)


if __name__ == "__main__":
    main()
