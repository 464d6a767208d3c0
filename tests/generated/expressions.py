"""Generates typed literals, scalar expressions and aggregates from templates, in which `{INT}` is any integer."""

import re

from .scope import COMPARABLE, SCALARS, Column, Name, Type, identifier, of_types, unshadowed

# Within each string, the alternative forms are separated by a bar between spaces, or by a line break.
LITERALS = {
    Type.INT: "0 | 1 | 2 | 3 | 7 | -1",
    Type.DECIMAL: "1.5 | 0.10 | -2.25 | 4.00",
    Type.EXACT: "1.5e0 | CAST(2 AS DOUBLE)",
    Type.DOUBLE: "0.1e0 | 4e0 | 0e0",
    Type.TEXT: "'Oslo' | 'Москва' | '' | 'home' | 'a b'",
    Type.DIGITS: "'1' | '04' | '0'",
    Type.DATE: "DATE '2024-02-29' | DATE '2000-01-01'",
    Type.TIME: "TIMESTAMP '2024-03-01 00:00:00' | TIMESTAMP '1999-12-31 23:59:59.5'",
    Type.BOOL: "true | false",
    Type.ARRAY: "array(1, 2) | array(3)",
    Type.STRUCT: "named_struct('a', 7, 'b', 'z')",
    Type.MAP: "map('a', 1)",
}
ODD_LITERALS = {
    Type.INT: "2L | 3S | 1Y | 007 | +4 | CAST(NULL AS INT)",
    Type.DECIMAL: "1.5BD | .5 | 5. | 2BD | 1.250 | 15E-1BD",
    Type.EXACT: "2.5D | 25E-2 | 1.5F | 2D",
    Type.DOUBLE: "-0.0D | 1E-3 | .1e1",
    Type.TEXT: r"""
        "Oslo" | 'it\'s "a\\b"' | "x""y" | 'x''y' | 'Os' 'lo' | r'a\b' | R"c\td" | 'c\td' | '\u041c' | '\101'
        '100\%' | '-- text' | '/* text */' | 'a;b' | '`' | CAST(X'4F736C6F' AS STRING)""",
    Type.DATE: "date'2024-3-1' | DATE \"1969-12-31\"",
    Type.TIME: "timestamp'2024-02-29' | TIMESTAMP '2024-03-01T02:00:00+02:00'",
}

