"""Runs `unskew profile` on a table, and returns its report, its counts by key, or its error message."""

import json

from support import unskew


def profile(path, *options, key="city"):
    return json.loads(unskew("profile", path, "--key", key, *options, "--format", "json").stdout)


def counts(path, *options, key="city"):
    result = profile(path, *options, key=key)
    found = {top["values"][0]: top["rows"] for top in result["top_keys"]}
    assert result["rows"] == sum(found.values())
    return found


def refusal(path, *options, key="city"):
    done = unskew("profile", path, "--key", key, *options, check=False)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert "panicked" not in done.stderr
    return done.stderr
