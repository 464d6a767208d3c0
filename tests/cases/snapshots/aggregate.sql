SELECT user_id, size(first(group_collect_set)) AS pages, first(group_count) AS `count(1)`
FROM ( /* unskew: aggregate, for Spark 4.3 with ANSI mode on */
  WITH clicks_rows AS (SELECT clicks.user_id AS clicks_user_id, clicks.page AS clicks_page FROM clicks),
    clicks_values AS (SELECT clicks_user_id, clicks_page AS folded_value FROM clicks_rows),
    clicks_folded AS (SELECT clicks_user_id, folded_value, count(*) AS repeats FROM clicks_values GROUP BY clicks_user_id, folded_value),
    part AS (SELECT clicks_user_id, count(*) AS group_count FROM clicks_rows GROUP BY clicks_user_id),
    part_2 AS (SELECT clicks_user_id, collect_set(folded_value) AS group_collect_set FROM clicks_folded WHERE repeats > 0 GROUP BY clicks_user_id),
    part_renamed AS (SELECT clicks_user_id AS part_key, group_collect_set FROM part_2),
    aggregated AS (SELECT clicks_user_id, group_collect_set, group_count FROM part INNER JOIN part_renamed ON clicks_user_id <=> part_key)
  SELECT clicks_user_id AS user_id, group_collect_set, group_count FROM aggregated
) AS balanced
GROUP BY user_id
HAVING first(group_count) > 1  -- Leaves out single visits.
