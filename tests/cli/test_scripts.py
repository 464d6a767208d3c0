"""`plan` and `fix` on scripts of several statements, with comments, settings, views and variables."""

import json

import pytest

import cases
from support import unskew

NO_BROADCAST = "SET spark.sql.autoBroadcastJoinThreshold=-1;\nSET spark.sql.shuffle.partitions = 16;\n"
JOIN = "SELECT v.id, c.region FROM {visits} v FULL JOIN {cities} c ON v.city = c.city"
PLAIN_JOIN = JOIN.format(visits="visits", cities="cities")


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return cases.write_tables(tmp_path_factory.mktemp("tables"))


@pytest.fixture
def run(tables):
    def command(name, script, *flags, check=True):
        return unskew(
            name,
            *(f"--table={table}={tables[table]}" for table in ["visits", "cities"]),
            *flags,
            "--",
            script,
            check=check,
        )

    return command


def plan(run, script, *flags):
    return json.loads(run("plan", script, "--format=json", *flags).stdout)


def test_only_the_skewed_statement_changes(run):
    before = (
        "-- Daily; don't touch.\r\nUSE shop;\n/* a; b */ DROP TABLE IF EXISTS t;;\nCREATE TABLE t USING parquet AS "
    )
    after = " -- the join\n;\nMERGE INTO a USING b ON a.id = b.id WHEN MATCHED THEN DELETE;\nSELECT ';' AS x;\n-- end"
    done = run("fix", before + PLAIN_JOIN + after, "--check")
    printed = done.stdout.replace("-- Daily; don't touch.\n", "-- Daily; don't touch.\r\n")
    assert printed.startswith(before) and printed.rstrip().endswith(after) and "/* unskew: " in printed
    assert "statement 1, at line 2: the query was not analysed" in done.stderr
    assert "statement 4, at line 6: the query was not analysed: MERGE" in done.stderr
    assert done.stderr.count("check passed") == 1


def test_a_merge_alone_passes_through(run):
    merge = "MERGE INTO cities c USING visits v ON c.city = v.city WHEN MATCHED THEN DELETE"
    done = run("fix", merge)
    assert done.stdout.strip() == merge and "MERGE is not supported" in done.stderr
    assert run("fix", merge, "--check", check=False).returncode == 1


def test_settings_hold_until_they_are_reset(run):
    inner = PLAIN_JOIN.replace("FULL ", "") + ";\n"
    operators = plan(run, inner + NO_BROADCAST + inner + "RESET;\n" + inner)["operators"]
    seen = [
        (operator["statement"], operator["aqe"] == "broadcast", len(operator["sides"][0]["partition_rows"]))
        for operator in operators
    ]
    assert seen == [(1, True, 200), (4, False, 16), (6, True, 200)]


@pytest.mark.parametrize(
    ("definition", "name"),
    [
        ("CREATE OR REPLACE TEMP VIEW v AS", "v"),
        ("create global temporary view v (id COMMENT 'key', city) as", "global_temp.v"),
        ("CACHE TABLE v", "V"),
        ("CREATE TABLE shop.v USING delta AS", "shop.v"),
        ("CREATE TEMP VIEW v AS SELECT 1 AS id; CREATE OR REPLACE TEMP VIEW v AS", "v"),
        ("CREATE TEMP VIEW visits AS", "visits"),
    ],
)
def test_a_later_statement_reads_what_an_earlier_one_defines(run, definition, name):
    script = f"{definition} SELECT id, city FROM visits WHERE id < 500;\n" + JOIN.format(visits=name, cities="cities")
    inline = JOIN.format(visits="(SELECT id, city FROM visits WHERE id < 500)", cities="cities")
    by_name, written_out = (plan(run, text)["operators"][0]["sides"][0]["partition_rows"] for text in (script, inline))
    assert by_name == written_out
    done = run("fix", NO_BROADCAST + script, "--check")
    assert "check passed" in done.stderr and done.stdout.count("id < 500") == 1


def test_a_view_is_rewritten_where_it_is_defined(run):
    script = (
        f"CREATE TEMP VIEW joined AS {PLAIN_JOIN};\nCREATE TEMP VIEW ids AS SELECT id FROM joined;\nSELECT * FROM ids"
    )
    first, rest = run("fix", script).stdout.split(";\n", 1)
    assert "/* unskew: " in first and rest.strip() == script.split(";\n", 1)[1]


def test_nondeterminism_in_a_view_is_seen(run):
    script = "CREATE TEMP VIEW v AS SELECT * FROM visits WHERE rand() < 0.9;" + JOIN.format(visits="v", cities="cities")
    assert "rand" in run("fix", script, "--remedy=isolate").stderr.partition("could not rewrite")[2]


