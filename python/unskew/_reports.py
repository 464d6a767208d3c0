"""`diagnose`, `profile` and `partition_stats`, which return their reports as Python objects."""

from __future__ import annotations

import copy
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Union

from . import _bridge, _spark, _typed
from ._arguments import listed
from ._errors import DeclinedError, SkewWarning, UsageError
from ._programs import Interpreter, Json

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

Location = Union[str, "os.PathLike[str]"]


class Record:
    """A part of a report, whose attributes are the fields of the command's JSON."""

    def __init__(self, fields: Json) -> None:
        vars(self).update({name: _attribute(name, value) for name, value in fields.items()})
        self._fields = fields

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields as plain values, as in `--format json`."""
        return copy.deepcopy(self._fields)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self._fields)})"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _attribute(name: str, value: object) -> object:
    if isinstance(value, list):
        return [_attribute(name, item) for item in value]
    # Settings stay a dict, since Spark's dotted names cannot be attributes.
    return Record(value) if isinstance(value, dict) and name != "conf" else copy.copy(value)


class _Report(Record):
    caveats: list[Record]
    is_masked: bool

    def __init__(self, rendered: dict[str, str]) -> None:
        super().__init__(json.loads(rendered["json"]))
        self._text, self._html = rendered["text"], rendered["html"]

    def __repr__(self) -> str:
        return self._text.rstrip()

    def _repr_html_(self) -> str:
        import html

        # An iframe keeps the report's styles and the notebook's styles from affecting each other.
        page = html.escape(self._html)
        return f'<iframe title="unskew report" style="width:100%;height:48em;border:0" srcdoc="{page}"></iframe>'


class Diagnosis(_Report):
    """What `unskew diagnose` reports."""

    applications: list[Record]


class Profile(_Report):
    """What `unskew profile` reports."""

    severity: str
    exact: bool
    rows: int
    null_rows: int
    distinct_keys: int | None
    rows_per_key: Record
    top_keys: list[Record]
    partitions: Record


class PartitionStats(Record):
    """The row counts of a DataFrame's partitions. `ratio` is `max` over `mean`; `empty` counts the empty partitions."""

    label: str
    partitions: int
    empty: int
    rows: int
    min: int
    mean: float
    max: int
    ratio: float


def diagnose(
    log: Location | Sequence[Location],
    spark: SparkSession | None = None,
    *,
    map_path: Mapping[str, Location] | None = None,
    tables: Mapping[str, Location] | None = None,
    keys: bool = True,
    remote_data: bool = False,
    baseline: Location | None = None,
    mask_keys: bool = False,
    show_sql: bool = False,
) -> Diagnosis:
    """Finds the skewed stages in event logs, their hot keys, and why AQE left them.

    With `spark`, the cluster counts the keys. The keywords are the command's flags.

    >>> report = unskew.diagnose("spark-events/application_1700000000_0042", spark)
    >>> report.applications[0].findings[0].hot_keys[0].values
    ['Москва']
    """
    request = {
        "logs": [_typed.path("log", path) for path in listed(log)],
        "map_path": _typed.paths_by_name("map_path", map_path),
        "tables": _typed.paths_by_name("tables", tables),
        "no_keys": not _typed.switch("keys", keys),
        "remote_data": _typed.switch("remote_data", remote_data),
        "baseline": None if baseline is None else _typed.path("baseline", baseline),
        "reporting": _reporting(mask_keys, show_sql),
    }
    # If Spark fails to read a table, the finding is still reported, without its keys.
    interpreter = None if spark is None else Interpreter(spark, tolerates_all=True)
    return Diagnosis(_bridge.call("diagnose", interpreter, request=request, on_spark=spark is not None))


def profile(
    df_or_path: DataFrame | Location,
    key: str | Sequence[str],
    *,
    where: str | None = None,
    sample: float | None = None,
    approx: bool = False,
    top: int = 10,
    partitions: int | None = None,
    seed: int = 42,
    mask_keys: bool = False,
) -> Profile:
    """Measures a key's skew. Spark counts a DataFrame; the embedded engine counts a path, and needs no Java.

    The keywords are the command's flags. For a DataFrame, `partitions` defaults to the session's shuffle partitions.

    >>> unskew.profile(clicks, "user_id", sample=0.01).top_keys[0].share
    0.93
    """
    if isinstance(df_or_path, (str, os.PathLike)):
        table, interpreter = os.fspath(df_or_path), None
    else:
        _spark.require_batch(df_or_path)
        # Spark's errors may quote data, so for a masked report they are passed to Rust, which masks them.
        interpreter = Interpreter(df_or_path.sparkSession, {"input": df_or_path}, tolerates_all=mask_keys)
        table = "the DataFrame"
        setting = str(interpreter.spark.conf.get("spark.sql.shuffle.partitions"))
        partitions = int(setting) if partitions is None and setting.isdigit() else partitions
    request: Json = {
        "table": table,
        # As with `--key`, one string may list several columns.
        "key": [name for names in listed(key) for name in _typed.text("key", names).split(",")],
        "condition": None if where is None else _typed.text("where", where),
        "sample": None if sample is None else _typed.number("sample", sample),
        "approx": _typed.switch("approx", approx),
        "reporting": _reporting(mask_keys, show_sql=False),
    }
    counts = {"top": top, "partitions": partitions, "seed": seed}
    request.update({name: _typed.whole_number(name, value) for name, value in counts.items() if value is not None})
    try:
        return Profile(_bridge.call("profile", interpreter, request=request, on_spark=interpreter is not None))
    except DeclinedError as error:
        raise UsageError(str(error)) from None


def partition_stats(df: DataFrame, label: str) -> PartitionStats:
    """Counts the rows in each partition with one job, logs one line, and warns if the largest is over 10x the mean.

    >>> unskew.partition_stats(orders, "before_join").ratio
    1.02
    """
    _spark.require_batch(df)
    # An empty partition has no row to count. A marker row after the last partition shows how many there are.
    marker = df.sparkSession.range(0, 1, 1, 1).selectExpr("0 AS is_row")
    placed = df.selectExpr("1 AS is_row").union(marker).selectExpr("spark_partition_id() AS place", "is_row")
    counts = {place: rows for place, rows in placed.groupBy("place").sum("is_row").collect()}
    last = max(counts)
    # If the DataFrame has a single partition, Spark may put the marker into that partition.
    partition_rows = [counts.get(place, 0) for place in range(last + bool(counts[last]))]

    stats = _bridge.call("partition_stats", label=label, partition_rows=partition_rows)
    _bridge.log.info("%s", stats["line"])
    if stats["is_skewed"]:
        warnings.warn(stats["line"], SkewWarning, stacklevel=2)
    return PartitionStats(stats["figures"])


def _reporting(mask_keys: bool, show_sql: bool) -> dict[str, bool]:
    return {"mask_keys": _typed.switch("mask_keys", mask_keys), "show_sql": _typed.switch("show_sql", show_sql)}
