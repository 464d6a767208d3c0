//! `unskew.sql`: rewrites a query as `unskew fix` does, but over a live session's tables and views.

use itertools::Itertools;
use unskew_model::Column;
use unskew_remedy::Decline;
use unskew_rewrite::{Analysis, Backend, Error, Fixed, Fixer, Outcome, Result};
use unskew_sql::{Dialect, Statement, Unsupported};

use crate::request::{left_alone, rewrote};
use crate::{Parameters, Program, Remote, RewriteAnswer, RewriteRequest};

/// Turns an error in the user's SQL into a decline, so that Spark reports the mistake when it runs the plain call.
pub fn leaving_errors_to_spark<T>(result: Result<T>) -> Result<T> {
    result.map_err(|error| match error {
        Error::Sql(error) => Unsupported::Table(error.to_string()).into(),
        other => other,
    })
}

pub fn sql(request: &RewriteRequest, text: &str, parameters: Option<&Parameters>) -> Result<RewriteAnswer> {
    let (mut engine, conf) = (Remote::new(request.spark), &request.cluster.conf);
    let dialect = Dialect::of_queries(conf)?;
    engine.is_ansi = dialect.coercion.ansi;
    let filled = parameters.map_or(Ok(text.into()), |parameters| parameters.put_into(text, &dialect, &engine));
    let mut analysis =
        leaving_errors_to_spark(Analysis::of(&leaving_errors_to_spark(filled)?, dialect, conf, &engine))?;
    request.count(&mut analysis, &engine)?;

    let mut fixer = Fixer::new(&analysis, &engine, &request.cluster, &request.choice, Backend::Text);
    let mut answer = RewriteAnswer {
        warnings: analysis.skipped.iter().map(ToString::to_string).collect(),
        ..RewriteAnswer::default()
    };
    answer.messages.extend(analysis.advice());
    for Fixed { operator, outcome, .. } in fixer.fix_all()? {
        match outcome {
            Outcome::Left(reason) => answer.messages.push(left_alone(&operator.title, &reason)),
            Outcome::Rewritten(rewrite) => answer.messages.push(rewrote(&operator.title, &rewrite)),
            Outcome::Declined(reason) if request.choice.remedy.is_some() => return Err(reason.into()),
            Outcome::Declined(reason) => {
                answer.warnings.push(format!("the {} was not rewritten: {reason}", operator.title))
            }
        }
    }
    answer.statement = fixer.text()?;
    match (&answer.statement, analysis.skipped.first()) {
        (Some(fixed), _) => {
            let fixed = leaving_errors_to_spark(unskew_sql::parse(fixed, &dialect).map_err(Error::from))?;
            // Spark may name a column differently for a parameter than for its literal, so the rewrite is compared with
            // the statement as the user wrote it.
            let original = parameters.map(|_| unskew_sql::parse(text, &dialect)).transpose()?;
            confirm_columns(&engine, original.as_ref().unwrap_or(&analysis.statement), &fixed)?;
        }
        (None, Some(skipped)) if request.choice.remedy.is_some() => return Err(skipped.reason.clone().into()),
        (None, _) => {}
    }
    Ok(answer)
}

/// Declines unless the original and the rewritten query return the same columns. Spark analyses both, and runs neither.
fn confirm_columns(engine: &Remote, original: &Statement, fixed: &Statement) -> Result<()> {
    let is_by_position = original.target.as_ref().is_some_and(|target| target.is_by_position);
    let columns = |statement: &Statement| {
        let described = |Column { name, data_type }: Column| {
            if is_by_position { data_type.to_string() } else { format!("{name} {data_type}") }
        };
        let program =
            Program { takes_args: !statement.parameters.is_empty(), ..Program::of_query(statement.query_text()) };
        Ok::<_, Error>(engine.described(&program)?.into_iter().map(described).collect_vec())
    };
    let (before, after) = (columns(original)?, columns(fixed)?);
    match before == after {
        true => Ok(()),
        false => Err(Decline::OtherColumns { before: before.join(", "), after: after.join(", ") }.into()),
    }
}
