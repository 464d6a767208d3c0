"""What `plan` and `fix` say about a query as a whole, without Spark: prices, what is worth a cure, and settings."""

import json
import re

import pytest

import cases
from support import unskew

SETTINGS = cases.CONF | {"spark.sql.files.minPartitionNum": "16"}
JOINED = "FROM events e JOIN users u ON e.user_id = u.user_id"
LARGE_JOIN = f"SELECT e.id, u.name {JOINED}"
SMALL_JOIN = "SELECT id, region FROM visits JOIN cities USING (city)"
OTHER_JOIN = "SELECT id, page FROM (SELECT * FROM events WHERE id % 3 = 0) e JOIN baskets b ON e.user_id = b.item"
FOLLOWED = {
    "window": f"SELECT e.id, u.name, rank() OVER (PARTITION BY e.user_id ORDER BY page) AS r {JOINED}",
    "aggregate": f"SELECT e.user_id, median(id % 100) AS middle, max(name) AS name {JOINED} GROUP BY e.user_id",
}
STALLING = {
    "join": LARGE_JOIN,
    "subquery": "SELECT id FROM events WHERE id < 9 OR user_id IN (SELECT user_id FROM users)",
    "aggregate": "SELECT user_id, collect_set(page) AS pages FROM events GROUP BY user_id",
    "window": "SELECT id, lag(page) OVER (PARTITION BY user_id ORDER BY id) AS before FROM events",
    "repartition": "SELECT * FROM events DISTRIBUTE BY user_id",
    "sort": "SELECT * FROM events ORDER BY user_id",
    "join_and_window": FOLLOWED["window"],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tables = cases.write_tables(tmp_path_factory.mktemp("tables"))

    def run(command, query, *flags, settings=SETTINGS):
        named = [f"--table={name}={path}" for name, path in tables.items() if re.search(rf"\b{name}\b", query)]
        return unskew(command, query, *named, *(f"--conf={key}={value}" for key, value in settings.items()), *flags)

    return run


@pytest.fixture
def plan(run):
    return lambda query, **options: json.loads(run("plan", query, "--format=json", **options).stdout)


@pytest.mark.parametrize("query", STALLING)
def test_every_remedy_and_doing_nothing_have_a_price(plan, query):
    operators = plan(STALLING[query])["operators"]
    assert operators
    for operator in operators:
        as_written, prices = operator["as_written"], [remedy["price"] for remedy in operator["remedies"]]
        assert prices and (as_written["saving_ms"], as_written["extra_shuffle_bytes"]) == (0, 0)
        for price in [as_written, *prices]:
            assert price["largest_task_rows"] > 0
            assert 0 < price["longest_task_ms"] <= min(price["total_work_ms"], price["wall_ms"])
            assert price["saving_ms"] == as_written["wall_ms"] - price["wall_ms"]


def test_fix_does_not_say_that_a_cure_enlarges_the_largest_task(run):
    said = run("fix", FOLLOWED["aggregate"]).stderr
    sizes = re.findall(r"largest task: (\d+) rows before about (\d+) after", said.replace(",", ""))
    assert sizes and all(int(after) <= int(before) for before, after in sizes), said


@pytest.mark.parametrize("follower", FOLLOWED)
def test_a_join_and_its_follower_get_one_cure_and_no_setting(run, plan, follower):
    query, settings = FOLLOWED[follower], SETTINGS | {"spark.sql.adaptive.advisoryPartitionSizeInBytes": "64k"}
    settings |= {"spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "64k"}
    report, fixed = plan(query, settings=settings), run("fix", query, settings=settings)
    (cure,) = report["operators"][0]["remedies"]
    assert cure["description"].startswith(f"one cure for the join and the {follower}")
    assert cure["code"].strip() == fixed.stdout.strip()
    assert "forceOptimizeSkewedJoin" not in json.dumps(report) + fixed.stderr


def test_a_join_is_left_if_its_follower_has_no_cure(run):
    query = f"SELECT e.user_id, collect_list(id) AS ids, max(name) AS name {JOINED} GROUP BY e.user_id"
    done = run("fix", query)
    assert done.stdout.strip() == query
    assert "only move the slow task to the aggregate" in done.stderr


def test_a_trivial_join_is_left_only_beside_a_large_one(run, plan):
    assert "rewrote the inner join of visits and cities" in run("fix", SMALL_JOIN).stderr
    query = f"{LARGE_JOIN} UNION ALL {SMALL_JOIN}"
    done = run("fix", query)
    assert done.stdout.strip().endswith(SMALL_JOIN)
    assert "rewrote the inner join of events and users" in done.stderr
    assert re.search("left the inner join of visits and cities as it is: .* is trivial beside", done.stderr)
    assert [operator["severity"] is None for operator in plan(query)["operators"]] == [False, True]


def test_two_joins_get_one_set_of_settings_that_splits_both(run, plan):
    def offered(query):
        remedies = [remedy for operator in plan(query)["operators"] for remedy in operator["remedies"]]
        return [remedy for remedy in remedies if remedy["conf"]]

    assert offered(LARGE_JOIN)[0]["conf"] != offered(OTHER_JOIN)[0]["conf"]
    query = f"{LARGE_JOIN} UNION ALL {OTHER_JOIN}"
    (first, second), said = offered(query), run("fix", query).stderr
    assert first["conf"] == second["conf"]
    assert re.findall(r"^ +(spark\.\S+)=(\S+)$", said, re.M) == list(first["conf"].items())
    for text in (first["description"], second["description"], said):
        assert "every later query of the session" in text and "suit only this much data" in text
    assert [operator["aqe"] for operator in plan(query, settings=SETTINGS | first["conf"])["operators"]] == [
        "handled"
    ] * 2


def test_a_frame_to_the_end_gets_a_note_of_its_mirror_image(run, plan):
    query = "SELECT id, sum(bytes) OVER (PARTITION BY user_id ORDER BY id ROWS BETWEEN {}) AS s FROM clicks"
    quadratic, mirror = "2 PRECEDING AND UNBOUNDED FOLLOWING", "UNBOUNDED PRECEDING AND 2 FOLLOWING"
    (note,) = plan(query.format(quadratic))["notes"]
    assert "mirror image" in note and f"ROWS BETWEEN {mirror}" in note
    assert note in run("fix", query.format(quadratic)).stderr
    for linear in (mirror, "UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"):
        assert plan(query.format(linear))["notes"] == []


@pytest.mark.parametrize(
    "query",
    [
        "SELECT user_id, page, count(*) FROM events GROUP BY ROLLUP(user_id, page)",
        "SELECT count(DISTINCT page), count(DISTINCT user_id) FROM events",
    ],
    ids=["rollup", "two_distincts"],
)
def test_every_key_of_an_expanded_aggregate_has_a_name(plan, query):
    (operator,) = plan(query)["operators"]
    assert all(operator["key_columns"]) and {"user_id", "page"} <= set(operator["key_columns"])


def test_a_subtotal_stalls_only_if_it_gathers_its_rows(plan):
    def severity(aggregate):
        (operator,) = plan(f"SELECT {aggregate} FROM events GROUP BY ROLLUP(page)")["operators"]
        return operator["severity"]

    assert severity("collect_list(id)") and not severity("sum(id)")


def test_a_sort_with_no_column_to_break_ties_by_is_declined(run):
    query = "SELECT user_id FROM events ORDER BY user_id"
    done = run("fix", query)
    assert done.stdout.strip() == query and "no column beside its key that can be hashed" in done.stderr
