"""Collects results from Spark, and describes how two results differ."""

import math
from dataclasses import dataclass

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from support import columns, same_multiset


@dataclass(frozen=True)
class QueryResult:
    columns: list
    rows: list


@dataclass(frozen=True)
class Failure:
    message: str
    at_run_time: bool


@dataclass(frozen=True)
class Verdict:
    outcome: str
    reason: str = ""  # One line, by which the report groups and counts verdicts.
    detail: str = ""
    messages: str = ""  # The messages that unskew gave about the query's operators.


def evaluate(make):
    """Returns the QueryResult of the DataFrame that `make` returns, or Spark's Failure. A lost JVM raises instead."""
    described = None
    try:
        df = make()
        described = columns(df)
        return QueryResult(described, [_strict(row) for row in df.collect()])
    except (PySparkException, Py4JJavaError) as error:
        return Failure(_message(error), at_run_time=described is not None)


def _message(error):
    text = error.java_exception.toString() if isinstance(error, Py4JJavaError) else str(error)
    return text.strip().partition("\n")[0][:400]


def _strict(value):
    """Replaces NaN and -0.0, which `==` gets wrong, with their text.

    A real string is never mistaken for such a float, because the columns' types are compared first.
    """
    if isinstance(value, (list, tuple)):
        return tuple(map(_strict, value))
    if isinstance(value, dict):
        return {key: _strict(entry) for key, entry in value.items()}
    if isinstance(value, float) and (math.isnan(value) or value == 0 and math.copysign(1, value) < 0):
        return repr(value)
    return value


def difference(expected, actual, ordered, names=True):
    """Returns a Verdict if `actual`, a QueryResult or a Failure, differs from `expected`, and otherwise None.

    `ordered` is whether the order of the rows counts, or the positions of the columns whose order does.
    """
    if isinstance(actual, Failure):
        return Verdict("different", "Spark raises" if actual.at_run_time else "Spark rejects it", actual.message)
    for part, what in [(0, "names"), (1, "types")][0 if names else 1 :]:
        a, b = ([column[part] for column in result.columns] for result in (expected, actual))
        if a != b:
            return Verdict("different", f"the columns' {what} differ", f"expected {a}\nbut got  {b}")
    if problem := _unequal(expected.rows, actual.rows):
        return Verdict("different", "the rows differ", problem)
    for at, (a, b) in enumerate(zip(expected.rows, actual.rows, strict=True)):
        if ordered and _unequal([_sort_key(a, ordered)], [_sort_key(b, ordered)]):
            return Verdict("different", "the order differs", f"at row {at}, expected {a}\nbut got {b}")
    return None


def _sort_key(row, ordered):
    return row if ordered is True else tuple(row[at] for at in ordered)


def _unequal(expected, actual):
    try:
        same_multiset(expected, actual)
    except AssertionError as error:
        return str(error).replace("\nfirst only:", "\nexpected only:").replace("\nsecond only:", "\nactual only:")
    return None
