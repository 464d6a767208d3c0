"""Jobs in which a cure could change which expressions Spark evaluates, or in what order, though it loses no row."""

import pytest

import with_plugin
from support import spark_conf

pytestmark = pytest.mark.quick_run("either")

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
def test_a_later_filter_still_guards_an_aggregates_division(runner, query):
    _, plugin_run = runner.compare(query, GENERATED_CODE, lambda rows: sorted(rows.collect()))
    assert len(plugin_run.lines) == 1 and "; cured: " in plugin_run.lines[0], plugin_run.lines


def test_ids_that_are_drawn_between_two_joins_stay_distinct(runner):
    drawn = "SELECT user, uuid() AS token FROM events JOIN users USING (user)"
    run = runner.run(lambda: runner.spark.sql(f"SELECT token FROM ({drawn}) JOIN users USING (user)").collect())
    assert len(set(run.result)) == len(run.result) > 10_000
    assert "uuid()" in run.refusal


def test_an_id_that_is_drawn_last_does_not_stop_a_cure(runner):
    run = runner.run(lambda: runner.spark.sql("SELECT uuid() FROM events FULL JOIN users USING (user)").collect())
    assert len(set(run.result)) == len(run.result) > 24_000 and "; cured: " in run.lines[0]


def test_partners_that_a_window_has_widened_are_not_held_in_memory(runner):
    lists = "SELECT user, sort_array(collect_list(segment) OVER (PARTITION BY user)) AS segments FROM users"
    _, plugin_run = runner.compare(f"SELECT id, segments FROM events FULL JOIN ({lists}) USING (user)")
    assert (
        "UnskewCut" in plugin_run.plan
        and "UnskewBroadcast" not in plugin_run.plan
        and "HashJoin" not in plugin_run.plan
    )


# The hot key has no partner and sorts last, so Spark's merge join stops before it gets to the bad prices.
SALES = """SELECT id, IF(account = 42, 'unknown', string(account)) AS shop,
                  IF(account = 42 AND id > 9000, 'n/a', string(amount)) AS price FROM events"""
SHOPS = "SELECT string(id) AS shop, id AS size FROM range(0, 3000, 1, 2)"
BELOW_A_JOIN = {
    "a window": "SELECT shop, {price} * row_number() OVER (PARTITION BY shop ORDER BY id) AS worth FROM sales",
    "a join": "SELECT shop, {price} * size AS worth FROM sales LEFT JOIN shops USING (shop)",
}


def over_sales(query):
    return f"WITH sales AS ({SALES}), shops AS ({SHOPS}) {query}"


@pytest.mark.parametrize("below", BELOW_A_JOIN)
def test_what_a_merge_join_never_reads_is_not_computed(runner, below):
    rows = BELOW_A_JOIN[below].format(price="int(price)")
    _, plugin_run = runner.compare(over_sales(f"SELECT * FROM ({rows}) JOIN shops USING (shop)"), GENERATED_CODE)
    assert "a join may never ask for some rows" in plugin_run.refusal


@pytest.mark.parametrize("below", BELOW_A_JOIN)
def test_a_join_that_reads_every_row_stops_no_cure(runner, below):
    rows = BELOW_A_JOIN[below].format(price="try_cast(price AS INT)")
    _, plugin_run = runner.compare(over_sales(f"SELECT * FROM ({rows}) LEFT JOIN shops USING (shop)"), GENERATED_CODE)
    assert plugin_run.remedies


# Expressions that raise an error for a price of 'n/a', in any ANSI mode. Each reads `n`, to stay above the window.
RAISING_WITHOUT_ANSI = {
    "a pattern": r"string(n) LIKE IF(price = 'n/a', '\\', '1%')",
    "an interval": "string(CAST(IF(price = 'n/a', price, string(n % 9)) AS INTERVAL DAY))",
    "a long decimal": f"round(IF(price = 'n/a', {'9' * 38}BD, n), -1)",
    "a far date": "string(timestamp(IF(price = 'n/a' AND n > 0, DATE '+999999-01-01', DATE '2020-01-01')))",
}
NOT_ANSI = {**GENERATED_CODE, "spark.sql.ansi.enabled": "false"}
NUMBERED = "SELECT *, row_number() OVER (PARTITION BY shop ORDER BY id) AS n FROM sales"


@pytest.mark.parametrize("value", RAISING_WITHOUT_ANSI)
def test_what_raises_without_ansi_mode_is_not_computed_either(runner, value):
    rows = f"SELECT shop, {RAISING_WITHOUT_ANSI[value]} AS made FROM ({NUMBERED})"
    _, plugin_run = runner.compare(over_sales(f"SELECT * FROM ({rows}) JOIN shops USING (shop)"), NOT_ANSI)
    assert "a join may never ask for some rows" in plugin_run.refusal


