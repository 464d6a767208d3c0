-- Spending by region.
SELECT v.id, v.spent, c.region
FROM ( /* unskew: salt, for Spark 4.3 with ANSI mode on */
  WITH visits_rows AS (SELECT v.id AS v_id, v.city AS v_city, v.spent AS v_spent FROM visits v),
    cities_rows AS (SELECT c.city AS c_city, c.region AS c_region FROM cities c),
    visits_salted AS (SELECT *, pmod(hash(v_id, v_city, v_spent), CASE WHEN rtrim(v_city) <=> 'Москва' THEN 39 WHEN rtrim(v_city) <=> 'СПб' THEN 17 ELSE 1 END) AS left_piece FROM visits_rows),
    cities_salted AS (SELECT *, explode(sequence(0, CASE WHEN rtrim(c_city) <=> 'Москва' THEN 39 WHEN rtrim(c_city) <=> 'СПб' THEN 17 ELSE 1 END - 1)) AS left_copy FROM cities_rows),
    joined AS (SELECT v_id, v_spent, c_region FROM visits_salted LEFT OUTER JOIN cities_salted ON v_city = c_city AND left_piece = left_copy)
  SELECT * FROM joined
) AS balanced
JOIN LATERAL (SELECT v_id AS id, v_spent AS spent) AS v
JOIN LATERAL (SELECT c_region AS region) AS c  -- One city has most visits.
WHERE v.id IS NULL OR v.id > 10
