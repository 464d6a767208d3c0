"""Runs a case on Spark and on each front end of unskew, and compares the results."""

import re
import subprocess
from contextlib import contextmanager
from dataclasses import replace

from support import SMALL_DATA, spark_conf, unskew

from . import plugin, tables
from .comparing import Failure, Verdict, difference, evaluate

FRONT_ENDS = ["fix", "run", "drop-ins"]
ANSI_ERRORS = r"_BY_ZERO|_OVERFLOW|CAST_INVALID_INPUT"
COMPILED = SMALL_DATA | {"spark.sql.codegen.wholeStage": "true", "spark.sql.codegen.factoryMode": "FALLBACK"}
# Settings that make Spark's plans as unlike those under a case's own settings as possible.
OTHER_PLANS = {
    "spark.sql.shuffle.partitions": "3",
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
    "spark.sql.autoBroadcastJoinThreshold": "10MB",
    "spark.sql.parquet.filterPushdown": "false",
}
# Settings that turn off the optimisations that change Spark's own rows, by the reason that the report gives.
WITHOUT_SPARKS_FAULTS = {
    # Parquet's filters tell 0.0 from -0.0.
    "without Parquet's pushdown": {"spark.sql.parquet.filterPushdown": "false"},
    # Spark puts a correlated subquery's join between a LIMIT and its ORDER BY, and then drops the sort as useless.
    "with the sort that Spark drops": {
        "spark.sql.optimizer.excludedRules": "org.apache.spark.sql.catalyst.optimizer.EliminateSorts"
    },
}


@contextmanager
def opened(spark, folder, plugin_log=None):
    """Yields a Harness whose tables are written under `folder`, and are temporary views of the session."""
    harness = Harness(spark, folder, plugin_log)
    try:
        yield harness
    finally:
        for name in harness.paths:
            spark.catalog.dropTempView(name)


