"""Loads the rewrite cases in `cases/*.toml`, and writes the tables that they read.

A file holds `[[case]]` entries with these fields:

    name           Unique within the file.
    remedy         A name, or a list of names for one case each.
    query          Spark SQL. A join may instead give the fields of `TableJoin`, with `how` a name or a list.
    hot_keys       As `--hot-key` takes them: plain text, or a JSON array. Without any, `fix` counts the keys.
    conf           Spark settings, on top of `CONF`.
    max_broadcast  As `--max-broadcast` takes it.
    rewrites       How many operators the remedy must rewrite. One by default.
    ordered        Whether the order of the rows is part of the result.
    setup          For a statement that writes the table `written`, the SQL to run first.
    is_empty       Whether the query returns no rows, so that `--check` must fail for having compared nothing.
    halves         `rows` or `bytes`: the remedy must halve the largest task by that measure.
"""

import datetime as dt
import json
import random
import re
import tomllib
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import quick_run
from support import columns, same_multiset

CONF = {"spark.sql.shuffle.partitions": "16", "spark.sql.autoBroadcastJoinThreshold": "-1"}
JOIN_TYPES = {
    "inner": "JOIN",
    "left": "LEFT JOIN",
    "right": "RIGHT JOIN",
    "full": "FULL JOIN",
    "semi": "LEFT SEMI JOIN",
    "anti": "LEFT ANTI JOIN",
}


def quoted(name):
    return "`" + name.replace("`", "``") + "`"


@dataclass(frozen=True)
class TableJoin:
    """A join of two tables, as a rewrite case gives it in place of a query. The predicate calls them `l` and `r`."""

    left: str
    right: str
    how: str
    keys: list  # Each key is a column of both sides, or a pair of a left and a right column.
    predicate: str | None = None
    null_safe: list = field(default_factory=list)  # The left columns that are compared with `<=>`.
    using: bool = False

    @property
    def pairs(self):
        return [(key, key) if isinstance(key, str) else tuple(key) for key in self.keys]

    @property
    def condition(self):
        equal = [f"l.{quoted(a)} {'<=>' if a in self.null_safe else '='} r.{quoted(b)}" for a, b in self.pairs]
        return " AND ".join(equal + ([f"({self.predicate})"] if self.predicate else []))

    @property
    def sql(self):
        on = f"USING ({', '.join(map(quoted, self.keys))})" if self.using else f"ON {self.condition}"
        return f"SELECT * FROM {self.left} l {JOIN_TYPES[self.how]} {self.right} r {on}"


@dataclass(frozen=True)
class RewriteCase:
    """One query, the remedy to apply to it, and what the rewrite must do. The module's docstring has the fields."""

    name: str
    remedy: str
    query: str
    join: TableJoin | None = None
    hot_keys: list = field(default_factory=list)
    conf: dict = field(default_factory=CONF.copy)
    max_broadcast: str | None = None
    rewrites: int = 1
    ordered: bool = False
    setup: list | None = None
    is_empty: bool = False
    halves: str | None = None

    def __str__(self):
        return self.name

    @property
    def hot_values(self):
        """Each hot key as a list, with a string or None for each key column."""
        return [json.loads(key) if key.startswith("[") else [key] for key in self.hot_keys]

    def arguments(self, tables):
        """The arguments of `unskew` that rewrite this case, given the path of each table."""
        flags = [
            ("--table", f"{name}={path}") for name, path in tables.items() if re.search(rf"\b{name}\b", self.query)
        ]
        flags += [("--remedy", self.remedy), *(("--hot-key", key) for key in self.hot_keys)]
        flags += [("--conf", f"{key}={value}") for key, value in self.conf.items()]
        flags += [("--max-broadcast", self.max_broadcast)] if self.max_broadcast else []
        return ["fix", self.query, *(word for flag in flags for word in flag)]

    def assert_fired(self, stderr):
        assert stderr.count(f"with {self.remedy}:") == self.rewrites, stderr

    def result(self, spark, run):
        """The columns and rows that `run()` returns as a DataFrame, or writes to the table `written`."""
        if self.setup is None:
            df = run()
            return columns(df), df.collect()
        try:
            for step in self.setup:
                spark.sql(step)
            run()
            return columns(spark.table("written")), spark.table("written").collect()
        finally:
            spark.sql("DROP TABLE IF EXISTS written")

    def assert_same(self, expected, actual):
        (expected_columns, expected_rows), (actual_columns, actual_rows) = expected, actual
        assert bool(expected_rows) != self.is_empty
        assert actual_columns == expected_columns
        same_multiset(expected_rows, actual_rows)
        if self.ordered:
            assert actual_rows == expected_rows


