"""Builds select lists, and tracks the columns that they produce."""

import re
from dataclasses import replace

from . import keys
from .scope import COMPARABLE, Column, Name, Relation, Role, Type, identifier, listed, of_types, spelled
from .sources import generator


class SelectList:
    """A select list that is being built over the relation `source`. `top` says that no other query reads it."""

    def __init__(self, draft, source, top):
        self.draft, self.source, self.top = draft, source, top
        self.sql, self.columns = [], []
        self.passed = {}  # Maps each selected column of the source to its output column.
        self.aliases = []  # The aliases that a later item of the list may read.

    def __str__(self):
        return ", ".join(self.sql)

    def heads(self):
        return [column.name.lower() for column in self.columns if column.name]

    def relation(self, sql, identity):
        """Returns the finished query. `identity` holds the source's columns that tell its rows apart."""
        known = all(column in self.passed for column in identity)
        identity = tuple(self.passed[column] for column in identity) if known else ()
        return Relation(sql, tuple(self.columns), self.source.rows, self.source.hot, identity)

    def column(self, name):
        """Selects a column of the source, usually without an alias."""
        clashes = name.column.name.lower() in self.heads()
        if self.draft.flip((0.7 if self.top else 0.95) if clashes else 0.15):
            self.passed[name.column] = self.aliased(name.sql, name.type, name.column.role)
        else:
            self.unchanged(name)

    def unchanged(self, name):
        self._add(name.sql, [name.column])

    def some_columns(self, names, most):
        """Selects some of the columns in `names`.

        If an outer query reads the list, they include keys to join on, and often the columns that tell rows apart.
        """
        draft = self.draft
        chosen = draft.sample(names, min(len(names), draft.randint(1, most)))
        if not self.top:
            chosen += draft.sample(keys.shared(names), min(len(keys.shared(names)), 2))
            chosen += spelled(draft, self.source.identity, names) if draft.flip(0.7) else []
        for name in chosen:
            if name.column not in self.passed:
                self.column(name)

    def computed(self, sql, type, role=Role.PAYLOAD):
        # Spark names a cast or a field after its column, which could make that name ambiguous in an outer query.
        nameless = self.top or re.fullmatch(r"(?!CAST|try_cast)\w+\(.*\)", sql)
        if not (nameless and self.draft.flip(0.35 if self.top else 0.08)):
            return self.aliased(sql, type, role)
        self.sql.append(sql)
        self.columns.append(Column(None, type, role))
        return self.columns[-1]

    def aliased(self, sql, type, role=Role.PAYLOAD, alias=None):
        if not alias:
            (alias,) = self.draft.column_names(1, self.source.heads() + self.heads())
            self.aliases.append(Name(identifier(alias), Column(alias, type), alias.lower()))
        self.sql.append(f"{sql} {'AS ' if self.draft.flip(0.9) else ''}{identifier(alias)}")
        self.columns.append(Column(alias, type, role))
        return self.columns[-1]

    def shadowing(self, sql, type):
        """Adds an item whose alias is the name of a source column, while other items still read that column."""
        free = [c.name for c in self.source.columns if c.name and c.name.lower() not in self.heads()]
        self.aliased(sql, type, alias=self.draft.choice(free) if free else None)

    def star(self):
        draft, source = self.draft, self.source
        structs = [name for name in of_types(source.names(), [Type.STRUCT]) if name.column in source.columns]
        droppable = [name for name in source.names() if name.column in source.columns]
        if structs and draft.flip(0.2):
            self._add(f"{draft.choice(structs).sql}.*", [Column("a", Type.INT), Column("b", Type.TEXT)])
        elif len(source.columns) > 1 and droppable and draft.flip(0.04):
            dropped = draft.choice(droppable)
            self._add(f"* EXCEPT ({dropped.sql})", [c for c in source.columns if c is not dropped.column])
        else:
            self._add(*star(draft, source))

    def star_in_function(self):
        sql, columns = star(self.draft, self.source)
        types = [column.type for column in columns]
        forms = ["struct({})"]
        forms += ["to_json(struct({}))"] * (Type.OPAQUE not in types)
        forms += ["hash({})", "xxhash64({})"] * all(type in COMPARABLE for type in types)
        self.computed(self.draft.choice(forms).format(sql), Type.OPAQUE)

    def generator(self, names):
        call, types = generator(self.draft, names, outer=self.draft.flip(0.3))
        if self.top and self.draft.flip(0.2):
            self._add(call, [Column(None, type) for type in types])
            return
        aliases = self.draft.column_names(len(types), self.source.heads() + self.heads())
        sql = f"{call} AS ({listed(aliases)})" if aliases[1:] else f"{call} AS {listed(aliases)}"
        self._add(sql, list(map(Column, aliases, types)))

    def _add(self, sql, columns):
        self.sql.append(sql)
        for column in columns:
            self.passed[column] = replace(column, table=None)
            self.columns.append(self.passed[column])


def star(draft, source):
    """Returns `*` or `t.*`, and the columns that it stands for."""
    if not source.tables() or draft.flip(0.5):
        return "*", source.columns
    table = draft.choice(source.tables())
    return f"{identifier(table)}.*", [column for column in source.hidden + source.columns if column.table == table]
