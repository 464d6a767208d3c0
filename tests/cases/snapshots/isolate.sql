-- Spending by region.
SELECT v.id, v.spent, c.region
FROM ( /* unskew: isolate, for Spark 4.3 with ANSI mode on */
  WITH visits_rows AS (SELECT v.id AS v_id, v.city AS v_city, v.spent AS v_spent FROM visits v),
    cities_rows AS (SELECT c.city AS c_city, c.region AS c_region FROM cities c),
    visits_ordinary AS (SELECT *, inline(array(struct(1))) AS once FROM visits_rows WHERE NOT (rtrim(v_city) <=> 'Москва' OR rtrim(v_city) <=> 'СПб')),
    cities_ordinary AS (SELECT *, inline(array(struct(1))) AS once_2 FROM cities_rows WHERE NOT (rtrim(c_city) <=> 'Москва' OR rtrim(c_city) <=> 'СПб')),
    visits_hot AS (SELECT * FROM visits_rows WHERE rtrim(v_city) <=> 'Москва' OR rtrim(v_city) <=> 'СПб'),
    cities_partners AS (SELECT *, inline(array(struct(1))) AS once_3 FROM cities_rows WHERE rtrim(c_city) <=> 'Москва' OR rtrim(c_city) <=> 'СПб'),
    visits_hot_spread AS (SELECT /*+ REPARTITION(16) */ * FROM visits_hot),
    cities_matched AS (SELECT DISTINCT v_city AS matched_value FROM visits_hot),
    cities_alone AS (SELECT /*+ BROADCAST(cities_matched) */ *, explode(array(NULL)) AS absent FROM cities_partners LEFT ANTI JOIN cities_matched ON c_city = matched_value),
    branches AS (SELECT v_id, v_spent, c_region FROM visits_ordinary FULL OUTER JOIN cities_ordinary ON v_city = c_city
      UNION ALL SELECT /*+ BROADCAST(cities_partners) */ v_id, v_spent, c_region FROM visits_hot_spread LEFT OUTER JOIN cities_partners ON v_city = c_city
      UNION ALL SELECT absent AS v_id, absent AS v_spent, c_region FROM cities_alone),
    joined AS (SELECT *, explode(array(1)) AS once_4 FROM branches)
  SELECT * FROM joined
) AS balanced
JOIN LATERAL (SELECT v_id AS id, v_spent AS spent) AS v
JOIN LATERAL (SELECT c_region AS region) AS c  -- One city has most visits.
WHERE v.id IS NULL OR v.id > 10
