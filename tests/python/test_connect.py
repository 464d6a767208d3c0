"""The package on Spark Connect, against a server on loopback.

PySpark 3.5 ships no server, so its client talks to the server of the Spark 4 environment.
"""

import pytest

import frames
import servers
from python import test_frames_calls as calls
from python import test_frames_reports as reports
from python import test_later_steps as later_steps

pytestmark = pytest.mark.quick_run("either")

CASES = {
    "join-every_class-isolate-full",
    "join-predicate-salt-full",
    "join-predicate-salt-anti",
    "join-using-salt-right",
    "join-measured_left-broadcast-left",
    "join-odd_names_and_values-isolate-full",
    "aggregate-beside_sums-aggregate",
    "window-two_windows_on_expressions-window",
    "statement-cte_and_order_by-salt",
    "statement-insert-salt",
}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with servers.connect_session(tmp_path_factory.mktemp("connect"), servers.SETTINGS) as session:
        yield session


tables = calls.tables
sides = later_steps.sides


def test_every_case_exists():
    assert {case.name for case in frames.CASES} >= CASES


@pytest.mark.parametrize("case", [case for case in frames.CASES if case.name in CASES], ids=str)
def test_same_rows(spark, tables, plain_result, case):
    frames.check(spark, tables, case, plain_result)


TestCalls = calls.TestOnAnySession
TestReports = reports.TestOnAnySession
TestLaterSteps = later_steps.TestOnAnySession
