"""Pins the SQL that each remedy writes. Run with UPDATE_SNAPSHOTS=1 to write the snapshots again, and read the diff."""

import os

import pytest

import cases
from support import ROOT, unskew

FOLDER = ROOT / "tests" / "cases" / "snapshots"
JOIN = """\
-- Spending by region.
SELECT v.id, v.spent, c.region
FROM visits v
  {how} JOIN cities c ON v.city = c.city  -- One city has most visits.
WHERE v.id IS NULL OR v.id > 10
"""
QUERIES = {
    "broadcast": JOIN.format(how="LEFT"),
    "isolate": JOIN.format(how="FULL"),
    "salt": JOIN.format(how="LEFT"),
    "aggregate": """\
SELECT user_id, size(collect_set(page)) AS pages, count(*)
FROM clicks
GROUP BY user_id
HAVING count(*) > 1  -- Leaves out single visits.
""",
    "window": """\
SELECT id, user_id,
  row_number() OVER (PARTITION BY user_id ORDER BY id) AS visit  -- From 1.
FROM clicks
WHERE site = 'a'
""",
    "rebalance": """\
INSERT OVERWRITE TABLE by_user PARTITION (user_id)
SELECT id, page, user_id FROM clicks  -- All sites.
DISTRIBUTE BY user_id
""",
    "break_ties": "SELECT id, page, user_id FROM clicks ORDER BY user_id DESC  -- Newest users first.",
}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return cases.write_tables(tmp_path_factory.mktemp("tables"))


@pytest.mark.parametrize("remedy", QUERIES)
def test_the_sql_is_as_recorded(tables, remedy):
    case, snapshot = cases.RewriteCase(remedy, remedy, QUERIES[remedy].strip()), FOLDER / f"{remedy}.sql"
    command, query, *flags = case.arguments(tables)
    done = unskew(command, *flags, "--", query)
    case.assert_fired(done.stderr)
    if os.environ.get("UPDATE_SNAPSHOTS"):
        snapshot.write_text(done.stdout, "utf-8")
    assert done.stdout == snapshot.read_text("utf-8")


def test_every_remedy_has_a_snapshot():
    refusal = unskew("fix", "SELECT 1", "--remedy=none", check=False).stderr
    offered = refusal.partition("; use ")[2].splitlines()[0].replace(" or ", ", ").split(", ")
    assert sorted(offered) == sorted(QUERIES) == sorted(path.stem for path in FOLDER.iterdir())
