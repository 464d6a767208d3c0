"""Generates window specifications, and adds window functions to select lists."""

from dataclasses import dataclass, replace

from . import keys
from .expressions import Expressions
from .scope import COMPARABLE, SCALARS, Type, of_types
from .window_functions import function

DIRECTIONS = ["", "", "", " DESC", " DESC", " ASC", " NULLS LAST", " DESC NULLS FIRST"]


@dataclass(frozen=True)
class Window:
    partition: list  # The partition keys, as `keys.grouping` returns them.
    order: list  # The sort keys, each as its SQL and its direction.
    total: bool  # Whether the order leaves no ties.
    measure: Type | None = None  # The type of the window's only sort key, if a RANGE frame may use that key.

    def sql(self, frame=""):
        partition = self.partition and "PARTITION BY " + ", ".join(sql for sql, _ in self.partition)
        order = self.order and "ORDER BY " + ", ".join(map("".join, self.order))
        return " ".join(filter(None, [partition, order, frame]))

    def may_rename(self, name):
        """Whether `renamed` would find every use of the name."""
        return all(sql == name or name not in sql for sql, _ in self.partition + self.order)

    def renamed(self, names):
        partition, order = (
            [(names.get(sql, sql), rest) for sql, rest in terms] for terms in (self.partition, self.order)
        )
        return replace(self, partition=partition, order=order)

    def varied(self, draft):
        """Returns this window most of the time, and otherwise one with the same partition keys and another order."""
        if not self.order or draft.flip(0.75):
            return self
        order = [(sql, draft.choice(DIRECTIONS)) for sql, _ in self.order]
        return replace(self, order=order) if draft.flip(0.7) else Window(self.partition, order[:1], False)


def window(draft, source, names, tiebreak, total=False, partition=None):
    """Returns a random window. `tiebreak` holds the names that make an order total, if there are any."""
    partition = partition or keys.grouping(draft, names, draft.weighted({0: 2, 1: 7, 2: 1}))
    draft.note_key(source, [name.column for _, name in partition])
    if not total and draft.flip(0.15):
        return Window(partition, [], False)
    # Key columns are seldom used to sort, because most rows tie on them, which leaves no ranges to cut.
    sortable = of_types(names, COMPARABLE if draft.flip(0.1) else [*SCALARS, Type.DOUBLE])
    varied = [name for name in sortable if name not in keys.shared(names)]
    choices = varied if varied and draft.flip(0.8) else sortable
    order = [name.sql for name in draft.sample(choices, min(len(choices), draft.choice([1, 1, 2])))]
    if draft.flip(0.12):
        order[:1] = [Expressions(draft, names, plain=True).fill("{INT} % 3 | coalesce({INT}, 0) | length({TEXT})")]
    total = bool(tiebreak) and (total or draft.flip(0.65))
    order += [name.sql for name in tiebreak if total and name.sql not in order]
    measure = next((name.type for name in varied if [name.sql] == order), None)
    return Window(partition, [(sql, draft.choice(DIRECTIONS)) for sql in order], total, measure)


def add_to(items, names, tiebreak, alone=False):
    """Adds functions over one or more windows to a select list, and returns the WINDOW clause that they need.

    `alone` asks for a single function over a total order.
    """
    draft, definitions = items.draft, []
    for at in range(1 if alone else 1 + draft.spend(draft.weighted({0: 6, 1: 3, 2: 1}))):
        chosen = window(draft, items.source, names, tiebreak, total=alone)
        # The name is in backticks so that its case is not respelled, as Spark matches a window's name by its case.
        label = f"`w{at}`" if draft.flip(0.25) else None
        if label:
            definitions.append(f"{label} AS ({chosen.sql()})")
        for _ in range(1 if alone else draft.weighted({1: 5, 2: 3, 3: 1})):
            call, frame, type = function(draft, names, chosen)
            sql = f"{call} OVER {label}" if label and not frame else f"{call} OVER ({chosen.sql(frame)})"
            if type is Type.INT and draft.flip(0.15):
                operand = Expressions(draft, names).of(Type.INT, 0)
                sql = draft.choice([f"{operand} - {sql}", f"coalesce({sql}, {operand})", f"{sql} % 2"])
            items.computed(sql, type)
    return f" WINDOW {', '.join(definitions)}" if definitions else ""
