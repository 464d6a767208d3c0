package org.apache.spark.sql.unskew.sample

import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Attribute, BindReferences, Expression, SortOrder}
import org.apache.spark.sql.catalyst.plans.physical.Partitioning
import org.apache.spark.sql.execution.{SparkPlan, UnaryExecNode}

/** Passes its rows on to a shuffle, and samples their keys on the way. It leaves the generated code below as it was. */
case class SampleExec(key: Seq[Expression], orderColumns: Seq[Int], child: SparkPlan)(
    @transient val sample: ShuffleSample
) extends UnaryExecNode {
  override def nodeName: String = "UnskewSample"
  override def output: Seq[Attribute] = child.output
  override def outputPartitioning: Partitioning = child.outputPartitioning
  override def outputOrdering: Seq[SortOrder] = child.outputOrdering

  override protected def stringArgs: Iterator[Any] = Iterator.empty
  override protected def otherCopyArgs: Seq[AnyRef] = Seq(sample)
  override protected def doCanonicalize(): SparkPlan = child.canonicalized
  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan = copy(child = newChild)(sample)

  override protected def doExecute(): RDD[InternalRow] = {
    val rows = child.execute()
    val (accumulator, tasks) = (sample, rows.getNumPartitions)
    val boundKey = BindReferences.bindReferences(key, output)
    val boundOrder = BindReferences.bindReferences[Expression](orderColumns.map(output), output)
    if (!accumulator.isRegistered) sparkContext.register(accumulator)
    rows.mapPartitionsWithIndexInternal(
      (task, own) => new Sampler(own, boundKey, boundOrder, task, Sampler.capacity(task, tasks), accumulator),
      preservesPartitioning = true
    )
  }
}
