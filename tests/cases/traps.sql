-- Small queries on which a rewrite, or `run`, could easily give other rows than Spark. `tests/spark/test_same_rows.py`
-- runs the queries, and holds their tables. Each query has a name, and may have these lines too:
--
--   flags        options for the command. Spark gets each `--conf` too
--   session      a setting for Spark alone, as when the user does not tell `fix`. The rewrite may raise, but not differ
--   fix leaves   words of the reason why `fix` leaves the query as it is. Without this line, `fix` must rewrite it
--   run refuses  words of the reason why `run` refuses the query. Without this line, `run` must give Spark's rows
--   spark 4      Spark 3 rejects the query

-- name: star_after_using
-- USING puts its key first, also in `l.*`, and UNION goes by position.
SELECT l.* FROM l JOIN r USING (k) UNION ALL SELECT * FROM r;

-- name: natural_join_by_case
-- Spark 4.3 joins `k` to `K`. Spark 3.5 finds no common name, and pairs every row with every other.
-- fix leaves: NATURAL with names that differ in case
-- run refuses: NATURAL with names that differ in case
SELECT * FROM l NATURAL JOIN (SELECT k AS K FROM r) u;

-- name: star_in_a_function
-- The star must not take in a helper column.
SELECT count(DISTINCT *) AS n FROM l JOIN r ON l.k = r.k;

-- name: plain_window
SELECT id, rank() OVER (PARTITION BY k ORDER BY id) AS n FROM l;

-- name: generator_beside_a_window
-- Whether the generator runs before or after the window decides the ranks.
-- fix leaves: adds rows before the window
SELECT id, explode(array(1, 2)) AS e, rank() OVER (PARTITION BY k ORDER BY id) AS n FROM l;

-- name: struct_over_a_join
-- A struct's fields are named after the columns that it is built from.
-- run refuses: to_json()
SELECT to_json(struct(l.v, r.v)) AS j FROM l JOIN r ON l.k = r.k;

-- name: struct_over_an_aggregate
-- A struct's field that is not a column is named after its position.
-- flags: --remedy=aggregate
-- run refuses: to_json()
SELECT k, to_json(struct(k, median(v))) AS j FROM l GROUP BY k;

-- name: random_lateral_alias
-- A nondeterministic alias must be computed once.
-- run refuses: uuid()
SELECT count_if(u = again) AS n FROM (SELECT uuid() AS u, u AS again FROM l JOIN r ON l.k = r.k);

-- name: lambda_shadows_a_table
-- `r.v` is a field of the lambda's parameter `r`, and not a column of the table `r`.
-- run refuses: a lambda
SELECT transform(array(named_struct('v', 7)), r -> r.v) AS t FROM l JOIN r ON l.k = r.k;

-- name: doubled_quotes
-- Spark 3 and Spark 4 read the literal "x""y" differently, so it must be kept as written.
SELECT "x""y" AS b FROM l JOIN r ON l.k = r.k;

-- name: literal_without_escapes
-- The parser's settings decide what a backslash means.
-- flags: --conf=spark.sql.parser.escapedStringLiterals=true
SELECT l.id, "c\td" AS y FROM l JOIN r ON l.k = r.k;

-- name: hot_nan
-- Spark pushes `x <=> NaN` into the Parquet scan, where it matches nothing.
SELECT * FROM floats FULL JOIN float_names USING (x);

-- name: set_of_nans
-- Before Spark 4.2, collect_set keeps every NaN, where grouping keeps one.
-- fix leaves: collect_set over double
-- run refuses: collect_set()
SELECT k, size(collect_set(x)) AS n FROM repeats GROUP BY k;

-- name: ansi_off_untold
-- ANSI mode decides how a text key is cast.
-- session: spark.sql.ansi.enabled=false
SELECT * FROM texts FULL JOIN r ON code = k;

-- name: decimal_against_text
-- Without ANSI mode, Spark 3.5 compares these as doubles, which makes them all equal, and Spark 4.3 as decimals.
-- flags: --conf=spark.sql.ansi.enabled=false
SELECT * FROM long_ids FULL JOIN long_texts ON a = b;

-- name: group_by_all
-- GROUP BY ALL works only if every aggregate function, such as regr_count, is known to be an aggregate.
SELECT l.v, regr_count(l.id, r.id) AS n FROM l JOIN r ON l.k = r.k GROUP BY ALL;

-- name: one_column_twice
-- The union's second branch has two columns of the same name.
-- flags: --remedy=isolate
SELECT k, v FROM r UNION SELECT l.k, l.k FROM l JOIN r ON l.k = r.k;

-- name: variant_column
-- Spark cannot hash a variant, so a salt must leave it out.
-- flags: --remedy=salt
-- spark 4
-- run refuses: which is a variant
SELECT docs.id, to_json(doc) AS j FROM docs JOIN r ON docs.k = r.k;

