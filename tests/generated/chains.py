"""Generates chains of drop-in calls, in which each call takes the result of the call before."""

from dataclasses import replace

from . import calls, inputs, keys, options, sources, tables
from .scope import Column, Relation, Role, Stuck, Type, identifier, listed, of_types, spelled


def chain(draft, steps):
    """Returns one call that chains the steps.

    A step is a function that makes a DropInCall over the variable `df`, given the relation so far and a key column.
    """
    df = inputs.any_query(draft)
    shared = of_types(keys.shared(df.names()), [Type.INT, Type.TEXT])
    if not shared or not df.hot:
        raise Stuck
    key, first = draft.choice(shared).column, calls.DropInCall({"df": df.sql}, "df", "df", result=df)
    for step in steps:
        first = _then(first, step(draft, first.result, key))
    return first


def any_chain(draft):
    steps = draft.choices([join, join, window], k=draft.choice([2, 3, 4]))
    return chain(draft, steps + draft.choice([[], [], [aggregate], [sort]]))


def _then(first, second):
    """Returns the two calls as one, in which the variable `df` of `second` is the result of `first`."""
    plain, drop_in = (
        after if before == "df" else f"(lambda df: {after})({before})"
        for before, after in [(first.plain, second.plain), (first.drop_in, second.drop_in)]
    )
    return replace(second, inputs=second.inputs | first.inputs, plain=plain, drop_in=drop_in)


def _partners(draft, df, key):
    """Returns a small table to join `df` with. It has the column `key`, and no other name in common with `df`."""
    table = draft.visible[draft.choice(tables.SMALL).name]
    key_names = of_types(keys.shared(table.names()), [key.type])
    if not key_names or not table.identity:
        raise Stuck
    (label,) = draft.column_names(1, df.heads())
    columns = (Column(key.name, key.type, Role.KEY), Column(label, Type.INT, Role.ID))
    items = f"{draft.choice(key_names).sql}, {identifier(table.identity[0].name)}"
    sql = f"SELECT * FROM (SELECT {items} FROM {table.sql}) AS t({listed([key.name, label])})"
    return Relation(sql, columns, table.rows, (), columns[1:])


def join(draft, df, key):
    right, variable = _partners(draft, df, key), f"right{len(df.columns)}"
    how = draft.choice(["inner", "left", "left", "full"])
    result = sources.combined(df, right, how)
    columns = (key, *(column for column in result.columns if column not in (key, right.columns[0])))
    # After a full join, the key no longer tells one unmatched row from another.
    result = replace(result, columns=columns, identity=() if key in df.identity else result.identity)
    keywords = calls.keywords_for(draft, options.JOIN_REMEDIES, df, _named(draft, df, key))
    arguments = f"{variable}, {key.name!r}, {how!r}"
    return calls.DropInCall(
        {variable: right.sql}, f"df.join({arguments})", f"unskew.join(df, {arguments}{keywords})", result
    )


def _named(draft, df, key):
    return spelled(draft, [key], df.names())


def _grouping(draft, df, key):
    return [(name.sql, name) for name in _named(draft, df, key)]


def window(draft, df, key):
    return calls.window(draft, df, partition=_grouping(draft, df, key))


def aggregate(draft, df, key):
    return calls.aggregate(draft, df, _grouping(draft, df, key))


def sort(draft, df, key):
    return calls.sort(draft, df)
