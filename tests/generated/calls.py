"""Generates calls of the drop-ins, each with the plain PySpark call that it must equal.

Both calls are source text, so that a failing case can be pasted into a shell.
"""

from dataclasses import dataclass, replace

from . import clauses, inputs, keys, options, other_queries, sources, tables, window_functions, windows
from .expressions import Expressions
from .scope import Column, Name, Relation, Stuck, identifier, spelled


@dataclass(frozen=True)
class DropInCall:
    inputs: dict  # The SQL of each DataFrame, by its variable.
    plain: str
    drop_in: str
    result: Relation | None = None  # The call's result, if another call may take it as input.
    ordered: tuple = ()  # The positions of the result's sort keys.

    def __str__(self):
        frames = [f"{name} = spark.sql({sql!r})" for name, sql in self.inputs.items()]
        return "\n".join([*frames, f"expected = {self.plain}", f"actual = {self.drop_in}"])


def call(draft):
    return draft.weighted({join: 5, aggregate: 2, window: 3, _rebalance: 1, sort: 0.5})(draft)


def sql_call(draft, sql, chosen):
    return DropInCall({}, f"spark.sql({sql!r})", f"unskew.sql(spark, {sql!r}{_keywords(draft, chosen)})")


def _input(draft, large=True):
    if draft.flip(0.6):
        query = draft.query(large)
        return query.called(query.sql, None)
    table = draft.visible[draft.choice(tables.LARGE if large else tables.SMALL).name]
    return table.called(f"SELECT * FROM {table.sql}", None)


def _keywords(draft, chosen):
    return "".join(f", {name}={value!r}" for name, value in chosen.keywords(as_text=draft.flip(0.5)).items())


def _options(draft, remedies, relation, names):
    draft.keys.clear()
    draft.note_key(relation, [name.column for name in names])
    # Sampling is slow, so most calls give their hot keys.
    return options.choose(draft, remedies, draft.keys[0] if names else None, hot_keys=0.7)


def keywords_for(draft, remedies, relation, names):
    return _keywords(draft, _options(draft, remedies, relation, names))


def _alone_or_listed(draft, arguments):
    return arguments[0] if len(arguments) == 1 and draft.flip(0.6) else f"[{', '.join(arguments)}]"


def _by(draft, grouping):
    """Returns the source text of some keys, each as a column name or as a PySpark Column."""
    by = [
        f"F.expr({sql!r})" if sql != name.sql else draft.choice(["{!r}", "{!r}", "F.col({!r})"]).format(sql)
        for sql, name in grouping
    ]
    return _alone_or_listed(draft, by)


def join(draft, left=None, in_or=False, cached=False):
    """Returns a call of `unskew.join`.

    With `cached`, the left frame is cached, and the join is salted and keeps the right frame's unmatched rows.
    """
    large_first = left is not None or draft.flip(0.75)
    left, right = left or _input(draft, large_first), _input(draft, not large_first or draft.flip(0.15))
    left, right = left.called(left.sql, "l"), right.called(right.sql, "r")
    how = draft.choice(["full", "right"]) if cached else draft.weighted(sources.JOIN_WEIGHTS)
    result, frames, then = sources.combined(left, right, how), ("left.alias('l')", "right.alias('r')"), ""
    common = sources.common_keys(left, right)

    if common and not in_or and draft.flip(0.45):
        using = draft.sample(common, min(len(common), draft.choice([1, 1, 2])))
        key = spelled(draft, [a for a, _ in using], left.names())
        on, frames = _alone_or_listed(draft, [repr(a.name) for a, _ in using]), ("left", "right")
    else:
        pairs = keys.pairs(draft, *([name for name in side.names() if name.qualified] for side in (left, right)))
        key = [a for a, _ in pairs]
        terms = [_equality(draft, a, b) for a, b in pairs]
        names = sources.combined(left, right, "inner").names()
        if in_or:
            terms[0] = f"F.expr({keys.in_every_branch(draft, keys.equality(draft, *pairs[0]), names)!r})"
        if draft.flip(0.3):
            terms.append(f"F.expr({Expressions(draft, names).condition()!r})")
        on = " & ".join(terms) if draft.flip(0.7) else f"[{', '.join(terms)}]"
        if draft.flip(0.3):
            then = f".selectExpr('l.*', {Expressions(draft, result.names()).any()[0]!r})"

    how = draft.choice(
        [how, {"inner": "inner", "full": "outer", "semi": "leftsemi", "anti": "left_anti"}.get(how, how)]
    )
    chosen = _options(draft, ["salt"] if cached else options.JOIN_REMEDIES, result, key)
    keywords = _keywords(draft, chosen)
    if chosen.hot_keys and draft.flip(0.6):
        keywords += f", hot_side={draft.choice(['left', 'right', 'both'])!r}"
    if cached:
        frames = (frames[0].replace("left", "left.cache()"), frames[1])
    return DropInCall(
        {"left": left.sql, "right": right.sql},
        f"{frames[0]}.join({frames[1]}, {on}, {how!r}){then}",
        f"unskew.join({frames[0]}, {frames[1]}, {on}, {how!r}{keywords}){then}",
    )


