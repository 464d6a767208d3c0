"""What the generator knows of the SQL that it has written: types, columns, and the names that reach them."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from enum import Enum, auto

from cases import quoted


class Type(Enum):
    """The generator's types, which say what may be done with a value while the result stays deterministic.

    They are not Spark's types.
    """

    INT = auto()  # An integer of any width, whose values are small enough not to overflow.
    DECIMAL = auto()
    EXACT = auto()  # A short binary fraction or NaN, never -0.0: sums do not round, and equal values are identical.
    DOUBLE = auto()  # Any other double that is the same in every plan. It is compared, never summed or ranked first.
    TEXT = auto()
    DIGITS = auto()  # Text that can be cast to a number.
    DATE = auto()
    TIME = auto()
    BOOL = auto()
    ARRAY = auto()  # An array of INT.
    STRUCT = auto()  # A struct of an INT `a` and a TEXT `b`.
    MAP = auto()  # A map from TEXT to INT.
    OPAQUE = auto()  # A value that is only passed on, such as an average whose last digit may vary.


SCALARS = [Type.INT, Type.DECIMAL, Type.EXACT, Type.TEXT, Type.DIGITS, Type.DATE, Type.TIME, Type.BOOL]
# The types whose values are identical whenever they tie in a sort. DOUBLE is left out, because 0.0 ties with -0.0.
SORTABLE = [*SCALARS, Type.ARRAY, Type.STRUCT]
COMPARABLE = [*SORTABLE, Type.DOUBLE]


class Role(Enum):
    ID = auto()  # A table's row number.
    KEY = auto()  # A column of the values that all tables share, so that a join on it finds partners.
    PAYLOAD = auto()


class Stuck(Exception):
    """Raised when the choices so far leave no valid way to continue, so the statement must be started again."""


@dataclass(frozen=True, eq=False)
class Column:
    name: str | None  # None if Spark generates the column's name.
    type: Type
    role: Role = Role.PAYLOAD
    table: str | None = None


@dataclass(frozen=True)
class Name:
    """One way to refer to a column in SQL, such as `k` or `t.k`."""

    sql: str
    column: Column
    head: str = ""  # The name's first part in lower case, which an inner name may shadow.

    @property
    def type(self):
        return self.column.type

    @property
    def qualified(self):
        return self.sql != identifier(self.column.name or "")


@dataclass(frozen=True)
class Relation:
    """A query, or the contents of a FROM clause."""

    sql: str
    columns: tuple  # The columns, in the order that `*` lists them.
    rows: float  # A rough guess at the row count, to keep the fan-out of joins small.
    hot: tuple = ()  # The indexes in `tables.KEYS` of the keys that many of the relation's rows hold.
    identity: tuple = ()  # Columns that together tell all the relation's rows apart, if any are known.
    hidden: tuple = ()  # Keys of USING joins that only a qualified name reaches.
    conditions: tuple = ()  # The conditions of comma joins, which the WHERE clause must include.
    ordered: bool | tuple = False  # True if the rows' order is total, or else the positions of the sort keys.

    def names(self):
        """Returns every unambiguous way to refer to the relation's columns."""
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
        """Returns the names of the relation's columns and tables, in lower case."""
        names = [column.name for column in (*self.columns, *self.hidden) if column.name]
        return [name.lower() for name in names + self.tables()]

    def called(self, sql, table, names=None):
        """Returns the same rows as new SQL, under the alias `table`, and with the column names `names` if given."""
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
    """Returns one of `names` for each column, or an empty list if any column has no name among them."""
    ways = [[name for name in names if name.column is column] for column in columns]
    return [draft.choice(choices) for choices in ways] if all(ways) else []