-- name: aggregate_after_an_anti_join
-- Only the left side's columns come out of an anti join.
SELECT l.v, count(*) AS n FROM l LEFT ANTI JOIN r ON l.k = r.k GROUP BY l.v;

-- name: join_in_a_correlated_subquery
-- `r.k` belongs to the outer query.
SELECT id FROM r WHERE EXISTS (SELECT 1 FROM l JOIN r x ON x.k = l.k WHERE l.k = r.k);

-- name: star_except
-- `* EXCEPT` takes qualified names.
-- spark 4
SELECT * EXCEPT (r.k, r.id, r.v) FROM l JOIN r ON l.k = r.k;

-- name: exists_as_a_function
-- The function `exists` takes a lambda, not a subquery. `fix` cannot count keys past it, so a flag names the hot key.
-- flags: --hot-key=1
-- run refuses: exists()
SELECT l.id FROM l JOIN r ON l.k = r.k WHERE exists(array(l.v), n -> n > 2);

-- name: except_all
-- For EXCEPT ALL, `run` must take away one row for each match, and not every copy.
-- fix leaves: no join, aggregate or window that shuffles
SELECT count(*) AS n FROM (SELECT k FROM l EXCEPT ALL SELECT k FROM r);

-- name: intersect_all
-- For INTERSECT ALL, `run` must keep the smaller number of copies.
-- fix leaves: no join, aggregate or window that shuffles
SELECT count(*) AS n FROM (SELECT k FROM l INTERSECT ALL SELECT k FROM r);

-- name: count_distinct_star
-- For `count(DISTINCT *)`, `run` must count distinct rows.
-- fix leaves: a hot key is harmless
SELECT count(DISTINCT *) AS n FROM l;

-- name: negative_zero
-- `run` must take -0.0 and 0.0 to be equal, in a filter and in a sort.
-- fix leaves: no key is hot enough
SELECT id, rank() OVER (ORDER BY x) AS n FROM floats WHERE x = 0;

-- name: one_column_twice_over_a_union
-- Spark 4.3 rejects its own plan if the select list is moved into the branches of the rewrite's union.
-- flags: --remedy=isolate --hot-key=1 --hot-key=[null]
SELECT l.id AS id FROM l FULL JOIN r ON l.k = r.k ORDER BY l.id;

-- name: nulls_inside_a_sorted_struct
-- NULLS LAST applies to the struct as a whole. A NULL field inside the struct still sorts first.
-- fix leaves: no join, aggregate or window that shuffles
-- run refuses: cannot evaluate the order
SELECT id FROM l ORDER BY struct(nullif(v, 3)) NULLS LAST, id LIMIT 5;

-- name: cte_in_and_around_a_correlated_subquery
-- The outer query also reads the CTE, and that reading must not be asked for the subquery's correlated column.
-- flags: --remedy=salt
WITH c AS (SELECT l.id, l.k, l.v FROM l JOIN l AS m ON l.id = m.id)
SELECT a.id FROM c AS a JOIN r ON a.k = r.k WHERE a.v >= (SELECT avg(b.v) FROM c AS b WHERE b.k = a.k);

-- name: join_in_exists_beside_a_join
-- The outer query's join is counted after the EXISTS filter, whose correlated term must stay above the subquery's join.
-- flags: --remedy=salt
SELECT l.id FROM l JOIN r ON l.k = r.k
WHERE EXISTS (SELECT 1 FROM l AS a, r AS b WHERE a.id = l.id AND a.k = b.k AND b.v > 0);

-- name: struct_of_a_lambdas_parameter
-- The struct's field is named after the lambda's parameter, also where the call is copied into a step of the recipe.
-- flags: --remedy=aggregate
-- run refuses: a lambda
SELECT k, median(v) AS m, max(to_json(transform(array(v), x -> struct(x, id)))) AS j FROM l GROUP BY k;

-- name: join_in_parentheses_with_an_alias
-- A join in parentheses has no SELECT of its own to take a hint.
-- fix leaves: inside parentheses with an alias
SELECT j.id FROM (l JOIN (SELECT k AS other FROM r) u ON k = other) j;

-- name: cast_key_behind_a_filter
-- The filter keeps Spark from casting the bad values, so the rewrite's test for hot keys must not raise on them.
-- flags: --remedy=isolate --conf=spark.sql.ansi.enabled=true
SELECT t.id FROM texts t JOIN r ON CAST(coalesce(code, '1') AS INT) = r.k WHERE NOT code <=> '2.0';

-- name: computed_key_behind_a_filter
-- The filter keeps Spark from casting the bad values, but the cast is in a subquery, where the rewrite cannot guard it.
-- flags: --remedy=isolate --conf=spark.sql.ansi.enabled=true
-- fix leaves: cannot be cast to int
SELECT t.id FROM (SELECT *, CAST(coalesce(code, '1') AS INT) AS n FROM texts) t JOIN r ON n = r.k
WHERE NOT code <=> '2.0';

