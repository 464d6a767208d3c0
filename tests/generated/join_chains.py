"""Generates chains of joins on one key, over the tables of `distributions`. Every side has columns `k` and `v`."""

JOINS = {"JOIN": 3, "LEFT JOIN": 4, "RIGHT JOIN": 2, "FULL JOIN": 2}
FILTERING_JOINS = {"LEFT SEMI JOIN": 1, "LEFT ANTI JOIN": 1}
CONDITIONS = ["{0}.v <> {1}.v", "{0}.v <= {1}.v + 9", "{1}.v % 4 > 0", "{0}.v % 3 > 0"]
UNTIED_WINDOWS = [
    "row_number() OVER (PARTITION BY k ORDER BY id)",
    "sum(v) OVER (PARTITION BY k ORDER BY id)",
    "lead(v, 2) OVER (PARTITION BY k ORDER BY v, id)",
]
WINDOWS = [*UNTIED_WINDOWS, "dense_rank() OVER (PARTITION BY k ORDER BY v DESC)", "id - min(v) OVER (PARTITION BY k)"]
AGGREGATES = ["count(*)", "sum(v)", "min(v)", "count(DISTINCT v)", "size(collect_list(v))", "bigint(median(v))"]


def large_side(draft):
    """Returns a query over `facts` that keeps the table's skew."""
    sides = {
        "SELECT k, v FROM facts": 4,
        f"SELECT k, {draft.choice(WINDOWS)} AS v FROM facts": 3,
        "SELECT k, max(v) AS v FROM facts GROUP BY k, id": 1,
        "SELECT k, v FROM lookup UNION ALL SELECT k, id FROM facts": 1,
        "SELECT k, v FROM facts WHERE v < 9 UNION ALL SELECT k, -v FROM facts WHERE v > 11": 1,
    }
    return draft.weighted(sides)


def small_side(draft):
    """Returns a query with at most two rows for each key, so that a chain's result stays small."""
    place = "row_number() OVER (PARTITION BY k ORDER BY v, id)"
    sides = {
        "SELECT k, v FROM lookup": 4,
        f"SELECT k, v FROM lookup WHERE id % 3 <> {draft.randrange(3)}": 2,
        # Only running this side shows that it is empty, so AQE plans the join again.
        "SELECT k, v FROM lookup WHERE id * id = 2": 0.4,
        f"SELECT k, {draft.choice(AGGREGATES)} AS v FROM lookup GROUP BY k": 2,
        f"SELECT k, {draft.choice(AGGREGATES)} AS v FROM facts GROUP BY k": 3,
        "SELECT DISTINCT k, v % 2 AS v FROM facts": 1,
        f"SELECT k, {draft.choice(WINDOWS)} AS v FROM lookup": 1.5,
        f"SELECT k, v FROM (SELECT *, {place} AS place FROM facts) WHERE place < {draft.randint(2, 3)}": 1,
        "SELECT k, v FROM lookup UNION ALL SELECT k, id FROM lookup WHERE v > 12": 1.5,
    }
    return draft.weighted(sides)


def joined(draft, joins, large):
    """Returns a FROM clause with `large` as one of its sides, and the names of the sides whose columns it keeps."""
    large_at = draft.randint(0, joins)
    sides = [large if at == large_at else small_side(draft) for at in range(joins + 1)]
    clause, names = f"({sides[0]}) s0", ["s0"]
    for at in range(1, joins + 1):
        name, partner = f"s{at}", draft.choice([names[0], *names])
        join = draft.weighted(JOINS if at == large_at else JOINS | FILTERING_JOINS)
        clause += f"\n  {join} ({sides[at]}) {name} ON {partner}.k = {name}.k"
        # On the key alone, an anti join would leave next to nothing.
        if "ANTI" in join or draft.flip(0.25):
            clause += " AND " + draft.choice(CONDITIONS).format(partner, name)
        if join in JOINS:
            names.append(name)
    return clause, names


def statement(draft, joins, large=None):
    """Returns a query of the joins, often followed by an operator that relies on their partitioning by the key."""
    clause, names = joined(draft, joins, large or large_side(draft))
    key, value = f"{draft.choice([names[0], *names])}.k", f"{draft.choice(names)}.v"
    columns = ", ".join(f"{name}.k, {name}.v" for name in names)
    partners = f"SELECT 1 FROM lookup WHERE lookup.k = {key} AND lookup.v < 15"
    statements = {
        f"SELECT {columns}\nFROM {clause}": 4,
        f"SELECT {key}, count(*), sum({value})\nFROM {clause}\nGROUP BY {key}": 4,
        f"SELECT {key}, count(DISTINCT {value})\nFROM {clause}\nGROUP BY {key}": 1,
        f"SELECT DISTINCT {key}, {value}\nFROM {clause}": 0.5,
        f"SELECT {columns}, count(*) OVER (PARTITION BY {key} ORDER BY {value})\nFROM {clause}": 1.5,
        f"SELECT {columns}\nFROM {clause}\nWHERE {value} > 11 OR EXISTS ({partners})": 1,
    }
    return draft.weighted(statements)


def pairs(draft, joins):
    """Returns a chain of joins as a query with the columns `k` and `v`, so that it can be a side of another join."""
    clause, names = joined(draft, joins, large_side(draft))
    return f"SELECT {draft.choice(names)}.k, {draft.choice(names)}.v\nFROM {clause}"
