"""Picks the tests of a quick run, which is what `scripts/test` makes unless it is given `--full`.

Without `--quick`, pytest runs every test. With it, the closest `quick_run` mark says on which Spark a test runs:

    "both"         On each Spark, as does a test without the mark. For what Spark's releases do differently.
    "either"       On one Spark, chosen by the test's name, so that the two Sparks share a list of cases.
    "3.5", "4.3"   On that Spark.
    "never"        Only in a full run. Another test must catch the same faults.
"""

import zlib
from importlib.metadata import version

import pytest

LINES = ["3.5", "4.3"]


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run each test where its quick_run mark says")


def pytest_configure(config):
    config.addinivalue_line("markers", "quick_run(where): on which Spark the test runs with --quick")


def choose(options, name):
    """Picks one of the options by a name, the same way in every process."""
    # A CRC's lowest bit is only a parity, so similar names would fall into a pattern. Dividing mixes in the other bits.
    return options[zlib.crc32(name.encode()) // 7 % len(options)]


def only_in_full_run(*values, **options):
    """A parameter of a test that a quick run leaves out."""
    return pytest.param(*values, marks=pytest.mark.quick_run("never"), **options)


def _lines_of(test):
    mark = test.get_closest_marker("quick_run")
    where = mark.args[0] if mark else "both"
    # A test that one Spark skips would never run if it fell to that Spark.
    if where == "both" or (where == "either" and test.get_closest_marker("skipif")):
        return LINES
    if where == "either":
        # Tests of the same case go to the same Spark, where they can share the case's results.
        return [choose(LINES, test.callspec.id if hasattr(test, "callspec") else test.name)]
    assert where in [*LINES, "never"], f"{test.nodeid} has an unknown quick_run mark"
    return [where]


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        line = ".".join(version("pyspark").split(".")[:2])
        assert line in LINES, f"a quick run needs Spark {' or '.join(LINES)}"
        config.hook.pytest_deselected(items=[test for test in items if line not in _lines_of(test)])
        items[:] = [test for test in items if line in _lines_of(test)]
