"""Calls into Rust, which makes every decision and puts its questions to Spark through a callback."""

from __future__ import annotations

import json
import logging
from typing import Any

from . import _native
from ._errors import DeclinedError, InputError, UnskewError, UsageError
from ._programs import Interpreter

log = logging.getLogger("unskew")

_ERRORS = {"input": InputError, "usage": UsageError, "declined": DeclinedError, "failed": UnskewError}


def call(name: str, interpreter: Interpreter | None = None, **fields: object) -> Any:
    def ask(text: str) -> str:
        assert interpreter is not None, f"{name} has no session to ask"
        return json.dumps(interpreter.answer(**json.loads(text)))

    kind, text = _native.call(json.dumps({"call": name, **fields}), ask)
    if kind != "ok":
        raise _ERRORS[kind](text)
    return json.loads(text)
