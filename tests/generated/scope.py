"""What the generator knows of the SQL that it has written: types, columns, and the names that reach them."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum, auto

from cases import quoted


class Type(Enum):
    """Not Spark's types, but what may be done with a value while the result stays determined."""

    INT = auto()  # Of any width, and small enough not to overflow.
    DECIMAL = auto()
    EXACT = auto()  # A short binary fraction or NaN, never -0.0. So sums do not round, and equals are identical.
    DOUBLE = auto()  # Any other that is the same in every plan. It is compared, but never summed or ranked first.
    TEXT = auto()
    DIGITS = auto()  # Text that can be cast to a number.
    DATE = auto()
    TIME = auto()
    BOOL = auto()
    ARRAY = auto()  # Of INT.
    STRUCT = auto()  # Of an INT `a` and a TEXT `b`.
    MAP = auto()  # From TEXT to INT.
    OPAQUE = auto()  # Only passed on, such as an average whose last digit may vary.


SCALARS = [Type.INT, Type.DECIMAL, Type.EXACT, Type.TEXT, Type.DIGITS, Type.DATE, Type.TIME, Type.BOOL]
# Values that tie in a sort are identical. Not so 0.0 and -0.0.
SORTABLE = [*SCALARS, Type.ARRAY, Type.STRUCT]
COMPARABLE = [*SORTABLE, Type.DOUBLE]


class Role(Enum):
    ID = auto()  # A table's row number.
    KEY = auto()  # Holds the values that all tables share, so that a join on it finds partners.
    PAYLOAD = auto()


class Stuck(Exception):
    """The choices so far leave no good way on, so the statement must be started again."""


@dataclass(frozen=True, eq=False)
class Column:
    name: str | None  # None where Spark makes one up.
    type: Type
    role: Role = Role.PAYLOAD
    table: str | None = None


@dataclass(frozen=True)
class Name:
    """One way to write a column."""

    sql: str
    column: Column
    head: str = ""  # Its first part in lower case, which an inner name may shadow.

    @property
    def type(self):
        return self.column.type

    @property
    def qualified(self):
        return self.sql != identifier(self.column.name or "")


@dataclass(frozen=True)
class Relation:
    """A query, or what follows FROM."""

    sql: str
    columns: tuple  # As `*` lists them.
    rows: float  # A rough guess, to keep the fan-out of joins small.
    hot: tuple = ()  # Which of `tables.KEYS` many of its rows hold.
    identity: tuple = ()  # Columns that together tell all its rows apart, if any are known.
    hidden: tuple = ()  # Keys of USING joins that only a qualified name reaches.
    conditions: tuple = ()  # Of comma joins, for the WHERE to come.
    ordered: bool | tuple = False  # True if its order is total, or else the positions of its sort keys.

    def names(self):
        """Every way to write a column that is not ambiguous."""
        named = [column for column in self.columns if column.name]
        bare = Counter(column.name.lower() for column in named)
        names = [Name(identifier(c.name), c, c.name.lower()) for c in named if bare[c.name.lower()] == 1]
        named = [column for column in (*named, *self.hidden) if column.table]
        full = Counter((column.table, column.name.lower()) for column in named)
        return names + [
            Name(f"{identifier(c.table)}.{identifier(c.name)}", c, c.table.lower())
            for c in named
            if full[c.table, c.name.lower()] == 1
        ]

    def tables(self):
        return list(dict.fromkeys(column.table for column in (*self.columns, *self.hidden) if column.table))

    def heads(self):
        """The names that mean something here, in lower case."""
        names = [column.name for column in (*self.columns, *self.hidden) if column.name]
        return [name.lower() for name in names + self.tables()]

    def called(self, sql, table, names=None):
        """The same rows under an alias, and perhaps a list of new names."""
        names = names or [column.name for column in self.columns]
        new = {old: replace(old, name=name, table=table) for old, name in zip(self.columns, names, strict=True)}
        return Relation(sql, tuple(new.values()), self.rows, self.hot, tuple(new[old] for old in self.identity))


KEYWORDS = ("select", "order", "from", "group", "left", "end")


def identifier(name):
    return name if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and name.lower() not in KEYWORDS else quoted(name)


def listed(names):
    return ", ".join(map(identifier, names))


def of_types(names, types):
    return [name for name in names if name.type in types]


def unshadowed(names, heads):
    return [name for name in names if name.head not in heads]


def spelled(draft, columns, names):
    """One of `names` for each column, or none at all if a column has none."""
    ways = [[name for name in names if name.column is column] for column in columns]
    return [draft.choice(choices) for choices in ways] if all(ways) else []