def parameters(front_end, all_cases):
    """The cases as pytest's parameters for one front end, `command` or `package`.

    Both front ends carry out the same recipes, so a quick run gives each case to only one of them, on one Spark.
    """
    choices = [(name, line) for name in ["command", "package"] for line in quick_run.LINES]

    def parameter(case):
        name, line = quick_run.choose(choices, case.name)
        return pytest.param(case, id=case.name, marks=pytest.mark.quick_run(line if name == front_end else "never"))

    return list(map(parameter, all_cases))


def load():
    """Every rewrite case, with one case for each of an entry's remedies and join types."""
    files = sorted(Path(__file__).with_suffix("").glob("*.toml"))
    entries = [(file.stem, entry) for file in files for entry in tomllib.loads(file.read_text("utf-8"))["case"]]
    return [case for group, entry in entries for case in _expand(group, entry)]


def _expand(group, entry):
    def as_list(value):
        return value if isinstance(value, list) else [value]

    name, remedies, conf = entry.pop("name"), entry.pop("remedy"), CONF | entry.pop("conf", {})
    join_fields = {key: entry.pop(key) for key in TableJoin.__dataclass_fields__ if key in entry}
    for remedy in as_list(remedies):
        if not join_fields:
            yield RewriteCase(f"{group}-{name}-{remedy}", remedy, conf=conf, **entry)
        for how in as_list(join_fields.get("how", [])):
            join = TableJoin(**join_fields | {"how": how})
            yield RewriteCase(f"{group}-{name}-{remedy}-{how}", remedy, join.sql, join, conf=conf, **entry)


def write_tables(folder):
    """Writes every table as Parquet under `folder`, and returns their paths by name."""
    tables = {**_join_tables(), **_key_tables(), "clicks": _clicks(), **_large_tables()}
    return {name: write_table(table, Path(folder) / name) for name, table in tables.items()}


