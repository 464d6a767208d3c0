"""Compares a case's drop-in call with the plain PySpark call."""

import datetime
import math
import re
import traceback
import warnings
from dataclasses import replace
from decimal import Decimal

from pyspark.sql import functions as F

import unskew
from frames import logged

from .comparing import Failure, Verdict, difference, evaluate

# The names that a call's source text may use.
GLOBALS = {"unskew": unskew, "F": F, "datetime": datetime, "Decimal": Decimal, "nan": math.nan}


def check(spark, case, expected):
    """Returns the Verdict on the case's drop-in call. `expected` is Spark's result for the case's query."""
    try:
        return _check(spark, case, expected)
    finally:
        spark.catalog.clearCache()


def _check(spark, case, expected):
    call, names = case.call, GLOBALS | {"spark": spark}

    def plain():
        names.update({name: spark.sql(sql) for name, sql in call.inputs.items()})
        return eval(call.plain, names)

    if call.inputs:
        expected = evaluate(plain)
    if isinstance(expected, Failure):
        return Verdict("skipped", expected.message if call.inputs else "")

    with logged() as messages, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            actual = evaluate(lambda: eval(call.drop_in, names))
        except unskew.DeclinedError as error:
            return _declined(str(error))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A panic in the native module is not an Exception.
            return Verdict("different", f"it raises {type(error).__name__}", traceback.format_exc(limit=-3))

    if verdict := difference(expected, actual, call.ordered if call.inputs else case.ordered):
        return replace(verdict, detail="\n".join([*messages, verdict.detail]))
    declines = [str(warning.message) for warning in caught if issubclass(warning.category, unskew.NotRewrittenWarning)]
    said = "\n".join(messages + declines)
    if "rewrote the" in said:
        return Verdict("equal", messages=said)
    return _declined(declines[0]) if declines else Verdict("unchanged", messages=said)


def _declined(reason):
    """Returns the Verdict on a call that unskew declined.

    Spark accepted the plain call, so an analysis error in the reason means that unskew wrote something wrong.
    """
    if re.search(r"\[(DATATYPE_MISMATCH|UNRESOLVED_|AMBIGUOUS_|PARSE_SYNTAX)", reason):
        return Verdict("different", "Spark rejects what it wrote", reason)
    return Verdict("declined", reason)
