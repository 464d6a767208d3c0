"""The cures that a case can be built around, and the messages that show that one was applied."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from . import calls, chains, inputs, join_queries, other_queries, window_queries
from . import window_functions as functions
from .options import JOIN_REMEDIES

WINDOW, AGGREGATE, JOIN = "with window:", "with aggregate:", "with (broadcast|isolate|salt):"
SUBQUERY, ANY = r"rewrote the [^\n]*its subquery", "rewrote the"


@dataclass(frozen=True)
class CureKind:
    name: str
    statement: Callable
    remedies: list  # If empty, unskew chooses the remedies, and may then cure operators of two kinds.
    evidence: str  # A pattern that unskew's messages match if it applied the cure.
    call: Callable | None = None  # Makes the drop-in call. If None, the call is `unskew.sql`.

    def is_shown_by(self, messages):
        return re.search(self.evidence, messages, re.DOTALL) is not None


def _of_function(name, form):
    statement = partial(window_queries.with_function, form=form)
    return CureKind(
        name, statement, ["window"], WINDOW, lambda draft: calls.window(draft, inputs.any_query(draft), form)
    )


def _of_subquery(name, forms, under_or=False):
    return CureKind(name, partial(join_queries.with_subquery, forms=forms, under_or=under_or), ["salt"], SUBQUERY)


def _of_input(name, make_input):
    def call(draft):
        return draft.choice([calls.join, calls.window])(draft, make_input(draft))

    return CureKind(name, partial(join_queries.join_or_window_over, make_input=make_input), [], ANY, call)


def _of_follower(name, statement, evidence, step):
    return CureKind(name, statement, [], evidence, partial(chains.chain, steps=[chains.join, step]))


def _stacked_call(draft, form=None):
    return calls.window(draft, inputs.any_query(draft), form, stacked=True)


def _cached_call(draft):
    return calls.join(draft, inputs.seemingly_random(draft), cached=True)


def _or_call(draft):
    return calls.join(draft, in_or=True)


KINDS = [
    _of_function("IGNORE NULLS", functions.ignoring_nulls),
    _of_function("lag with a default", functions.defaulted),
    _of_function("bounded ROWS", functions.moving_rows),
    _of_function("RANGE of numbers", functions.moving_range),
    _of_function("RANGE of intervals", functions.moving_interval),
    _of_function("UNBOUNDED FOLLOWING", functions.to_the_end),
    _of_function("tiles and shares", functions.share),
    CureKind("stacked windows", window_queries.stacked, ["window"], WINDOW, _stacked_call),
    CureKind(
        "sessions",
        partial(window_queries.stacked, sessions=True),
        ["window"],
        "the shuffles of the earlier window",
        partial(_stacked_call, form=functions.looking_back),
    ),
    CureKind("top rows", window_queries.top_rows, ["window"], "keep the top"),
    _of_subquery("IN", ["IN"]),
    _of_subquery("EXISTS", ["EXISTS", "NOT EXISTS"]),
    _of_subquery("subquery under OR", ["IN", "EXISTS", "EXISTS", "NOT EXISTS"], under_or=True),
    CureKind("equality in OR", join_queries.equality_in_or, JOIN_REMEDIES, JOIN, _or_call),
    CureKind("through a later table", join_queries.through_later_table, JOIN_REMEDIES, JOIN),
    _of_follower("join, then window", join_queries.then_window, WINDOW, chains.window),
    _of_follower("join, then aggregate", join_queries.then_aggregate, AGGREGATE, chains.aggregate),
    CureKind("chain", join_queries.chained, JOIN_REMEDIES, f"{ANY}.*{ANY}", chains.any_chain),
    _of_input("seemingly random input", inputs.seemingly_random),
    CureKind(
        "cached input",
        partial(join_queries.join_or_window_over, make_input=inputs.seemingly_random),
        [],
        ANY,
        _cached_call,
    ),
    _of_input("exploded input", inputs.exploded),
    CureKind("tied sort", other_queries.tied_sort, ["break_ties"], "with break_ties", calls.sort),
    # Spark spreads most aggregates of the next two kinds by itself, so unskew often rewrites only a join below them.
    CureKind("count(DISTINCT)", other_queries.distinct_counts, [], ANY),
    CureKind("grouping sets", other_queries.grouping_sets, [], ANY),
]


def of_seed(seed):
    """Returns a seed's kind. One seed in three has none and mixes everything, and the others take the kinds in turn."""
    thirds, rest = divmod(seed, 3)
    return KINDS[(2 * thirds + rest - 1) % len(KINDS)] if rest else None
