"""`unskew fix` without Spark: rewrites pass `--check` on the embedded engine, and refusals say why."""

import json
import random
import re

import duckdb
import pyarrow as pa
import pytest

import cases
from cases import RewriteCase, TableJoin
from support import unskew

SKEWED_JOIN = "SELECT v.id, c.region FROM visits v JOIN cities c ON v.city = c.city"


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return cases.write_tables(tmp_path_factory.mktemp("tables"))


@pytest.fixture
def fix(tables):
    def run(query, *flags, check=True):
        named = [f"--table={name}={tables[name]}" for name in ["visits", "cities", "clicks"]]
        conf = [f"--conf={key}={value}" for key, value in cases.CONF.items()]
        return unskew("fix", query, *named, *conf, *flags, check=check)

    return run


def assert_checked(case, tables):
    done = unskew(*case.arguments(tables), "--check", check=False)
    case.assert_fired(done.stderr)
    status, outcome = (1, "the query returns no rows") if case.is_empty else (0, "check passed")
    assert done.returncode == status and outcome in done.stderr, done.stderr


@pytest.mark.parametrize("case", cases.load(), ids=str)
def test_case_passes_check(tables, case):
    assert_checked(case, tables)


def random_table(rng, rows):
    """A random table with key columns `a` and `b`, which have a few heavy values, `v` with ties, and a unique `id`."""

    def column(values):
        return rng.choices(values, [rng.paretovariate(0.7) for _ in values], k=rows)

    return pa.table(
        {
            "id": pa.array(range(rows), pa.int64()),
            "a": pa.array(column([None, *range(6)]), rng.choice([pa.int32(), pa.int64()])),
            "b": pa.array(column([None, "", "x", "it's", "я"]), pa.string()),
            "v": pa.array([rng.choice([None, *range(20)]) for _ in range(rows)], pa.int32()),
        }
    )


def random_join(rng, keys):
    predicate = rng.choice([None, None, "l.v < r.v", "l.v + r.v = 20 OR l.v IS NULL", "l.v > 9", "r.v > 9"])
    null_safe = [key for key in keys if rng.random() < 0.3]
    using = not predicate and not null_safe and rng.random() < 0.5
    join = TableJoin("one", "two", rng.choice(list(cases.JOIN_TYPES)), keys, predicate, null_safe, using)
    return rng.choice(["isolate", "salt"]), join.sql


def random_window(rng, keys):
    functions = ["rank()", "dense_rank()", "sum(v)", "count(v)", "count(*)", "min(v)", "max(id)", "avg(v)"]
    order = f"v {rng.choice(['ASC', 'DESC'])} NULLS {rng.choice(['FIRST', 'LAST'])}"
    if rng.random() < 0.6:
        order += f", id {rng.choice(['ASC', 'DESC'])}"
        functions += ["row_number()", f"lag(v, {rng.randrange(30)})", f"lead(v, {rng.randrange(30)}, -1)"] * 2
    over = f"OVER (PARTITION BY {', '.join(keys)} ORDER BY {order})"
    calls = [f"{call} {over} AS w{at}" for at, call in enumerate(rng.sample(functions, 3))]
    return "window", f"SELECT id, {', '.join(calls)} FROM one"


def random_aggregate(rng, keys):
    heavy = ["sort_array(collect_set(v))", "median(v)", f"percentile(v, {rng.randrange(11) / 10})", "median(id % 5)"]
    calls = rng.sample(heavy, 2) + rng.sample(["sum(v)", "count(*)", "max(id)"], rng.randrange(3))
    items = keys + [f"{call} AS c{at}" for at, call in enumerate(calls)]
    return "aggregate", f"SELECT {', '.join(items)} FROM one GROUP BY {', '.join(keys)}"


def has_no_rows(query, tables):
    """Whether the query returns no rows. DuckDB is asked, so that a bug in our engine that lost every row shows."""
    if " JOIN " not in query:
        return len(tables["one"]) == 0
    with duckdb.connect() as database:
        for name, table in tables.items():
            database.register(name, table)
        for spark_sql, duck_sql in [("LEFT SEMI", "SEMI"), ("LEFT ANTI", "ANTI"), ("<=>", "IS NOT DISTINCT FROM")]:
            query = query.replace(spark_sql, duck_sql)
        return not database.sql(query.replace("`", "")).fetchall()