def _equality(draft, a, b):
    if draft.flip(0.4):
        return f"F.expr({keys.equality(draft, a, b)!r})"
    return draft.weighted({"(F.col({!r}) == F.col({!r}))": 3, "F.col({!r}).eqNullSafe(F.col({!r}))": 1}).format(
        a.sql, b.sql
    )


def aggregate(draft, df=None, grouping=None):
    df = df or _input(draft)
    grouping = grouping or keys.grouping(draft, df.names(), draft.weighted({0: 1, 1: 6, 2: 3}))
    expressions = Expressions(draft, df.names())
    calls = [expressions.aggregate(holistic=at == 0 or draft.flip(0.3))[0] for at in range(draft.randint(1, 3))]
    named = dict(zip(draft.column_names(len(calls), df.heads()), calls, strict=True))
    by, plain = _by(draft, grouping), ", ".join(f"F.expr({sql!r}).alias({name!r})" for name, sql in named.items())
    keywords = keywords_for(draft, ["aggregate"], df, [name for _, name in grouping])
    return DropInCall(
        {"df": df.sql}, f"df.groupBy({by}).agg({plain})", f"unskew.aggregate(df, {by}{keywords}, **{named!r})"
    )


def window(draft, df=None, form=None, partition=None, stacked=False):
    """Returns a call of `unskew.window` whose first function has the given `form`.

    If `stacked`, each later function reads the result of an earlier one.
    """
    may_replace, df = df is None, df or _input(draft)
    names = df.names()
    shared = windows.window(draft, df, names, spelled(draft, df.identity, names), partition=partition)
    count = draft.randint(1 + stacked, 3)
    # A call with one result may give it the name of an input column, which the result then replaces.
    labels = draft.column_names(count, [] if may_replace and count == 1 else df.heads())
    plain, named, results = "df", {}, []
    for label in labels:
        sessions = form is window_functions.looking_back and len(results) == 1
        this_window = shared.varied(draft) if results and not sessions else shared
        if results and (stacked or draft.flip(0.15)):
            sql, frame, type = window_functions.of_layer(draft, names, results, this_window, sessions)
        else:
            sql, frame, type = window_functions.function(draft, names, this_window, None if results else form)
        plain += f".withColumn({label!r}, F.expr({f'{sql} OVER ({this_window.sql(frame)})'!r}))"
        over = frame if this_window is shared else replace(this_window, partition=[]).sql(frame)
        named[label] = f"{sql} OVER ({over})" if over else sql
        results.append(Name(identifier(label), Column(label, type)))

    by = _by(draft, shared.partition) if shared.partition else None
    order = _alone_or_listed(draft, [_sort_key(draft, names, *term) for term in shared.order]) if shared.order else None
    keywords = keywords_for(draft, ["window"], df, [name for _, name in shared.partition])
    result = replace(df, columns=df.columns + tuple(name.column for name in results))
    return DropInCall({"df": df.sql}, plain, f"unskew.window(df, {by}, {order}{keywords}, **{named!r})", result)


def sort(draft, df=None):
    df = df or inputs.any_query(draft)
    chosen = other_queries.sort_keys(draft, df)
    terms = [(name.sql, draft.choice(windows.DIRECTIONS)) for name in chosen]
    plain = ", ".join(_sort_key(draft, [], *term) for term in terms)
    by = _alone_or_listed(draft, [_sort_key(draft, df.names(), *term) for term in terms])
    remedy = ", remedy='break_ties'" * draft.flip(0.6)
    ordered = clauses.positions(df, [name.column for name in chosen])
    return DropInCall({"df": df.sql}, f"df.orderBy({plain})", f"unskew.sort(df, {by}{remedy})", ordered=ordered)


def _sort_key(draft, names, sql, direction):
    if any(name.sql == sql for name in names) and draft.flip(0.7):
        return repr(sql + direction)
    methods = {" DESC": ".desc()", " NULLS LAST": ".asc_nulls_last()", " DESC NULLS FIRST": ".desc_nulls_first()"}
    return f"F.expr({sql!r}){methods.get(direction, '.asc()')}"


def _rebalance(draft):
    df = _input(draft)
    grouping = keys.grouping(draft, df.names(), draft.choice([1, 1, 2]))
    if not grouping:
        raise Stuck
    by = _by(draft, grouping)
    keywords = keywords_for(draft, ["rebalance"], df, [name for _, name in grouping])
    plain = f"df.repartition({'*' * by.startswith('[')}{by})"
    return DropInCall({"df": df.sql}, plain, f"unskew.rebalance(df, {by}{keywords})")