class Harness:
    def __init__(self, spark, folder, plugin_log):
        self.spark, self.version, self.folder, self.plugin_log = spark, spark.version, folder, plugin_log
        # The plug-in needs several map tasks to cut a shuffle, and changes nothing below one, so it gets more files.
        self.paths = tables.write(folder / "tables", files=8 if plugin_log else 1)
        self._frames = {}
        self._use(backwards=False)

    def check(self, case, front_ends=FRONT_ENDS):
        """Yields the name of each front end with its Verdict, after "original" with Spark's own outcome.

        For the plug-in, `case` is a PluginJob.
        """
        with spark_conf(self.spark, case.conf | (COMPILED if case.compiled else SMALL_DATA)):
            if front_ends == ["plugin"]:
                yield "plugin", plugin.check(self.spark, self.plugin_log, case)
                return
            expected = evaluate(lambda: self.spark.sql(case.sql))
            failed = isinstance(expected, Failure)
            if failed:
                yield "original", Verdict("raised" if expected.at_run_time else "rejected", expected.message)
            else:
                yield "original", Verdict("rows" if expected.rows else "empty")

            if "spark" in front_ends:
                yield "spark", Verdict("skipped") if failed else self._again(case, expected)
            if "fix" in front_ends:
                yield "fix", Verdict("skipped") if failed else self._unless_unstable(case, expected, self._fix)
            if "run" in front_ends:
                yield "run", self._unless_unstable(case, expected, self._run)
            if "drop-ins" in front_ends and case.call:
                from . import drop_ins  # Imported late, as only this front end needs the native module.

                yield "drop-ins", drop_ins.check(self.spark, case, expected)

    def _unless_unstable(self, case, expected, front_end):
        """Returns a front end's Verdict, allowing for the faults in Spark's own optimiser.

        If the rows differ, and one of those faults changes Spark's rows for this case, the front end is compared with
        the rows that Spark gives without the fault.
        """
        verdict = front_end(case, expected)
        if verdict.reason != "the rows differ":
            return verdict
        for reason, conf in WITHOUT_SPARKS_FAULTS.items():
            with spark_conf(self.spark, conf):
                corrected = evaluate(lambda: self.spark.sql(case.sql))
                if difference(expected, corrected, case.ordered):
                    verdict = front_end(case, corrected)
                    return replace(verdict, reason=reason) if verdict.outcome == "equal" else verdict
        return verdict

    def _use(self, backwards):
        if backwards not in self._frames:
            paths = tables.write(self.folder / "backwards", backwards) if backwards else self.paths
            self._frames[backwards] = {name: self.spark.read.parquet(str(path)) for name, path in paths.items()}
        for name, df in self._frames[backwards].items():
            df.createOrReplaceTempView(name)

    def _again(self, case, expected):
        """Tests the generator: Spark must give the same result with the tables' rows reversed and another plan."""
        self._use(backwards=True)
        try:
            with spark_conf(self.spark, OTHER_PLANS):
                actual = evaluate(lambda: self.spark.sql(case.sql))
        finally:
            self._use(backwards=False)
        return difference(expected, actual, case.ordered) or Verdict("equal")

    def _command(self, name, case, sql, *flags):
        arguments = [f"--table={table}={path}" for table, path in self.paths.items()]
        arguments += [f"--conf={key}={value}" for key, value in case.conf.items()]
        try:
            # The query comes after `--`, because it may start with a comment, which looks like a flag.
            return unskew(name, *arguments, f"--spark-version={self.version}", *flags, "--", sql, check=False)
        except subprocess.TimeoutExpired as error:
            return subprocess.CompletedProcess(error.cmd, "none in time", "", "")

    def _fix(self, case, expected):
        done = self._command("fix", case, case.sql, *case.fix_flags)
        if done.returncode != 0 or "panicked" in done.stderr:
            return _crash(done)
        if "rewrote the" in done.stderr:
            verdict = difference(expected, evaluate(lambda: self.spark.sql(done.stdout)), case.ordered)
            if not verdict and (lost := [comment for comment in case.comments if comment not in done.stdout]):
                verdict = Verdict("different", "a comment is lost", "\n".join(lost))
        elif done.stdout.strip() != case.sql.strip():
            verdict = Verdict("different", "the text changed without a rewrite")
        else:
            declined = re.search(r".*(could not rewrite|not analysed).*", done.stderr)
            return Verdict("declined", declined[0]) if declined else Verdict("unchanged", messages=done.stderr)
        if verdict:
            return replace(verdict, detail=f"-- rewrite\n{done.stdout}{done.stderr}{verdict.detail}")
        return Verdict("equal", messages=done.stderr)

    def _run(self, case, expected):
        sql, ordered, failed = case.sql, case.ordered, isinstance(expected, Failure)
        if failed and not (case.ansi and expected.at_run_time and re.search(ANSI_ERRORS, expected.message)):
            return Verdict("skipped")
        if not failed and len({name.lower() for name, _ in expected.columns}) < len(expected.columns):
            # Parquet cannot hold two columns of one name, so the query becomes a subquery with new column names. The
            # order of a subquery's rows does not count.
            names = ", ".join(f"c{at}" for at in range(len(expected.columns)))
            sql, ordered = f"SELECT * FROM (\n{sql.removesuffix(';')}\n) AS renamed({names})", False

        output = self.folder / f"{case.seed}.parquet"
        try:
            done = self._command("run", case, sql, "-o", output)
            if done.returncode not in (0, 2) or "panicked" in done.stderr:
                return _crash(done)
            if failed:
                return Verdict("skipped") if done.returncode else Verdict("lenient", expected.message)
            if done.returncode:
                return Verdict("refused", next(iter(re.findall(r"^error: (.*)", done.stderr, re.M)), done.stderr))
            actual = evaluate(lambda: self.spark.read.parquet(str(output)))
        finally:
            output.unlink(missing_ok=True)
        if isinstance(actual, Failure) and re.search("COLUMN_ALREADY_EXISTS|requested schema", actual.message):
            return Verdict("skipped")  # Spark can compute a struct with two fields of one name, but not read one.
        return difference(expected, actual, ordered, names=False) or Verdict("equal")


def _crash(done):
    reason = "a panic" if "panicked" in done.stderr else f"exit status {done.returncode}"
    return Verdict("different", reason, done.stderr)
