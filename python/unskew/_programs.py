"""Turns the programs that Rust writes (`unskew_live::Program`) into DataFrame calls."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, Any

from . import _spark
from ._spark import expr

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

Json = dict[str, Any]


@dataclass
class Interpreter:
    spark: SparkSession
    frames: dict[str, DataFrame] = field(default_factory=dict)
    # Whether every failure is returned to Rust as a reason to decline, instead of being raised.
    tolerates_all: bool = False
    args: dict[str, Any] | list[Any] | None = None

    def build(self, program: Json) -> DataFrame:
        known = dict(self.frames)
        for name, columns in program["renames"]:
            known[name] = known[name].toDF(*columns)
        for name, query in program["queries"]:
            known[name] = self.spark.sql(query, self.args if program["takes_args"] else None)
            _spark.require_batch(known[name])
        for step in program["steps"]:
            branches = (_select(branch, known) for branch in step["branches"])
            known[step["name"]] = reduce(lambda rows, more: rows.union(more), branches)
        return known[program["steps"][-1]["name"]]

    @_spark.quiet_errors()
    def answer(self, question: str, program: Json) -> Json:
        try:
            df = self.build(program)
            if question == "columns":
                return {"rows": list(zip(df.columns, _spark.declared_types(df)))}
            if question in ("rows", "trial"):
                return {"rows": [[None if value is None else str(value) for value in row] for row in df.collect()]}
            return {"rows": [[_spark.explain(df, question)]]}
        except Exception as error:
            # A bad value is only a reason to decline, as it may be in a row that the user's query filters out before it
            # computes the key.
            reason = _spark.first_line(error) if self.tolerates_all else _spark.refusal(error)
            if reason is None and question == "trial":
                reason = _spark.task_failure(error)
            if reason is None:
                raise
            return {"declined": f"Spark says: {reason}"}


def _select(select: Json, known: dict[str, DataFrame]) -> DataFrame:
    def read(name: str) -> DataFrame:
        if name == select["shuffle_hash"]:
            return known[name].hint("shuffle_hash")
        return known[name].hint("broadcast") if name in select["broadcast"] else known[name]

    df = read(select["from"])
    for join in select["joins"]:
        on = join["on"]
        df = df.join(read(join["right"]), on if isinstance(on, list) else expr(on), join["join_type"])
    if select["filter"]:
        df = df.where(select["filter"])

    items, keys = select["items"], select["group_by"]
    if keys and items:
        df = df.groupBy(*map(expr, keys)).agg(*map(expr, items))
    elif keys:
        df = df.selectExpr(*keys).distinct()
    elif items != ["*"]:
        df = df.selectExpr(*items)
    if select["distinct"]:
        df = df.distinct()

    if (spread := select["spread"]) and spread["kind"] == "rebalance":
        df = _spark.hint_rebalance(df, spread["by"])
    elif spread and spread["kind"] == "coalesce":
        df = df.coalesce(spread["partitions"])
    elif spread:
        df = df.repartition(spread["partitions"], *map(expr, spread["by"]))
    if sort := select["sort_by"]:
        df = df.sortWithinPartitions(expr(sort["column"]), ascending=not sort["descending"])
    if limit := select["limit"]:
        df = (df.orderBy(expr(limit["largest"]).desc()) if limit["largest"] else df).limit(limit["rows"])
    return df
