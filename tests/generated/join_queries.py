"""Generates statements that are each built around one cure for joins."""

from dataclasses import replace

from . import clauses, inputs, keys, selects, sources, window_queries
from .expressions import Expressions
from .scope import Stuck
from .select_lists import SelectList


def _rows(draft, source, *conditions):
    source = replace(source, conditions=(*source.conditions, *conditions))
    items = SelectList(draft, source, top=True)
    items.some_columns(source.names(), 4)
    return selects.finish(draft, items, ())


def with_subquery(draft, forms, under_or=False):
    # A derived query is often too evenly spread to need a cure, so most cases read a whole table.
    plain = draft.flip(0.6)
    source = inputs.derived(inputs.whole_table(draft), "kept") if plain else sources.source(draft, draft.flip(0.2))
    # At this depth the subquery reads only tables. The mixed cases test deeper nesting.
    with draft.nested(), draft.nested():
        predicate = clauses.subquery_predicate(draft, source, draft.choice(forms))
    if under_or:
        other = Expressions(draft, source.names()).fill("{INT} % 3 = 0 | {INT} > 2 | ({SCALAR}) IS NULL")
        predicate = draft.choice(["({0} OR {1})", "({1} OR {0})", "({1} OR {0})", "NOT ({0} OR {1})"]).format(
            predicate, other
        )
    return _rows(draft, source, predicate)


def _qualified(relation):
    return [name for name in relation.names() if name.qualified]


def _equality(draft, left, right):
    """Returns the SQL of an equality between two relations, and the name that it reads from the left one."""
    a, b = keys.pairs(draft, _qualified(left), _qualified(right))[0]
    draft.note_key(left, [a.column])
    return keys.equality(draft, a, b), a


def _sides(draft, *are_large):
    taken = []
    return [sources.primary(draft, taken, is_large) for is_large in are_large]


def equality_in_or(draft):
    left, right = _sides(draft, True, False)
    how = draft.weighted(sources.JOIN_WEIGHTS)
    condition = keys.in_every_branch(draft, _equality(draft, left, right)[0], _qualified(left) + _qualified(right))
    result = sources.combined(left, right, how)
    if how == "inner" and draft.flip(0.6):
        return _rows(draft, replace(result, sql=f"{left.sql}, {right.sql}"), condition)
    sql = f"{left.sql} {draft.choice(sources.JOINS[how])} {right.sql} ON {condition}"
    return _rows(draft, replace(result, sql=sql))


def through_later_table(draft):
    """Returns a join of three tables whose first two share no equality, so Spark joins the third in between."""
    first, second, link = _sides(draft, *draft.sample([True, False, False], 3))
    conditions = [_equality(draft, side, link)[0] for side in (second, first)]
    result = sources.combined(sources.combined(first, second, "inner"), link, "inner")
    sql = draft.choice([", ", ", ", " CROSS JOIN "]).join(side.sql for side in (first, second, link))
    return _rows(draft, replace(result, sql=sql), *conditions)


def _join_with_key(draft, left, right):
    how = draft.choice(["inner", "inner", "left", "left", "full"])
    a, b = keys.pairs(draft, _qualified(left), _qualified(right), mixed=False)[0]
    draft.note_key(left, [a.column])
    sql = f"{left.sql} {draft.choice(sources.JOINS[how])} {right.sql} ON {a.sql} = {b.sql}"
    return replace(sources.combined(left, right, how), sql=sql), b if how == "inner" and draft.flip(0.3) else a


def then_window(draft):
    source, key = _join_with_key(draft, *_sides(draft, True, False))
    return window_queries.over(draft, source, partition=[(key.sql, key)])


def then_aggregate(draft):
    source, key = _join_with_key(draft, *_sides(draft, True, False))
    items = SelectList(draft, source, top=True)
    items.column(key)
    for holistic in [True, draft.flip(0.3)]:
        items.aliased(*Expressions(draft, source.names()).aggregate(holistic))
    return selects.finish(draft, items, (), f" GROUP BY {key.sql}")


def chained(draft):
    draft.budget = draft.choice([3, 4])
    source = sources.source(draft, draft.budget)
    if not source.hot:
        raise Stuck
    return _rows(draft, source)


def join_or_window_over(draft, make_input):
    source = inputs.derived(make_input(draft), "fed")
    if draft.flip(0.5):
        return window_queries.over(draft, source)
    sides = [source, sources.primary(draft, ["fed"], large=False)]
    return _rows(draft, sources.join(draft, *(sides if draft.flip(0.75) else reversed(sides)), commas=True))
