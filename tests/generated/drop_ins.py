"""Tries a case's call of the Python package against the plain PySpark call."""

import datetime
import math
import traceback
import warnings
from dataclasses import replace
from decimal import Decimal

from pyspark.sql import functions as F

import unskew
from frames import logged

from .comparing import Failure, Verdict, difference, evaluate

# What the text of a call may name.
GLOBALS = {"unskew": unskew, "F": F, "datetime": datetime, "Decimal": Decimal, "nan": math.nan}


def check(spark, case, expected):
    """`expected` is the result of the case's query."""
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
            return Verdict("declined", str(error))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A panic in the native module is not an Exception.
            return Verdict("different", f"it raises {type(error).__name__}", traceback.format_exc(limit=-3))

    if verdict := difference(expected, actual, case.ordered and not call.inputs):
        return replace(verdict, detail="\n".join([*messages, verdict.detail]))
    if any("rewrote the" in message for message in messages):
        return Verdict("equal")
    declines = [str(each.message) for each in caught if issubclass(each.category, unskew.NotRewrittenWarning)]
    return Verdict("declined", declines[0]) if declines else Verdict("unchanged")
