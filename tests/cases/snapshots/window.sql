SELECT id, user_id,
  window_row_number AS visit  -- From 1.
FROM ( /* unskew: window, for Spark 4.3 with ANSI mode on */
  WITH clicks_rows AS (SELECT clicks.id AS clicks_id, clicks.user_id AS clicks_user_id FROM clicks
WHERE site = 'a'),
    with_boundaries AS (SELECT *, array(31, 55, 83, 108, 139, 168, 199, 227, 255, 282, 314, 336, 363, 385, 416, 445, 474, 496, 520, 547, 573, 598, 625, 655, 680, 709, 738, 762, 790, 815, 842) AS boundaries, CASE WHEN clicks_id < 168 OR clicks_id IS NULL THEN 0 WHEN clicks_id < 336 OR clicks_id IS NULL THEN 6 WHEN clicks_id < 496 OR clicks_id IS NULL THEN 12 WHEN clicks_id < 655 OR clicks_id IS NULL THEN 18 WHEN clicks_id < 815 OR clicks_id IS NULL THEN 24 ELSE 30 END AS passed FROM clicks_rows),
    clicks_ranged AS (SELECT *, CASE WHEN clicks_user_id <=> 'bot' OR clicks_user_id IS NULL THEN 92 + least(passed + CASE WHEN clicks_id < boundaries[least(passed + 0, 30)] OR clicks_id IS NULL THEN 0 WHEN clicks_id < boundaries[least(passed + 1, 30)] OR clicks_id IS NULL THEN 1 WHEN clicks_id < boundaries[least(passed + 2, 30)] OR clicks_id IS NULL THEN 2 WHEN clicks_id < boundaries[least(passed + 3, 30)] OR clicks_id IS NULL THEN 3 WHEN clicks_id < boundaries[least(passed + 4, 30)] OR clicks_id IS NULL THEN 4 ELSE 5 END, 31) ELSE -1 END AS untied_range_id FROM with_boundaries),
    placed AS (SELECT /*+ REPARTITION(16, clicks_user_id, untied_range_id) */ * FROM clicks_ranged SORT BY clicks_id),
    within_ranges AS (SELECT *, row_number() OVER (PARTITION BY clicks_user_id, untied_range_id ORDER BY clicks_id) AS local_row_number, count(*) OVER (PARTITION BY clicks_user_id, untied_range_id ORDER BY clicks_id ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING) AS range_count FROM placed),
    sent AS (SELECT /*+ REPARTITION(16, clicks_user_id, untied_host_range) */ *, explode(sequence(untied_range_id, CASE WHEN untied_range_id = -1 THEN untied_range_id WHEN local_row_number > range_count - 1 THEN 123 ELSE untied_range_id END)) AS untied_host_range FROM within_ranges),
    with_replicas AS (SELECT *, sum(CASE WHEN local_row_number = range_count AND untied_range_id < untied_host_range THEN range_count END) OVER (PARTITION BY clicks_user_id, untied_host_range ORDER BY clicks_id, local_row_number ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING) AS across_sum FROM sent),
    windowed AS (SELECT clicks_id, clicks_user_id, untied_host_range, CAST(local_row_number + coalesce(across_sum, 0) AS INT) AS window_row_number FROM with_replicas WHERE untied_range_id = untied_host_range)
  SELECT clicks_id AS id, clicks_user_id AS user_id, window_row_number FROM windowed
) AS balanced
