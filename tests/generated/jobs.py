"""Generates the plug-in's job for a seed: an ordinary case's query, or a kind that only the plug-in can get wrong."""

from dataclasses import dataclass

from with_plugin import TINY_SIZES

from . import caches, case, distributions, join_chains
from .queries import Draft

# The kinds of job, which seeds take in turn. There are seven, which shares no factor with the periods of the cases'
# kinds and settings, so each of those still comes up.
JOB_KINDS = ["query", "join chain", "cache", "query", "warm keys", "join chain", "query"]
FEW_CORES, MANY_CORES = 2, 64
# AQE's sizes, set so that a key of a hundred rows is skewed, and is cut into few enough pieces to be quick.
SIZES = TINY_SIZES | {
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "2k",
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes": "2k",
    "spark.sql.adaptive.coalescePartitions.minPartitionSize": "1k",
    "spark.sql.shuffle.partitions": str(distributions.PARTITIONS),
}
# Settings that lead to other plans or other cures, each with the probability that a job has it.
VARIATIONS = {
    ("spark.unskew.maxBroadcast", "0"): 0.35,
    ("spark.sql.adaptive.autoBroadcastJoinThreshold", "3k"): 0.2,
    ("spark.sql.adaptive.maxShuffledHashJoinLocalMapThreshold", "1m"): 0.15,
    ("spark.sql.adaptive.skewJoin.enabled", "false"): 0.1,
    ("spark.sql.adaptive.forceOptimizeSkewedJoin", "true"): 0.1,
    ("spark.sql.adaptive.coalescePartitions.enabled", "false"): 0.1,
    ("spark.sql.optimizer.canChangeCachedPlanOutputPartitioning", "true"): 0.25,
    ("spark.sql.optimizer.canChangeCachedPlanOutputPartitioning", "false"): 0.25,
}


@dataclass(frozen=True)
class PluginJob:
    seed: int
    kind: str
    sql: str
    conf: dict
    compiled: bool
    ordered: bool | tuple = False
    kept: caches.CachedView | None = None

    @property
    def cores(self):
        """The number of cores that Spark is told it has."""
        return MANY_CORES if self.seed % 4 == 1 else FEW_CORES

    @property
    def traits(self):
        return [self.kind] + ["many cores"] * (self.cores == MANY_CORES)

    @property
    def heading(self):
        return f"seed {self.seed} ({self.kind}), {self.cores} cores{', compiled' * self.compiled}"

    @property
    def text(self):
        lines = [f"SET {key}={value};" for key, value in self.conf.items()]
        lines += [f"-- The view `kept` is a {self.kept.way} of this:\n{self.kept.sql};"] if self.kept else []
        return "\n".join([*lines, self.sql])

    def __str__(self):
        return f"-- {self.heading}\n{self.text}"


def generate(seed):
    kind = JOB_KINDS[seed % len(JOB_KINDS)]
    if kind == "query":
        return _of_case(case.generate(seed))

    draft, kept = Draft(seed), None
    if kind == "warm keys":
        tables = distributions.tables(
            draft, draft.weighted({distributions.warm: 3, distributions.crowded: 2, distributions.even: 1})
        )
        sql = tables + join_chains.statement(draft, draft.randint(1, 2))
    else:
        tables = distributions.tables(draft, draft.weighted({distributions.hot: 6, distributions.warm: 1}))
        if kind == "cache":
            kept, sql = caches.kept_and_reader(draft, tables)
        else:
            sql = tables + join_chains.statement(draft, draft.weighted({2: 2, 3: 4, 4: 2, 5: 1}))
    conf = SIZES | {"spark.sql.ansi.enabled": str(draft.ansi).lower()}
    conf |= dict(setting for setting, probability in VARIATIONS.items() if draft.flip(probability))
    return PluginJob(seed, kind, sql, conf, compiled=draft.flip(0.3), kept=kept)


def _of_case(query_case):
    """Turns a case into a job. Some jobs get one map task, which cannot be cut, and some may broadcast nothing."""
    map_tasks = {
        "spark.sql.files.minPartitionNum": "1" if query_case.seed % 5 == 0 else "8",
        "spark.sql.files.openCostInBytes": "0",
    }
    conf = (
        query_case.conf
        | TINY_SIZES
        | map_tasks
        | ({"spark.unskew.maxBroadcast": "0"} if query_case.seed % 3 == 0 else {})
    )
    return PluginJob(
        query_case.seed,
        "query",
        query_case.sql,
        conf,
        query_case.compiled or query_case.seed % 11 < 3,
        query_case.ordered,
    )
