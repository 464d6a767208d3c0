package org.apache.spark.sql

import com.fasterxml.jackson.databind.JsonNode
import org.apache.spark.sql.catalyst.trees.TreeNode

/** The Scala half of the plug-in. It lies in Spark's package, as it needs parts of Spark that are private to that.
  *
  * {{{
  * sample   counts keys below each shuffle
  * region   finds the operators that read a finished shuffle, and describes them to Rust
  * cut      builds the plan that Rust asks for
  * }}}
  */
package object unskew {

  /** The fields of a JSON object that Rust will read. */
  type Facts = Map[String, Any]

  implicit class JsonArray(private val array: JsonNode) extends AnyVal {
    def items: Seq[JsonNode] = (0 until array.size).map(at => array.get(at))
  }

  /** A node and its ancestors, up to the root. Empty if no node passes the test. */
  def pathUp[Plan <: TreeNode[Plan]](root: Plan)(test: Plan => Boolean): Seq[Plan] =
    if (test(root)) Vector(root)
    else root.children.iterator.map(pathUp(_)(test)).find(_.nonEmpty).fold(Seq.empty[Plan])(_ :+ root)
}
