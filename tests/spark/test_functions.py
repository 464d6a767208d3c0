"""Checks the table of functions in `unskew-sql` against what Spark's analyser makes of Spark's own examples."""

import re
from dataclasses import dataclass

import pytest
from py4j.protocol import Py4JJavaError
from pyspark import __version__
from pyspark.errors import PySparkException

from support import ROOT

pytestmark = pytest.mark.skipif(__version__.startswith("3."), reason="the table has functions that came with Spark 4")

# Spark's parser builds these functions itself, as their first argument is a bare unit such as DAY.
GRAMMAR = {"timestampadd", "timestampdiff"}
# Example calls for the functions whose documentation in Spark has no example that selects a call.
EXTRA_EXAMPLES = {
    "timestampadd": "timestampadd(DAY, 1, now())",
    "timestampdiff": "timestampdiff(DAY, now(), now())",
    "collate": "collate('a', 'UTF8_LCASE')",
    "~": "~ 1",
    "&": "1 & 2",
    "^": "1 ^ 2",
    "|": "1 | 2",
}
CASTS = "bigint binary boolean date decimal double float int smallint string timestamp tinyint"
EXTRA_EXAMPLES |= {name: f"{name}('1')" for name in CASTS.split()}

# A function's kind, by the first word of its row in the table and by its group in Spark. All others are scalar.
TABLE_KINDS = {"aggregate": "aggregate", "collecting": "aggregate", "window": "window", "Function": "generator"}
SPARK_KINDS = {"agg_funcs": "aggregate", "window_funcs": "window"}

TEXT = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""


@dataclass(frozen=True)
class FunctionFacts:
    kind: str
    deterministic: bool
    type: str | None  # None in the table of `unskew-sql` where the result's type depends on the arguments.


@pytest.fixture(scope="module")
def table_facts():
    source = (ROOT / "crates" / "unskew-sql" / "src" / "functions.rs").read_text()
    rows = re.search(r"const TABLE\b.*?\n(.*?)\n\];", source, re.S)[1].splitlines()
    facts = {}
    for row in filter(lambda row: not re.fullmatch(r"\s*(//.*)?", row), rows):
        start, rule, names = re.fullmatch(r'\s*\((\w+)(.*), "([^"]+)"\),', row).groups()
        type = re.search(r'Type\("(.*?)"\)', rule)
        # Spark calls a function deterministic even if it depends on the order of the rows.
        row_facts = FunctionFacts(TABLE_KINDS.get(start, "scalar"), start != "volatile", type and type[1])
        facts |= dict.fromkeys(names.split(), row_facts)
    return facts


def calls(name, examples):
    """Yields the first call of the function `name` in each of Spark's examples, with the example's FROM clause.

    Whatever else the example selects is left out.
    """
    for query in re.findall(r"^\s*> (SELECT .*?);$", examples, re.M | re.S):
        # Hide the strings, then what is in parentheses, so that a pattern can tell where the call ends.
        masked = re.sub(TEXT, lambda text: "_" * len(text[0]), query)
        start = re.search(rf"(?<!\w){re.escape(name)}\(", masked, re.I)
        if not start:
            continue
        query, masked = query[start.start() :], masked[start.start() :]
        while inner := re.search(r"\([^()]*\)", masked):
            masked = masked[: inner.start()] + "#" * len(inner[0]) + masked[inner.end() :]
        call = re.match(r"\w+#+(\s+(WITHIN GROUP|OVER) #+)?", masked)
        source = re.search(r"\sFROM\s", masked, re.I)
        yield query[: call.end()] + (query[source.start() :] if source else "")


@pytest.fixture(scope="module")
def spark_facts(spark, table_facts):
    """For each function in the table of `unskew-sql`, the `FunctionFacts` of each example call that Spark accepts."""
    catalog, parser = spark._jsparkSession.sessionState().catalog(), spark._jsparkSession.sessionState().sqlParser()
    facts = {name: {} for name in table_facts}
    for name in table_facts:
        group, examples = None, [EXTRA_EXAMPLES[name]] if name in EXTRA_EXAMPLES else []
        if name not in GRAMMAR:
            info = catalog.lookupFunctionInfo(parser.parseFunctionIdentifier(f"`{name}`"))
            group, examples = info.getGroup(), examples or calls(name, info.getExamples())
        for call in examples:
            try:
                df = spark.sql(f"SELECT {call}")
            except (PySparkException, Py4JJavaError):
                continue  # The example needs a feature that is off by default, such as the type TIME.
            plan = df._jdf.queryExecution().analyzed()
            kind = "generator" if "Generate " in plan.toString() else SPARK_KINDS.get(group, "scalar")
            facts[name][call] = FunctionFacts(kind, plan.deterministic(), df.dtypes[0][1])
    return facts


def facts_by_call(table_facts, spark_facts):
    return [(call, table_facts[name], in_spark) for name in table_facts for call, in_spark in spark_facts[name].items()]


def test_spark_has_every_function(spark, table_facts):
    assert table_facts.keys() - {row.function for row in spark.sql("SHOW FUNCTIONS").collect()} == GRAMMAR


def test_every_function_has_an_example(spark_facts):
    assert {name for name, examples in spark_facts.items() if not examples} == set()


def test_the_kinds_agree(table_facts, spark_facts):
    assert {
        call: in_spark.kind
        for call, in_table, in_spark in facts_by_call(table_facts, spark_facts)
        if in_table.kind != in_spark.kind
    } == {}


def test_what_we_call_deterministic_is_so(table_facts, spark_facts):
    assert [
        call
        for call, in_table, in_spark in facts_by_call(table_facts, spark_facts)
        if in_table.deterministic and not in_spark.deterministic
    ] == []


def test_the_fixed_types_agree(table_facts, spark_facts):
    assert {
        call: in_spark.type
        for call, in_table, in_spark in facts_by_call(table_facts, spark_facts)
        if in_table.type not in (None, in_spark.type)
    } == {}
