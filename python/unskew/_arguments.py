"""Turns PySpark's ways to spell keys, orders and conditions into the SQL text that Rust takes.

A Column has no public SQL form. Its SQL is read back from Spark's plan, and used only if Spark agrees that the SQL
means the same as the Column.
"""

from __future__ import annotations

import datetime as dt
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import reduce
from operator import and_
from typing import TYPE_CHECKING, Any, Union

from . import _bridge, _spark
from ._errors import DeclinedError, UsageError
from ._programs import Interpreter
from ._spark import expr, quoted

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

Key = Union[str, "Column"]
Keys = Union[Key, Sequence[Key]]


_ORDER = re.compile(r"(.*?)(?:\s+(ASC|DESC))?(?:\s+NULLS\s+(FIRST|LAST))?\s*", re.I | re.S)


def listed(value: object) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, (list, tuple)) else [value]


def name_or_sql(df: DataFrame, text: str) -> str:
    return quoted(text) if text.lower() in map(str.lower, df.columns) else text


def as_column(df: DataFrame, key: Key) -> Column:
    return expr(name_or_sql(df, key)) if isinstance(key, str) else key


def with_keys(df: DataFrame, keys: Keys | None) -> tuple[DataFrame, list[str], list[str]]:
    """Returns `df` with a new column for each Column in the key, the key as SQL, and the new columns' names."""
    texts, added = [], {}
    for key in listed(keys):
        texts.append(name_or_sql(df, key) if isinstance(key, str) else _spark.unique_name())
        if not isinstance(key, str):
            added[texts[-1]] = key
    return (df.withColumns(added) if added else df), texts, list(added)


def _split_order(df: DataFrame, text: str) -> tuple[str, str, str]:
    found = None if text in df.columns else _ORDER.fullmatch(text)
    value, direction, nulls = found.groups("") if found else (text, "", "")
    direction = direction.lower() or "asc"
    return name_or_sql(df, value), direction, nulls.lower() or ("first" if direction == "asc" else "last")


def order_column(df: DataFrame, order: Key) -> Column:
    if not isinstance(order, str):
        return order
    value, direction, nulls = _split_order(df, order)
    column: Column = getattr(expr(value), f"{direction}_nulls_{nulls}")()
    return column


def order_sql(df: DataFrame, order: Key, ordered_by: Callable[[Column], DataFrame]) -> str:
    """Returns a sort order as SQL text.

    `ordered_by` must apply an order as the caller will, since a number is a position to a sort but not to a window.
    """
    if isinstance(order, str):
        return "{} {} NULLS {}".format(*_split_order(df, order))

    def as_planned() -> str:
        interpreter, plan = Interpreter(df.sparkSession, {"input": df}), _spark.analysed_plan(df.orderBy(order))
        text: str = _bridge.call("order", interpreter, plan=plan)
        return text

    def as_printed() -> str:
        # An alias is no part of an order, and is an error within parentheses.
        return "({}) {} NULLS {}".format(*_split_order(df, str(order).removeprefix("Column<'").removesuffix("'>")))

    ordered = ordered_by(order)
    for read in (as_planned, as_printed):
        with suppress(DeclinedError, _spark.analysis_error()):
            text = read()
            if ordered_by(order_column(df, text)).sameSemantics(ordered):
                return text
    raise DeclinedError(f"we cannot read the order {order} for certain; pass it as SQL text")


def join_on(interpreter: Interpreter, on: Keys | None, how: str) -> list[str] | str:
    """Returns the column names to join by, or a SQL condition that calls the sides `l` and `r`."""
    parts = listed(on)
    if not parts:
        raise DeclinedError("it has no equality to shuffle by")
    if all(isinstance(part, str) for part in parts):
        return list(map(str, parts))
    left, right, plain = (interpreter.frames[name] for name in ("left", "right", "plain"))
    # A semi join returns only the left side, so one plan shows both the condition and which side each column is from.
    with suppress(_spark.analysis_error()):
        filtered = left.join(right, reduce(and_, parts), "semi")
        # Spark prints only the start of a long list of columns, so only the condition's columns are selected.
        condition = _spark.analysed_plan(filtered).partition("Join LeftSemi")[2].partition("\n")[0].lower()
        mentioned = [expr(quoted(name)) for name in left.columns if f"{name.lower()}#" in condition]
        plan = _spark.analysed_plan(filtered.select(mentioned))
        text: str = _bridge.call("condition", interpreter, plan=plan)
        if left.alias("l").join(right.alias("r"), expr(text), how).sameSemantics(plain):
            return text
    raise DeclinedError("we cannot read its condition for certain; compute the keys as columns, and join by name")


def hot_key_texts(hot_keys: Iterable[object] | None) -> list[list[str | None]] | None:
    if isinstance(hot_keys, (str, bytes)) or not (hot_keys is None or isinstance(hot_keys, Iterable)):
        raise UsageError(f"hot_keys takes a list: write hot_keys=[{hot_keys!r}]")
    if hot_keys is None:
        return None
    return [list(map(_text, key if isinstance(key, (list, tuple)) else [key])) for key in hot_keys]


def _text(value: object) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dt.datetime) and value.tzinfo:
        return str(value.astimezone(dt.timezone.utc).replace(tzinfo=None))
    if isinstance(value, (bytes, bytearray)):
        return value.hex()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value).replace("nan", "NaN").replace("inf", "Infinity")
    return None if value is None else str(value)
