"""Generates statements around a sort with many ties, or an aggregate that Spark shuffles by more than its keys."""

import re
from dataclasses import replace

from . import clauses, inputs, keys, selects, sources, windows
from .expressions import Expressions
from .scope import Stuck, Type
from .select_lists import SelectList

DISTINCT_COUNTS = "count(DISTINCT {ANY}) | count(DISTINCT {INT}) | count(DISTINCT {ANY}, {ANY}) | sum(DISTINCT {INT})"


def sort_keys(draft, query):
    """Returns sort keys on which most of the query's rows tie."""
    chosen = [name for _, name in keys.grouping(draft, query.names(), draft.choice([1, 1, 2]))]
    if not chosen:
        raise Stuck
    draft.note_key(query, [name.column for name in chosen])
    return chosen


def tied_sort(draft):
    query = inputs.any_query(draft)
    # Any query but a bare table may already end in ORDER BY or LIMIT, so it is wrapped in a subquery.
    if not re.fullmatch(r"SELECT \* FROM \w+", query.sql) or draft.flip(0.3):
        query = replace(query, sql=f"SELECT * FROM ({query.sql})")
    chosen = sort_keys(draft, query)
    terms = [draft.choice([name.sql, name.sql, str(query.columns.index(name.column) + 1)]) for name in chosen]
    order = ", ".join(term + draft.choice(windows.DIRECTIONS) for term in terms)
    ordered = clauses.positions(query, [name.column for name in chosen])
    return replace(query, sql=f"{query.sql} ORDER BY {order}", ordered=ordered)


def _groups(draft, count):
    """Returns a select list of up to `count` grouping keys, and the keys' SQL."""
    source = sources.source(draft, draft.flip(0.6))
    items, grouping = SelectList(draft, source, top=True), keys.grouping(draft, source.names(), count)
    if not grouping:
        raise Stuck
    draft.note_key(source, [name.column for _, name in grouping])
    for sql, name in grouping:
        items.aliased(sql, name.type)
    return items, [sql for sql, _ in grouping]


def distinct_counts(draft):
    items, terms = _groups(draft, draft.choice([1, 1, 2]))
    expressions = Expressions(draft, items.source.names())
    for _ in range(draft.choice([1, 1, 2])):
        items.aliased(expressions.fill(DISTINCT_COUNTS), Type.INT)
    items.aliased(*expressions.aggregate(holistic=draft.flip(0.7)))
    return selects.finish(draft, items, (), f" GROUP BY {', '.join(terms)}")


def grouping_sets(draft):
    items, terms = _groups(draft, draft.choice([1, 2, 2]))
    expressions = Expressions(draft, items.source.names())
    items.aliased(*expressions.aggregate(holistic=draft.flip(0.6)))
    items.aliased(expressions.fill(f"grouping_id() | count(*) | {DISTINCT_COUNTS}"), Type.INT)
    return selects.finish(draft, items, (), f" GROUP BY {keys.grouping_sets(draft, terms)}")
