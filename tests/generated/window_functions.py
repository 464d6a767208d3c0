"""Generates window functions whose values do not depend on how Spark orders tied rows.

Each form of function returns its call, its frame and its type.
"""

from . import window_frames as frames
from .expressions import Expressions
from .scope import COMPARABLE, SCALARS, Stuck, Type, of_types

# Conditions that are true of so few rows that the gaps between them are longer than the ranges a hot key is cut into.
SELDOM = "{INT} % 17 = 3 | {INT} = 5 | {INT} IN (2, 31) | {INT} > 36 | {INT} < 2"
NEAR_ENDS = ["CURRENT ROW", "1 PRECEDING"]


def function(draft, names, window, form=None):
    """Returns a function of the given form, or of any form that suits the window."""
    suitable = {aggregate: 8}
    suitable |= {rank: 5, share: 1, to_the_end: 1} if window.order else {}
    suitable |= {number: 6, shift: 4, defaulted: 2, ignoring_nulls: 3, pick: 1, moving_rows: 2} if window.total else {}
    suitable |= {looking_back: 1} if window.total else {}
    suitable |= {moving_range: 6} if window.measure in frames.NUMERIC else {}
    suitable |= {moving_interval: 12} if window.measure in frames.TEMPORAL else {}
    if form and form not in suitable:
        raise Stuck
    return (form or draft.weighted(suitable))(draft, Expressions(draft, names, plain=True), window)


def reading(draft, results, window):
    """Returns a window function that reads the results of earlier window functions."""
    names = of_types(results, SCALARS)
    if not names:
        raise Stuck
    form = draft.choice([aggregate, aggregate, shift, ignoring_nulls, moving_rows]) if window.total else aggregate
    call, frame, type = function(draft, names, window, form)
    if not any(name.sql in call.partition("(")[2] for name in names):
        return f"count(nullif({draft.choice(names).sql}, NULL))", frame, Type.INT
    return call, frame, type


def of_layer(draft, names, earlier, window, sessions):
    """Returns a function for one layer of stacked windows. `earlier` has the results of any layer below."""
    if not earlier:
        return function(draft, names, window, looking_back if sessions else None)
    return running_total(draft, earlier, names) if sessions else reading(draft, earlier, window)


def number(draft, expressions, window):
    return "row_number()", "", Type.INT


def rank(draft, expressions, window):
    return draft.choice(["rank()", "dense_rank()"]), "", Type.INT


def share(draft, expressions, window):
    if window.total and draft.flip(0.6):
        return f"ntile({draft.choice([1, 2, 3, 7, 16, 1000])})", "", Type.INT
    return draft.choice(["percent_rank()", "cume_dist()"]), "", Type.OPAQUE


def looking_back(draft, expressions, window):
    """Returns a function that reads a fixed number of earlier rows."""
    type, rows = expressions.some_type(SCALARS), draft.choice([1, 1, 1, 2, 3, 30])
    if draft.flip(0.25):
        return _aggregate_over(draft, expressions, f"ROWS BETWEEN {rows} PRECEDING AND {draft.choice(NEAR_ENDS)}")
    default = f", {_default(draft, expressions, type)}" if draft.flip(0.3) else ""
    return f"lag({expressions.of(type, draft.flip(0.2))}, {rows}{default})", "", type


def running_total(draft, results, names):
    """Returns a running aggregate of earlier functions' results, and perhaps of other columns too."""
    if not (results := of_types(results, SCALARS)):
        raise Stuck
    result, expressions = (
        draft.choice(results),
        Expressions(draft, [*results * 3, *of_types(names, SCALARS)], plain=True),
    )
    is_new = f"{result.sql} IS NULL OR {result.sql} > {expressions.of(result.type, 0)}"
    calls = [f"count({result.sql})", f"sum(IF({is_new}, 1, 0))", expressions.fill("sum({INT}) | count({SCALAR})")]
    call, type = draft.choice([*((call, Type.INT) for call in calls), (f"max({result.sql})", result.type)])
    return call, draft.choice(["", "", *frames.RUNNING_ROWS]), type


def _offset(draft):
    return draft.choice(["1", "1", "2", "3", "0", "-1", "30"])


def shift(draft, expressions, window):
    type = expressions.some_type([*COMPARABLE, Type.MAP])
    offset = f", {_offset(draft)}" if draft.flip(0.5) else ""
    return f"{draft.choice(['lag', 'lead'])}({expressions.of(type, draft.flip(0.2))}{offset})", "", type


def _default(draft, expressions, type):
    return expressions.of(type, 0) if draft.flip(0.3) else expressions.literal(type)


def defaulted(draft, expressions, window):
    type = expressions.some_type(SCALARS)
    arguments = [expressions.of(type, draft.flip(0.2)), _offset(draft), _default(draft, expressions, type)]
    return f"{draft.choice(['lag', 'lead'])}({', '.join(arguments)})", "", type


def ignoring_nulls(draft, expressions, window):
    type = expressions.some_type(COMPARABLE)
    value = expressions.of(type, 0)
    if draft.flip(0.7):
        value = f"CASE WHEN {expressions.fill(SELDOM)} THEN {value} END"
    if draft.flip(0.35):
        more = [_offset(draft), _default(draft, expressions, type)][: draft.randint(0, 2 if type in SCALARS else 1)]
        return f"{draft.choice(['lag', 'lead'])}({', '.join([value, *more])}) IGNORE NULLS", "", type
    name = draft.choice(["first", "last", "last", "first_value", "last_value"])
    calls = [f"{name}({value}, true)", f"{name}({value}) IGNORE NULLS", f"{_nth(draft, value)} IGNORE NULLS"]
    return draft.choice(calls), _frame_to_pick_from(draft), type


def pick(draft, expressions, window):
    type = expressions.some_type(COMPARABLE)
    value = expressions.of(type, 0)
    call = draft.choice([f"first({value})", f"last_value({value}) RESPECT NULLS", _nth(draft, value)])
    return call, _frame_to_pick_from(draft), type


def _nth(draft, value):
    return f"nth_value({value}, {draft.choice([1, 2, 3, 20])})"


def _frame_to_pick_from(draft):
    others = [frames.WHOLE, frames.bounded_rows(draft), frames.to_the_end(draft, total=True)]
    return draft.choice(["", "", *frames.RUNNING_ROWS, *others])


def aggregate(draft, expressions, window):
    frame = draft.choice(frames.OF_PEERS + frames.RUNNING_ROWS * 2 * window.total) if window.order else ""
    return _aggregate_over(draft, expressions, frame)


def moving_rows(draft, expressions, window):
    frame = frames.bounded_rows(draft)
    if draft.flip(0.15):
        return expressions.fill("collect_list({INT})"), frame, Type.ARRAY
    return _aggregate_over(draft, expressions, frame)


def moving_range(draft, expressions, window):
    return _aggregate_over(draft, expressions, frames.bounded_range(draft, window.measure))


def moving_interval(draft, expressions, window):
    return moving_range(draft, expressions, window)


def to_the_end(draft, expressions, window):
    return _aggregate_over(draft, expressions, frames.to_the_end(draft, window.total))


def _aggregate_over(draft, expressions, frame):
    name = draft.choice(["sum", "sum", "count", "min", "max", "avg"])
    if name == "count":
        return expressions.fill("count(*) | count({ANY})"), frame, Type.INT
    type = expressions.some_type(SCALARS if name in ("min", "max") else [Type.INT, Type.EXACT, Type.DECIMAL])
    call = f"{name}({expressions.of(type, draft.flip(0.25))})"
    return call, frame, Type.OPAQUE if name == "avg" else type
