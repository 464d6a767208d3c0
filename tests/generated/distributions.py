"""Generates the two tables of a plug-in's job as CTEs, with one of several distributions of the larger one's keys.

Both tables have a unique `id`, a key `k` and a number `v`. `facts` holds the skew, and `lookup` has one row for each
key. Each distribution is a function that returns the SQL of a key.
"""

# The number of distinct keys. With over 128 keys in a task, Spark sorts the input of `collect_list`, and the order of a
# list's elements becomes nondeterministic.
KEYS = 90
PARTITIONS = 8


def hot(draft):
    """One key has most of the rows. It may be NULL, or have no partner in `lookup`."""
    key = draft.weighted({draft.randrange(KEYS): 8, "NULL": 1, KEYS + 5: 1})
    return f"CASE WHEN dice < {draft.randint(55, 85)} THEN {key} WHEN dice > 96 THEN NULL ELSE other END"


def warm(draft):
    """A few keys share most of the rows about equally."""
    keys = draft.sample(range(KEYS), draft.randint(2, 6))
    return f"IF(dice < {draft.randint(60, 95)}, {_one_of(keys)}, other)"


def crowded(draft):
    """Several warm keys fall into one partition, so that the partition is skewed though no single key is."""
    partition = draft.randrange(PARTITIONS)
    candidates = f"filter(sequence(0L, {KEYS - 1}L), n -> pmod(hash(n), {PARTITIONS}) = {partition})"
    return f"IF(dice < {draft.randint(60, 90)}, element_at({candidates}, int(id % {draft.randint(3, 6)}) + 1), other)"


def even(draft):
    """All keys have equally many rows, and there may be fewer keys than partitions."""
    return f"id % {draft.choice([3, 7, 20, KEYS])}"


def tables(draft, distribution):
    # The keys of `crowded` fall into one partition only if they are hashed as numbers, so they never become text.
    key = "concat('key ', {})" if distribution is not crowded and draft.flip(0.3) else "bigint({})"
    salt, rows, map_tasks = draft.randrange(1000), draft.randint(400, 700), draft.weighted({1: 1, 2: 2, 3: 4, 4: 2})
    draws = f"pmod(hash(id, {salt}), 100) AS dice, pmod(hash({salt}, id), {KEYS}) AS other"
    return (
        f"WITH facts AS (SELECT id, {key.format(distribution(draft))} AS k, id * 7 % 23 AS v\n"
        f"    FROM (SELECT id, {draws} FROM range(0, {rows}, 1, {map_tasks}))),\n"
        f"  lookup AS (SELECT id, {key.format(f'nullif(id, {draft.randrange(KEYS)})')} AS k, id * 5 % 23 AS v\n"
        f"    FROM range({draft.randrange(4)}, {KEYS + 3}, 1, {draft.choice([1, 1, 2])}))\n"
    )


def _one_of(keys):
    return f"element_at(array({', '.join(map(str, keys))}), int(id % {len(keys)}) + 1)"
