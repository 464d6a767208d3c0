INSERT OVERWRITE TABLE by_user PARTITION (user_id)
SELECT result_id AS id, result_page AS page, result_user_id AS user_id FROM ( /* unskew: rebalance, for Spark 4.3 with ANSI mode on */
  WITH result_rows(result_id, result_page, result_user_id) AS (SELECT id, page, user_id FROM clicks),
    result_salted AS (SELECT /*+ REPARTITION(16, result_user_id, piece) */ *, CASE WHEN result_user_id <=> 'bot' THEN array(2, 4, 21, 49, 5, 35, 1, 15, 0, 3, 7, 8)[pmod(hash(result_id, result_page, result_user_id), 12)] WHEN result_user_id IS NULL THEN array(2, 6, 37)[pmod(hash(result_id, result_page, result_user_id), 3)] ELSE 0 END AS piece FROM result_rows),
    rebalanced AS (SELECT result_id, result_page, result_user_id FROM result_salted)
  SELECT * FROM rebalanced
) AS balanced  -- All sites.
