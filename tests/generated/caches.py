"""Generates a query that is cached or checkpointed as the view `kept`, and a second query that reads the view."""

from dataclasses import dataclass

from . import join_chains

WAYS = {"cache": 3, "filled cache": 3, "checkpoint": 2, "lazy checkpoint": 1}
# Queries that give wrong rows if the view's plan claims a partitioning or an order that its rows do not have.
READERS = [
    "SELECT * FROM kept",
    "SELECT k, count(*), sum(v) FROM kept GROUP BY k",
    "SELECT k, v, rank() OVER (PARTITION BY k ORDER BY v) FROM kept",
    "SELECT * FROM kept FULL JOIN (SELECT k, max(v) AS most FROM kept GROUP BY k) USING (k)",
]
# Queries that rely on the order in which a window leaves its rows. Spark keeps that order without promising to, and
# real jobs rely on it.
READERS_IN_ORDER = [
    "SELECT k, collect_list(v) FROM kept GROUP BY k",
    "SELECT k, first(v), last(v) FROM kept GROUP BY k",
]


@dataclass(frozen=True)
class CachedView:
    way: str
    sql: str

    def create(self, spark):
        df = spark.sql(self.sql)
        df = df.cache() if "cache" in self.way else df.localCheckpoint(eager=self.way == "checkpoint")
        if self.way == "filled cache":
            df.count()
        df.createOrReplaceTempView("kept")

    def drop(self, spark):
        """Drops the view and its cache, so that the next run does not read this run's rows."""
        spark.catalog.dropTempView("kept")
        spark.catalog.clearCache()


def kept_and_reader(draft, tables):
    """Returns a CachedView and a query that reads it. `tables` is the WITH clause that both queries start with."""
    readers = [draft.choice(READERS), join_chains.statement(draft, draft.randint(1, 2), "SELECT k, v FROM kept")]
    if draft.flip(0.3):
        sql = f"SELECT k, {draft.choice(join_chains.UNTIED_WINDOWS)} AS v FROM facts"
        readers += READERS_IN_ORDER
    else:
        sql = join_chains.pairs(draft, draft.randint(1, 2)) if draft.flip(0.75) else join_chains.large_side(draft)
    return CachedView(draft.weighted(WAYS), tables + sql), tables + draft.choice(readers)
