"""Generates the case for a seed: its query, settings, options and drop-in call."""

import json
import re
import shlex
from dataclasses import dataclass

from . import calls, kinds, options, queries, spelling

# For each pattern in a query's text, the remedies that may apply to it. A remedy is repeated to be chosen more often.
REMEDIES_BY_PATTERN = {
    r"\bJOIN\b": options.JOIN_REMEDIES,
    r"\b(median|percentile|collect_set)\(": ["aggregate"] * 3,
    r"\bOVER\b": ["window"] * 3,
    r"\b(DISTRIBUTE|CLUSTER|REPARTITION)\b": ["rebalance"] * 3,
    r"\b(EXISTS|IN) \(SELECT\b": ["salt"] * 2,
    r"\bORDER BY [^()]*$": ["break_ties"],
}


@dataclass(frozen=True)
class QueryCase:
    seed: int
    sql: str
    ordered: bool | tuple  # Whether the rows' order counts, or the positions of the columns whose order does.
    comments: list
    ansi: bool
    options: options.RewriteOptions
    call: calls.DropInCall | None  # A call without inputs is `unskew.sql` on the case's query.
    kind: kinds.CureKind | None = None
    extra_conf: tuple = ()

    @property
    def conf(self):
        return {
            "spark.sql.adaptive.enabled": "true",
            "spark.sql.ansi.enabled": str(self.ansi).lower(),
            "spark.sql.autoBroadcastJoinThreshold": "-1",
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.shuffle.partitions": "8",
        } | dict(self.extra_conf)

    @property
    def compiled(self):
        """Whether Spark generates code for the case, as it does by default. That is slow, so few cases do it."""
        return self.seed % 10 == 9

    @property
    def fix_flags(self):
        flags = [("remedy", self.options.remedy), ("max-broadcast", self.options.max_broadcast)]
        for key in self.options.hot_keys:
            texts = list(map(options.text, key))
            flags.append(("hot-key", texts[0] if len(key) == 1 and texts[0] else json.dumps(texts, ensure_ascii=False)))
        return [f"--{name}={value}" for name, value in flags if value]

    @property
    def heading(self):
        kind = f" ({self.kind.name})" if self.kind else ""
        conf = "".join(f", {key}={value}" for key, value in self.extra_conf)
        return f"seed {self.seed}{kind}, ANSI {'on' if self.ansi else 'off'}{', compiled' * self.compiled}{conf}"

    def __str__(self):
        lines = [f"-- {self.heading}{', ordered' * bool(self.ordered)}; fix {shlex.join(self.fix_flags)}", self.sql]
        return "\n".join(lines + ([str(self.call)] if self.call else []))


def generate(seed):
    draft, kind = queries.Draft(seed), kinds.of_seed(seed)
    return _around(kind, draft, seed) if kind else _mixed(draft, seed)


def _around(kind, draft, seed):
    query = draft.attempt(kind.statement, 1)
    sql, comments = spelling.respell(draft, query.sql)
    key, conf = draft.keys[-1] if draft.keys else None, tuple(draft.conf.items())
    chosen = options.choose(draft, kind.remedies, key, hot_keys=0.5)
    if kind.call and draft.flip(0.8):
        call = draft.attempt(kind.call, 0)
    else:
        call = calls.sql_call(draft, sql, options.choose(draft, kind.remedies, key, hot_keys=0.7))
    return QueryCase(seed, sql, query.ordered, comments, draft.ansi, chosen, call, kind, conf)


def _mixed(draft, seed):
    query = draft.attempt(queries.statement, draft.weighted({1: 3, 2: 4, 3: 3, 4: 1.5, 6: 0.3}))
    sql, comments = spelling.respell(draft, query.sql)
    remedies = [
        name for pattern, names in REMEDIES_BY_PATTERN.items() if re.search(pattern, query.sql) for name in names
    ]
    key = draft.choice(draft.keys) if draft.keys else None
    chosen = options.choose(draft, remedies, key, hot_keys=0.25)

    call = None
    if draft.flip(0.2):
        call = calls.sql_call(draft, sql, options.choose(draft, remedies, key, hot_keys=0.7))
    elif draft.flip(0.35):
        call = draft.attempt(calls.call, draft.choice([0, 0, 1]))
    return QueryCase(seed, sql, query.ordered, comments, draft.ansi, chosen, call)
