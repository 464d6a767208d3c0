package unskew.spark.exec

import org.apache.spark.sql.catalyst.expressions.{Expression, UserDefinedExpression}
import org.apache.spark.sql.catalyst.expressions.objects.InvokeLike

/** Tells Spark's built-in expressions from those that run a user's code. */
object BuiltIns {
  def isBuiltIn(call: Expression): Boolean = call match {
    case _: UserDefinedExpression => false
    case invoke: InvokeLike       => invoke.deterministic || !invoke.children.forall(_.deterministic)
    case _                        => call.getClass.getName.startsWith("org.apache.spark.")
  }
}
