//! Infers the schema of JSON Lines files, and reads their rows.

use std::borrow::Cow;
use std::io::BufRead;
use std::io::{self, BufReader, Cursor, Read};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::ReaderBuilder;
use datafusion::arrow::json::reader::{ValueIter, infer_json_schema_from_iterator};
use itertools::Itertools;
use regex::bytes::{Captures, Regex};

use super::text_file::open_text;
use super::{BATCH_ROWS, Batches};
use crate::location::File;
use crate::{Error, Result, Watch};

fn malformed(file: &File, error: ArrowError) -> Error {
    let cause: String = error.to_string().chars().take(200).collect();
    file.location.error(format!("it is not JSON Lines, with one whole object on each line ({cause})"))
}

/// A reader that replaces a bare `NaN` or `Infinity` with valid JSON. Spark and Python write those words without
/// quotes, which JSON forbids.
struct NonFiniteReplacer {
    input: BufReader<Box<dyn Read + Send>>,
    spell: fn(&[u8]) -> &'static str,
    lines: Cursor<Vec<u8>>,
}

/// Returns `NaN` or an infinity as a JSON string, because Arrow can read a number from a string.
fn quoted(number: &[u8]) -> &'static str {
    match number {
        b"NaN" => r#""NaN""#,
        [b'-', ..] => r#""-Infinity""#,
        _ => r#""Infinity""#,
    }
}

impl NonFiniteReplacer {
    fn over(input: Box<dyn Read + Send>, spell: fn(&[u8]) -> &'static str) -> BufReader<Self> {
        BufReader::new(Self { input: BufReader::new(input), spell, lines: Cursor::default() })
    }

    fn next_lines(&mut self) -> io::Result<Vec<u8>> {
        const BARE: &str = "NaN|[+-]?Infinity|[+-]INF";
        static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
            [BARE, &format!(r#"(?-u)"(?:[^"\\]|\\.)*"|({BARE})"#)].map(|text| Regex::new(text).expect("it is valid"))
        });
        let ([anywhere, outside_strings], mut lines) = (&*PATTERNS, Vec::new());
        self.input.by_ref().take(64 << 10).read_to_end(&mut lines)?;
        self.input.read_until(b'\n', &mut lines)?;
        if anywhere.is_match(&lines) {
            let standard = |found: &Captures| {
                found.get(1).map_or(found[0].to_vec(), |number| (self.spell)(number.as_bytes()).into())
            };
            if let Cow::Owned(changed) = outside_strings.replace_all(&lines, standard) {
                return Ok(changed);
            }
        }
        Ok(lines)
    }
}

impl Read for NonFiniteReplacer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.lines.fill_buf()?.is_empty() {
            self.lines = Cursor::new(self.next_lines()?);
        }
        self.lines.read(buffer)
    }
}

/// Returns the files' columns, sorted by name. Like Spark, this reads every record to find them.
pub fn inspect(files: &[&File], watch: &Watch) -> Result<Vec<Field>> {
    let current = std::cell::Cell::new(0);
    let records = files.iter().enumerate().flat_map(|(at, file)| {
        current.set(at);
        watch.expect(file.size);
        let values =
            open_text(file, watch).map(|input| ValueIter::new(NonFiniteReplacer::over(input, |_| "0.5"), None));
        std::iter::once(values)
            .flatten_ok()
            .map(|value| value.map_err(|error| ArrowError::ExternalError(error.into()))?)
    });
    let schema = infer_json_schema_from_iterator(records).map_err(|error| malformed(files[current.get()], error))?;
    let field = |field: &Arc<Field>| {
        if field.data_type().is_null() {
            Field::new(field.name(), datafusion::arrow::datatypes::DataType::Utf8, true)
        } else {
            (**field).clone()
        }
    };
    Ok(schema.fields().iter().map(field).sorted_by(|a, b| a.name().cmp(b.name())).collect())
}

pub fn read(input: Box<dyn Read + Send>, file: &File, types: &Schema, columns: &[String]) -> Result<Batches> {
    // Arrow's reader cannot count rows without a column, so the first column is read if none is wanted.
    let fields = types
        .fields()
        .iter()
        .enumerate()
        .filter(|(at, field)| columns.contains(field.name()) || (columns.is_empty() && *at == 0));
    let schema = Arc::new(Schema::new(fields.map(|(_, field)| field.clone()).collect_vec()));
    let reader = ReaderBuilder::new(schema)
        .with_batch_size(BATCH_ROWS)
        .with_coerce_primitive(true)
        .build(NonFiniteReplacer::over(input, quoted))?;
    let file = file.clone();
    Ok(Box::new(reader.map(move |batch| batch.map_err(|error| malformed(&file, error)))))
}