FEW, MORE = "SELECT id, city FROM visits", "SELECT id, city, spent FROM visits"
DOUBTS = {
    "unreadable": "CREATE TEMP VIEW x AS SELECT * FROM t PIVOT (sum(a) FOR b IN (1)) x = 1",
    "altered": "ALTER TABLE x ADD COLUMN y INT",
    "altered_by_a_longer_name": f"CREATE TABLE x AS {FEW}; ALTER TABLE default.x ADD COLUMNS (y INT)",
    "partitioned": f"CREATE TABLE x USING parquet PARTITIONED BY (city) AS {MORE}",
    "new_input": f"CREATE TEMP VIEW a AS {MORE}; CREATE TABLE x AS TABLE a; CREATE OR REPLACE TEMP VIEW a AS {FEW}",
    "hidden_by_a_view": f"CREATE TEMP VIEW x AS {MORE}; CREATE TABLE x AS {FEW}",
    "not_created_again": f"CREATE TABLE x AS {MORE}; CREATE TABLE IF NOT EXISTS x AS {FEW}",
    "in_another_schema": f"USE a; CREATE TABLE x AS {MORE}; USE b",
    "made_of_itself": f"CREATE TABLE x AS {MORE}; CREATE OR REPLACE TABLE x AS SELECT *, 1 AS y FROM x",
    "filled_later": f"CREATE TABLE x AS {MORE} WHERE false; INSERT INTO x {MORE}",
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_table_that_may_have_changed_is_not_trusted(run, tables, doubt):
    reader = "SELECT * FROM x FULL JOIN cities USING (city)"
    done = run("fix", f"SELECT 1; {DOUBTS[doubt]}; {reader}", f"--table=x={tables['visits']}")
    assert done.stdout.rstrip().endswith(f"; {reader}") and "it reads x, wh" in done.stderr


def test_a_replaced_table_has_the_columns_of_its_query(run):
    script = "CREATE OR REPLACE TABLE visits AS SELECT *, 1 AS extra FROM visits;"
    script += "SELECT * FROM visits FULL JOIN cities USING (city)"
    assert "visits.extra" in run("fix", script).stdout


def test_a_variable_that_gives_a_view_its_columns_is_named(run):
    script = (
        "CREATE TEMP VIEW x AS SELECT ${columns} FROM visits ${rest}; SELECT * FROM x FULL JOIN cities USING (city)"
    )
    done = run("fix", script, "--var=columns=id, city", "--var=rest=-- nothing")
    assert "/* unskew: " in done.stdout and "given value of ${columns}" in done.stderr


def test_a_variable_is_gone_after_reset(run):
    query = JOIN.format(visits="${name}", cities="cities")
    assert "--var name=VALUE" in run("fix", f"SET name=visits; RESET name; {query}").stderr


def test_a_rewrite_keeps_its_variables(run):
    query = JOIN.format(visits="${db}.visits", cities="cities") + " WHERE coalesce(c.region, '') <> '${hivevar:skip}'"
    done = run("fix", "SET skip=nowhere;\n" + query, "--var=db=shop", "--check")
    assert "/* unskew: " in done.stdout and "${db}.visits" in done.stdout and "'${hivevar:skip}'" in done.stdout


def test_a_value_that_shapes_the_rewrite_is_filled_in_with_a_note(run):
    done = run(
        "fix", "SELECT id, lag(id, ${n}) OVER (PARTITION BY city ORDER BY id) AS earlier FROM visits", "--var=n=3"
    )
    assert "/* unskew: " in done.stdout and "${" not in done.stdout and "given value of ${n}" in done.stderr


def test_a_variable_without_a_value_is_named(run):
    query = JOIN.format(visits="${db}.visits", cities="cities")
    done = run("fix", query)
    assert done.stdout.strip() == query and "--var db=VALUE" in done.stderr


def test_names_may_have_more_parts_than_their_flags(run):
    assert plan(run, JOIN.format(visits="`main`.`shop`.`visits`", cities="shop.cities"))["operators"]
    done = run("plan", JOIN.format(visits="prod.visits", cities="staging.visits"), check=False)
    assert done.returncode == 2 and "--table prod.visits=" in done.stderr


def test_tables_by_path_need_no_flag(tables):
    view = f"CREATE TEMPORARY VIEW cities USING parquet OPTIONS (path '{tables['cities']}');"
    script = view + JOIN.format(visits=f"parquet.`{tables['visits']}`", cities="cities")
    assert "check passed" in unskew("fix", script, "--check").stderr
    done = unskew("fix", "SELECT * FROM parquet.`/no/such/folder`", check=False)
    assert done.returncode == 2 and "/no/such/folder" in done.stderr


def test_a_mistake_is_placed_in_the_file_and_stops_nothing_else(run):
    done = run("fix", f"{PLAIN_JOIN};\n\n  SELECT id FROM visits WHERE id = = 1; SELECT * FROM towns")
    assert "/* unskew: " in done.stdout and "line 3, column 36" in done.stderr and "--table towns=" in done.stderr


def test_a_script_past_the_limit_is_refused(run):
    done = run("plan", "SELECT 1;" * 1001, check=False)
    assert done.returncode == 2 and "1,000 statements" in done.stderr


def test_use_decides_which_table_a_name_means(tables):
    flags = [f"--table=shop.events={tables['visits']}", f"--table=depot.events={tables['cities']}"]

    def rows(script):
        query = f"{script}; SELECT rank() OVER (PARTITION BY city ORDER BY city) FROM events"
        (operator,) = json.loads(unskew("plan", *flags, "--format=json", "--", query).stdout)["operators"]
        return operator["sides"][0]["rows"]

    assert rows("USE shop") == rows("USE depot; USE SCHEMA shop") > rows("USE depot")


def test_a_view_is_left_where_its_readers_could_tell_the_rewrite(run, tmp_path):
    (tmp_path / "prices.csv").write_text("id,city\n" + "".join(f"{at},{max(at, 900)}\n" for at in range(1000)))
    over_text = "SELECT id, rank() OVER (PARTITION BY city ORDER BY id) AS place FROM prices"
    guarded = "SELECT v.id, n FROM (SELECT *, int(city) AS n FROM visits) v FULL JOIN cities c ON v.city = c.city"
    for query, reason in [(over_text, "parsed from text"), (guarded, "keep a later filter")]:
        flags = [f"--table=prices={tmp_path / 'prices.csv'}", "--remedy=" + ("window" if "OVER" in query else "salt")]
        assert "rewrote" in run("fix", f"CREATE TABLE t AS {query}", *flags).stderr
        view = run("fix", f"CREATE VIEW t AS {query}", *flags).stderr
        assert "rewrote" not in view and reason in view
