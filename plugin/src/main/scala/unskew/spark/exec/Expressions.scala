package unskew.spark.exec

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{Expression, LeafExpression, Literal, UnsafeProjection}
import org.apache.spark.sql.catalyst.expressions.codegen.{
  CodeGenerator,
  CodegenContext,
  CodegenFallback,
  ExprCode,
  JavaCode
}
import org.apache.spark.sql.types.{BinaryType, DataType}

/** A literal that prints as `?`. A recipe holds hot keys and sort keys, and Spark logs every plan. */
case class Hidden(literal: Literal) extends LeafExpression {
  override def dataType: DataType = literal.dataType
  override def nullable: Boolean = false
  override def foldable: Boolean = true
  override def eval(input: InternalRow): Any = literal.value
  override def toString: String = "?"
  override def sql: String = "?"

  /** Generates code that refers to the value. Spark would write a number into the code itself, which `EXPLAIN CODEGEN`
    * and a compiler's error would print.
    */
  override protected def doGenCode(context: CodegenContext, result: ExprCode): ExprCode =
    if (!CodeGenerator.isPrimitiveType(dataType)) literal.genCode(context)
    else {
      val boxed = context.addReferenceObj("hidden", literal.value, CodeGenerator.boxedType(dataType))
      ExprCode.forNonNullValue(JavaCode.global(s"$boxed.${CodeGenerator.javaType(dataType)}Value()", dataType))
    }
}

/** An expression that encodes its children as the bytes of an `UnsafeRow`. Unlike Spark's own equality, comparing those
  * bytes works for any type, and tells -0.0 from 0.0.
  */
case class RowBytes(children: Seq[Expression]) extends Expression with CodegenFallback {
  @transient private lazy val rowOf = UnsafeProjection.create(children)

  override def dataType: DataType = BinaryType
  override def nullable: Boolean = false
  override def eval(input: InternalRow): Any = rowOf(input).copy().getBytes
  override protected def withNewChildrenInternal(newChildren: IndexedSeq[Expression]): Expression = copy(newChildren)
}
