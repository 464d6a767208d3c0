"""Generates whole queries with their CTEs and set operations, and holds the state of a statement being generated."""

import random
from contextlib import contextmanager
from dataclasses import replace

from . import clauses, selects, tables
from .scope import COMPARABLE, Column, Relation, Role, Stuck, Type, identifier, listed

# Names for new columns. They include names that a rewrite might choose for its own columns.
COLUMN_NAMES = ["n", "m", "total", "val", "c1", "c2", "res", "item", "k", "v", "id", "city", "Mixed", "piece", "joined"]
COLUMN_NAMES += ["left_copy", "r_id", "r_v", "_c0", "col1", "my col", "x.y", "tick`s", "from", "group", "итог", "1st"]
CTE_NAMES = ["base", "prep", "step", "l_rows", "r_rows", "l_salted", "result_rows", "hot", "my cte", "end"]
SET_OPERATIONS = {"UNION ALL": 6, "UNION": 3, "UNION DISTINCT": 0.5, "INTERSECT": 2, "INTERSECT ALL": 2}
SET_OPERATIONS |= {"EXCEPT": 1.5, "EXCEPT ALL": 2, "MINUS": 0.3}


class Draft(random.Random):
    """The seeded random generator that makes every choice, and a record of what the statement has used so far."""

    def __init__(self, seed):
        super().__init__(seed)
        self.ansi = self.flip(0.5)
        self.plain = self.flip(0.5)  # Whether to use only functions that `unskew run` should have.

    def attempt(self, make, budget):
        """Calls `make` until it succeeds, with about `budget` operators that may be skewed."""
        while True:
            self.budget, self.depth = budget, 0
            self.visible = {table.name: table.relation(self.ansi) for table in tables.TABLES}
            self.ctes, self.unread = [], []
            self.conf = {}  # Settings without which the statement would miss its cure.
            self.keys = []  # For each operator, its hot key's index in `tables.KEYS`, and the types of its key.
            try:
                return make(self)
            except Stuck:
                continue

    def flip(self, probability):
        """Flips a biased coin: returns True with the given probability."""
        return self.random() < probability

    def weighted(self, weights):
        return self.choices(list(weights), list(weights.values()))[0]

    def spend(self, wanted):
        """Takes up to `wanted` operators from the budget, and returns how many it got."""
        granted = min(int(wanted), self.budget)
        self.budget -= granted
        return granted

    def note_key(self, relation, columns):
        if columns:
            self.keys.append((relation.hot[0] if relation.hot else 0, [column.type for column in columns]))

    def fresh(self, pool, taken):
        free = [name for name in pool if name.lower() not in taken]
        if not free:
            raise Stuck
        # The pools list their plain names first, and those are chosen more often.
        return self.choice(free[:6] if self.flip(0.6) else free)

    def column_names(self, count, taken=()):
        names = []
        for _ in range(count):
            names.append(self.fresh(COLUMN_NAMES, [*taken, *map(str.lower, names)]))
        return names

    @contextmanager
    def nested(self):
        self.depth += 1
        yield
        self.depth -= 1

    def query(self, large=True):
        """Returns a query for another query to read. The other modules call this to nest queries."""
        with self.nested():
            return _query(self, top=False) if large else _small(self)


def statement(draft):
    budget = draft.budget
    query = selects.risky(draft) if draft.ansi and draft.flip(0.04) else _query(draft, top=True)
    # A statement is dropped if it has too few operators, or would be too long to read when it fails.
    if draft.budget > budget // 2 or len(query.sql) > 1800:
        raise Stuck
    return query


def _query(draft, top):
    if draft.flip(0.25 if top else 0.06 * (draft.depth < 3)):
        return _with(draft, top)
    return _body(draft, top)


def _body(draft, top):
    if draft.depth < 2 and draft.flip(0.13):
        return clauses.ending(draft, _set_operation(draft, top), top)
    if not draft.plain and draft.budget and draft.flip(0.02):
        return selects.random_value_and_alias(draft)
    query, tiebreak = selects.select(draft, top)
    return clauses.ending(draft, query, top, tiebreak)


def _small(draft):
    """Returns a query that starts from a small table."""
    draft.unread.append(draft.choice(tables.SMALL).name)
    return _body(draft, top=False)


def _with(draft, top):
    outer = draft.visible, draft.ctes, draft.unread
    draft.visible, draft.ctes, draft.unread = dict(draft.visible), list(draft.ctes), []
    definitions, readings = [], {}  # `readings` says how often each CTE is to be read.
    for _ in range(draft.weighted({1: 5, 2: 3, 3: 1})):
        query = draft.query(large=not readings or draft.flip(0.6))
        # Spark 3.5 rejects a CTE that shadows another, though not one that shadows a table.
        pool = [table.name for table in tables.TABLES] if draft.flip(0.2) else CTE_NAMES
        name = draft.fresh(outer[1] if outer[1] and draft.flip(0.15) else pool, readings)
        if name in draft.ctes and name in pool and draft.flip(0.9):
            raise Stuck
        names = draft.column_names(len(query.columns)) if len(query.columns) < 8 and draft.flip(0.25) else None
        definitions.append(f"{identifier(name)}{f'({listed(names)})' if names else ''} AS ({query.sql})")
        draft.visible[name] = query.called(identifier(name), None, names)
        readings[name] = draft.weighted({1: 3, 2: 2})
        draft.unread += [name] * readings[name]
        draft.ctes.append(name)
    body = _body(draft, top)
    # A CTE that nothing reads is worth a case only now and then.
    if any(draft.unread.count(name) == count for name, count in readings.items()) and draft.flip(0.9):
        raise Stuck
    draft.visible, draft.ctes, draft.unread = outer
    return replace(body, sql=f"WITH {', '.join(definitions)} {body.sql}")


def _set_operation(draft, top):
    operation = draft.weighted(SET_OPERATIONS)
    with draft.nested():
        if operation.startswith(("UNION", "EXCEPT")) and draft.flip(0.5):
            first, _ = selects.select(draft, top)
        else:
            types = [Type.INT, Type.INT, Type.TEXT, Type.TEXT, Type.DOUBLE, Type.DATE, Type.DECIMAL]
            first = selects.with_types(draft, draft.sample(types, draft.choice([1, 2, 2])))
        types = [column.type for column in first.columns]
        if operation != "UNION ALL" and any(type not in COMPARABLE for type in types):
            operation = "UNION ALL"
        # Spark widens an integer to the first branch's type.
        types = [Type.INT if type is Type.DECIMAL and draft.flip(0.3) else type for type in types]
        branches = [first, selects.with_types(draft, types)]
        operations = ["", operation]
        if draft.flip(0.2):
            branches.append(selects.with_types(draft, types))
            comparable = all(type in COMPARABLE for type in types)
            operations.append(draft.weighted(SET_OPERATIONS) if comparable else "UNION ALL")

    form = draft.choice(["{} {}", "{} {}", "{} ({})"])
    sql = " ".join(map(form.format, operations, [branch.sql for branch in branches])).strip()
    # A column stops counting as a row number, because another branch may bring any values.
    columns = tuple(Column(c.name, c.type, Role.KEY if c.role is Role.KEY else Role.PAYLOAD) for c in first.columns)
    return Relation(sql, columns, sum(branch.rows for branch in branches), sum((b.hot for b in branches), ()))
