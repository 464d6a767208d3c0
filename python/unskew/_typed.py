"""Checks the types of a report's arguments, and returns them as JSON can hold them. Rust checks their values."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Mapping
from decimal import Decimal

from ._errors import UsageError


def _wrong(name: str, expected: str, value: object) -> UsageError:
    return UsageError(f"{name} takes {expected}, not {value!r}")


def switch(name: str, value: object) -> bool:
    # Python counts the text "no" as true, which would turn on what the caller meant to turn off.
    if value is None or isinstance(value, bool):
        return bool(value)
    raise _wrong(name, "True or False", value)


def text(name: str, value: object) -> str:
    if isinstance(value, str):
        return value
    raise _wrong(name, "text", value)


def path(name: str, value: object) -> str:
    if isinstance(value, (str, os.PathLike)):
        return os.fsdecode(value)
    raise _wrong(name, "a path", value)


def paths_by_name(name: str, value: object) -> list[tuple[str, str]]:
    if value is None:
        return []
    if isinstance(value, Mapping):
        return [(path(name, key), path(name, location)) for key, location in value.items()]
    raise _wrong(name, "a dict of paths", value)


def whole_number(name: str, value: object) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 0:
        return int(value)
    raise _wrong(name, "a whole number that is not negative", value)


def number(name: str, value: object) -> float:
    if isinstance(value, (numbers.Real, Decimal)) and not isinstance(value, bool) and math.isfinite(value):
        return float(value)
    raise _wrong(name, "a number", value)
