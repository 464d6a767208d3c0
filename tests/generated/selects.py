"""Generates whole SELECTs: plain ones, aggregates, and those with windows."""

from dataclasses import replace

from . import clauses, keys, sources, windows
from .expressions import ODD_LITERALS, RISKY, Expressions, forms
from .scope import COMPARABLE, SCALARS, Column, Name, Role, Stuck, Type, identifier, of_types, spelled
from .select_lists import SelectList


def select(draft, top):
    """Returns a SELECT, and names from its FROM that could make its order total."""
    shape = draft.weighted({_rows: 5, _groups: 3, _windows: 3} if draft.budget else {_rows: 5, _groups: 1})
    return shape(draft, top)


def finish(draft, items, identity, rest="", distinct=False):
    source = items.source
    hint = clauses.hint(draft, source, items.relation("", ()))
    sql = f"SELECT {hint}{'DISTINCT ' * distinct}{items} FROM {source.sql}{clauses.where(draft, source)}{rest}"
    return items.relation(sql, identity)


def _some_items(draft, items, names):
    """Adds columns, stars and expressions to a select list, in random order."""
    steps = ["star"] if draft.flip(0.25) else ["columns"]
    steps += ["expression"] * draft.weighted({0: 4, 1: 4, 2: 2, 3: 1})
    steps += [step for step in ("star", "columns") if draft.flip(0.06)]
    steps += ["literal"] * draft.flip(0.12)
    steps += ["star in function"] * (not draft.plain and draft.flip(0.15))
    draft.shuffle(steps)
    for step in steps:
        if step == "star":
            items.star()
        elif step == "columns":
            items.some_columns(names, 4)
        elif step == "star in function":
            items.star_in_function()
        elif step == "literal":
            type = draft.choice([Type.TEXT, Type.TEXT, *ODD_LITERALS])
            items.computed(draft.choice(forms(ODD_LITERALS[type])), type)
        elif draft.flip(0.1):
            items.shadowing(*Expressions(draft, names).any())
        else:
            items.computed(*Expressions(draft, names).any())
    if not items.sql:
        raise Stuck


def _lateral_alias(draft, items):
    if aliases := of_types(items.aliases, COMPARABLE):
        alias = draft.choice(aliases)
        items.computed(Expressions(draft, [alias], plain=True).of(alias.type), alias.type)


def _rows(draft, top):
    source = sources.source(draft, draft.weighted({0: 2, 1: 6, 2: 3, 3: 1}))
    items, names, identity = SelectList(draft, source, top), source.names(), source.identity
    _some_items(draft, items, names)
    if draft.flip(0.08):
        items.generator(names)
        identity = ()
    elif draft.flip(0.25):
        _lateral_alias(draft, items)
    elif draft.depth < 3 and draft.flip(0.1):
        items.computed(clauses.scalar_subquery(draft, source), Type.INT)
    if not draft.ansi and draft.flip(0.05):
        items.computed(Expressions(draft, names).fill(RISKY), Type.OPAQUE)
    distinct = all(column.type in COMPARABLE for column in items.columns) and draft.flip(0.1)
    return finish(draft, items, identity, distinct=distinct), [] if distinct else spelled(draft, identity, names)


def risky(draft):
    """Returns a whole statement that may raise an error in ANSI mode.

    The risky expression is in the outermost select list, because anywhere else the plan would decide whether it raises.
    """
    source = sources.source(draft, 1)
    items = SelectList(draft, source, top=True)
    items.some_columns(source.names(), 2)
    items.computed(Expressions(draft, source.names()).fill(RISKY), Type.OPAQUE)
    return finish(draft, items, ())


def random_value_and_alias(draft):
    """Returns a query that compares a random value with its own alias. They are equal unless it is computed twice."""
    source = sources.source(draft, 1)
    items = SelectList(draft, source, top=False)
    items.some_columns(source.names(), 2)
    kept = SelectList(draft, items.relation("", ()), top=False)
    items.aliased(draft.choice(["uuid()", "rand()"]), Type.OPAQUE, alias="drawn")
    items.aliased("drawn", Type.OPAQUE, alias="again")
    kept.some_columns(kept.source.names(), 2)
    kept.aliased("drawn = again", Type.BOOL)
    return kept.relation(f"SELECT {kept} FROM ({finish(draft, items, ()).sql})", ())


def with_types(draft, types):
    """Returns a SELECT whose columns have these types, as a branch of a set operation."""
    source = sources.source(draft, draft.weighted({0: 1, 1: 1}))
    items, names = SelectList(draft, source, top=False), source.names()
    for type in types:
        columns = of_types(keys.shared(names), [type]) or of_types(names, [type])
        if type is Type.OPAQUE:
            items.aliased("NULL", type)
        elif columns and draft.flip(0.85):
            items.column(draft.choice(columns))
        else:
            items.aliased(Expressions(draft, names).of(type), type)
    return finish(draft, items, ())