# Templates of common expressions. An operand gets no parentheses unless its template has them, because every way to
# group the operands is well typed.
PLAIN = {
    Type.INT: """
        {INT} + {INT} | {INT} - {INT} | {INT} * 2 | {INT} % 3 | - {INT} | abs({INT}) | coalesce({INT}, {INT})
        CASE WHEN {BOOL} THEN {INT} ELSE {INT} END | CASE {INT} WHEN 1 THEN {INT} WHEN 3 THEN 0 END | nullif({INT}, 1)
        length({TEXT}) | year({DATE}) | month({DATE}) | CAST({DIGITS} AS INT) | CAST({INT} AS BIGINT)
        CAST({DECIMAL} AS INT) | datediff({DATE}, {DATE}) | greatest({INT}, {INT})""",
    Type.DECIMAL: """
        {DECIMAL} + {DECIMAL} | {DECIMAL} * 2 | {DECIMAL} - ({INT}) | round({DECIMAL}, 1) | coalesce({DECIMAL}, 0)
        CAST({INT} AS DECIMAL(12, 2)) | ({DECIMAL}) / 4""",
    Type.EXACT: """
        {EXACT} + {EXACT} | {EXACT} * 2 | {EXACT} - ({INT}) | abs({EXACT}) | CAST({INT} AS DOUBLE) | ({INT}) / 4
        coalesce({EXACT}, 0)""",
    Type.DOUBLE: "({INT}) / 3 | - ({EXACT}) | {DOUBLE} * 2 | CAST({DECIMAL} AS DOUBLE) | coalesce({DOUBLE}, {DOUBLE})",
    Type.TEXT: """
        upper({TEXT}) | lower({TEXT}) | trim({TEXT}) | concat({TEXT}, '-', {TEXT}) | {TEXT} || {TEXT}
        substr({TEXT}, 1, 2) | replace({TEXT}, 'o', '0') | coalesce({TEXT}, {TEXT}) | CAST({INT} AS STRING)
        CAST({DATE} AS STRING) | CASE WHEN {BOOL} THEN {TEXT} ELSE {TEXT} END""",
    Type.DIGITS: "CAST({INT} AS STRING) | coalesce({DIGITS}, '0')",
    Type.DATE: "date_add({DATE}, 3) | CAST({TIME} AS DATE) | coalesce({DATE}, {DATE}) | last_day({DATE})",
    Type.TIME: "CAST({DATE} AS TIMESTAMP) | date_trunc('DAY', {TIME}) | coalesce({TIME}, {TIME})",
    Type.BOOL: """
        {INT} < {INT} | {INT} = {INT} | {INT} >= {DECIMAL} | {INT} <=> {INT} | {TEXT} <> {TEXT} | {TEXT} < {TEXT}
        {INT} BETWEEN 1 AND 20 | {INT} IN (1, 3, 4) | {TEXT} NOT IN ('Oslo', '') | {TEXT} LIKE '%o%' | {DOUBLE} > 1
        {DOUBLE} = 0 | {EXACT} <= 1.5 | {DATE} > {DATE} | {TIME} >= {DATE} | {DIGITS} = {INT} | ({SCALAR}) IS NULL
        ({SCALAR}) IS NOT NULL | {BOOL} AND {BOOL} | {BOOL} OR {BOOL} | NOT {BOOL}""",
    Type.OPAQUE: "sqrt(abs({INT})) | {DECIMAL} + {EXACT} | round({DOUBLE}, 2)",
}
FANCY = {
    Type.INT: """
        {INT} DIV 2 | ({INT} & 3) | pmod({INT}, 4) | pmod(hash({SCALAR}), 5) | if({BOOL}, {INT}, {INT})
        size({ARRAY}) | get({ARRAY}, 0) | try_element_at({MAP}, 'a') | {STRUCT}.a | {MAP}['b'] | nvl({INT}, 0)
        try_cast({TEXT} AS INT) | extract(DAY FROM {DATE}) | position('o' IN {TEXT}) | hour({TIME})
        aggregate({ARRAY}, 0L, (total, each) -> total + coalesce(each, 0))""",
    Type.DOUBLE: "nanvl({DOUBLE}, 1D) | try_divide({INT}, {INT})",
    Type.TEXT: r"""
        {STRUCT}.b | concat_ws('/', {TEXT}, {TEXT}) | lpad({TEXT}, 4, '*') | regexp_replace({TEXT}, '\\w', '_')
        substring({TEXT} FROM 2 FOR 3) | trim(BOTH 'o' FROM {TEXT}) | date_format({TIME}, 'yyyy-MM')
        CAST({DECIMAL} AS STRING) | to_json({STRUCT}) | to_json(struct({SCALAR}, {SCALAR}))""",
    Type.DATE: "({DATE} + INTERVAL 1 DAY) | add_months({DATE}, 1) | trunc({DATE}, 'MM')",
    Type.TIME: "({TIME} + INTERVAL '1 02:03' DAY TO MINUTE) | ({TIME} - INTERVAL 2 HOURS 30 MINUTES)",
    Type.BOOL: """
        isnan({DOUBLE}) | array_contains({ARRAY}, 2) | {TEXT} RLIKE '^[A-Z]' | {TEXT} ILIKE 'o%' | {INT} == {INT}
        {INT} != {INT} | {INT} IS DISTINCT FROM {INT} | ({BOOL}) IS NOT TRUE | {INT} NOT IN (2, NULL) | ! ({BOOL})
        {TEXT} LIKE '%!%_' ESCAPE '!' | {TEXT} LIKE ANY ('O%', '%a')""",
    Type.ARRAY: "array({INT}, {INT}) | sort_array({ARRAY}) | sequence(0, coalesce(pmod({INT}, 2), 0))",
    Type.STRUCT: "named_struct('a', {INT}, 'b', {TEXT})",
    Type.MAP: "map('a', {INT}, 'b', {INT})",
    Type.OPAQUE: """
        struct({ANY}, {ANY}) | struct({ANY} AS `the field`, {ANY}) | to_json(struct({ANY}, {ANY})) | hash({ANY}, {ANY})
        array(struct({ANY})) | xxhash64({ANY}) | map_keys({MAP}) | split({TEXT}, ',') | typeof({ANY}) | X'00FF'""",
}
# Expressions that raise an error for some rows in ANSI mode.
RISKY = "({INT}) / ({INT}) | ({INT}) % ({INT}) | CAST({INT} AS INT) * 2147483647 | CAST({TEXT} AS INT)"

