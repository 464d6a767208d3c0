"""Helpers around PySpark.

Only PySpark's public API is used, so that Spark Connect works. PySpark is imported on first use.
"""

from __future__ import annotations

import io
import os
import re
import sys
import threading
import uuid
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING

from ._errors import StreamingError, UsageError

if TYPE_CHECKING:
    from collections.abc import Iterator

    from pyspark.sql import Column, DataFrame, SparkSession

# The errors that a bad value causes. Spark 3.5 wraps them in a general failure, so only their text tells them apart.
_BAD_VALUE = re.compile(r"\[(CAST_|ARITHMETIC_OVERFLOW|DIVIDE_BY_ZERO|INVALID_ARRAY_INDEX|CANNOT_PARSE_).*")
# The settings that bear on skew and that Databricks serverless lets a session read.
_ON_SERVERLESS = ("spark.sql.session.timeZone", "spark.sql.shuffle.partitions", "spark.sql.files.maxPartitionBytes")
_explaining = threading.Lock()


def expr(text: str) -> Column:
    from pyspark.sql import functions

    return functions.expr(text)


def analysis_error() -> type[Exception]:
    from pyspark.errors import AnalysisException

    return AnalysisException


def refusal(error: Exception) -> str | None:
    """Why Spark rejects a query, or one of its values. None for any other failure, such as a cancelled job."""
    if isinstance(error, analysis_error()):
        return first_line(error)
    found = _BAD_VALUE.search(str(error))
    return found[0] if found else None


def task_failure(error: Exception) -> str | None:
    """Why a task failed. None for a job that was cancelled, or a session that has ended."""
    is_stopped = re.search(r"Job \d+ cancelled|OPERATION_CANCELED|SparkContext was shut down", str(error))
    found = re.search(r"\[[A-Z_.]+\] .*|Job aborted due to stage failure.*|.*Python worker.*", str(error))
    return found[0] if found and not is_stopped else None


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def unique_name() -> str:
    return f"unskew_{uuid.uuid4().hex}"


def types(df: DataFrame) -> list[str]:
    return [field.dataType.simpleString() for field in df.schema.fields]


def declared_types(df: DataFrame) -> list[str]:
    """Like `types`, but returns CHAR(n) where the schema shows STRING."""
    declared = ((field.metadata or {}).get("__CHAR_VARCHAR_TYPE_STRING", "") for field in df.schema.fields)
    return [raw if raw.startswith("char(") else shown for raw, shown in zip(declared, types(df))]


def repeats_a_column(df: DataFrame) -> bool:
    """Whether one column is selected twice.

    A union drops the second copy of a column from `alias.*`, but keeps a different column of the same name.
    """
    names = df.columns
    if len(set(names)) == len(names):
        return False
    return df.alias("whole").union(df).select("whole.*").columns != names


def require_batch(*frames: DataFrame) -> None:
    for df in frames:
        if not hasattr(type(df), "isStreaming"):
            raise UsageError(f"expected a PySpark DataFrame, not {type(df).__name__}")
        if df.isStreaming:
            raise StreamingError("this DataFrame is a stream; call unskew on each batch, inside foreachBatch")


def settings(spark: SparkSession, names: list[str]) -> dict[str, str]:
    """Returns the values of the named settings that are set, and that the session lets us read."""
    # The default of ANSI mode comes from the environment or the vendor, so Spark is always asked for its value.
    found = {"spark.sql.ansi.enabled": spark.conf.get("spark.sql.ansi.enabled")}
    # Databricks serverless logs an error for each hidden setting that is asked for, so `getAll` is used if it exists.
    has_list = hasattr(type(spark.conf), "getAll")
    if has_list:
        found |= {name: value for name, value in spark.conf.getAll.items() if name in names}
    if has_list or os.environ.get("DATABRICKS_RUNTIME_VERSION", "").startswith("client."):
        names = [name for name in _ON_SERVERLESS if name not in found]
    for name in names:
        with suppress(analysis_error()):
            found.setdefault(name, spark.conf.get(name, None))
    return {name: value for name, value in found.items() if value is not None}


def cores(spark: SparkSession) -> int | None:
    """The session's cores, or None under Spark Connect, which does not tell, or under dynamic allocation."""
    if is_connect(spark) or spark.conf.get("spark.dynamicAllocation.enabled", "false") != "false":
        return None
    return spark.sparkContext.defaultParallelism


def is_connect(spark: SparkSession) -> bool:
    return ".connect." in type(spark).__module__


class _ThreadOutput(io.StringIO):
    """Captures what the current thread prints. Other threads' output still goes to the original stdout."""

    def __init__(self) -> None:
        super().__init__()
        self.thread, self.others = threading.get_ident(), sys.stdout

    def write(self, text: str) -> int:
        return super().write(text) if threading.get_ident() == self.thread else self.others.write(text)


def explain(df: DataFrame, mode: str) -> str:
    with _explaining, redirect_stdout(_ThreadOutput()) as printed:
        df.explain(mode=mode)
    return printed.getvalue()


@contextmanager
def quiet_errors() -> Iterator[None]:
    """Silences this thread's errors in PySpark 4, which logs the whole stack of a failed analysis that we handle."""
    loggers, thread = [], threading.get_ident()
    with suppress(ImportError):
        from pyspark.logger import PySparkLogger

        loggers = [PySparkLogger.getLogger(f"{kind}QueryContextLogger") for kind in ("SQL", "DataFrame")]

    def is_of_another_thread(_: object) -> bool:
        return threading.get_ident() != thread

    for logger in loggers:
        logger.addFilter(is_of_another_thread)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_of_another_thread)


def analysed_plan(df: DataFrame) -> str:
    return explain(df, "extended").partition("== Analyzed Logical Plan ==")[2].partition("\n== Optimized")[0]


def hints_take_columns(spark: SparkSession) -> bool:
    import pyspark

    return not any(version.startswith("3.") for version in (pyspark.__version__, spark.version))


def may_hint_rebalance(spark: SparkSession) -> bool:
    # Spark 3 takes the hint only through a temporary view. Spark Connect looks a view up when the query runs, by which
    # time the view has been dropped.
    return hints_take_columns(spark) or not is_connect(spark)


def hint_rebalance(df: DataFrame, by: list[str]) -> DataFrame:
    spark, view = df.sparkSession, unique_name()
    if hints_take_columns(spark):
        return df.hint("rebalance", *map(expr, by))
    # Dropping a view uncaches any DataFrame with the same plan, so the filter makes this plan unique.
    df.where(f"'{view}' IS NOT NULL").createTempView(view)
    try:
        return spark.sql(f"SELECT /*+ REBALANCE({', '.join(by)}) */ * FROM {view}")
    finally:
        spark.catalog.dropTempView(view)
