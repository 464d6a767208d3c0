"""Generates FROM clauses: tables, derived tables, chains of joins and lateral views."""

from dataclasses import replace

from . import keys, tables
from .expressions import Expressions
from .scope import Column, Relation, Role, Stuck, Type, identifier, listed

MOST_ROWS = 1500
TABLE_ALIASES = ["l", "r", "a", "b", "t", "s", "u", "o", "l_rows", "joined", "my table", "таблица", "left"]
JOINS = {
    "inner": ["JOIN", "JOIN", "INNER JOIN"],
    "left": ["LEFT JOIN", "LEFT OUTER JOIN"],
    "right": ["RIGHT JOIN", "RIGHT OUTER JOIN"],
    "full": ["FULL JOIN", "FULL OUTER JOIN"],
    "semi": ["LEFT SEMI JOIN", "SEMI JOIN"],
    "anti": ["LEFT ANTI JOIN", "ANTI JOIN"],
}
JOIN_WEIGHTS = {"inner": 6, "left": 5, "right": 3, "full": 4, "semi": 1.5, "anti": 1}


def source(draft, joins):
    """Returns a whole FROM clause, with up to `joins` joins."""
    joins = draft.spend(joins)
    relation = _chain(draft, joins, [], outermost=True)
    return lateral_view(draft, relation) if not draft.plain and draft.flip(0.12) else relation


def _chain(draft, joins, taken, outermost=False):
    large_first = not joins or draft.flip(0.8)
    left = primary(draft, taken, large_first)
    while joins:
        joins -= 1
        if joins and draft.flip(0.25):
            joins -= 1
            right = _parenthesised(_chain(draft, 1, taken))
        else:
            right = primary(draft, taken, large=not left.hot or draft.flip(0.15))
        left = join(draft, left, right, commas=outermost)
        if not left.conditions and draft.flip(0.15 if joins else 0.02):
            left = _parenthesised(left)
    return left


def _parenthesised(relation):
    return replace(relation, sql=f"({relation.sql})")


def primary(draft, taken, large):
    """Returns a table, a CTE or a derived table, under a name that is not in `taken`."""
    name = None
    if draft.unread:
        name = draft.unread.pop()
    elif draft.depth >= 3 or not draft.flip((0.45 if draft.budget else 0.12) * (1 if large else 0.5)):
        name = (tables.EMPTY if draft.flip(0.01) else draft.choice(tables.LARGE if large else tables.SMALL)).name
    relation = draft.visible[name] if name else _parenthesised(draft.query(large))

    if name and name not in taken and draft.flip(0.35):
        taken.append(name)
        return relation.called(relation.sql, name)
    if not name and draft.flip(0.1):
        return relation.called(relation.sql, None)
    alias = draft.fresh(TABLE_ALIASES, taken)
    taken.append(alias)
    sql = f"{relation.sql} {draft.choice(['', 'AS '])}{identifier(alias)}"
    if len(relation.columns) < 6 and draft.flip(0.08):
        names = draft.column_names(len(relation.columns))
        return relation.called(f"{sql}({listed(names)})", alias, names)
    return relation.called(sql, alias)