def write_table(table, folder):
    """Writes a small table as two Parquet files, and a large table as sixteen, so that as many tasks can read it."""
    folder.mkdir(parents=True)
    files = 16 if len(table) > 50_000 else 2
    size = -(-len(table) // files)
    for part in range(files):
        pq.write_table(table.slice(part * size, size), folder / f"part-{part:02}.parquet")
    return folder


def _shuffled(rng, counts):
    values = [value for value, count in counts.items() for _ in range(count)]
    rng.shuffle(values)
    return values


def _some_null(rng, values, data_type=None):
    return pa.array([None if rng.random() < 0.1 else value for value in values], data_type)


def _with_duplicates(table):
    return pa.concat_tables([table, table.slice(0, len(table) // 10)])


def _join_tables():
    """The tables to join. `visits` and `guests` have one dominant key each.

    `orders` and `offers` have keys that are hot on the left, on the right or on both sides, NULL, or without a partner.
    """
    rng = random.Random(1)
    rows = {"Москва": (200, 3), "Oslo": (3, 150), "Lima": (24, 24), None: (60, 20), "Bern": (90, 0), "Riga": (0, 90)}
    rows |= {f"town {n}": (n % 3, n % 4) for n in range(48)}

    def side(at, number, measure):
        cities = _shuffled(rng, {city: counts[at] for city, counts in rows.items()})
        columns = {
            number: range(len(cities)),
            "city": cities,
            "shop": pa.array([rng.choice([1, 1, 1, 1, 2, None]) for _ in cities], pa.int32()),
            measure: _some_null(rng, [rng.randrange(100) for _ in cities]),
        }
        return _with_duplicates(pa.table(columns))

    def facts(counts):
        cities = _shuffled(rng, counts | {f"town {n}": 3 for n in range(40)})
        spent = _some_null(rng, [rng.randrange(100) for _ in cities])
        return _with_duplicates(pa.table({"id": range(len(cities)), "city": cities, "spent": spent}))

    orders, offers = side(0, "order_id", "amount"), side(1, "offer_id", "budget")
    names = ["Москва", "СПб", "СПб", None, *(f"town {n}" for n in range(10, 60))]
    regions = ["north"] * 3 + [f"region {n % 9}" for n in range(len(names) - 3)]
    return {
        "orders": orders,
        "offers": offers,
        "no_orders": orders.slice(0, 0),
        "no_offers": offers.slice(0, 0),
        "visits": facts({"Москва": 700, "СПб": 150, None: 5}),
        "guests": facts({None: 700, "Москва": 5}),
        "cities": pa.table({"city": names, "region": regions, "size": range(len(names))}),
        "regions": pa.table({"region": ["north", *(f"region {n}" for n in range(6))], "tax": range(7)}),
    }


def _key_tables():
    """Tables with keys of many types, and with names and values that need quoting."""
    rng = random.Random(2)

    def typed(numbers, integer):
        noon = dt.datetime(2024, 2, 22, 12, 0, 0, 250_000, dt.UTC)
        return {
            "customer": pa.array(numbers, integer),
            "code": [f"{n:03}" for n in numbers],
            "price": pa.array([Decimal(n) / 2 for n in numbers], pa.decimal128(9, 2)),
            "day": [noon.date() + dt.timedelta(n) for n in numbers],
            "seen": [noon + dt.timedelta(n) for n in numbers],
            "active": [n % 2 == 1 for n in numbers],
            "ratio": [{7: float("nan"), 8: rng.choice([0.0, -0.0])}.get(n, n / 10) for n in numbers],
        }

    paid = _shuffled(rng, {n: 2 for n in range(40)} | {7: 400, 8: 100})
    awkward = ["it's", 'say "hi"', "back\\slash\\", "tick`", "line\nbreak", "", "東京 🗼", "${env:HOME}", "NULL"]
    words = _shuffled(rng, dict.fromkeys(awkward, 30) | {"plain": 2, None: 2})
    return {
        "payments": pa.table({"id": range(len(paid)), **typed(paid, pa.int32())}),
        "customers": pa.table(typed([*range(5, 50), 8], pa.int64())),
        "odd_facts": pa.table({"select": range(len(words)), "the `key`": words, "a.b": [len(w or "") for w in words]}),
        "odd_names": pa.table({"ключ": [*awkward[1:], "other"], "left_piece": range(len(awkward))}),
    }


def _clicks():
    """In the table `clicks`, `id` is unique, `minute` has ties and NULLs, and the users `bot` and NULL are hot."""
    rng = random.Random(3)
    users = _shuffled(rng, {"bot": 600, None: 150} | {f"user {n}": 1 + n % 5 for n in range(40)})

    def column(value, data_type=None):
        return _some_null(rng, [value() for _ in users], data_type)

    return pa.table(
        {
            "id": range(len(users)),
            "user_id": users,
            "site": [rng.choice("aaaaaaab") for _ in users],
            "minute": column(lambda: rng.randrange(60), pa.int32()),
            "page": column(lambda: rng.choice(["/", "/it's", "/Ярус", "/a\\b", *map(str, range(12))])),
            "seen": column(lambda: dt.datetime.fromtimestamp(1.7e9 + rng.randrange(400) / 8, dt.UTC)),
            "bytes": column(lambda: rng.randrange(-5, 20), pa.int32()),
            "rare": [rng.randrange(9) if rng.random() < 0.01 else None for _ in users],
            "score": column(lambda: rng.uniform(-1, 9)),
            "price": column(lambda: Decimal(rng.randrange(-(10**6), 10**9)) / 100, pa.decimal128(10, 2)),
            "total": column(lambda: Decimal(rng.randrange(-(10**16), 10**17)) / 100, pa.decimal128(18, 2)),
        }
    )


def _large_tables():
    rng = random.Random(4)
    users = _shuffled(rng, {0: 64_000} | dict.fromkeys(range(1, 2001), 8))
    pages = [f"{rng.getrandbits(128):x}" for _ in range(1000)]
    baskets = _shuffled(rng, {0: 400} | dict.fromkeys(range(1, 4001), 2))
    return {
        "events": pa.table({"id": range(len(users)), "user_id": users, "page": rng.choices(pages, k=len(users))}),
        "users": pa.table({"user_id": range(2100), "name": [f"user {n}" for n in range(2100)]}),
        "baskets": pa.table({"item": range(len(baskets)), "basket": baskets}),
    }
