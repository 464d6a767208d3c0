package unskew.spark.protocol

import java.nio.file.{Files, StandardCopyOption}
import java.util.Locale

/** The plug-in's Rust half, `crates/unskew-plugin`. The library keeps no state, and only the driver loads it. */
final class NativeLibrary private () {
  @native def call(request: String): String
}

object NativeLibrary {
  private lazy val library: NativeLibrary = {
    val system = System.getProperty("os.name").toLowerCase(Locale.ROOT).takeWhile(_ != ' ')
    val processor = System.getProperty("os.arch").replace("amd64", "x86_64")
    val name = System.mapLibraryName("unskew_plugin")
    val stream = Option(getClass.getResourceAsStream(s"/unskew/native/$system-$processor/$name")).getOrElse(
      throw new UnsatisfiedLinkError(s"this JAR has no native library for $system on $processor; build it there")
    )
    val file = Files.createTempFile("unskew", name)
    try {
      Files.copy(stream, file, StandardCopyOption.REPLACE_EXISTING)
      System.load(file.toString)
    } finally {
      stream.close()
      file.toFile.delete()
    }
    new NativeLibrary()
  }

  /** The names of the settings that bear on a decision. */
  lazy val settings: Set[String] = ask(Request.Settings) { case Response.Settings(names) => names.toSet }

  def load(): Unit = settings

  /** Sends a request to Rust, and passes the response to `use`, which must handle every response that the request can
    * have.
    */
  def ask[T](request: Request)(use: PartialFunction[Response, T]): T =
    use(Response.read(Json.parse(library.call(Json.print(request)))))
}