def join(draft, left, right, commas):
    how = draft.weighted(JOIN_WEIGHTS)
    words, both = draft.choice(JOINS[how]), combined(left, right, "inner")
    result, common = combined(left, right, how), common_keys(left, right)
    clashes = [c for c in left.columns if c.name and c.name.lower() in [(o.name or "").lower() for o in right.columns]]

    # Spark 3.5 pairs the columns of a NATURAL join only if their names also have the same case.
    natural = len(clashes) == len(common) and all(a.name == b.name for a, b in common)
    if common and natural and how not in ("semi", "anti") and draft.flip(0.35):
        draft.note_key(result, [a for a, _ in common])
        return merged(replace(result, sql=f"{left.sql} NATURAL {words} {right.sql}"), how, common)
    if common and draft.flip(0.35):
        using = draft.sample(common, min(len(common), draft.choice([1, 1, 2])))
        draft.note_key(result, [a for a, _ in using])
        sql = f"{left.sql} {words} {right.sql} USING ({listed(a.name for a, _ in using)})"
        return merged(replace(result, sql=sql), how, using)

    comma = commas and how == "inner" and draft.flip(0.35)
    # A later join could make a bare name ambiguous before the WHERE reads it.
    names = [name for name in both.names() if name.qualified or not comma]
    sides = [[name for name in names if name.column in side.columns + side.hidden] for side in (left, right)]
    pairs = keys.pairs(draft, *sides)
    draft.note_key(result, [a.column for a, _ in pairs])
    terms = [keys.equality(draft, a, b) for a, b in pairs]
    if draft.flip(0.05):
        terms[0] = keys.in_every_branch(draft, terms[0], names)
    if draft.flip(0.3):
        terms.insert(draft.randrange(len(terms) + 1), Expressions(draft, names).condition())
    if comma:
        sql = left.sql + draft.choice([", ", ", ", " CROSS JOIN "]) + right.sql
        return replace(result, sql=sql, conditions=(*result.conditions, *terms))
    condition = " AND ".join(terms)
    return replace(
        result, sql=f"{left.sql} {words} {right.sql} ON {f'({condition})' if draft.flip(0.1) else condition}"
    )


def combined(left, right, how):
    """Returns the relation that a join with ON produces, without its SQL."""
    if how in ("semi", "anti"):
        return left
    hot_on_both = any(key in right.hot for key in left.hot)
    rows = left.rows * right.rows * 0.7 if hot_on_both else (left.rows + right.rows) * 1.3
    if rows > MOST_ROWS:
        raise Stuck
    identity = left.identity + right.identity if left.identity and right.identity else ()
    # Two unmatched rows, one from each side, would look alike if both had NULL keys.
    if how == "full" and any(column.role is not Role.ID for column in identity):
        identity = ()
    columns, hidden = left.columns + right.columns, left.hidden + right.hidden
    return Relation("", columns, rows, left.hot + right.hot, identity, hidden, left.conditions)


def common_keys(left, right):
    """Returns the pairs of key columns that USING could name."""
    a, b = ([name for name in keys.shared(side.names()) if not name.qualified] for side in (left, right))
    return [(x.column, y.column) for x in a for y in b if x.head == y.head and keys.related(x, y)]


def merged(result, how, using):
    """Lays out the columns as Spark does after USING: the keys once and first, and their other copies hidden."""
    lefts, rights = (tuple(side) for side in zip(*using, strict=True))
    if how == "full":
        first = tuple(
            Column(a.name, a.type, a.role) if a.type is b.type else Column(a.name, Type.OPAQUE) for a, b in using
        )
        hidden = lefts + rights
    else:
        first, hidden = (rights, lefts) if how == "right" else (lefts, () if how in ("semi", "anti") else rights)
    rest = tuple(column for column in result.columns if column not in lefts + rights)
    return replace(result, columns=first + rest, hidden=hidden + result.hidden)


def generator(draft, names, outer=False):
    """Returns a call of a generator function such as `explode`, and the types of its columns."""
    expressions = Expressions(draft, names)
    function, argument, types = draft.choice(
        [
            ("explode", expressions.of(Type.ARRAY, draft.flip(0.4)), [Type.INT]),
            ("explode", expressions.of(Type.ARRAY, 0), [Type.INT]),
            ("posexplode", expressions.of(Type.ARRAY, 0), [Type.INT, Type.INT]),
            ("explode", expressions.of(Type.MAP, 0), [Type.TEXT, Type.INT]),
            ("inline", f"array({expressions.of(Type.STRUCT, 0)})", [Type.INT, Type.TEXT]),
        ][: 2 if draft.plain else None]
    )
    return f"{function}{'_outer' if outer else ''}({argument})", types


def lateral_view(draft, relation):
    call, types = generator(draft, relation.names())
    alias = draft.fresh(TABLE_ALIASES[:8], relation.heads())
    names = draft.column_names(len(types), relation.heads())
    columns = tuple(Column(name, type, table=alias) for name, type in zip(names, types, strict=True))
    sql = f"{relation.sql} LATERAL VIEW {draft.choice(['', 'OUTER '])}{call} {alias} AS {listed(names)}"
    return replace(relation, sql=sql, columns=relation.columns + columns, rows=relation.rows * 1.5, identity=())
