//! Reads CSV files in the dialects that people save them in. Every value is read as text, so `007` stays `007`.

use std::io::Read;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringBuilder};
use datafusion::arrow::datatypes::{DataType as Arrow, Field, Schema};
use itertools::Itertools;
use unskew_model::value::Value;
use unskew_model::{DataType, same_name};

use super::text_file::open_text;
use super::{BATCH_ROWS, Batches, Options};
use crate::location::File;
use crate::{Error, Result, spark};

/// A marker that is appended to the input as a last line. If a quote was never closed, the marker ends up inside a
/// value instead, which reveals the mistake.
const END: &str = "\u{4}end";
const SNIFFED_BYTES: u64 = 16 << 10;

#[derive(Debug, Clone)]
pub struct Layout {
    pub delimiter: u8,
    pub has_header: bool,
    /// The columns' names, in the order that the first file has them.
    pub names: Vec<String>,
    /// The columns whose numbers have decimal commas. They are looked for only when types are inferred.
    with_decimal_commas: Vec<String>,
}

impl Layout {
    pub(super) fn warnings(&self) -> Vec<String> {
        let warning = |name: &String| {
            format!(
                "the column {name} has decimal commas, so Spark reads it as text, and as a number it is NULL or an \
                error; use replace({name}, ',', '.'), or save it with decimal points"
            )
        };
        self.with_decimal_commas.iter().map(warning).collect()
    }
}

/// Whether the text is a number with a decimal comma, such as `1,5` or `-1.234,50`.
fn has_decimal_comma(text: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.split_once(',').is_some_and(|(whole, fraction)| {
        is_digits(fraction) && whole.trim_start_matches('-').split(['.', ' ', '\u{a0}']).all(is_digits)
    })
}

pub fn inspect(files: &[&File], options: &Options) -> Result<(Layout, Vec<Field>)> {
    let mut layout =
        Layout { delimiter: b',', has_header: !options.no_header, names: Vec::new(), with_decimal_commas: Vec::new() };
    let mut names = Vec::new();
    for file in files {
        let mut start = Vec::new();
        open_text(file, &options.watch)?
            .take(SNIFFED_BYTES)
            .read_to_end(&mut start)
            .map_err(|error| file.location.error(error))?;
        layout.delimiter = delimiter(&start);
        names = CsvReader::open(open_text(file, &options.watch)?, file, &layout)?.names;
        if !names.is_empty() {
            break;
        }
    }
    let mut types = vec![
        if options.infer_types {
            vec![DataType::Int, DataType::BigInt, DataType::Double, DataType::Date, DataType::Boolean]
        } else {
            vec![]
        };
        names.len()
    ];
    // A column's flag says whether it has a decimal comma, and becomes `None` once a value is not a number.
    let mut commas = vec![Some(false); names.len()];
    for file in files.iter().filter(|_| options.infer_types) {
        for batch in read(open_text(file, &options.watch)?, file, &layout, &names)? {
            for ((column, types), commas) in batch?.columns().iter().zip(&mut types).zip(&mut commas) {
                let texts = || column.as_string::<i32>().iter().flatten();
                types.retain(|data_type| texts().all(|text| fits(text, data_type)));
                if types.is_empty() {
                    let is_number = |text: &str| has_decimal_comma(text) || text.parse::<f64>().is_ok();
                    *commas =
                        commas.filter(|_| texts().all(is_number)).map(|seen| seen || texts().any(has_decimal_comma));
                }
            }
        }
    }
    layout.with_decimal_commas =
        names.iter().zip(commas).filter(|(_, commas)| *commas == Some(true)).map(|(name, _)| name.clone()).collect();
    layout.names = names.clone();
    let field = |(name, types): (String, Vec<DataType>)| {
        Field::new(name, types.first().and_then(spark::arrow_type).unwrap_or(Arrow::Utf8), true)
    };
    Ok((layout, names.into_iter().zip(types).map(field).collect()))
}

/// Whether the text can be read as a value of the type without loss. A number with a leading zero or plus sign, or with
/// more digits than a double holds, is an identifier and stays text.
fn fits(text: &str, data_type: &DataType) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let is_plain_number = matches!(digits, [b'0'] | [b'0', b'.', ..] | [b'1'..=b'9', ..]);
    let loses_digits = *data_type == DataType::Double && digits.len() > 15 && !text.contains('.');
    Value::parse(text, data_type).is_some() && (!data_type.is_numeric() || (is_plain_number && !loses_digits))
}

/// Guesses the delimiter from the start of a file. Only commas, semicolons, tabs and bars are accepted, because the
/// sniffer also proposes spaces and dashes, which would split the values of a one-column file.
fn delimiter(start: &[u8]) -> u8 {
    let whole_lines = start.iter().rposition(|byte| *byte == b'\n').map_or(start, |end| &start[..=end]);
    let header =
        whole_lines.split(|byte| *byte == b'\n').find(|line| !line.trim_ascii().is_empty()).unwrap_or_default();
    let candidates = b",;\t|".iter().copied().filter(|delimiter| header.contains(delimiter)).collect_vec();
    let sniffed = || csv_nose::Sniffer::new().sniff_bytes(whole_lines).ok().map(|found| found.dialect.delimiter);
    match candidates[..] {
        [] => b',',
        [only] => only,
        [first, ..] => sniffed().filter(|found| candidates.contains(found)).unwrap_or(first),
    }
}

