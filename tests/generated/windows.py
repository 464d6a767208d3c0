"""Window functions whose values do not depend on how Spark orders tied rows."""

from dataclasses import dataclass

from . import keys
from .expressions import Expressions
from .scope import COMPARABLE, SCALARS, Type, of_types

DIRECTIONS = ["", "", "", " DESC", " DESC", " ASC", " NULLS LAST", " DESC NULLS FIRST"]
RUNNING_ROWS = ["ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW", "ROWS UNBOUNDED PRECEDING"]
# Tied rows are all inside these frames, or all outside.
PEER_FRAMES = [
    *[""] * 4,
    "RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
]
OTHER_ROWS = ["ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING", "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"]


@dataclass(frozen=True)
class Window:
    partition: list  # As `keys.grouping` gives them.
    order: list  # Pairs of SQL and a direction.
    total: bool

    def sql(self, frame=""):
        partition = self.partition and "PARTITION BY " + ", ".join(sql for sql, _ in self.partition)
        order = self.order and "ORDER BY " + ", ".join(map("".join, self.order))
        return " ".join(filter(None, [partition, order, frame]))


def window(draft, source, names, tiebreak, total=False):
    """`tiebreak` is the names that make an order total, if there are any."""
    partition = keys.grouping(draft, names, draft.weighted({0: 2, 1: 7, 2: 1}))
    draft.note_key(source, [name.column for _, name in partition])
    if not total and draft.chance(0.15):
        return Window(partition, [], False)
    # Most rows tie on a key, and then there is no range to cut.
    sortable = of_types(names, COMPARABLE if draft.chance(0.1) else [*SCALARS, Type.DOUBLE])
    varied = [name for name in sortable if name not in keys.shared(names)]
    choices = varied if varied and draft.chance(0.8) else sortable
    order = [name.sql for name in draft.sample(choices, min(len(choices), draft.choice([1, 1, 2])))]
    if draft.chance(0.12):
        order[:1] = [Expressions(draft, names, plain=True).fill("{INT} % 3 | coalesce({INT}, 0) | length({TEXT})")]
    total = bool(tiebreak) and (total or draft.chance(0.65))
    order += [name.sql for name in tiebreak if total and name.sql not in order]
    return Window(partition, [(sql, draft.choice(DIRECTIONS)) for sql in order], total)


def function(draft, names, window):
    """A call that suits the window, its frame, and its type."""
    expressions = Expressions(draft, names, plain=True)
    kinds = {_aggregate: 8} | ({_rank: 5} if window.order else {})
    kinds |= {_number: 6, _shift: 6, _uncovered: 1.5} if window.total else {}
    return draft.weighted(kinds)(draft, expressions, window)


def _number(draft, expressions, window):
    return "row_number()", "", Type.INT


def _rank(draft, expressions, window):
    if draft.chance(0.06):
        return draft.choice(["percent_rank()", "cume_dist()"]), "", Type.OPAQUE
    return draft.choice(["rank()", "dense_rank()"]), "", Type.INT


def _shift(draft, expressions, window):
    type = expressions.some_type([*COMPARABLE, Type.MAP])
    arguments = [expressions.of(type, draft.chance(0.2))]
    if draft.chance(0.5):
        arguments.append(draft.choice(["1", "2", "3", "0", "-1", "30"]))
        if type in SCALARS and draft.chance(0.5):
            arguments.append(expressions.of(type, 0) if draft.chance(0.2) else expressions.literal(type))
    return f"{draft.choice(['lag', 'lead'])}({', '.join(arguments)})", "", type


def _aggregate(draft, expressions, window):
    frame = draft.choice(PEER_FRAMES + RUNNING_ROWS * 2 * window.total) if window.order else ""
    name = draft.choice(["sum", "sum", "count", "min", "max", "avg"])
    if name == "count":
        return expressions.fill("count(*) | count({ANY})"), frame, Type.INT
    type = expressions.some_type(SCALARS if name in ("min", "max") else [Type.INT, Type.EXACT, Type.DECIMAL])
    call = f"{name}({expressions.of(type, draft.chance(0.25))})"
    return call, frame, Type.OPAQUE if name == "avg" else type


def _uncovered(draft, expressions, window):
    """What the `window` remedy does not cover."""
    if draft.chance(0.4):
        return expressions.fill("sum({INT}) | max({INT})"), draft.choice(OTHER_ROWS), Type.INT
    calls = "ntile(3) | first_value({INT}) | last({INT}, true) | lag({INT}) IGNORE NULLS | nth_value({INT}, 2)"
    return expressions.fill(calls), "", Type.INT


def add_to(items, names, tiebreak, alone=False):
    """Adds functions over one or more windows to a select list, and returns the WINDOW clause that they need.

    `alone` asks for a single function over a total order.
    """
    draft, definitions = items.draft, []
    for at in range(1 if alone else 1 + draft.spend(draft.weighted({0: 6, 1: 3, 2: 1}))):
        chosen = window(draft, items.source, names, tiebreak, total=alone)
        # In backticks, as Spark matches a window's name by its case.
        label = f"`w{at}`" if draft.chance(0.25) else None
        if label:
            definitions.append(f"{label} AS ({chosen.sql()})")
        for _ in range(1 if alone else draft.weighted({1: 5, 2: 3, 3: 1})):
            call, frame, type = function(draft, names, chosen)
            sql = f"{call} OVER {label}" if label and not frame else f"{call} OVER ({chosen.sql(frame)})"
            if type is Type.INT and draft.chance(0.15):
                operand = Expressions(draft, names).of(Type.INT, 0)
                sql = draft.choice([f"{operand} - {sql}", f"coalesce({sql}, {operand})", f"{sql} % 2"])
            items.computed(sql, type)
    return f" WINDOW {', '.join(definitions)}" if definitions else ""
