"""Generates the keys of joins, groups and window partitions."""

from .expressions import Expressions, forms
from .scope import SCALARS, Role, Stuck, Type, of_types

# Families of types. Spark can compare any two types of one family, by casting.
FAMILIES = [(Type.INT, Type.DECIMAL, Type.DIGITS, Type.DOUBLE), (Type.DATE, Type.TIME), (Type.TEXT,)]

# Expressions around a key that keep its type and merge few values, so that a join on them yields few extra rows.
WRAPPERS = {
    Type.INT: "{} + 1 | abs({}) | coalesce({}, -1) | CAST({} AS BIGINT) | {} * 2 | nullif({}, 4)",
    Type.DECIMAL: "{} * 2 | round({}, 0) | CAST({} AS DECIMAL(10, 1))",
    Type.DOUBLE: "{} * 2 | - {} | coalesce({}, 0)",
    Type.TEXT: "upper({}) | trim({}) | coalesce({}, '') | {} || '!' | substr({}, 1, 3)",
    Type.DIGITS: "trim({}) | coalesce({}, '0')",
    Type.DATE: "date_add({}, 1) | coalesce({}, DATE '2000-01-01')",
    Type.TIME: "date_trunc('DAY', {})",
}


def shared(names):
    return [name for name in names if name.column.role is Role.KEY]


def related(a, b):
    return any(a.type in family and b.type in family for family in FAMILIES)


def pairs(draft, left, right, mixed=True):
    """Returns one or two pairs of names that a join may compare."""
    every = [(a, b) for a in shared(left) for b in shared(right) if related(a, b)]
    alike = [(a, b) for a, b in every if a.type is b.type]
    choices = every if mixed and (not alike or draft.flip(0.25)) else alike
    if not choices:
        raise Stuck
    first = draft.choice(choices)
    others = [(a, b) for a, b in alike if a.column is not first[0].column and b.column is not first[1].column]
    return [first, draft.choice(others)] if others and draft.flip(0.2) else [first]


def equality(draft, a, b):
    sides = [a.sql, b.sql]
    if a.type is b.type and draft.flip(0.2):
        sides = list(map(draft.choice(forms(WRAPPERS[a.type])).format, sides))
    if draft.flip(0.25):
        sides.reverse()
    return draft.weighted({" = ": 16, " <=> ": 4, " == ": 1, " IS NOT DISTINCT FROM ": 1}).join(sides)


def in_every_branch(draft, equality, names):
    """Returns an OR that has the equality in every branch, from which Spark extracts it as a join key."""
    tests = [Expressions(draft, names).fill("{INT} % 2 = 0 | {INT} > 2 | {INT} = 1 | {TEXT} < 'b'") for _ in range(3)]
    branches = [" AND ".join(draft.sample([equality, test], 2)) for test in tests[: draft.choice([2, 2, 3])]]
    return f"({' OR '.join(map(draft.choice(['{}', '({})']).format, branches))})"


def grouping_sets(draft, terms):
    every = ", ".join(terms)
    sets = [f"({every})", f"({terms[0]})", *draft.choice([[], ["()"], [f"({terms[-1]})"]])]
    return draft.choice(
        [f"ROLLUP({every})", f"{every} WITH ROLLUP", f"CUBE({every})", f"GROUPING SETS ({', '.join(sets)})"]
    )


def grouping(draft, names, count):
    """Returns up to `count` keys, each as its SQL and the name that it reads. The first is nearly always skewed."""
    keys = []
    for _ in range(count):
        free = [name for name in names if all(name.column is not used.column for _, used in keys)]
        choices = shared(free) if draft.flip(0.7 if keys else 0.95) else []
        if choices := choices or of_types(free, SCALARS):
            name = draft.choice(choices)
            wrapped = name.type in WRAPPERS and draft.flip(0.2)
            keys.append((draft.choice(forms(WRAPPERS[name.type])).format(name.sql) if wrapped else name.sql, name))
    return keys
