"""The drop-ins, which replace PySpark's calls.

Each returns the plain call's rows. The columns have the same names and types, and come in the same order.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, reduce
from typing import TYPE_CHECKING, Any

from . import _bridge, _spark
from ._arguments import Keys, as_column, join_on, listed, order_column, order_sql, with_keys
from ._errors import DeclinedError, UsageError
from ._programs import Interpreter
from ._rewriting import Rewriting, as_union
from ._spark import expr

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession


def join(
    left: DataFrame,
    right: DataFrame,
    on: Keys | None,
    how: str | None = "inner",
    *,
    remedy: str = "auto",
    hot_keys: Iterable[object] | None = None,
    hot_side: str | Sequence[str] | None = None,
    max_broadcast: str | int = "64MB",
) -> DataFrame:
    """`left.join(right, on, how)`, with its hot keys spread over many tasks.

    Args:
        remedy: "auto" leaves a join alone if it is healthy or AQE will split it. Or "broadcast", "isolate" or "salt".
        hot_keys: Values, or tuples of them, to take as hot. Without them, one sampled job finds the keys.
        hot_side: Where those keys are hot: "left", "right", "both", or a list with one for each key.
        max_broadcast: The most that a remedy may broadcast.

    >>> unskew.join(orders, cities, on="city", how="full")
    >>> unskew.join(orders, cities, on="city", how="full", remedy="isolate", hot_keys=["Москва"], hot_side="left")
    """
    _spark.require_batch(left, right)
    how = how or "inner"
    _bridge.call("check_join_type", how=how)
    plain = _analysed(left.join(right, listed(on) or None, how))
    interpreter = Interpreter(left.sparkSession, {"left": left, "right": right, "plain": plain})
    call = Rewriting("join", remedy, hot_keys, hot_side, max_broadcast, is_always_union=remedy == "isolate")
    return call.run(lambda: call.in_place_of(plain, interpreter, on=join_on(interpreter, on, how), how=how), plain)


def aggregate(
    df: DataFrame,
    by: Keys | None,
    *,
    remedy: str = "auto",
    hot_keys: Iterable[object] | None = None,
    **aggregates: str,
) -> DataFrame:
    """`df.groupBy(by).agg(...)`, for aggregates that send a hot key's values to one task.

    Each aggregate is SQL text, named by its keyword. `remedy` is "auto" or "aggregate"; `hot_keys` is as for `join`.

    >>> unskew.aggregate(clicks, by="user_id", pages="collect_set(page_id)", middle="median(bytes)")
    """
    _spark.require_batch(df)
    _require_sql(aggregates, 'pages="collect_set(page_id)"')
    results = [expr(text).alias(name) for name, text in aggregates.items()]
    plain = _analysed(df.groupBy([as_column(df, key) for key in listed(by)]).agg(*results))
    keyed, keys, _ = with_keys(df, by)
    call, texts = Rewriting("aggregate", remedy, hot_keys, is_always_union=True), list(aggregates.values())
    return call.run(lambda: call.in_place_of(plain, _over(keyed), by=keys, results=texts), as_union(plain))


def window(
    df: DataFrame,
    partition_by: Keys | None = None,
    order_by: Keys | None = None,
    *,
    remedy: str = "auto",
    hot_keys: Iterable[object] | None = None,
    **functions: str,
) -> DataFrame:
    """`df.withColumns(...)` over one window, with a hot partition cut into ranges of its order.

    Each result is SQL text, named by its keyword. A window function needs no OVER, but may have one with a frame or
    another order. A result may read an earlier result by name. An order may be text too, such as "ts DESC". `remedy` is
    "auto" or "window"; `hot_keys` is as for `join`.

    >>> unskew.window(clicks, partition_by="user_id", order_by="ts", n="row_number()", so_far="sum(bytes)")
    >>> unskew.window(clicks, "user_id", "ts", gap="ts - lag(ts)", session="count(CASE WHEN gap > 1800 THEN 1 END)")
    """
    from pyspark.sql import Window

    _spark.require_batch(df)
    _require_sql(functions, 'n="row_number()"')
    keyed, keys, helpers = with_keys(df, partition_by)

    def ranked_by(order: Column) -> DataFrame:
        return _analysed(df.select(expr("row_number()").over(Window.orderBy(order))))

    @cache
    def orders() -> list[str]:
        return [order_sql(df, order, ranked_by) for order in listed(order_by)]

    @cache
    def layers() -> list[list[list[str]]]:
        call = {"columns": df.columns, "partition_by": keys, "order_by": orders(), "results": list(functions.items())}
        found: list[list[list[str]]] = _bridge.call("window_layers", None, **call)
        return found

    def adding(*columns: dict[str, Column]) -> DataFrame:
        result = reduce(lambda rows, layer: rows.withColumns(layer), columns, keyed)
        return _analysed(result.drop(*helpers) if helpers else result)

    def plain() -> DataFrame:
        with suppress(DeclinedError):
            return adding(*({name: expr(text) for name, text in layer} for layer in layers()))
        over = Window.partitionBy(*map(expr, keys)).orderBy(*(order_column(df, key) for key in listed(order_by)))
        try:
            return adding({name: expr(text).over(over) for name, text in functions.items()})
        except _spark.analysis_error() as error:
            # PySpark's Window fits only a lone function call with no OVER. Any other result needs the order as SQL
            # text.
            try:
                orders()
            except DeclinedError as unread:
                raise UsageError(f"{unread}. Spark says: {_spark.first_line(error)}") from error
            raise

    call, untouched = Rewriting("window", remedy, hot_keys), plain()
    return call.run(lambda: call.in_place_of(untouched, _over(keyed), helpers, layers=layers()), untouched)


def rebalance(df: DataFrame, by: Keys, *, remedy: str = "auto", hot_keys: Iterable[object] | None = None) -> DataFrame:
    """`df.repartition(by)` ahead of a partitioned write, but a hot value goes to several tasks.

    `remedy` is "auto" or "rebalance"; `hot_keys` is as for `join`.

    >>> unskew.rebalance(orders, by="country").write.partitionBy("country").parquet(path)
    """
    _spark.require_batch(df)
    if not listed(by):
        raise UsageError("by needs at least one column")
    plain = _analysed(df.repartition(*(as_column(df, key) for key in listed(by))))
    keyed, keys, helpers = with_keys(df, by)
    may_hint = _spark.may_hint_rebalance(df.sparkSession)
    needs_view = may_hint and not _spark.hints_take_columns(df.sparkSession)
    call = Rewriting("rebalance", remedy, hot_keys, is_always_union=needs_view)
    untouched = as_union(plain) if needs_view else plain
    return call.run(lambda: call.in_place_of(plain, _over(keyed), helpers, by=keys, may_hint=may_hint), untouched)


def sort(df: DataFrame, by: Keys, *, remedy: str = "auto") -> DataFrame:
    """`df.orderBy(by)`, but many rows with equal values go to several tasks.

    An order may be text, such as "ts DESC". `remedy` is "auto" or "break_ties".

    >>> unskew.sort(orders, by="country").write.parquet(path)
    """
    _spark.require_batch(df)
    if not listed(by):
        raise UsageError("by needs at least one column")
    keys = [order_column(df, key) for key in listed(by)]
    call, plain = Rewriting("sort", remedy, None), _analysed(df.orderBy(*keys))

    def with_ties_broken() -> DataFrame:
        added = call.decide(_over(df), by=[order_sql(df, key, df.orderBy) for key in listed(by)])["sort_key"]
        return df.orderBy(*keys, expr(added)) if added else plain

    return call.run(with_ties_broken, plain)


def sql(
    spark: SparkSession,
    query: str,
    args: dict[str, Any] | list[Any] | None = None,
    *,
    remedy: str = "auto",
    hot_keys: Iterable[object] | None = None,
    max_broadcast: str | int = "64MB",
) -> DataFrame:
    """`spark.sql(query, args)`, with each skewed join, aggregate, window and partitioned write rewritten.

    The keywords are as for `join`, and `remedy` may name any remedy.

    >>> unskew.sql(spark, "SELECT * FROM orders FULL JOIN cities USING (city)")
    """
    call = Rewriting("query", remedy, hot_keys, max_broadcast=max_broadcast)

    def statement() -> str | None:
        frames = {"parameters": _values_of(spark, args)} if args else {}
        parameters = {"names": list(args) if isinstance(args, dict) else None} if args else None
        fixed: str | None = call.decide(Interpreter(spark, frames, args=args), text=query, parameters=parameters)[
            "statement"
        ]
        return fixed

    # An INSERT runs at once, and may have written rows by the time that it fails. So the plain query is never tried
    # after a rewrite has failed.
    fixed = call.run(statement, None)
    # A rewrite has the parameters' values written into its query, but its INSERT clause may still use a named
    # parameter.
    result = spark.sql(fixed or query, None if fixed and not isinstance(args, dict) else args)
    # A later filter can name a column that the plain query leaves out of its select list, but a rewrite lacks that
    # column. The union makes such a filter fail whether or not the query was rewritten.
    return as_union(result) if result.columns and not result.isStreaming else result


def _values_of(spark: SparkSession, args: dict[str, Any] | list[Any]) -> DataFrame:
    """Returns the parameters' values as a DataFrame of one row, in the types that Spark gives them."""
    values = list(args.values()) if isinstance(args, dict) else list(args)
    items = ", ".join(f":p{at} AS c{at}" for at in range(len(values)))
    return spark.sql(f"SELECT {items}", {f"p{at}": value for at, value in enumerate(values)})


def _over(df: DataFrame) -> Interpreter:
    return Interpreter(df.sparkSession, {"input": df})


def _analysed(plain: DataFrame) -> DataFrame:
    """Makes Spark analyse the plain call at once.

    Spark Connect analyses late, and a mistake of the caller's must be raised as it is, not as a reason to decline.
    """
    _spark.types(plain)
    return plain


def _require_sql(results: dict[str, str], example: str) -> None:
    if not results or not all(isinstance(text, str) for text in results.values()):
        raise UsageError(f"give each result as a keyword with SQL text, such as {example}")
