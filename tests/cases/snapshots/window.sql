SELECT id, user_id,
  window_row_number AS visit  -- From 1.
FROM ( /* unskew: window, for Spark 4.3 with ANSI mode on */
  WITH clicks_rows AS (SELECT clicks.id AS clicks_id, clicks.user_id AS clicks_user_id FROM clicks
WHERE site = 'a'),
    with_boundaries AS (SELECT *, array(31, 55, 83, 108, 139, 168, 199, 227, 255, 282, 314, 336, 363, 385, 416, 445, 474, 496, 520, 547, 573, 598, 625, 655, 680, 709, 738, 762, 790, 815, 842) AS boundaries FROM clicks_rows),
    searched AS (SELECT *, 0 + IF(clicks_id < boundaries[least(0 + 15, 30)] OR (clicks_id IS NULL AND boundaries[least(0 + 15, 30)] IS NOT NULL), 0, 16) AS passed FROM with_boundaries),
    searched_2 AS (SELECT *, passed + IF(clicks_id < boundaries[least(passed + 7, 30)] OR (clicks_id IS NULL AND boundaries[least(passed + 7, 30)] IS NOT NULL), 0, 8) AS passed_2 FROM searched),
    searched_3 AS (SELECT *, passed_2 + IF(clicks_id < boundaries[least(passed_2 + 3, 30)] OR (clicks_id IS NULL AND boundaries[least(passed_2 + 3, 30)] IS NOT NULL), 0, 4) AS passed_3 FROM searched_2),
    searched_4 AS (SELECT *, passed_3 + IF(clicks_id < boundaries[least(passed_3 + 1, 30)] OR (clicks_id IS NULL AND boundaries[least(passed_3 + 1, 30)] IS NOT NULL), 0, 2) AS passed_4 FROM searched_3),
    searched_5 AS (SELECT *, passed_4 + IF(clicks_id < boundaries[least(passed_4 + 0, 30)] OR (clicks_id IS NULL AND boundaries[least(passed_4 + 0, 30)] IS NOT NULL), 0, 1) AS passed_5 FROM searched_4),
    clicks_ranged AS (SELECT *, CASE WHEN clicks_user_id <=> 'bot' OR clicks_user_id IS NULL THEN 92 + least(passed_5, 31) ELSE -1 END AS range_id FROM searched_5),
    placed AS (SELECT /*+ REPARTITION(16, clicks_user_id, range_id) */ * FROM clicks_ranged),
    within_ranges AS (SELECT *, row_number() OVER (PARTITION BY clicks_user_id, range_id ORDER BY clicks_id) AS local_row_number, count(*) OVER (PARTITION BY clicks_user_id, range_id ORDER BY clicks_id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING) AS range_count FROM placed),
    sent AS (SELECT /*+ REPARTITION(16, clicks_user_id, host_range) */ *, explode(sequence(range_id, CASE WHEN range_id = -1 THEN range_id WHEN local_row_number > range_count - 1 THEN 123 ELSE range_id END)) AS host_range FROM within_ranges),
    with_visitors AS (SELECT *, sum(CASE WHEN local_row_number = range_count AND range_id < host_range THEN range_count END) OVER (PARTITION BY clicks_user_id, host_range ORDER BY clicks_id, local_row_number ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING) AS relayed_sum FROM sent),
    windowed AS (SELECT clicks_id, clicks_user_id, host_range, CAST(local_row_number + coalesce(relayed_sum, 0) AS INT) AS window_row_number FROM with_visitors WHERE range_id = host_range)
  SELECT clicks_id AS id, clicks_user_id AS user_id, window_row_number FROM windowed
) AS balanced