def _windows(draft, top):
    draft.spend(1)
    source = sources.source(draft, draft.weighted({0: 6, 1: 3, 2: 1}))
    items, names, identity = SelectList(draft, source, top), source.names(), source.identity
    tiebreak, scalars = spelled(draft, identity, names), of_types(names, SCALARS)
    if not tiebreak and scalars and draft.flip(0.6):
        # Rows that tie in every selected column can swap places without changing the result, as long as only one window
        # function tells them apart.
        shown = draft.sample(scalars, min(len(scalars), 3))
        for name in shown:
            items.column(name)
        return finish(draft, items, (), windows.add_to(items, shown, shown, alone=True)), []

    _some_items(draft, items, names)
    if draft.flip(0.1):
        items.generator(names)
        identity, tiebreak = (), []
    definitions = windows.add_to(items, names, tiebreak)
    if tiebreak and draft.flip(0.1):
        _lateral_alias(draft, items)
    return finish(draft, items, identity, definitions), tiebreak


def _groups(draft, top):
    holistic = draft.flip(0.75) and draft.spend(1)
    source = sources.source(draft, draft.weighted({0: 6, 1: 3, 2: 1} if holistic else {1: 3, 2: 1}))
    items, names = SelectList(draft, source, top), source.names()
    grouping = keys.grouping(draft, names, draft.weighted({0: 1, 1: 6, 2: 3}))
    if holistic:
        draft.note_key(source, [name.column for _, name in grouping])
    style = draft.weighted({"expressions": 12, "ordinals": 3, "aliases": 2, "all": 2, "rollup": 1})

    # `grouped` has the names that an expression over the groups may read, and `terms` has each key as GROUP BY names
    # it.
    grouped, terms = [], []
    for sql, name in grouping:
        role = Role.KEY if sql == name.sql and name.column.role is Role.KEY else Role.PAYLOAD
        column = Column(name.column.name, name.type, role)
        grouped.append(Name(sql if sql == name.sql else f"({sql})", column, name.head))
        if style == "expressions" and top and draft.flip(0.1):
            pass  # A key need not be selected.
        elif sql == name.sql and style != "aliases":
            items.column(grouped[-1])
        else:
            items.passed[column] = (items.aliased if style == "aliases" else items.computed)(sql, name.type, role)
        if style == "aliases":
            sql = identifier(items.columns[-1].name)
        terms.append(str(len(items.columns)) if style == "ordinals" else sql)
    identity = () if style == "rollup" else tuple(name.column for name in grouped)
    tiebreak = grouped[: len(identity)]

    grouped += _aggregates(draft, items, holistic, stars=style != "ordinals")
    after = Expressions(draft, grouped, plain=True)
    if draft.flip(0.2):
        items.computed(*after.any(1))
    if not draft.plain and draft.flip(0.2):
        items.computed(after.fill("struct({ANY}, {ANY}) | to_json(struct({ANY}, {ANY}))"), Type.OPAQUE)

    rest = ""
    if terms:
        rollup = keys.grouping_sets(draft, terms)
        rest = " GROUP BY " + {"all": "ALL", "rollup": rollup}.get(style, ", ".join(terms))
    if draft.flip(0.22):
        rest += f" HAVING {Expressions(draft, grouped[len(grouping) :] + items.aliases, plain=True).condition()}"
    elif terms and style in ("expressions", "ordinals") and draft.flip(0.25) and draft.spend(1):
        rest += windows.add_to(items, grouped, tiebreak)
    elif style == "expressions" and draft.flip(0.1):
        _lateral_alias(draft, items)

    query = finish(draft, items, identity, rest)
    if all(name.column.role is Role.KEY for _, name in grouping):
        query = replace(query, rows=min(query.rows, 12), hot=())
    return query, []


def _aggregates(draft, items, holistic, stars):
    """Adds aggregates to the select list, and returns them as names.

    `stars` allows `count(DISTINCT *)`, which Spark rejects if GROUP BY uses positions.
    """
    expressions = Expressions(draft, items.source.names())
    kinds = [True] * (holistic and draft.weighted({1: 3, 2: 1})) + [False] * draft.randint(0 if holistic else 1, 2)
    draft.shuffle(kinds)
    calls = [expressions.aggregate(kind) for kind in kinds]
    if all(column.type in COMPARABLE for column in items.source.columns) and draft.flip(0.1) and stars:
        calls.append(("count(DISTINCT *)", Type.INT))
    for call in calls:
        items.computed(*call)
    return [Name(sql, Column(None, type)) for sql, type in calls]