@pytest.mark.parametrize("seed", range(40))
def test_random_case_passes_check(tmp_path, seed):
    rng = random.Random(seed)
    data = {"one": random_table(rng, rng.choice([40, 300])), "two": random_table(rng, rng.choice([0, 5, 60, 200]))}
    keys = rng.choice([["a"], ["b"], ["a", "b"]])
    remedy, query = [random_join, random_join, random_join, random_window, random_aggregate][seed % 5](rng, keys)

    # The hot keys come from random rows, so heavy keys are likely among them. The key 99, which no row has, is added.
    rows = data["one"].to_pylist() + data["two"].to_pylist()
    hot = [[None if row[key] is None else str(row[key]) for key in keys] for row in rng.sample(rows, 4)]
    hot_keys = [json.dumps(key) for key in [*hot, ["99"] * len(keys)]]
    case = RewriteCase(f"seed {seed}", remedy, query, hot_keys=hot_keys, is_empty=has_no_rows(query, data))

    paths = {name: cases.write_table(table, tmp_path / name) for name, table in data.items()}
    assert_checked(case, paths)


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        (f"{SKEWED_JOIN} WHERE v.spent > c.size + 1000", "returns no rows"),
        (SKEWED_JOIN.replace("v.id, c.region", "my_udf(v.id) AS x"), "every column was left out"),
        ("SELECT * FROM visits PIVOT (count(*) FOR city IN ('a'))", "no rewrite to compare"),
    ],
    ids=["no_rows", "only_a_udf", "not_analysed"],
)
def test_a_check_that_compares_nothing_fails(fix, query, reason):
    done = fix(query, "--check", check=False)
    assert done.returncode == 1 and "could compare nothing" in done.stderr and reason in done.stderr, done.stderr


def test_a_check_says_what_it_left_out(fix):
    done = fix(SKEWED_JOIN.replace("v.id", "my_udf(v.id) AS x"), "--check")
    assert "check left out the values of x" in done.stderr and "cannot prove" in done.stderr


def test_picks_the_least_invasive_remedy_that_fits(fix):
    assert "with broadcast:" in fix(SKEWED_JOIN).stderr
    assert "with isolate:" in fix(SKEWED_JOIN, "--max-broadcast", "400").stderr
    assert "with salt:" in fix(SKEWED_JOIN, "--max-broadcast", "1").stderr


def test_a_frame_too_wide_to_cut_is_declined(fix):
    query = "SELECT sum(bytes) OVER (PARTITION BY user_id ORDER BY id RANGE {} PRECEDING) AS near FROM clicks"
    assert "rewrote the window" in fix(query.format(5)).stderr
    assert "spans so much of the hot rows" in fix(query.format(100_000_000)).stderr


def test_a_salt_is_never_random(fix):
    salted = fix(SKEWED_JOIN, "--remedy", "salt").stdout
    assert "hash(" in salted or "hash64(" in salted
    assert "rand" not in salted.lower()


def test_a_salt_reads_more_columns_where_rows_repeat_and_says_what_is_left(tmp_path):
    constants = {name: [0] * 200 for name in ["a", "b", "c"]}
    keys = pa.table({"k": [1] * 180 + list(range(2, 22)), **constants})

    def salted(name, table):
        paths = {"l": cases.write_table(table, tmp_path / name)}
        paths["r"] = cases.write_table(pa.table({"k": range(30)}), tmp_path / f"{name}_keys")
        return unskew(*RewriteCase(name, "salt", "SELECT k FROM l JOIN r USING (k)").arguments(paths))

    unique = salted("unique", keys.append_column("serial", pa.array(range(200))))
    assert "l.serial" in unique.stdout and "identical" not in unique.stderr
    some = salted("some", keys.append_column("serial", pa.array([0] * 50 + list(range(150)))))
    assert some.stderr.startswith("rewrote") and "% of the hot rows are identical" in some.stderr
    assert "salt declines: the hot rows of l hardly differ" in salted("alike", keys).stderr