# Conditions that are true of most rows, so that results are seldom empty and stay skewed.
LENIENT = """
    coalesce({INT}, 0) % 7 <> 5 | NOT ({INT} <=> 5) | coalesce({TEXT}, '') <> 'oslo' | coalesce({INT}, 0) < 5000
    coalesce({INT}, 1) NOT IN (5, 7, 11) | {BOOL} OR coalesce({INT}, 0) <> 2"""

# HOLISTIC has the aggregates that the `aggregate` remedy cures. SIMPLE and RARE have those that it must carry along.
HOLISTIC = {
    Type.EXACT: "median({INT}) | median({EXACT}) | percentile({INT}, 0.25) | percentile({EXACT}, 0.5)",
    Type.ARRAY: "sort_array(collect_set({INT})) | array_sort(collect_set({INT}))",
    Type.INT: "size(collect_set({SCALAR})) | size(collect_set({EXACT}))",
    Type.OPAQUE: """
        percentile({INT}, 0.9) | percentile({INT}, array(0.1, 0.5)) | median({DECIMAL}) | percentile({INT}, 0.5, 2)
        sort_array(collect_set({SCALAR})) | sort_array(collect_set({TEXT}))""",
}
SIMPLE = {
    Type.INT: "count(*) | count(1) | count({ANY}) | sum({INT}) | min({INT}) | max({INT}) | count(DISTINCT {ANY})",
    Type.EXACT: "sum({EXACT}) | max({EXACT})",
    Type.DECIMAL: "sum({DECIMAL}) | avg({DECIMAL}) | min({DECIMAL})",
    Type.TEXT: "min({TEXT}) | max({TEXT})",
    Type.DATE: "max({DATE})",
    Type.OPAQUE: "avg({INT}) | avg({EXACT})",
}
RARE = {
    Type.INT: """
        count_if({BOOL}) | sum({INT}) FILTER (WHERE {BOOL}) | sum(DISTINCT {INT}) | regr_count({INT}, {INT})
        count(DISTINCT {ANY}, {ANY}) | bit_or({INT})""",
    Type.EXACT: "median({INT}) FILTER (WHERE {BOOL}) | percentile_cont(0.5) WITHIN GROUP (ORDER BY {INT})",
    Type.BOOL: "bool_or({BOOL}) | every({BOOL})",
    Type.ARRAY: "sort_array(collect_list({INT}))",
    Type.OPAQUE: "var_pop({INT}) | sort_array(collect_set({STRUCT}))",
}

# Templates of higher-order functions, each with the type of its result and the type of its lambda's body.
LAMBDAS = [
    ("transform({array}, {parameter} -> {body})", Type.ARRAY, Type.INT),
    ("filter({array}, {parameter} -> {body})", Type.ARRAY, Type.BOOL),
    ("exists({array}, {parameter} -> {body})", Type.BOOL, Type.BOOL),
    ("forall({array}, {parameter} -> {body})", Type.BOOL, Type.BOOL),
]
GROUPS = {"SCALAR": SCALARS, "ANY": COMPARABLE}


def forms(text):
    return re.split(r" \| |\s*\n\s*", text.strip())


