SELECT id, user_id,
  window_row_number AS visit  -- From 1.
FROM ( /* unskew: window, for Spark 4.3 with ANSI mode on */
  WITH clicks_rows AS (SELECT clicks.id AS clicks_id, clicks.user_id AS clicks_user_id FROM clicks
WHERE site = 'a'),
    clicks_ranged AS (SELECT *, CASE WHEN clicks_user_id <=> 'bot' OR clicks_user_id IS NULL THEN CASE WHEN clicks_id < 108 OR clicks_id IS NULL THEN CASE WHEN clicks_id < 55 OR clicks_id IS NULL THEN 0 ELSE 1 END WHEN clicks_id < 227 OR clicks_id IS NULL THEN CASE WHEN clicks_id < 168 OR clicks_id IS NULL THEN 2 ELSE 3 END WHEN clicks_id < 336 OR clicks_id IS NULL THEN CASE WHEN clicks_id < 282 OR clicks_id IS NULL THEN 4 ELSE 5 END WHEN clicks_id < 445 OR clicks_id IS NULL THEN CASE WHEN clicks_id < 385 OR clicks_id IS NULL THEN 6 ELSE 7 END WHEN clicks_id < 547 OR clicks_id IS NULL THEN CASE WHEN clicks_id < 496 OR clicks_id IS NULL THEN 8 ELSE 9 END WHEN clicks_id < 655 OR clicks_id IS NULL THEN CASE WHEN clicks_id < 598 OR clicks_id IS NULL THEN 10 ELSE 11 END WHEN clicks_id < 762 OR clicks_id IS NULL THEN CASE WHEN clicks_id < 709 OR clicks_id IS NULL THEN 12 ELSE 13 END ELSE CASE WHEN clicks_id < 815 OR clicks_id IS NULL THEN 14 ELSE 15 END END ELSE -1 END AS range_id FROM clicks_rows),
    clicks_placed AS (SELECT /*+ REPARTITION(16, clicks_user_id, range_id) */ * FROM clicks_ranged),
    within_ranges AS (SELECT *, row_number() OVER (PARTITION BY clicks_user_id, range_id ORDER BY clicks_id ASC NULLS FIRST) AS local_row_number FROM clicks_placed),
    range_totals AS (SELECT clicks_user_id, range_id, count(*) AS range_count FROM clicks_ranged WHERE clicks_user_id <=> 'bot' OR clicks_user_id IS NULL GROUP BY clicks_user_id, range_id),
    carried AS (SELECT clicks_user_id AS carried_clicks_user_id, range_id AS carried_range_id, sum(range_count) OVER (PARTITION BY clicks_user_id ORDER BY range_id RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS earlier_count FROM range_totals),
    windowed AS (SELECT /*+ BROADCAST(carried) */ clicks_id, clicks_user_id, CAST(local_row_number + coalesce(earlier_count, 0) AS INT) AS window_row_number FROM within_ranges LEFT OUTER JOIN carried ON clicks_user_id <=> carried_clicks_user_id AND range_id = carried_range_id)
  SELECT clicks_id AS id, clicks_user_id AS user_id, window_row_number FROM windowed
) AS balanced
