"""Jobs in which a cut could change what is computed, though every row still reaches its place."""

import pytest

GENERATED_CODE = {"spark.sql.codegen.wholeStage": "true", "spark.sql.ansi.enabled": "true"}
RATIOS = """SELECT user, sum(amount) / sum(segment) AS ratio, sum(segment) AS total
            FROM events JOIN users USING (user) GROUP BY user"""


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT user, ratio FROM ({RATIOS}) WHERE total <> 0",
        f"SELECT /*+ BROADCAST(r) */ user, ratio FROM ({RATIOS}) JOIN range(1, 200000) r ON total = r.id",
    ],
)
def test_a_later_filter_still_guards_an_aggregates_division(tried, query):
    _, ours = tried.both(query, GENERATED_CODE, lambda rows: sorted(rows.collect()))
    assert len(ours.lines) == 1 and "; cured: " in ours.lines[0], ours.lines


def test_ids_that_are_drawn_between_two_joins_stay_distinct(tried):
    drawn = "SELECT user, uuid() AS token FROM events JOIN users USING (user)"
    run = tried.run(lambda: tried.spark.sql(f"SELECT token FROM ({drawn}) JOIN users USING (user)").collect())
    assert len(set(run.result)) == len(run.result) > 10_000
    assert "uuid()" in run.refusal


def test_an_id_that_is_drawn_last_does_not_stop_a_cure(tried):
    run = tried.run(lambda: tried.spark.sql("SELECT uuid() FROM events FULL JOIN users USING (user)").collect())
    assert len(set(run.result)) == len(run.result) > 24_000 and "; cured: " in run.lines[0]


def test_partners_that_a_window_has_widened_are_not_held_in_memory(tried):
    lists = "SELECT user, sort_array(collect_list(segment) OVER (PARTITION BY user)) AS segments FROM users"
    _, ours = tried.both(f"SELECT id, segments FROM events FULL JOIN ({lists}) USING (user)")
    assert "UnskewCut" in ours.plan and "UnskewBroadcast" not in ours.plan and "HashJoin" not in ours.plan