class Expressions:
    """Generates expressions that read the columns in `names`."""

    def __init__(self, draft, names, plain=False):
        self.draft, self.names, self.plain = draft, names, plain or draft.plain

    def of(self, type, depth=1):
        draft, names = self.draft, of_types(self.names, [type])
        if type is not Type.OPAQUE and (depth <= 0 or names and draft.flip(0.3)):
            return draft.choice(names).sql if names and draft.flip(0.85) else self.literal(type)
        if not self.plain and type in (Type.ARRAY, Type.BOOL) and draft.flip(0.6 if type is Type.ARRAY else 0.15):
            return self._lambda(type)
        fancy = not self.plain and type in FANCY and (type not in PLAIN or draft.flip(0.5))
        if not fancy and type not in PLAIN:
            return self.of(type, 0)
        sql = self.fill((FANCY if fancy else PLAIN)[type], depth - 1)
        return f"({sql})" if draft.flip(0.1) else sql

    def any(self, depth=2):
        """Returns an expression and its type, which is usually the type of one of the columns."""
        types = [Type.INT, Type.BOOL, Type.OPAQUE] + ([] if self.plain else [Type.OPAQUE, Type.ARRAY])
        type = self.draft.choice(types) if self.draft.flip(0.5) else self.some_type(COMPARABLE)
        return self.of(type, depth), type

    def some_type(self, types):
        return self.draft.choice([name.type for name in of_types(self.names, types)] or [Type.INT])

    def literal(self, type):
        odd = type in ODD_LITERALS and self.draft.flip(0.1 if self.plain else 0.5)
        return self.draft.choice(forms((ODD_LITERALS if odd else LITERALS)[type]))

    def fill(self, templates, depth=0):
        """Returns one of the templates, filled in. It prefers templates whose operands' types some column has."""
        present = [name.type.name for name in self.names] + list(GROUPS)
        fitting = [form for form in forms(templates) if all(slot in present for slot in re.findall(r"{(\w+)}", form))]
        form = self.draft.choice(fitting if fitting and self.draft.flip(0.9) else forms(templates))

        def operand(slot):
            type = self.some_type(GROUPS[slot[1]]) if slot[1] in GROUPS else Type[slot[1]]
            # The first operand is seldom a literal, because Spark would otherwise fold much of a query to constants.
            if slot.start() == form.find("{") and (names := of_types(self.names, [type])) and self.draft.flip(0.7):
                return self.draft.choice(names).sql
            return self.of(type, depth if self.draft.flip(0.5) else 0)

        return re.sub(r"{(\w+)}", operand, form)

    def condition(self):
        """Returns a predicate that can be joined to others by AND without parentheses."""
        sql = self.of(Type.BOOL) if self.draft.flip(0.08) else self.fill(LENIENT, 1)
        return f"({sql})" if " OR " in sql else sql

    def aggregate(self, holistic):
        table = HOLISTIC if holistic else RARE if not self.plain and self.draft.flip(0.3) else SIMPLE
        present = [type for type in table if holistic or type is Type.OPAQUE or of_types(self.names, [type])]
        type = self.draft.choice([Type.INT, *present])
        return self.fill(table[type], self.draft.flip(0.4)), type

    def _lambda(self, type):
        """Returns a call of a higher-order function, whose lambda's parameter often shadows a table or a column."""
        draft = self.draft
        form, _, body = draft.choice([template for template in LAMBDAS if template[1] is type])
        head = draft.choice([name.head for name in self.names if name.head] + ["e", "piece"])
        parameter = identifier(head)
        array, element = self.of(Type.ARRAY, 0), parameter
        if form.startswith(("transform", "exists")) and draft.flip(0.4):
            # The parameter becomes a struct, so that `r -> r.v` looks like a column of a table.
            field = draft.choice([n.column.name for n in self.names if n.head == head and n.column.name] or ["v"])
            array = f"array(struct({self.of(Type.INT, 0)} AS {identifier(field)}))"
            element = f"{parameter}.{identifier(field)}"
        inner = Expressions(draft, [*unshadowed(self.names, [head]), Name(element, Column(None, Type.INT))], True)
        operator = "+" if body is Type.INT else draft.choice(["<=", "<>"])
        return form.format(array=array, parameter=parameter, body=f"{element} {operator} {inner.of(Type.INT)}")
