//! Opens a CSV or JSON file as UTF-8 text, decompressing the file if its name ends in a codec's extension.

use std::io::Read;

use datafusion::datasource::file_format::file_compression_type::FileCompressionType as Compression;

use crate::location::File;
use crate::{Result, Watch};

pub fn compression(name: &str) -> Compression {
    match name.to_lowercase().rsplit('.').next() {
        Some("gz" | "gzip") => Compression::GZIP,
        Some("bz2") => Compression::BZIP2,
        Some("xz") => Compression::XZ,
        Some("zst" | "zstd") => Compression::ZSTD,
        _ => Compression::UNCOMPRESSED,
    }
}

/// Opens a text file as a stream of UTF-8, whatever its compression and byte-order mark.
pub fn open_text(file: &File, watch: &Watch) -> Result<Box<dyn Read + Send>> {
    let input = compression(file.location.name())
        .convert_read(watch.reading(file.open()?))
        .map_err(|error| file.location.error(error))?;
    Ok(Box::new(encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)))
}
