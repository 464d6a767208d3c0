"""Generates statements that are each built around one cure for windows."""

from dataclasses import replace

from . import inputs, selects, sources, windows
from . import window_functions as functions
from .scope import Name, Type, identifier, spelled
from .select_lists import SelectList

GROUP_LIMIT = "spark.sql.optimizer.windowGroupLimitThreshold"


def with_function(draft, form):
    if form is functions.moving_interval and draft.flip(0.4):
        # In New York, the tables' times lie around a day that has 23 hours.
        draft.conf["spark.sql.session.timeZone"] = "America/New_York"
    return over(draft, sources.source(draft, draft.flip(0.2)), form)


def over(draft, source, form=None, partition=None):
    """Returns a SELECT with one window, whose first function has the given form."""
    items, names = SelectList(draft, source, top=True), source.names()
    tiebreak = spelled(draft, source.identity, names)
    window = windows.window(draft, source, names, tiebreak, partition=partition)
    items.some_columns(tiebreak or names, 2)
    for next_form in [form, draft.choice([form, None]), None][: draft.randint(1, 3)]:
        call, frame, type = functions.function(draft, names, window, next_form)
        items.aliased(f"{call} OVER ({window.sql(frame)})", type)
    return selects.finish(draft, items, ())


def stacked(draft, sessions=False):
    """Returns several windows on one key, each in its own SELECT, and each reading the result of the one before.

    With `sessions`, the first window looks back at earlier rows and the second is a running total.
    """
    query = inputs.any_query(draft)
    window = windows.window(draft, query, query.names(), spelled(draft, query.identity, query.names()), sessions)
    ctes, results, as_ctes = [], [], draft.flip(0.5)
    for at in range(draft.choice([2, 2, 3])):
        source = query.called(f"layer{at}" if as_ctes else f"({query.sql})", None)
        ctes.append(f"layer{at} AS ({query.sql})")
        query, window, results = _layer(draft, source, window, results, sessions and at < 2)
    return replace(query, sql=f"WITH {', '.join(ctes)} {query.sql}") if as_ctes else query


def _layer(draft, source, window, earlier, sessions):
    """Returns one layer's query, the window respelled with that query's column names, and the functions' results."""
    items, names, renamed = SelectList(draft, source, top=False), source.names(), {}
    for name in names:
        if window.may_rename(name.sql) and draft.flip(0.1):
            renamed[name.sql] = identifier(items.aliased(name.sql, name.type, name.column.role).name)
        else:
            items.unchanged(name)
    results = []
    for _ in range(draft.choice([1, 1, 2])):
        this_window = window if sessions else window.varied(draft)
        call, frame, type = functions.of_layer(draft, names, earlier, this_window, sessions)
        column = items.aliased(f"{call} OVER ({this_window.sql(frame)})", type)
        results.append(Name(identifier(column.name), column))
    return selects.finish(draft, items, ()), window.renamed(renamed), results


def top_rows(draft):
    draft.conf[GROUP_LIMIT] = draft.choice(["0", "0", "-1"])
    source = sources.source(draft, draft.flip(0.2))
    items, names = SelectList(draft, source, top=False), source.names()
    window = windows.window(draft, source, names, spelled(draft, source.identity, names))
    items.some_columns(names, 3)
    for _ in range(draft.choice([1, 1, 2])):
        form = functions.number if window.total and draft.flip(0.5) else functions.rank
        call, _, _ = functions.function(draft, names, window, form)
        rank = identifier(items.aliased(f"{call} OVER ({window.sql()})", Type.INT).name)
    test = draft.choice(["{0} <= {1}", "{0} <= {1}", "{0} < {1}", "{0} = {1}", "{1} >= {0}", "{0} BETWEEN 2 AND {1}"])
    query = selects.finish(draft, items, ())
    return replace(
        query, sql=f"SELECT * FROM ({query.sql}) WHERE {test.format(rank, draft.choice([1, 2, 2, 3, 5, 20]))}"
    )
