"""Defines small tables, in which most rows hold one key. Their contents are the same for every seed."""

import datetime as dt
import math
import random
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from .scope import Column, Relation, Role, Type, identifier


def _key(number, text, double, decimal, day, time=dt.timedelta()):
    return {
        Type.INT: number,
        Type.DIGITS: str(number),
        Type.TEXT: text,
        Type.DOUBLE: double,
        Type.DECIMAL: Decimal(decimal),
        Type.DATE: dt.date.fromisoformat(day),
        Type.TIME: dt.datetime.fromisoformat(day) + time,
    }


# The keys that the tables share, each with a value of every key type. All key columns of a row use the same entry, so
# keys of several columns, or of two types, are skewed too and still match.
KEYS = [
    _key(1, "Москва", math.nan, "1.00", "2024-02-29"),
    _key(0, 'it\'s "a\\b"', 0.0, "0.00", "1969-12-31", dt.timedelta(hours=23, microseconds=1)),
    _key(-3, "", -3.0, "-3.00", "2000-01-01"),
    dict.fromkeys(Type),
    _key(4, "Oslo", 4.0, "4.00", "2024-03-01"),
    _key(5, "oslo", 5.0, "5.00", "2024-03-02"),
    _key(6, "NULL", 6.5, "6.50", "2024-03-31", dt.timedelta(hours=2, minutes=30)),
    _key(7, " Lima ", 7.0, "7.00", "2023-12-31"),
    _key(8, "100%_", 8.0, "8.00", "1999-09-09"),
    _key(9, "São Paulo 🌆", 9.25, "9.25", "2038-01-20"),
    _key(10, "Bern", 10.0, "10.00", "2024-01-01"),
]

HOURS = [-696, -695, 0, 0, 1 / 3600, 0.5, 1.5, 23, 23.5, 24, 24.5, 25, 47, 48, 743, 744]
PAYLOADS = {
    Type.INT: [0, 1, 1, 2, 3, 3, 5, -2, None],
    Type.EXACT: [0.0, 0.25, 1.5, 1.5, -2.75, 8.0, None],
    Type.DECIMAL: [Decimal("0.10"), Decimal("19.99"), Decimal("-7.35"), Decimal("3.00"), None],
    Type.TEXT: ["home", "home", "Cart", "a,b", "", "é", None],
    # The dates lie around a leap day, and the times around the night when New York's clocks go forward.
    Type.DATE: [dt.date(2024, 1, 29) + dt.timedelta(days) for days in (0, 1, 2, 2, 5, 9, 30, 31, 32, 60, 397)] + [None],
    Type.TIME: [dt.datetime(2024, 3, 9, 7) + dt.timedelta(hours=hours) for hours in HOURS] + [None],
    Type.BOOL: [True, True, False, None],
    Type.ARRAY: [[1, 2], [3], [2, None, 2], [0], [], None],
    Type.STRUCT: [{"a": 1, "b": "x"}, {"a": 2, "b": None}, {"a": None, "b": "y"}, None],
    Type.MAP: [[("a", 1)], [("b", 2), ("a", None)], [], None],
}


@dataclass(frozen=True)
class Field:
    name: str
    type: Type
    role: Role
    stored: pa.DataType
    odd: tuple = ()  # Values that a payload column may hold beside those in PAYLOADS.
    formats: tuple = ("{}",)  # The formats in which a DIGITS column spells its numbers.
    lenient: bool = False  # Whether the column's text can be cast to a number only outside ANSI mode.

    def value(self, rng, row, key):
        if self.role is Role.ID:
            return row + 1
        if self.role is Role.PAYLOAD:
            return rng.choice([*PAYLOADS[self.type], *self.odd])
        value = KEYS[key][self.type]
        if self.type is Type.DOUBLE and value == 0 and row % 2:
            return -0.0
        if self.type is Type.DIGITS and value is not None:
            return self.formats[row % len(self.formats)].format(int(value))
        return value

    def column(self, ansi):
        return Column(self.name, Type.TEXT) if self.lenient and ansi else Column(self.name, self.type, self.role)


STORED = {
    Type.INT: pa.int32(),
    Type.DECIMAL: pa.decimal128(8, 2),
    Type.EXACT: pa.float64(),
    Type.DOUBLE: pa.float64(),
    Type.TEXT: pa.string(),
    Type.DIGITS: pa.string(),
    Type.DATE: pa.date32(),
    Type.TIME: pa.timestamp("us", "UTC"),
    Type.BOOL: pa.bool_(),
    Type.ARRAY: pa.list_(pa.int32()),
    Type.STRUCT: pa.struct([("a", pa.int32()), ("b", pa.string())]),
    Type.MAP: pa.map_(pa.string(), pa.int32()),
}


def serial(name="id"):
    return Field(name, Type.INT, Role.ID, pa.int64())


def key(name, type, stored=None, **more):
    return Field(name, type, Role.KEY, stored or STORED[type], **more)


