package unskew.spark.sample

import org.apache.spark.{Partition, TaskContext}
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Attribute, BindReferences, Expression, SortOrder}
import org.apache.spark.sql.catalyst.plans.physical.Partitioning
import org.apache.spark.sql.execution.{SparkPlan, UnaryExecNode}
import unskew.spark.exec.BuiltIns

/** Passes its rows on to a shuffle, and samples their keys on the way. The node leaves the generated code below it
  * unchanged.
  */
case class KeySampleExec(key: Seq[Expression], columns: WindowColumns, child: SparkPlan)(
    @transient val sample: ShuffleSample
) extends UnaryExecNode {
  override def nodeName: String = "UnskewSample"
  override def output: Seq[Attribute] = child.output
  override def outputPartitioning: Partitioning = child.outputPartitioning
  override def outputOrdering: Seq[SortOrder] = child.outputOrdering

  /** Whether the node samples the shuffle's key. A key with a UDF is not sampled, because the UDF may be slow or have
    * side effects, and sampling would run it again.
    */
  def samplesKey: Boolean = !key.exists(_.exists(part => !BuiltIns.isBuiltIn(part)))

  override protected def stringArgs: Iterator[Any] = Iterator.empty
  override protected def otherCopyArgs: Seq[AnyRef] = Seq(sample)
  override protected def doCanonicalize(): SparkPlan = child.canonicalized
  override protected def withNewChildInternal(newChild: SparkPlan): SparkPlan = copy(child = newChild)(sample)

  override protected def doExecute(): RDD[InternalRow] = {
    val boundKey = BindReferences.bindReferences(if (samplesKey) key else Nil, output)
    val boundOrder = BindReferences.bindReferences[Expression](columns.sorted.map(output), output)
    if (!sample.isRegistered) sparkContext.register(sample)
    val sampled = SampleSpec(boundKey, boundOrder, columns.summed.toArray, output.map(_.dataType).toArray)
    new SampledRows(child.execute(), sampled, sample)
  }
}

/** The RDD that samples each task's rows. `mapPartitions` would do, but makes the driver read the closure's bytecode
  * for every shuffle.
  */
final class SampledRows(rows: RDD[InternalRow], sampled: SampleSpec, sample: ShuffleSample)
    extends RDD[InternalRow](rows) {
  private val tasks = rows.getNumPartitions

  override protected def getPartitions: Array[Partition] = rows.partitions

  override def compute(task: Partition, context: TaskContext): Iterator[InternalRow] =
    new Sampler(rows.iterator(task, context), sampled, task.index, tasks, sample)
}
