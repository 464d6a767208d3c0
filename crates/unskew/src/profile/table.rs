//! Profiles a table on the embedded engine.

use itertools::Itertools;
use unskew_data::table::{Options, Table};
use unskew_data::{Error, Result, Watch};
use unskew_engine::{Query, Session, count, from_sql};
use unskew_model::{DataType, conf, same_name};
use unskew_sql::{Dialect, quote};

use super::{KeyCounts, KeyProfile, MIN_TOP_KEYS, Sampled, key_column, report, require_hashable};
use crate::output;
use crate::request::ProfileRequest;

pub fn of_table(request: &ProfileRequest, watch: &Watch) -> Result<KeyProfile> {
    request.check()?;
    let mut options = Options { no_header: request.no_header, watch: watch.clone(), ..Options::default() };
    let mut table = Table::open(std::slice::from_ref(&request.table), &options)?;
    if table.is_csv() && request.condition.is_some() {
        // Types are inferred so that the condition compares numbers as numbers, while the key's columns stay as
        // written.
        let keys = table
            .schema
            .fields()
            .iter()
            .filter(|field| request.key.iter().any(|key| same_name(key.trim(), field.name())));
        (options.infer_types, options.column_types) = (
            true,
            keys.map(|field| (field.name().clone(), unskew_data::spark::spark_type(field.data_type()))).collect(),
        );
        table = Table::open(std::slice::from_ref(&request.table), &options)?;
    }
    output::protect(request.reporting.output.as_deref(), table.files().map(|file| &file.location))?;
    let (top, partitions) = ((request.top as usize).max(MIN_TOP_KEYS), request.partitions as usize);
    let (mut counted, mut types, mut width) = (KeyCounts::default(), Vec::new(), 0.0);
    if !table.schema.fields().is_empty() {
        let mut settings = request.resources.settings(watch);
        // With ANSI mode off, text that is not a number fails a comparison rather than the whole command.
        settings.conf.set(conf::ANSI, "false").map_err(|error| Error::Failed(error.to_string()))?;
        let mut session = Session::new(settings)?;
        let sampled = request
            .sample
            .map(|fraction| table.sampled(fraction, request.seed))
            .transpose()?
            .filter(|(_, sample)| sample.every > 1);
        session.register("t", sampled.as_ref().map_or(&table, |(table, _)| table).clone());
        let query = key_query(&session, &table, request)?;
        types = query.types();
        counted = if request.approx {
            count::approximate(&session, &query, top, partitions)?.into()
        } else {
            let sample = sampled.map(|(_, sample)| Sampled {
                every: sample.every,
                interval: Box::new(move |rows| sample.interval(rows)),
            });
            KeyCounts { summary: count::exact(&session, &query, top, partitions)?, sample, sketch: None }
        };
        width = table.row_width()?;
    }
    let mut report = report(request, &counted, &types, width);
    if table.is_csv() && request.key_type.is_none() && types.contains(&DataType::String) {
        report.notes.push(
            "the key is text, and was hashed as a string; if Spark reads it as another type, say so with --key-type"
                .into(),
        );
    }
    if counted.sample.is_some() && !table.is_parquet() {
        report.notes.push("text files cannot be skipped through, so all of them were read".into());
    }
    Ok(report)
}

fn key_query(session: &Session, table: &Table, request: &ProfileRequest) -> Result<Query> {
    let names = table.column_names();
    let column = |(at, key): (usize, &String)| {
        let hint = ". If the file has a title above its header, delete it; if it has no header, use --no-header";
        let unknown =
            |error| Error::Usage(format!("{}: {error}{}", request.table, if table.is_csv() { hint } else { "" }));
        let column = format!("t.{}", key_column(key, &names).map_err(unknown)?);
        Ok::<_, Error>(request.key_type.as_ref().map_or(column.clone(), |types| quote::cast(&column, &types.0[at])))
    };
    let keys: Vec<String> = request.key.iter().enumerate().map(column).try_collect()?;
    let mut text = format!("SELECT {} FROM t", keys.join(", "));
    if let Some(condition) = &request.condition {
        unskew_sql::check_expression(condition, &Dialect::standard(&session.settings.conf)).map_err(from_sql)?;
        text += &format!(" WHERE {condition}");
    }
    let query = session.plan(&text)?;
    require_hashable(&query.types(), &request.key).map(|()| query)
}
