"""Queries on the tables of `skewed.py` that the plug-in cures, each in a different way."""

from dataclasses import dataclass, field

from skewed import FULL
from with_plugin import NO_BROADCAST

IN_ORDER = "PARTITION BY user ORDER BY ts, id"
TEAMS = "(SELECT account, IF(account < 400, 0, account) AS team FROM users)"


@dataclass
class PluginCureCase:
    """A query, with the remedies and the hot key that the plug-in must report. A `key` of None means no key."""

    query: str
    remedies: str
    key: list | None = field(default_factory=lambda: ["guest"])
    conf: dict = field(default_factory=dict)


def window(*calls):
    return f"SELECT *, {', '.join(f'{call} AS w{at}' for at, call in enumerate(calls))} FROM events"


CASES = {
    "full join": PluginCureCase(FULL, "split"),
    "full join, with nothing to broadcast": PluginCureCase(FULL, "split", conf=NO_BROADCAST),
    "full join with a predicate": PluginCureCase(
        "SELECT * FROM events e FULL JOIN users u ON e.user = u.user AND e.amount > 40 * u.segment", "split"
    ),
    "the side that AQE may not split": PluginCureCase("SELECT * FROM users LEFT JOIN events USING (user)", "split"),
    "anti join": PluginCureCase(
        "SELECT * FROM users u WHERE NOT EXISTS (SELECT 1 FROM events e WHERE e.user = u.user AND e.ts < u.segment)",
        "split",
    ),
    "existence join": PluginCureCase(
        "SELECT * FROM events e WHERE amount < 9 OR EXISTS (SELECT 1 FROM users u WHERE u.user = e.user)", "split"
    ),
    "NULL keys": PluginCureCase("SELECT * FROM events e FULL JOIN users u ON e.device = u.account", "split", [None]),
    "a null-safe key": PluginCureCase(
        "SELECT * FROM events e FULL JOIN users u ON e.device <=> u.account", "split", [None]
    ),
    "a null-safe key and a second column": PluginCureCase(
        "SELECT * FROM events e FULL JOIN users u ON e.device <=> u.account AND e.user = u.user",
        "split",
        [None, "guest"],
    ),
    "a computed key of two parts": PluginCureCase(
        "SELECT * FROM events e FULL JOIN users u ON upper(e.user) = upper(u.user) AND e.account % 7 = u.account % 7",
        "split",
        ["GUEST", "0"],
    ),
    "an aggregate as the other side": PluginCureCase(
        "SELECT * FROM events JOIN (SELECT user, sum(amount) AS total FROM events GROUP BY user) USING (user)",
        "split",
    ),
    "a window as the other side": PluginCureCase(
        """SELECT * FROM events
           JOIN (SELECT *, rank() OVER (PARTITION BY user ORDER BY segment) FROM users) USING (user)""",
        "split",
    ),
    "a chain of joins": PluginCureCase(
        """SELECT e.id, a.user, b.segment FROM events e LEFT JOIN users a ON e.account = a.account
           LEFT JOIN (SELECT * FROM users WHERE segment < 11) b ON e.account = b.account""",
        "split",
        ["42"],
    ),
    "a join that only needs one more shuffle": PluginCureCase(
        "SELECT user, max(ts + segment) FROM events JOIN users USING (user) GROUP BY user", "split"
    ),
    "a join, then a window": PluginCureCase(
        f"SELECT *, sum(segment) OVER ({IN_ORDER}) FROM events LEFT JOIN users USING (user)", "split window"
    ),
    "a join after the job's own repartition": PluginCureCase(
        "SELECT * FROM (SELECT /*+ REPARTITION(user) */ * FROM events) JOIN users USING (user)", "split"
    ),
    "a key that multiplies rows": PluginCureCase(
        f"SELECT * FROM {TEAMS} a JOIN {TEAMS} b USING (team)", "split", ["0"]
    ),
    "a key that bytes hide": PluginCureCase("SELECT * FROM (SELECT user FROM events) JOIN users USING (user)", "split"),
    "sizes that Spark averages": PluginCureCase(
        "SELECT * FROM events JOIN users USING (user)", "split", conf={"spark.sql.shuffle.partitions": "2001"}
    ),
    "ranks and running totals": PluginCureCase(
        window(*(f"{call} OVER ({IN_ORDER})" for call in ["row_number()", "ntile(7)", "cume_dist()", "avg(amount)"])),
        "window",
    ),
    "lag, a fill and a moving sum": PluginCureCase(
        window(
            f"lag(amount, 2, -1) OVER ({IN_ORDER})",
            f"last(IF(amount < 2, ts, NULL), true) OVER ({IN_ORDER})",
            f"sum(amount) OVER ({IN_ORDER} ROWS 6 PRECEDING)",
        ),
        "window",
    ),
    "a long frame of rows": PluginCureCase(window(f"sum(amount) OVER ({IN_ORDER} ROWS 365 PRECEDING)"), "window"),
    "a far lag over all rows": PluginCureCase(window("lag(amount, 500) OVER (ORDER BY ts, id)"), "window", None),
    "a range frame": PluginCureCase(
        window("count(*) OVER (PARTITION BY user ORDER BY ts RANGE 50 PRECEDING)"), "window"
    ),
    "totals of the whole partition": PluginCureCase(
        window("count(*) OVER (PARTITION BY device)", "bit_xor(ts) OVER (PARTITION BY device)"), "window", [None]
    ),
    "sessions": PluginCureCase(
        f"""SELECT *, sum(IF(gap > 9, 1, 0)) OVER ({IN_ORDER})
            FROM (SELECT *, ts - lag(ts) OVER ({IN_ORDER}) AS gap FROM events)""",
        "window",
    ),
    "the top rows": PluginCureCase(
        f"SELECT * FROM ({window(f'rank() OVER ({IN_ORDER})')}) WHERE w0 <= 10",
        "window",
        conf={"spark.sql.optimizer.windowGroupLimitThreshold": "5"},
    ),
    "no PARTITION BY": PluginCureCase(window("row_number() OVER (ORDER BY ts, id)"), "window", None),
    "a total of all rows": PluginCureCase(window("sum(amount) OVER ()"), "window", None),
}
