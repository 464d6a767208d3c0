"""What the drop-ins share: asking Rust for a decision, and falling back to the plain call."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary

from . import _bridge, _spark
from ._arguments import hot_key_texts, listed
from ._errors import DeclinedError, NotRewrittenWarning
from ._programs import Interpreter, Json

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

T = TypeVar("T")

# For each drop-in result that is still in use, a DataFrame that can be sampled in its place (`unskew_live::StandIn`).
_STAND_INS: WeakKeyDictionary[DataFrame, tuple[DataFrame, Json]] = WeakKeyDictionary()


@dataclass
class Rewriting:
    """One call of a drop-in, with the options that its caller gave."""

    kind: str
    remedy: str
    hot_keys: Iterable[object] | None
    hot_side: str | Sequence[str] | None = None
    max_broadcast: str | int = "64MB"
    is_always_union: bool = False
    _decision: Json = field(default_factory=lambda: {"messages": [], "warnings": []})

    def decide(self, interpreter: Interpreter, **operator: object) -> Json:
        choice = {
            "spark_version": interpreter.spark.version,
            "settings": _spark.settings(interpreter.spark, _bridge.call("settings")),
            "cores": _spark.cores(interpreter.spark),
            "is_connect": _spark.is_connect(interpreter.spark),
            "remedy": self.remedy,
            "hot_keys": hot_key_texts(self.hot_keys),
            "hot_sides": listed(self.hot_side),
            "max_broadcast": str(self.max_broadcast),
            "stand_ins": _add_stand_ins(interpreter.frames),
        }
        decision: Json = _bridge.call("rewrite", interpreter, operator={"kind": self.kind, **operator}, choice=choice)
        self._decision = decision
        return decision

    def in_place_of(
        self, plain: DataFrame, interpreter: Interpreter, helpers: Sequence[str] = (), **operator: object
    ) -> DataFrame:
        """Returns the rewritten operator without its `helpers` columns, or `plain` if it needs no rewrite."""
        decision = self.decide(interpreter, **operator)
        result = _assembled(plain, interpreter, helpers, **decision["assembled"]) if decision["assembled"] else plain
        if self.is_always_union and (not decision["assembled"] or decision["assembled"]["is_in_place"]):
            result = as_union(plain, result)
        if stand_in := decision["stand_in"]:
            _STAND_INS[result] = interpreter.frames[stand_in["frame"]], stand_in
        return result

    def run(self, attempt: Callable[[], T], plain: T) -> T:
        try:
            result = attempt()
        except (DeclinedError, _spark.analysis_error()) as error:
            reason = f"the {self.kind} was not rewritten: {_spark.first_line(error)}"
            if self.remedy != "auto":
                raise DeclinedError(reason) from error
            result, self._decision = plain, {"messages": [], "warnings": [reason]}
        for message in self._decision["messages"]:
            _bridge.log.info("%s", message)
        for warning in self._decision["warnings"]:
            warnings.warn(warning, NotRewrittenWarning, stacklevel=3)
        return result


def _add_stand_ins(frames: dict[str, DataFrame]) -> Json:
    """Adds the stand-in of each DataFrame that has one to `frames`, and returns the stand-ins' descriptions."""
    described = {}
    for name, df in list(frames.items()):
        if df in _STAND_INS:
            frames[f"{name} stand-in"], stand_in = _STAND_INS[df]
            described[name] = {**stand_in, "frame": f"{name} stand-in"}
    return described


def _assembled(
    plain: DataFrame,
    interpreter: Interpreter,
    helpers: Sequence[str],
    program: Json,
    is_in_place: bool,
    results: list[list[str]],
) -> DataFrame:
    result = interpreter.build(program)
    if is_in_place:
        if results:
            result = result.withColumns({name: _spark.expr(helper) for name, helper in results})
        result = result.drop(*set(result.columns) - set(plain.columns))
    elif _spark.repeats_a_column(plain):
        raise DeclinedError("one column is selected twice; drop the copy, or give it a name with alias()")
    elif helpers:
        # The result starts with the input's columns, under other names.
        named = zip(interpreter.frames["input"].columns, result.columns)
        result = result.drop(*(renamed for name, renamed in named if name in helpers))
    if _spark.types(result) != _spark.types(plain) or (is_in_place and result.columns != plain.columns):
        raise DeclinedError("the rewrite would change its columns")
    return result if is_in_place else as_union(plain, result)


def as_union(plain: DataFrame, rows: DataFrame | None = None) -> DataFrame:
    """Returns `rows` in a union below an empty copy of `plain`, so that the result has the plain call's columns.

    A union takes its columns from its first branch, and Spark never runs the empty branch. Later code cannot reach
    through a union to the inputs' columns. So a call that may need a union always returns one, and such code fails on
    its first run instead of when the data first becomes skewed.
    """
    return plain.limit(0).union(plain if rows is None else rows)
