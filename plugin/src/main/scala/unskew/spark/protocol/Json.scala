package unskew.spark.protocol

import java.io.StringWriter

import com.fasterxml.jackson.core.JsonGenerator
import com.fasterxml.jackson.databind.{JsonNode, ObjectMapper}

/** The JSON writers and readers that the generated message classes use. A field that is missing, unknown or of the
  * wrong type is an error, as it is in Rust.
  */
object Json {
  type Reader[T] = JsonNode => T

  trait Message {
    def json: Any
  }

  final case class Record(fields: (String, Any)*)

  final class Fields(json: JsonNode) {
    def apply[T](name: String, read: Reader[T]): T = read(json.required(name))
  }

  private val mapper = new ObjectMapper()

  def parse(text: String): JsonNode = mapper.readTree(text)

  def print(message: Message): String = {
    val text = new StringWriter()
    val generator = mapper.getFactory.createGenerator(text)
    write(message, generator)
    generator.close()
    text.toString
  }

  private def write(value: Any, to: JsonGenerator): Unit = value match {
    case number: Long     => to.writeNumber(number)
    case number: Int      => to.writeNumber(number)
    case number: Double   => to.writeNumber(number)
    case flag: Boolean    => to.writeBoolean(flag)
    case text: String     => to.writeString(text)
    case None             => to.writeNull()
    case Some(held)       => write(held, to)
    case message: Message => write(message.json, to)
    case record: Record   =>
      to.writeStartObject()
      record.fields.foreach { case (name, held) =>
        to.writeFieldName(name)
        write(held, to)
      }
      to.writeEndObject()
    case items: Iterable[_] =>
      to.writeStartArray()
      items.foreach(write(_, to))
      to.writeEndArray()
    case other => throw new IllegalArgumentException(s"a request cannot hold a ${other.getClass.getName}")
  }

  private def checked[T](what: String, is: JsonNode => Boolean)(read: Reader[T]): Reader[T] = { json =>
    require(is(json), s"the response has a ${json.getNodeType} in place of $what")
    read(json)
  }

  val int: Reader[Int] = checked("an integer", _.isInt)(_.intValue)
  val long: Reader[Long] = checked("an integer", _.isIntegralNumber)(_.longValue)
  val double: Reader[Double] = checked("a number", _.isNumber)(_.doubleValue)
  val boolean: Reader[Boolean] = checked("a boolean", _.isBoolean)(_.booleanValue)
  val string: Reader[String] = checked("text", _.isTextual)(_.textValue)

  def option[T](read: Reader[T]): Reader[Option[T]] = json => if (json.isNull) None else Some(read(json))

  def seq[T](read: Reader[T]): Reader[Seq[T]] =
    checked("a list", _.isArray)(json => Vector.tabulate(json.size)(at => read(json.get(at))))

  def record[T](fields: Int)(read: Fields => T): Reader[T] =
    checked(s"$fields fields", json => json.isObject && json.size == fields)(json => read(new Fields(json)))

  /** Reads an enum's variant, whose JSON is either the tag alone or an object with the tag as its only field. */
  def variant[T](readerOf: String => Reader[T]): Reader[T] =
    checked("a variant", json => json.isTextual || (json.isObject && json.size == 1)) { json =>
      val tag = if (json.isTextual) json.textValue else json.fieldNames.next()
      readerOf(tag)(json.path(tag))
    }
}