struct CsvReader {
    reader: csv::Reader<Box<dyn Read + Send>>,
    record: csv::StringRecord,
    /// Whether `record` is a row that has not been returned.
    is_pending: bool,
    names: Vec<String>,
    file: File,
}

impl CsvReader {
    fn open(input: Box<dyn Read + Send>, file: &File, layout: &Layout) -> Result<Self> {
        // Spark, whose files are named `part-*`, escapes a quote with a backslash. Other writers double the quote.
        let escape = file.location.name().starts_with("part-").then_some(b'\\');
        let input: Box<dyn Read + Send> = Box::new(input.chain(&b"\n"[..]).chain(END.as_bytes()));
        let reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(layout.delimiter)
            .escape(escape)
            .from_reader(input);
        let mut rows =
            Self { reader, record: Default::default(), is_pending: false, names: Vec::new(), file: file.clone() };
        if !rows.advance()? {
            return Ok(rows);
        }
        let name = |(at, name): (usize, &str)| {
            if layout.has_header && !name.trim().is_empty() { name.trim().to_owned() } else { format!("_c{at}") }
        };
        rows.names = rows.record.iter().enumerate().map(name).collect();
        rows.is_pending = true;
        if layout.has_header {
            let is_lone = rows.record.iter().skip(1).all(str::is_empty);
            rows.is_pending = false;
            rows.is_pending = rows.advance()?;
            let next_has_columns = rows.record.len() > 1
                || (rows.record.as_slice().contains([';', '\t']) && rows.names[0].contains([' ', '=']));
            if is_lone && rows.is_pending && next_has_columns {
                return Err(file.location.error(
                    "its first line looks like a title, not a header; delete the lines above the column names",
                ));
            }
        }
        Ok(rows)
    }

    /// Moves to the next row that is not empty.
    fn advance(&mut self) -> Result<bool> {
        while !std::mem::take(&mut self.is_pending) {
            let found = self.reader.read_record(&mut self.record).map_err(|error| match error.kind() {
                csv::ErrorKind::Utf8 { pos, .. } => self.file.location.error(format!(
                    "line {} is not UTF-8; save the file as UTF-8",
                    pos.as_ref().map_or(0, |at| at.line())
                )),
                _ => self.file.location.error(format!("it is truncated or corrupt ({error})")),
            })?;
            if self.record.as_slice() == END {
                return Ok(false);
            }
            if self.record.as_slice().ends_with(END) {
                let line = self.record.position().map_or(0, |at| at.line());
                return Err(self
                    .file
                    .location
                    .error(format!("a quote on line {line} is never closed; close it, or remove it")));
            }
            if !found || !self.record.as_slice().trim().is_empty() {
                return Ok(found);
            }
        }
        Ok(true)
    }

    fn ragged(&self) -> Error {
        let line = self.record.position().map_or(0, |at| at.line());
        let counts =
            format!("line {line} has {} values, but the first line has {}", self.record.len(), self.names.len());
        self.file
            .location
            .error(format!("{counts}; look for a title above the header, a stray quote, or a line cut short"))
    }
}

pub fn read(input: Box<dyn Read + Send>, file: &File, layout: &Layout, columns: &[String]) -> Result<Batches> {
    let mut rows = CsvReader::open(input, file, layout)?;
    let position = |name: &String| {
        let found = rows.names.iter().position(|header| same_name(header, name));
        found
            .ok_or_else(|| file.location.error(format!("its header lacks the column {name}, which the first file has")))
    };
    let positions: Vec<usize> = columns.iter().filter(|_| !rows.names.is_empty()).map(position).try_collect()?;
    let schema = Arc::new(Schema::new(columns.iter().map(|name| Field::new(name, Arrow::Utf8, true)).collect_vec()));
    let mut next = move || {
        let (mut builders, mut count) = (positions.iter().map(|_| StringBuilder::new()).collect_vec(), 0);
        while count < BATCH_ROWS && rows.advance()? {
            if rows.record.len() < rows.names.len()
                || rows.record.iter().skip(rows.names.len()).any(|extra| !extra.is_empty())
            {
                return Err(rows.ragged());
            }
            // As in Spark, an empty value is NULL.
            builders
                .iter_mut()
                .zip(&positions)
                .for_each(|(builder, at)| builder.append_option(rows.record.get(*at).filter(|text| !text.is_empty())));
            count += 1;
        }
        let arrays = builders.iter_mut().map(|builder| Arc::new(builder.finish()) as ArrayRef).collect();
        Ok((count > 0)
            .then(|| {
                RecordBatch::try_new_with_options(
                    schema.clone(),
                    arrays,
                    &RecordBatchOptions::new().with_row_count(Some(count)),
                )
            })
            .transpose()?)
    };
    Ok(Box::new(std::iter::from_fn(move || next().transpose())))
}