def test_what_cannot_raise_without_ansi_mode_stops_no_cure(runner):
    rows = f"SELECT shop, round(-abs(int(price) * n) / 2) AS made, string(n) LIKE '1%2%' AS fits FROM ({NUMBERED})"
    _, plugin_run = runner.compare(over_sales(f"SELECT * FROM ({rows}) JOIN shops USING (shop)"), NOT_ANSI)
    assert plugin_run.remedies == ["window split"]


@pytest.mark.skipif(with_plugin.LINE == "3.5", reason="variants came with Spark 4")
def test_a_cast_of_a_variant_raises_without_ansi_mode(runner):
    rows = f"SELECT shop, int(cast(IF(n > 0, price, '0') AS VARIANT)) AS made FROM ({NUMBERED})"
    _, plugin_run = runner.compare(over_sales(f"SELECT * FROM ({rows}) JOIN shops USING (shop)"), NOT_ANSI)
    assert "cast() could raise" in plugin_run.refusal


def test_a_range_frame_adds_its_offset_to_each_row(runner):
    times = f"SELECT shop, IF(price = 'n/a', {2**63 - 1}, id) AS time FROM sales"
    frame = "PARTITION BY shop ORDER BY time RANGE BETWEEN CURRENT ROW AND 10 FOLLOWING"
    rows = f"SELECT shop, count(*) OVER ({frame}) AS near FROM ({times})"
    _, plugin_run = runner.compare(over_sales(f"SELECT * FROM ({rows}) JOIN shops USING (shop)"), GENERATED_CODE)
    assert "add() could raise" in plugin_run.refusal


@pytest.mark.skipif(with_plugin.LINE == "3.5", reason="it plans a scalar subquery with an aggregate")
def test_a_scalar_subquery_fails_on_a_second_match(runner):
    twice = "SELECT IF(size < 2, 'unknown', shop) AS shop, size FROM shops"
    rows = (
        f"SELECT shop, (SELECT /*+ SHUFFLE_HASH(t) */ size FROM ({twice}) t WHERE t.shop = s.shop) AS shop_size "
        f"FROM sales s"
    )
    none = "SELECT shop FROM shops GROUP BY shop HAVING count(*) > 1"
    _, plugin_run = runner.compare(over_sales(f"SELECT * FROM ({none}) JOIN ({rows}) USING (shop)"), GENERATED_CODE)
    assert "raise_error() could raise" in plugin_run.refusal


# In these queries only the hot key's ratio divides by zero, and a filter leaves the left side no row in that partition.
BESIDE_AN_EMPTIED_SIDE = {
    "the partners": """
        SELECT * FROM (SELECT * FROM (SELECT user, count(*) OVER (PARTITION BY user) AS n FROM events) WHERE n = 0)
        LEFT JOIN (SELECT user, count(*) / sum(int(user <> 'guest')) FROM users GROUP BY user) USING (user)""",
    "the hot side": over_sales("""
        SELECT * FROM (SELECT shop FROM shops GROUP BY shop HAVING count(*) > 1)
        JOIN (SELECT shop, count(size) / sum(int(id > 0 AND shop <> 'unknown'))
              FROM sales LEFT JOIN shops USING (shop) GROUP BY shop) USING (shop)"""),
}


@pytest.mark.parametrize("side", BESIDE_AN_EMPTIED_SIDE)
def test_a_side_that_a_join_never_starts_is_not_computed(runner, side):
    _, plugin_run = runner.compare(BESIDE_AN_EMPTIED_SIDE[side], GENERATED_CODE, lambda rows: rows.collect())
    assert plugin_run.result == [] and plugin_run.lines


def test_a_null_key_that_the_sample_missed_starts_no_side(spark, runner):
    with_nulls = "pmod(hash(id), 16) = pmod(hash(NULL), 16)"
    hot = spark.sql(f"SELECT min(id) FROM range(1, 999) WHERE {with_nulls}").first()[0]
    left = f"SELECT nullif(id, 30001) AS k FROM range(0, 40000, 1, 2) WHERE id = 30001 OR NOT {with_nulls}"
    right = f"""SELECT k, count(segment) / sum(int(k <> {hot} AND id >= 0)) AS ratio
                FROM (SELECT id, IF(account = 42, {hot}, account) AS k FROM events)
                LEFT JOIN users ON k = users.account GROUP BY k"""
    sorted_next = GENERATED_CODE | {"spark.sql.execution.replaceHashWithSortAgg": "false"}
    _, plugin_run = runner.compare(f"SELECT * FROM ({left}) LEFT JOIN ({right}) USING (k)", sorted_next)
    assert "a join may never ask for some rows" in plugin_run.refusal


