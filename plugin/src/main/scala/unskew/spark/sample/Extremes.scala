package unskew.spark.sample

/** The least and the greatest of a column's whole numbers, over every row. `least` exceeds `most` if all values are
  * NULL.
  */
final case class Extremes(least: Long, most: Long) {
  def isEmpty: Boolean = least > most
  def union(other: Extremes): Extremes = Extremes(least.min(other.least), most.max(other.most))
  def largestAbsolute: Long = if (isEmpty) 0L else most.max(-least.max(-Long.MaxValue))
}

object Extremes {
  val Empty: Extremes = Extremes(Long.MaxValue, Long.MinValue)
}
