"""Generates WHERE with its subqueries, hints, and the clauses that end a query."""

from dataclasses import replace

from . import keys, sources
from .expressions import Expressions
from .scope import SCALARS, SORTABLE, Type, identifier, of_types, spelled, unshadowed
from .windows import DIRECTIONS

SUBQUERIES = {"IN": 4, "NOT IN": 2, "EXISTS": 4, "NOT EXISTS": 1.5, "scalar": 2}


def where(draft, source, more=()):
    terms = [*source.conditions, *more]
    expressions = Expressions(draft, source.names())
    if draft.flip(0.3):
        terms.append(expressions.condition())
    if draft.depth < 3 and draft.flip(0.14):
        predicate = subquery_predicate(draft, source, draft.weighted(SUBQUERIES))
        terms.append(f"({predicate} OR {expressions.condition()})" if draft.flip(0.35) else predicate)
    if not draft.plain and draft.flip(0.02):
        terms.append("length(uuid()) = 36")  # Always true, but Spark and unskew take it for nondeterministic.
    draft.shuffle(terms)
    return f" WHERE {' AND '.join(terms)}" if terms else ""


def _inner(draft, outer):
    """Returns the FROM of a subquery, and pairs of keys, each with a name from the outer query and an inner name."""
    inner = sources.source(draft, joins=draft.flip(0.45))
    return inner, keys.pairs(draft, unshadowed(outer.names(), inner.heads()), inner.names(), mixed=False)


def _correlation(pairs):
    return [f"{inside.sql} = {outside.sql}" for outside, inside in pairs]


def _inequality(draft, outer, inner):
    """Returns a correlated condition that is not a join key, in a list. It is empty unless both sides have integers."""
    sides = [of_types(names, [Type.INT]) for names in (inner.names(), unshadowed(outer.names(), inner.heads()))]
    return [draft.choice([" < ", " <> "]).join(draft.choice(side).sql for side in sides)] if all(sides) else []


def subquery_predicate(draft, outer, kind):
    if kind == "scalar":
        return f"coalesce({scalar_subquery(draft, outer)}, 0) <> {Expressions(draft, outer.names()).of(Type.INT, 0)}"
    with draft.nested():
        inner, pairs = _inner(draft, outer)
        draft.note_key(outer, [outside.column for outside, _ in pairs])
        # A negated subquery gets a filter, so that some rows of the outer query have no partner.
        terms = [Expressions(draft, inner.names()).fill("{INT} % 2 = 0 | {INT} > 3")] * kind.startswith("NOT")
        if kind.endswith("EXISTS"):
            terms += _correlation(pairs) if kind != "EXISTS" or draft.flip(0.9) else []
            terms += _inequality(draft, outer, inner) if draft.flip(0.25) else []
            return f"{kind} (SELECT {draft.choice(['1', '*'])} FROM {inner.sql}{where(draft, inner, terms)})"
        if pairs[1:] and draft.flip(0.6):
            terms += _correlation([pairs.pop()])
        if kind == "NOT IN" and draft.flip(0.85):
            terms += [f"{inside.sql} IS NOT NULL" for _, inside in pairs]
        outside, inside = (", ".join(name.sql for name in side) for side in zip(*pairs, strict=True))
        outside = f"({outside})" if pairs[1:] else outside
        return f"{outside} {kind} (SELECT {inside} FROM {inner.sql}{where(draft, inner, terms)})"


def scalar_subquery(draft, outer):
    """Returns the SQL of a scalar subquery whose value is an integer."""
    with draft.nested():
        inner, pairs = _inner(draft, outer)
        value = Expressions(draft, inner.names()).fill("count(*) | max({INT}) | sum({INT}) | size(collect_set({INT}))")
        terms = _correlation(pairs) if draft.flip(0.6) else []
        return f"(SELECT {value} FROM {inner.sql}{where(draft, inner, terms)})"


def hint(draft, source, result):
    """Returns a hint and a space to follow SELECT, or usually an empty string."""
    if source.tables()[1:] and draft.flip(0.06):
        name = draft.choice(["BROADCAST", "MERGE", "SHUFFLE_HASH"])
        return f"/*+ {name}({identifier(draft.choice(source.tables()))}) */ "
    names = keys.shared(result.names())
    if names and draft.flip(0.06) and draft.spend(1):
        key = draft.choice(names)
        draft.note_key(source, [key.column])
        form = draft.choice(["REPARTITION({})", "REPARTITION(8, {})", "REBALANCE({})", "REPARTITION_BY_RANGE({})"])
        return f"/*+ {form.format(key.sql)} */ "
    return f"/*+ {draft.choice(['COALESCE(2)', 'REPARTITION(3)'])} */ " if draft.flip(0.01) else ""


def ending(draft, query, top, tiebreak=()):
    """Returns the query, sometimes with ORDER BY, LIMIT or DISTRIBUTE BY added.

    `tiebreak` holds names from the query's FROM that together tell its rows apart.
    """
    if draft.flip(0.3 if top else 0.06):
        return _order(draft, query, top, tiebreak)
    if keys.shared(query.names()) and draft.flip(0.12 if top else 0.06) and draft.spend(1):
        chosen = keys.grouping(draft, query.names(), draft.choice([1, 1, 2]))
        draft.note_key(query, [name.column for _, name in chosen])
        words = draft.choice(["DISTRIBUTE BY", "DISTRIBUTE BY", "CLUSTER BY"])
        sql = f"{query.sql} {words} {', '.join(sql for sql, _ in chosen)}"
        if words == "DISTRIBUTE BY" and draft.flip(0.3):
            sql += f" SORT BY {draft.choice(of_types(query.names(), [*SCALARS, Type.DOUBLE])).sql}"
        return replace(query, sql=sql)
    return query


def _order(draft, query, top, tiebreak):
    def written(column):
        names = spelled(draft, [column], query.names())
        return names[0].sql if names and draft.flip(0.75) else str(query.columns.index(column) + 1)

    sortable = [column for column in query.columns if column.type in SORTABLE]
    first = draft.sample(sortable, min(len(sortable), draft.choice([0, 1, 1, 2])))
    terms, total = list(map(written, first)), True
    if tiebreak and unshadowed(tiebreak, query.heads()) == tiebreak:
        terms += [name.sql for name in tiebreak]
    elif query.identity or len(sortable) == len(query.columns):
        terms += [written(column) for column in query.identity or sortable if column not in first]
    else:
        total = False
    if not terms:
        return query
    sql = f"{query.sql} ORDER BY {', '.join(term + draft.choice(DIRECTIONS) for term in terms)}"
    if total and draft.flip(0.4 if top else 0.9):
        sql += f" LIMIT {draft.choice([5, 20, 35])}{' OFFSET 1' if draft.flip(0.1) else ''}"
    return replace(query, sql=sql, ordered=total or positions(query, first))


def positions(query, sort_keys):
    """Returns the positions of the sort keys whose values come in the same sequence however ties are broken."""
    return tuple(query.columns.index(column) for column in sort_keys if column.type in SORTABLE)