def payload(name, type, **more):
    return Field(name, type, Role.PAYLOAD, STORED[type], **more)


@dataclass(frozen=True)
class Table:
    name: str
    keys: list  # The index in KEYS of each row's key.
    fields: list

    def relation(self, ansi):
        columns = tuple(field.column(ansi) for field in self.fields)
        hot = tuple(key for key in range(len(KEYS)) if self.keys.count(key) > 3)
        identity = tuple(column for column in columns if column.role is Role.ID)
        return Relation(identifier(self.name), columns, len(self.keys), hot, identity)

    def data(self):
        rng = random.Random(self.name)
        rows = [{f.name: f.value(rng, row, key) for f in self.fields} for row, key in enumerate(self.keys)]
        return pa.Table.from_pylist(rows, pa.schema((field.name, field.stored) for field in self.fields))


def _skewed(hot, rows):
    """Returns the rows' keys: `hot`, with nine other keys among them. The last has no partner in the small tables."""
    keys = [hot] * (rows - 9)
    for at, cold in enumerate(key for key in range(10) if key != hot):
        keys.insert(at * 4 + 1, cold)
    return keys


K, CITY, V = key("k", Type.INT), key("city", Type.TEXT), payload("v", Type.INT)
X, DAY, SEEN = key("x", Type.DOUBLE), key("day", Type.DATE), key("seen", Type.TIME)
TAGS, INFO = payload("tags", Type.ARRAY), payload("info", Type.STRUCT)

LARGE = [
    Table(
        "sales",
        _skewed(0, 48),
        [serial(), key("k", Type.INT, pa.int64()), CITY, X, key("price", Type.DECIMAL), DAY]
        + [key("code", Type.DIGITS, formats=("{}",) * 7 + ("{:03}",)), V, payload("w", Type.EXACT), TAGS, INFO],
    ),
    Table(
        "visits",
        _skewed(1, 44),
        [V, serial(), CITY, K, X, SEEN, payload("page", Type.TEXT), payload("flag", Type.BOOL)]
        + [key("code", Type.DIGITS, formats=("{}", "{}.0", " {} "), lenient=True), payload("attrs", Type.MAP)],
    ),
    Table(
        "odd",
        _skewed(2, 40),
        [serial("row id"), key("the key", Type.INT), key("a.b", Type.TEXT), key("back`tick", Type.DECIMAL)]
        + [key("K", Type.INT, pa.int16()), key("order", Type.DATE), payload("select", Type.INT)]
        + [payload("größe", Type.EXACT), payload("piece", Type.INT), payload("joined", Type.TEXT)],
    ),
    Table(
        "events",
        _skewed(3, 40),
        [serial(), K, CITY, DAY, V, payload("w", Type.EXACT, odd=(math.nan,) * 2), payload("fee", Type.DECIMAL), TAGS],
    ),
    Table(
        "readings",
        _skewed(4, 64) + [6] * 10,
        [serial(), K, CITY, V, payload("rare", Type.INT, odd=(None,) * 80), payload("taken", Type.TIME)]
        + [payload("due", Type.DATE), payload("w", Type.EXACT, odd=(math.nan,))],
    ),
    Table("copies", [0] * 13 + [1, 3, 9], [K, CITY, V]),
]
SMALL = [
    Table(
        "shops",
        [0, 1, 1, 2, 3, 4, 5, 6, 7, 10],
        [serial(), K, CITY, X, key("price", Type.DECIMAL, pa.decimal128(20, 4)), DAY, V]
        + [payload("name", Type.TEXT), INFO],
    ),
    Table(
        "joined",
        [0, 0, 2, 1, 3, 4, 4, 8, 10],
        [key("k", Type.DIGITS), key("day", Type.TIME), SEEN, key("code", Type.DIGITS), serial()]
        + [key("x", Type.DOUBLE, pa.float32()), payload("left_piece", Type.INT), payload("r_k", Type.TEXT)],
    ),
    Table("regions", [0, 1, 2, 3, 4, 6, 7, 10], [payload("region", Type.TEXT), CITY, key("the key", Type.INT)]),
]
EMPTY = Table("nothing", [], [serial(), K, CITY, V])
TABLES = [*LARGE, *SMALL, EMPTY]


def write(folder, backwards=False, files=1):
    """Writes each table, and returns their paths by name.

    A table is one row group, unless more files are asked for. Parquet's statistics leave out NaN and tell 0.0 from
    -0.0, so Spark would wrongly skip a row group with few values, and only in the plans that push a filter down.
    """
    paths = {table.name: folder / table.name for table in TABLES}
    for table in TABLES:
        data = table.data()[::-1] if backwards and table.keys else table.data()
        paths[table.name].mkdir(parents=True)
        size = max(-(-len(data) // files), 1)
        for start in range(0, max(len(data), 1), size):
            pq.write_table(data.slice(start, size), paths[table.name] / f"part-{start:04}.parquet")
    return paths