def test_a_later_sort_key_is_computed_only_for_rows_that_tie(runner):
    numbered = "SELECT id, price, row_number() OVER (ORDER BY shop, id) AS n FROM sales"
    _, plugin_run = runner.compare(
        over_sales(f"{numbered} ORDER BY id, int(price)"), GENERATED_CODE, lambda rows: rows.collect()
    )
    assert "only for rows that tie" in plugin_run.refusal


def test_a_total_over_all_rows_keeps_an_earlier_sort(runner):
    query = "SELECT id, sum(amount) OVER () AS total FROM (SELECT * FROM events ORDER BY ts, id)"
    few_tasks = {"spark.sql.shuffle.partitions": "2"}
    _, plugin_run = runner.compare(query, few_tasks, lambda rows: rows.collect())
    assert "would lose the order" in plugin_run.refusal


def test_a_total_over_all_rows_keeps_the_order_of_a_window_further_below(runner):
    ranked = "SELECT id, amount, rank() OVER (ORDER BY ts, id) AS place FROM events"
    query = f"SELECT *, sum(amount) OVER () AS total FROM ({ranked}) LATERAL VIEW explode(array(place, 0)) t"
    _, plugin_run = runner.compare(query, action=lambda rows: rows.collect())
    assert "would lose the order" in plugin_run.refusal


def test_a_total_over_all_rows_keeps_the_order_of_a_window_before_its_shuffle(runner):
    # The first window has no remedy, so one map task writes nearly all rows, and only a hash would spread them.
    first = "SELECT id, bit_xor(amount) OVER (ORDER BY ts, id) AS bits FROM events"
    query = f"SELECT *, sum(bits) OVER () AS total FROM ({first} UNION ALL SELECT -id, 0 FROM range(0, 4, 1, 2))"
    _, plugin_run = runner.compare(query, action=lambda rows: rows.collect())
    assert "would lose the order" in with_plugin.refusals(plugin_run.lines)[-1], plugin_run.lines


def test_a_view_keeps_the_ansi_mode_that_it_was_made_in(spark, runner):
    with spark_conf(spark, {"spark.sql.ansi.enabled": "true"}):
        rows = over_sales(f"SELECT shop, int(price) * n AS worth FROM ({NUMBERED})")
        spark.sql(f"CREATE OR REPLACE TEMPORARY VIEW made_in_ansi_mode AS {rows}")
    _, plugin_run = runner.compare(over_sales("SELECT * FROM made_in_ansi_mode JOIN shops USING (shop)"), NOT_ANSI)
    assert "a join may never ask for some rows" in plugin_run.refusal


def test_a_running_sum_that_cannot_overflow_is_cured_below_an_inner_join(runner):
    rows = "SELECT user, sum(amount) OVER (PARTITION BY user ORDER BY ts, id) AS total FROM events"
    _, plugin_run = runner.compare(f"SELECT * FROM ({rows}) JOIN users USING (user)", GENERATED_CODE)
    assert plugin_run.remedies == ["window split"]


# A value whose later rows alone add up to more than a BIGINT holds, though its negative earlier rows make room.
STEP = """bigint(CASE WHEN user <> 'guest' THEN 0 WHEN id < 50 THEN -2e17BD
                      WHEN id BETWEEN 20000 AND 20085 THEN 2e17BD ELSE 0 END)"""
TOTALS_IN_ORDER = {
    "stored": "SELECT max(n), sum(step) FROM steps GROUP BY user",
    "computed": f"SELECT max(n), sum({STEP}) FROM steps GROUP BY user",
    "of the window": "SELECT sum(IF(n > 1, last_step, 0)) FROM steps GROUP BY user",
    "through functions": "SELECT max(n), sum(bigint(sign(step)) * abs(step) DIV 1) FROM steps GROUP BY user",
    "try_sum": "SELECT max(n), try_sum(step) FROM steps GROUP BY user",
    "of all keys": "SELECT max(n), sum(step) FROM steps",
    "after a union": "SELECT max(n), sum(step) FROM (SELECT 0 AS n, 0L AS step UNION ALL SELECT n, step FROM steps)",
    "beside distinct counts": "SELECT sum(step), count(DISTINCT id % 3), count(DISTINCT n % 5) FROM steps",
}
TOTALS_IN_ANY_ORDER = {
    "small differences": "sum(abs(nanos - last_nanos))",
    "one sign": "sum(IF(id = 7, nanos, 0))",
    "remainders and quotients": "sum(nanos % 7 - 3), sum(step DIV 1000000)",
    "a timestamp's seconds": "sum(bigint(IF(n = 1, TIMESTAMP'2023-11-14', timestamp_seconds(id))))",
}