def test_reads_the_query_from_a_file(fix, tmp_path):
    (tmp_path / "query.sql").write_text(SKEWED_JOIN + ";\n")
    assert fix(f"@{tmp_path / 'query.sql'}").stdout == fix(SKEWED_JOIN + ";").stdout


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("select a.id  from clicks a\n  join clicks b on a.id = b.id -- even", "no key is hot"),
        ("SELECT user_id, sum(bytes), count(*) FROM clicks GROUP BY user_id", "harmless"),
    ],
    ids=["even_join", "partial_aggregate"],
)
def test_healthy_query_is_unchanged(fix, query, reason):
    done = fix(query)
    assert done.stdout.strip() == query
    assert reason in done.stderr


@pytest.mark.parametrize(
    ("query", "remedy", "reason"),
    [
        ("SELECT user_id, collect_list(page) FROM clicks GROUP BY user_id", "aggregate", "collect_list .* Cap the"),
        (
            "SELECT sum(id) OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 2 FOLLOWING) AS n FROM clicks",
            "window",
            "no form in ranges of sum over ROWS BETWEEN UNBOUNDED PRECEDING AND 2 FOLLOWING",
        ),
        ("SELECT stddev(id) OVER (PARTITION BY user_id ORDER BY id) AS n FROM clicks", "window", "declines.*stddev"),
        (
            "SELECT * FROM (SELECT city, rand() AS r FROM visits) v JOIN cities USING (city)",
            "isolate",
            "declines.*rand",
        ),
        ("SELECT * FROM visits FULL JOIN cities USING (city)", "broadcast", "neither side"),
        ("SELECT rank() OVER (PARTITION BY upper(user_id) ORDER BY id % 7) FROM clicks", "window", "give it an alias"),
    ],
    ids=[
        "collect_list",
        "half_open_frame",
        "running_deviation",
        "random_join_input",
        "full_broadcast",
        "unnamed",
    ],
)
def test_declines_by_name(fix, query, remedy, reason):
    done = fix(query, "--remedy", remedy)
    assert done.stdout.strip() == query
    assert re.search(reason, done.stderr), done.stderr


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        (f"EXPLAIN {SKEWED_JOIN}", "starts with EXPLAIN"),
        (f"{SKEWED_JOIN} WHERE {' + '.join(['id'] * 2010)} > 0", "2,000 operators"),
        (SKEWED_JOIN.replace("= c.city", "= " + "nullif(" * 20 + "c.city" + ", 'x')" * 20), "limit of 10,000 parts"),
    ],
    ids=["explain", "long_sum", "nested_nullif"],
)
def test_a_valid_query_that_we_cannot_take_stays_as_it_is(fix, query, reason):
    done = fix(query)
    assert done.stdout.strip() == query and reason in done.stderr, done.stderr


def test_a_subquery_does_not_change_the_size_of_the_files_that_it_filters(fix):
    def size(test):
        query = f"""WITH known AS (SELECT id FROM visits)
            SELECT v.id, c.* FROM visits v JOIN (SELECT * FROM cities WHERE length(city) {test}) c USING (city)"""
        report = fix(query, "--conf=spark.sql.autoBroadcastJoinThreshold=10m").stderr
        return re.search("by its files it holds about (.*), within", report)[1]

    assert size("IN (SELECT id FROM known)") == size("> 0")


def test_a_table_may_be_created_without_as(fix):
    assert "rewrote the" in fix(f"CREATE TABLE joined USING parquet {SKEWED_JOIN}").stderr


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT id\nFROM visits WHERE id = = 1", r"(?i)line:? 2, column:? 24"),
        ("SELECT * FROM visits JOIN towns USING (city)", "--table towns="),
    ],
    ids=["syntax", "unknown_table"],
)
def test_bad_query_is_a_usage_error(fix, query, message):
    done = fix(query, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert re.search(message, done.stderr), done.stderr