-- name: salt_beside_a_column_that_nothing_reads
-- Spark never computes `n`, so the salt must not hash it.
-- flags: --remedy=salt --hot-key=1 --conf=spark.sql.ansi.enabled=true
SELECT id, v FROM (SELECT * FROM (SELECT id, id % 2 AS k, CAST(code AS INT) AS n FROM texts) t JOIN (SELECT k, v FROM r) USING (k));

-- name: tumbling_window
-- `window` is a column that no table lists.
-- fix leaves: cannot evaluate window()
-- run refuses: window()
SELECT window.start, count(*) AS n FROM l GROUP BY window(timestamp_seconds(id), '10 seconds');

-- name: keywords_as_aliases
SELECT limit.id, offset.v FROM l limit JOIN r offset ON limit.k = offset.k;

-- name: first_of_a_sorted_subquery
-- `run` would drop the subquery's sort, on which `first` depends.
-- fix leaves: a hot key is harmless
-- run refuses: over a sorted subquery
SELECT k, first(id) AS id FROM (SELECT * FROM l ORDER BY id DESC) GROUP BY k;

-- name: null_safe_join_beside_a_plain_one
-- The NULL codes must match in the first join, and not in the second.
SELECT count(*) AS n FROM texts a JOIN texts b ON a.code <=> b.code, texts c WHERE c.code = b.code AND c.id = a.id;

-- name: correlated_subquery_over_a_union
-- Spark 3.5 fails if it moves the subquery into the branches of the rewrite's union.
-- flags: --remedy=isolate --hot-key=1
SELECT l.id, (SELECT count(*) FROM r AS other WHERE other.k = l.v) AS n FROM l FULL JOIN r ON l.k = r.k;

-- name: filter_by_a_wider_table
-- The size of `long_texts` must not be worked out from the columns that its subquery reads.
-- flags: --remedy=isolate --hot-key=1000000000000000000
WITH known AS (SELECT v FROM l)
SELECT t.b FROM (SELECT b FROM long_texts WHERE length(b) - 18 IN (SELECT v FROM known)) t JOIN long_texts u ON t.b = u.b;

-- name: not_in_an_empty_subquery
-- Spark must not see a literal NULL in place of the join's absent side, as NOT IN would then drop the row.
-- flags: --remedy=salt --hot-key=1 --conf=spark.sql.ansi.enabled=false
SELECT r.id FROM l FULL JOIN r ON l.k = r.k AND l.v > r.v WHERE l.v NOT IN (SELECT id FROM texts WHERE code = 'none');

-- name: not_in_beside_inline_rows
-- Spark can tell that the hot key has no partner among inline rows, and would itself put a literal NULL in their place.
-- flags: --remedy=isolate --hot-key=1 --conf=spark.sql.ansi.enabled=false
SELECT l.id FROM l LEFT JOIN (VALUES (2, 20), (3, 30)) AS few(k, v) ON l.k = few.k
WHERE few.v NOT IN (SELECT id FROM texts WHERE code = 'none');

-- name: not_in_beside_inline_rows_of_a_cte
-- Spark pushes the NOT IN filter down through the union, the CTE and the expression `few.v + 1`, onto the join.
-- flags: --remedy=isolate --hot-key=1 --conf=spark.sql.ansi.enabled=false
WITH joined AS (SELECT l.id, few.v + 1 AS n FROM l LEFT JOIN (VALUES (2, 20), (3, 30)) AS few(k, v) ON l.k = few.k)
SELECT id FROM (SELECT * FROM joined UNION ALL SELECT id, v FROM r)
WHERE NOT (n IN (SELECT id FROM texts WHERE code = 'none'));

-- name: in_after_an_outer_join
-- Neither the IN nor the NOT IN can tell NULL from false in a column that the outer join leaves empty.
-- flags: --remedy=isolate --hot-key=1 --conf=spark.sql.ansi.enabled=false
SELECT l.id FROM l LEFT JOIN r ON l.k = r.k
WHERE r.v IN (SELECT v FROM r) AND l.v NOT IN (SELECT id FROM texts WHERE code = 'none');

-- name: having_reads_a_random_alias
-- Computing rand() again for HAVING would let through rows whose selected value is over the limit.
-- fix leaves: a random value in HAVING
-- run refuses: a random value in HAVING
SELECT count_if(x > 0.3) AS n FROM (SELECT id, max(v) * 0 + rand() AS x FROM l GROUP BY id HAVING x <= 0.3);

-- name: two_apostrophes_in_double_quotes
-- Only the kind of quote that encloses a string can be doubled inside it.
-- fix leaves: no join, aggregate or window that shuffles
SELECT "it''s" AS a, 'say ""hi""' AS b FROM r;

-- name: null_before_not_in
-- NULL is not known to differ from any listed value, so `run` must drop the rows whose code is NULL.
-- fix leaves: no join, aggregate or window that shuffles
SELECT id FROM texts WHERE code NOT IN (SELECT string(k) FROM r);
