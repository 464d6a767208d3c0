"""Generates inputs that unskew's analysis must see through. Each is a query whose columns have distinct names."""

from dataclasses import replace

from . import keys, sources, tables, windows
from .scope import Column, Relation, Role, Stuck, Type, identifier, listed, spelled

# Clauses that keep every row, though neither Spark nor unskew can tell that they do.
KEEP_ALL = ["LIMIT 1000", "WHERE rand() < 2", "TABLESAMPLE (100 PERCENT)", "WHERE monotonically_increasing_id() >= 0"]


def _table(draft):
    table = draft.visible[draft.choice(tables.LARGE).name]
    if not table.identity:
        raise Stuck
    return table


def whole_table(draft):
    table = _table(draft)
    return table.called(f"SELECT * FROM {table.sql}", None)


def any_query(draft):
    if draft.flip(0.6):
        return whole_table(draft)
    query = draft.query()
    # Without a hot key, there is seldom anything to cure.
    if len(query.names()) < len(query.columns) or not (query.hot or draft.flip(0.2)):
        raise Stuck
    return query.called(query.sql, None)


def seemingly_random(draft):
    """Returns a query whose rows look nondeterministic, but are the same in every run."""
    return draft.weighted({_dedup_in_order: 3, _dedup_of_ties: 3, _all_kept: 2})(draft, _table(draft))


def _pairs(table):
    """Returns the table's key columns, and an expression that has the same value for two neighbouring rows."""
    return [name.column for name in keys.shared(table.names())], f"{identifier(table.identity[0].name)} DIV 2"


def _dedup_in_order(draft, table):
    (first, *_), pair = _pairs(table)
    order = identifier(table.identity[0].name) + draft.choice(windows.DIRECTIONS)
    numbered = f"SELECT *, row_number() OVER (PARTITION BY {identifier(first.name)}, {pair} ORDER BY {order}) AS copy"
    columns = listed(column.name for column in table.columns)
    return table.called(f"SELECT {columns} FROM ({numbered} FROM {table.sql}) WHERE copy = 1", None)


def _dedup_of_ties(draft, table):
    """Returns a dedup that may keep either row of a pair, and so selects only the columns that both rows share."""
    columns, pair = _pairs(table)
    columns = [column for column in columns if column.type is not Type.DOUBLE]
    shared = listed(column.name for column in columns)
    over = f"PARTITION BY {shared}, {pair} ORDER BY {identifier(columns[0].name)}"
    numbered = f"SELECT *, {pair} AS pair, row_number() OVER ({over}) AS copy FROM {table.sql}"
    columns = (*columns, Column("pair", Type.INT))
    identity = (columns[-1], columns[0])
    return Relation(f"SELECT {shared}, pair FROM ({numbered}) WHERE copy = 1", columns, table.rows, table.hot, identity)


def _all_kept(draft, table):
    return table.called(f"SELECT * FROM {table.sql} {draft.choice(KEEP_ALL)}", None)


def exploded(draft):
    table = _table(draft)
    if draft.flip(0.3):
        view = sources.lateral_view(draft, table)
        return view.called(f"SELECT * FROM {view.sql}", None)
    (key,) = spelled(draft, [draft.choice(keys.shared(table.names())).column], table.names())
    array = draft.choice(["array({0}, {0})", "array({0}, NULL)", "IF({0} IS NULL, NULL, array({0}))"]).format(key.sql)
    forms = [
        "SELECT * FROM {table} LATERAL VIEW posexplode({array}) parts AS place, part",
        "SELECT * FROM {table} LATERAL VIEW OUTER posexplode({array}) parts AS place, part",
        "SELECT *, posexplode({array}) AS (place, part) FROM {table}",
    ]
    place, part = Column("place", Type.INT), Column("part", key.type, Role.KEY)
    sql = draft.choice(forms).format(table=table.sql, array=array)
    columns, identity = (*table.columns, place, part), (*table.identity, place)
    return replace(table, sql=sql, columns=columns, rows=table.rows * 2, identity=identity)


def derived(query, alias):
    return query.called(f"({query.sql}) {alias}", alias)
