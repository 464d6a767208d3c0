"""Small skewed tables for the plug-in's tests, and a way to run a query on them with the plug-in and without."""

import json
from dataclasses import dataclass

import with_plugin
from support import digest, logged_events, most_rows, spark_conf

# AQE is on, with its sizes scaled down with the data.
SETTINGS = {
    "spark.unskew.minSaving": "0",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "16k",
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "64k",
    "spark.sql.adaptive.coalescePartitions.minPartitionSize": "1k",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.shuffle.partitions": "16",
    "spark.sql.ui.explainMode": "simple",
}
ROWS = 24_000


def views(rows, users):
    """The statements that create the views `events` and `users`.

    70% of the events have the user 'guest', the account 42 and no device.
    """
    return [
        f"""CREATE OR REPLACE TEMP VIEW events AS
            SELECT id, IF(hot, 'guest', concat('u', other)) AS user, IF(hot, 42, other) AS account,
                   IF(hot, NULL, other) AS device, pmod(xxhash64(id, 1), 100000) AS ts, pmod(hash(id, 2), 400) AS amount
            FROM (SELECT id, pmod(hash(id), 10) < 7 AS hot, pmod(xxhash64(id), {users}) AS other
                  FROM range(0, {rows}, 1, 8))""",
        f"""CREATE OR REPLACE TEMP VIEW users AS
            SELECT IF(id = 7, 'guest', concat('u', id)) AS user, id AS account, pmod(hash(id), 12) AS segment
            FROM range(5, {users + 100}, 1, 2)""",
    ]


VIEWS = views(ROWS, 3000)
NUMBERED = "SELECT *, row_number() OVER (PARTITION BY user ORDER BY ts, id) AS n FROM events"
# A median sends all of the hot key's values to one task. In this query the values repeat, so a cure is possible.
MEDIANS = """SELECT k, median(n) FROM (SELECT IF(id > 900, 0, id % 97) AS k, hash(id % 1999) AS n
                                       FROM range(0, 40000, 1, 12)) GROUP BY k"""
FULL = "SELECT * FROM events FULL JOIN users USING (user)"


@dataclass
class LoggedRun:
    """One run of a Spark action: its result, the plug-in's lines in the driver's log, and its part of the event log.

    `opening` has the event log's lines up to the application's start, and `events` the lines that the action added.
    """

    result: object
    lines: list
    opening: list
    events: list

    def _events_named(self, name):
        return [json.loads(line) for line in self.events if line.startswith(b'{"Event":"%s"' % name.encode())]

    @property
    def reports(self):
        return [event["report"] for event in self._events_named("unskew.spark.HotKeysEvent")]

    @property
    def remedies(self):
        """The remedies of each cure, joined by spaces. Asserts that the plug-in declined nothing and did not fail."""
        assert len(with_plugin.cures(self.lines)) == len(self.lines), self.lines
        return [" ".join(report["remedies"]) for report in self.reports]

    @property
    def refusal(self):
        """The reason why the plug-in declined to cure. Asserts that this refusal is the only line that it logged."""
        assert len(with_plugin.refusals(self.lines)) == len(self.lines) == 1, self.lines
        return with_plugin.refusals(self.lines)[0]

    @property
    def tasks(self):
        return self._events_named("SparkListenerTaskEnd")

    @property
    def largest_task(self):
        return max(map(most_rows, self.tasks))

    @property
    def work(self):
        """The numbers of jobs, of tasks and of shuffled rows."""
        shuffled = sum(task["Task Metrics"]["Shuffle Write Metrics"]["Shuffle Records Written"] for task in self.tasks)
        return len(self._events_named("SparkListenerJobStart")), len(self.tasks), shuffled

    @property
    def plan(self):
        return self._events_named("org.apache.spark.sql.execution.ui.SparkListenerSQLAdaptiveExecutionUpdate")[-1][
            "physicalPlanDescription"
        ]

    def write_log(self, path):
        path.write_bytes(b"".join(self.opening + self.events))
        return path


class PluginRunner:
    """Runs Spark actions in a session that has the plug-in, and returns each as a `LoggedRun`."""

    def __init__(self, spark, log):
        self.spark, self.log = spark, log

    def run(self, action, conf=None):
        results = []
        with spark_conf(self.spark, conf or {}), self.log.watching() as lines:
            opening, events = logged_events(self.spark, lambda: results.append(action()))
        return LoggedRun(results[0], lines, opening, events)

    def compare(self, query, conf=None, action=digest):
        """Runs a query with the plug-in off and then on, asserts equal results, and returns the two runs."""
        frame = query if callable(query) else lambda: self.spark.sql(query)
        plain = self.run(lambda: action(frame()), (conf or {}) | with_plugin.OFF)
        plugin_run = self.run(lambda: action(frame()), conf)
        assert plugin_run.result == plain.result, plugin_run.lines
        assert not plain.lines and not plain.reports
        return plain, plugin_run