def over_steps(spark, query):
    """Returns a function that builds `query` over `steps`, a window on the events.

    The checkpoint keeps Spark from computing `step` after the window.
    """
    stored = spark.sql(f"SELECT id, user, {STEP} AS step, bigint(1.8e18BD) + ts AS nanos FROM events").localCheckpoint()
    steps = """SELECT *, row_number() OVER w AS n, lag(step) OVER w AS last_step, lag(nanos) OVER w AS last_nanos
               FROM {stored} WINDOW w AS (PARTITION BY user ORDER BY id)"""
    return lambda: spark.sql(f"WITH steps AS ({steps}) {query}", stored=stored)


@pytest.mark.parametrize("name", TOTALS_IN_ORDER)
def test_a_total_that_fits_only_in_a_windows_order_is_left_in_that_order(spark, runner, name):
    _, plugin_run = runner.compare(over_steps(spark, TOTALS_IN_ORDER[name]), GENERATED_CODE)
    assert "the sum of one piece could overflow" in plugin_run.refusal


@pytest.mark.parametrize("name", TOTALS_IN_ANY_ORDER)
def test_a_total_of_large_numbers_that_fits_in_any_order_is_cured(spark, runner, name):
    query = f"SELECT max(n), {TOTALS_IN_ANY_ORDER[name]} FROM steps GROUP BY user"
    _, plugin_run = runner.compare(over_steps(spark, query), GENERATED_CODE)
    assert plugin_run.remedies == ["window"]


def test_a_total_that_wraps_around_is_cured(spark, runner):
    _, plugin_run = runner.compare(over_steps(spark, TOTALS_IN_ORDER["stored"]), NOT_ANSI)
    assert plugin_run.remedies == ["window"]


def test_partners_that_a_merge_join_never_reads_are_not_computed(runner):
    # The merge join reads only one group of offers past the events' last key, which is below 3,000.
    offers = """SELECT account, 1 DIV (int(account < 9000) * rank() OVER (PARTITION BY account ORDER BY id)) AS bonus
                FROM (SELECT id, id * 2 AS account FROM range(0, 5000, 1, 2))"""
    _, plugin_run = runner.compare(f"SELECT * FROM events LEFT JOIN ({offers}) USING (account)", GENERATED_CODE)
    assert plugin_run.remedies == ["split"]


@pytest.fixture
def counting(runner):
    """An action that returns a DataFrame's rows, and how often the UDF `counted` ran to compute them."""
    runner.spark.udf.registerJavaFunction("counted", "users.CountedCalls", "bigint")
    calls = runner.spark._jvm.users.CountedCalls.calls

    def action(df):
        before = calls()
        return sorted(df.collect(), key=repr), calls() - before

    return action


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM users DISTRIBUTE BY counted(account)",
        "SELECT * FROM users ORDER BY counted(account)",
        "SELECT * FROM events ORDER BY counted(account)",
        "SELECT id, row_number() OVER (ORDER BY ts, id) AS place FROM events ORDER BY counted(id)",
        "SELECT id, counted(bigint(row_number() OVER (ORDER BY ts, id))) AS place FROM events ORDER BY place DESC",
        "SELECT * FROM (SELECT user, counted(count(*)) FROM users GROUP BY user) LEFT JOIN events USING (user)",
    ],
    ids=[
        "a shuffle's key",
        "a sort's key",
        "a skewed sort's key",
        "the key of a window's sort",
        "below a sort",
        "among the partners",
    ],
)
def test_a_udf_runs_as_often_as_without_the_plug_in(runner, counting, query):
    _, plugin_run = runner.compare(query, action=counting)
    assert plugin_run.result[1] > 0 and not with_plugin.failures(plugin_run.lines)


def test_a_join_on_a_udf_is_cut_without_naming_its_keys(runner, counting):
    query = "SELECT * FROM events e FULL JOIN users u ON counted(e.account) = u.account"
    runner.compare(query, {"spark.unskew.mode": "observe"}, counting)
    _, plugin_run = runner.compare(query)
    assert plugin_run.remedies == ["split"] and "a UDF that we do not run again" in plugin_run.lines[0]
