-- Spending by region.
SELECT /*+ BROADCAST(c) */ v.id, v.spent, c.region
FROM (SELECT /*+ REPARTITION(16) */ * FROM visits v) AS v
  LEFT JOIN cities c ON v.city = c.city  -- One city has most visits.
WHERE v.id IS NULL OR v.id > 10
