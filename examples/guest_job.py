"""A job that knows nothing of unskew. Most of its 25M clicks are by one user, and AQE never splits a full join."""

from pyspark.sql import SparkSession

spark = SparkSession.builder.appName("clicks-by-plan").getOrCreate()
clicks = spark.range(0, 25_000_000, 1, 32).selectExpr("IF(id % 10 < 8, 'guest', concat('u', id % 1000000)) AS user")
users = spark.range(0, 1_000_000, 1, 8).selectExpr("IF(id = 0, 'guest', concat('u', id)) AS user", "id % 3 AS plan")
clicks.join(users, "user", "full").groupBy("plan").count().orderBy("plan").show()
