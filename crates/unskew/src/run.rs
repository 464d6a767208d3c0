//! `unskew run`: runs a query on the embedded engine.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::{compute, csv, json};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use itertools::Itertools;
use unskew_data::{Error, Result, Watch, spark};
use unskew_datafusion::JoinReport;
use unskew_engine::{Query, Session, Settings};
use unskew_model::units::{bytes, count, counted};
use unskew_sql::Dialect;

use crate::cli::{RowFormat, RunArgs};
use crate::output::{self, tell, write_error};
use crate::report;
use crate::spreadsheet::Formulas;
use crate::status::ExitStatus;

/// How many rows of text output are aligned together, so that printing needs no more memory for a longer result.
const PAGE_ROWS: usize = 10_000;

pub fn run(arguments: &RunArgs, watch: &Watch) -> Result<ExitStatus> {
    let (text, target) = (arguments.sql.variables().fill(&arguments.sql.text()?), arguments.output.as_deref());
    // `format` is `None` for Parquet.
    let format =
        match target.map(|path| path.extension().unwrap_or_default().to_string_lossy().to_lowercase()).as_deref() {
            None => Some(arguments.format),
            Some("parquet") => None,
            Some("csv") => Some(RowFormat::Csv),
            Some("json" | "jsonl" | "ndjson") => Some(RowFormat::Json),
            Some(_) => return Err(Error::Usage("the output's name must end in .parquet, .csv or .jsonl".into())),
        };
    if arguments.spreadsheet_safe && format != Some(RowFormat::Csv) {
        return Err(Error::Usage("--spreadsheet-safe is for CSV; add --format csv, or -o FILE.csv".into()));
    }
    let settings = Settings {
        skew_join: !arguments.no_skew_join,
        shared_table: arguments.shared_table,
        ..arguments.sql.resources.settings(watch)
    };
    let mut session = arguments.sql.session(settings, target)?;
    let tables = unskew_sql::parse(&text, &Dialect::standard(&session.settings.conf)).map(|statement| statement.tables);
    if let Some((_, error)) = arguments.sql.find_tables(&mut session, &tables.unwrap_or_default(), target)?.pop() {
        return Err(error);
    }
    let (statement, bound) = session.bind(&text)?;
    if statement.target.is_some() {
        return Err(Error::Usage("run takes only a query; to keep its rows, use -o FILE".into()));
    }
    let query = session.plan_whole(&bound)?;
    if matches!(format, None | Some(RowFormat::Json))
        && let Some(name) = query.names.iter().duplicates_by(|name| name.to_lowercase()).next()
    {
        return Err(Error::Usage(format!(
            "the query returns two columns called {name}, which this format cannot hold; give one an alias"
        )));
    }
    let mut formulas = Formulas::new(&query, arguments.spreadsheet_safe);
    let joins = output::write(target, |sink| write_rows(&session, &query, format, &mut formulas, target, sink))?;
    formulas.note().into_iter().for_each(tell);
    if arguments.explain {
        if joins.is_empty() {
            tell("no skew join ran");
        }
        joins.iter().for_each(explain);
    }
    Ok(ExitStatus::Done)
}

fn write_rows(
    session: &Session,
    query: &Query,
    format: Option<RowFormat>,
    formulas: &mut Formulas,
    target: Option<&Path>,
    sink: &mut (dyn Write + Send),
) -> Result<Vec<JoinReport>> {
    let as_text = matches!(format, Some(RowFormat::Text | RowFormat::Csv));
    let field = |(name, stored): (&String, DataType)| {
        Field::new(name, if as_text { DataType::Utf8 } else { spark::canonical_type(&stored) }, true)
    };
    let schema = Arc::new(Schema::new(query.names.iter().zip(query.arrow_types()).map(field).collect_vec()));
    let convert = |batch: RecordBatch| {
        let column = |(column, field): (&ArrayRef, &Arc<Field>)| {
            Ok::<ArrayRef, Error>(if as_text {
                Arc::new(StringArray::from(spark::texts(column)?))
            } else {
                compute::cast(column, field.data_type())?
            })
        };
        Ok::<_, Error>(RecordBatch::try_new(
            schema.clone(),
            batch.columns().iter().zip(schema.fields()).map(column).try_collect()?,
        )?)
    };
    let mut put = |bytes: &[u8]| {
        let text = String::from_utf8_lossy(bytes);
        let written = sink.write_all(output::fit_for(target, &text).as_bytes());
        written.map(|()| true).map_err(|error| write_error(target, error))
    };
    match format {
        None => {
            let failed = |error| write_error(target, std::io::Error::other(error));
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
            let mut writer = ArrowWriter::try_new(sink, schema.clone(), Some(properties)).map_err(failed)?;
            let joins = session.stream(query, |batch| writer.write(&convert(batch)?).map(|()| true).map_err(failed))?;
            writer.close().map(|_| joins).map_err(failed)
        }
        Some(RowFormat::Csv) => {
            let mut encode = |batch: &RecordBatch, header: bool| {
                let mut bytes = Vec::new();
                csv::WriterBuilder::new().with_header(header).build(&mut bytes).write(batch)?;
                put(&bytes)
            };
            encode(&formulas.header(&query.names), true)?;
            session.stream(query, |batch| encode(&formulas.rows(convert(batch)?)?, false))
        }
        Some(RowFormat::Json) => session.stream(query, |batch| {
            let mut writer = json::WriterBuilder::new()
                .with_explicit_nulls(true)
                .build::<_, json::writer::LineDelimited>(Vec::new());
            writer.write(&convert(batch)?)?;
            put(&writer.into_inner())
        }),
        Some(RowFormat::Text) => {
            let mut page = vec![query.names.clone()];
            let mut flush = |page: &mut Vec<Vec<String>>| {
                Ok::<_, Error>(
                    page.is_empty() || put(format!("{}\n", report::aligned(&std::mem::take(page))).as_bytes())?,
                )
            };
            let joins = session.stream(query, |batch| {
                let columns: Vec<_> = batch.columns().iter().map(spark::texts).try_collect()?;
                page.extend(
                    (0..batch.num_rows())
                        .map(|row| columns.iter().map(|column| column[row].clone().unwrap_or("NULL".into())).collect()),
                );
                if page.len() >= PAGE_ROWS { flush(&mut page) } else { Ok(true) }
            })?;
            flush(&mut page).map(|_| joins)
        }
    }
}

fn explain(join: &JoinReport) {
    tell(format!("{}: {}", join.description, counted(join.skewed_partitions.len() as u64, "skewed partition")));
    for skewed in &join.skewed_partitions {
        let rows = format!("{} probe rows and {} pairs", count(skewed.probe_rows), count(skewed.pairs));
        tell(format!(
            "  partition {}: {rows}, cut into {} that share {}",
            skewed.partition,
            counted(skewed.pieces, "piece"),
            counted(skewed.build_rows, "build row")
        ));
    }
    tell(format!("  {} replicated, {} spilled", counted(join.replicated_rows, "row"), bytes(join.spilled_bytes)));
    for (at, thread) in join.threads.iter().enumerate() {
        tell(format!("  thread {}: {}, {}", at + 1, counted(thread.pieces, "piece"), counted(thread.pairs, "pair")));
    }
}
