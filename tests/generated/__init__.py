"""Generates nested Spark SQL and DataFrame calls from seeds, and compares what unskew makes of them with real Spark.

A seed gives the same case on every machine and for every Spark. A case's result must be deterministic, so that
any difference is a fault. After a change to the generator, check that with `--only spark`.

    case              a seed's query, settings and options
    kinds             the cures that two seeds in three are built around
    tables            the tables, and the key values that they share
    scope             types, columns and relations: what the generator knows of the SQL that it has written
    expressions       literals, scalar expressions and aggregates
    keys              join, group and partition keys
    sources           FROM: tables, joins and lateral views
    inputs            dedups, explodes and other inputs that an analysis must see through
    select_lists      select lists
    windows           partitions and orders
    window_frames     ROWS and RANGE
    window_functions  the calls that suit a window
    clauses           WHERE with its subqueries, hints, ORDER BY, LIMIT and DISTRIBUTE BY
    selects           whole SELECTs
    queries           CTEs and set operations
    window_queries    a statement for each kind of window
    join_queries      a statement for each kind of join
    other_queries     tied sorts, distinct counts and grouping sets
    spelling          comments, spacing and case
    options           remedies, hot keys and the size guard
    calls             calls of the drop-ins, each beside its plain PySpark
    chains            calls that take the result of another
    jobs              a seed's job for the plug-in: its queries, settings and cores
    distributions     a job's tables, with a hot key, warm keys or even ones
    join_chains       joins in a row, with aggregates, windows and unions as sides
    caches            a cached or checkpointed query, and its reader
    comparing         results, and how two differ
    harness           Spark, `fix` and `run` on a case
    drop_ins          the Python package on a case
    plugin            the plug-in on a job
    deadline          cancelling a job that would never end
    report            differences and counts, as text
"""
