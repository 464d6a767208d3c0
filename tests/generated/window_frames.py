"""Generates the ROWS and RANGE frames of window functions."""

from .scope import Type

RUNNING_ROWS = ["ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW", "ROWS UNBOUNDED PRECEDING"]
WHOLE = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING"
# Frames in which rows that tie are either all inside or all outside.
OF_PEERS = [*[""] * 4, "RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW", WHOLE]

NUMERIC = [Type.INT, Type.DECIMAL, Type.EXACT, Type.DOUBLE]
TEMPORAL = [Type.DATE, Type.TIME]
# The distances of frames' bounds, in ascending order. The longest span many of the ranges that a hot key is cut into.
COUNTS = ["1", "2", "3", "7", "30"]
DAYS = ["INTERVAL 1 DAY", "INTERVAL '3' DAY", "INTERVAL 7 DAYS"]
MONTHS = ["INTERVAL 1 MONTH", "INTERVAL '2' MONTH", "INTERVAL 1 YEAR"]
SPANS = ["INTERVAL 1 SECOND", "INTERVAL 90 MINUTES", "INTERVAL 23 HOURS", "INTERVAL 1 DAY", "INTERVAL 1 MONTH"]


def _ends(distances):
    """Returns the bounds that a frame may have at these distances, from the earliest to the latest."""
    before, after = [f"{far} PRECEDING" for far in reversed(distances)], [f"{far} FOLLOWING" for far in distances]
    return [*before, *["CURRENT ROW"] * 3, *after]


def _bounded(draft, unit, distances):
    if draft.flip(0.2):
        return f"{unit} {draft.choice(distances)} PRECEDING"
    ends = _ends(distances)
    first, last = (ends[at] for at in sorted(draft.choices(range(len(ends)), k=2)))
    # Spark rejects a frame whose two bounds are intervals of different kinds.
    if first.startswith("INTERVAL") and last.startswith("INTERVAL"):
        far = draft.choice(distances)
        first, last = f"{far} PRECEDING", f"{far} FOLLOWING"
    return f"{unit} BETWEEN {'UNBOUNDED PRECEDING' if draft.flip(0.1) else first} AND {last}"


def bounded_rows(draft):
    return _bounded(draft, "ROWS", COUNTS)


def bounded_range(draft, type):
    """Returns a RANGE frame for a window ordered by one value of this type. On a date, a number counts days."""
    # Spark 3.5 rejects an interval of days on a date.
    distances = draft.choice([COUNTS, COUNTS, MONTHS, MONTHS, DAYS]) if type is Type.DATE else COUNTS
    return _bounded(draft, "RANGE", SPANS if type is Type.TIME else distances)


def to_the_end(draft, total):
    if not total or draft.flip(0.2):
        return "RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"
    first = draft.choice(_ends(COUNTS) if draft.flip(0.3) else ["CURRENT ROW", "1 FOLLOWING"])
    return f"ROWS BETWEEN {first} AND UNBOUNDED FOLLOWING"
