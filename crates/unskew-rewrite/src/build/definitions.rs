//! Makes a rewrite test the definitions of the tables that it reads.
//!
//! `fix` sees a table's files, and not what Spark's catalog says of the table. Where a rewrite would give other rows
//! under another definition, the rewrite tests the definition when it runs, and fails with the cause. No test reads a
//! row.

use itertools::Itertools;
use unskew_model::{DataType, same_name};
use unskew_remedy::Decline;
use unskew_remedy::expression::{self, Expression, all, sql};
use unskew_remedy::recipe::Select;
use unskew_sql::block::Source;
use unskew_sql::plan::Operation;
use unskew_sql::{ColumnId, Expr, NodeId, Op, Span};

use super::assumptions::assertion;
use super::attempt::Attempt;
use crate::cure::{CureInput, Form, Pipeline, StarTest};
use crate::naming::Naming;
use crate::{Backend, Definition, Result};

const NEXT_STEP: &str = "Run the query as it was, or through unskew.sql, which sees the definition";

/// For a table whose definition the engine does not see: the columns whose types were inferred. `None` for any
/// other node.
fn unseen_definition(attempt: &Attempt, table: NodeId) -> Option<Vec<String>> {
    let Operation::Table { name, .. } = &attempt.plan()[table].operation else { return None };
    match attempt.engine.definition(name) {
        Definition::Known => None,
        Definition::Unseen { inferred } => Some(inferred),
    }
}

/// Whether a string column may be declared as `CHAR(n)`. Only a column that is passed on as it is stored keeps the
/// metadata by which Spark pads it.
fn may_be_char(attempt: &Attempt, column: ColumnId) -> bool {
    let plan = attempt.plan();
    plan[column].data_type == DataType::String && unseen_definition(attempt, plan[plan[column].origin].node).is_some()
}

pub(super) fn may_be_char_column(attempt: &Attempt, value: &Expr) -> bool {
    value.as_column().is_some_and(|column| may_be_char(attempt, column))
}

pub(super) fn has_key_that_may_be_char(attempt: &Attempt) -> bool {
    attempt.operator.equalities.iter().flatten().any(|value| may_be_char_column(attempt, value))
}

/// Adds a step that tests the definitions behind some rows, if the rewrite depends on them, and returns the name to
/// read the rows by. `text` is where they are written, and `computed` has the expressions whose types matter.
pub(super) fn with_definitions_tested(
    attempt: &Attempt,
    naming: &mut Naming,
    rows: &mut CureInput,
    text: Span,
    computed: &[Expr],
    pipeline: &mut Pipeline,
) -> Result<String> {
    if attempt.backend != Backend::Text {
        return Ok(rows.name.clone());
    }
    let typed = computed.iter().flat_map(Expr::columns).filter(|column| rows.columns.contains(column)).unique();
    let mut tests = typed.filter_map(|column| type_test(attempt, naming, column)).collect_vec();
    tests.extend(padding_test(attempt, naming, rows)?);
    rows.star_test = star_test(attempt, naming, text);
    if let Some(StarTest { name, .. }) = &rows.star_test {
        tests.push(assertion(
            expression::column(name),
            &format!("unskew: a table has other columns than its files. {NEXT_STEP}"),
        ));
    }
    if tests.is_empty() {
        return Ok(rows.name.clone());
    }
    let name = naming.taken.fresh("definition_checked");
    pipeline.push(name.clone(), Select::from(&rows.name).filter(all(tests)));
    Ok(name)
}

pub(super) fn has_inferred_type(attempt: &Attempt, column: ColumnId) -> bool {
    let plan = attempt.plan();
    let mut stored = plan.demands([(plan[column].node, [column].into())], |_| false).into_iter();
    stored.any(|(node, read)| {
        let inferred = unseen_definition(attempt, node).unwrap_or_default();
        let is_source = |source: &&ColumnId| !attempt.is_stored(column) || **source == plan[column].origin;
        read.iter().filter(is_source).any(|source| inferred.iter().any(|name| same_name(name, &plan[*source].name)))
    })
}

fn type_test(attempt: &Attempt, naming: &Naming, column: ColumnId) -> Option<Expression> {
    let (flat, data_type) = (naming.flat(column), &attempt.plan()[column].data_type);
    let accepted = match data_type {
        _ if !has_inferred_type(attempt, column) || !data_type.is_atomic() => return None,
        _ if data_type.is_integer() => "'tinyint', 'smallint', 'int', 'bigint'".into(),
        // A string is accepted in place of a date, as dates that are written as text have the same order.
        DataType::Date => "'date', 'string'".into(),
        other => format!("'{other}'"),
    };
    let message = format!("unskew: a table declares another type for {flat} than {data_type}. {NEXT_STEP}");
    Some(assertion(sql(format!("typeof({flat}) IN ({accepted})")), &message))
}

/// A test that no column which may be compared later is `CHAR(n)`. After a cure, a table comes back as a lateral
/// subquery, whose columns Spark no longer pads.
///
/// The test unions each column with an empty string. A union gives a string the `CHAR` metadata of its first
/// branch, and only a string that is not padded still equals the empty string.
fn padding_test(attempt: &Attempt, naming: &Naming, rows: &CureInput) -> Result<Option<Expression>> {
    if attempt.block().is_none_or(|block| block.sources.len() < 2) {
        return Ok(None);
    }
    let plan = attempt.plan();
    let is_known = |column: &&ColumnId| matches!(plan[**column].data_type, DataType::Char(_));
    if let Some(column) = rows.columns.iter().filter(is_known).find(|column| may_be_compared_later(attempt, **column)) {
        return Err(Decline::Padded(plan[*column].name.clone()).into());
    }
    let doubted = rows.columns.iter().filter(|column| may_be_char(attempt, **column));
    let doubted = doubted.filter(|column| may_be_compared_later(attempt, **column));
    let (names, column_names): (Vec<_>, Vec<_>) =
        doubted.map(|column| (naming.flat(*column), plan[*column].name.clone())).unzip();
    let (empty, are_empty) = (names.iter().map(|_| "''"), names.iter().map(|name| format!("{name} = ''")));
    let probe = format!(
        "(SELECT {} FROM (SELECT {} FROM {} WHERE false UNION ALL SELECT {}))",
        are_empty.format(" AND "),
        names.join(", "),
        rows.name,
        empty.format(", ")
    );
    let message = format!("unskew: a table declares {} as CHAR(n). Cast it to STRING", column_names.join(" or "));
    Ok((!names.is_empty()).then(|| assertion(sql(probe), &message)))
}

/// Whether a column may be compared after the operator, by the statement or by whoever reads the statement's
/// result.
fn may_be_compared_later(attempt: &Attempt, column: ColumnId) -> bool {
    let (plan, bound, node) = (attempt.plan(), &attempt.analysis.bound, attempt.operator.node);
    let has_same_origin = |other: ColumnId| plan[other].origin == plan[column].origin;
    let is_kept = match &attempt.analysis.statement.target {
        Some(target) => !target.is_by_position,
        None => matches!(plan[column].data_type, DataType::Char(_)),
    };
    let is_returned = bound.output.as_ref().map_or(true, |output| output.columns.iter().copied().any(has_same_origin));
    let later = plan.ids().filter(|later| *later > node).flat_map(|later| plan[later].expressions());
    let mut parts = later.chain(&plan[node].filters).flat_map(Expr::walk);
    let compares = |part: &Expr| match &part.op {
        Op::Compare(_) | Op::In { .. } | Op::Between { .. } | Op::Case { has_subject: true } | Op::Subquery(_) => true,
        Op::Call(call) => matches!(&*call.name, "nullif" | "decode" | "equal_null"),
        _ => false,
    };
    (is_kept && is_returned)
        || parts.any(|part| compares(part) && part.operands.iter().filter_map(Expr::as_column).any(has_same_origin))
}

/// A test for the tables within `text` whose columns a `*` outside `text` gives, where we do not see those tables'
/// definitions.
fn star_test(attempt: &Attempt, naming: &mut Naming, text: Span) -> Option<StarTest> {
    let (block, plan) = (attempt.block()?, attempt.plan());
    let is_starred = |source: &Source| {
        let mut stars = block.stars.iter().filter(|star| !text.contains(star.span));
        stars.any(|star| source.columns.iter().any(|column| star.columns.contains(column)))
    };
    let has_unseen_columns = |source: &Source| {
        let tables = source.columns.iter().map(|column| plan[plan[*column].origin].node).unique();
        let is_table = source.columns.iter().all(|column| plan[*column].origin == *column);
        let mut inner = attempt.analysis.bound.blocks.iter().filter(|inner| !std::ptr::eq(*inner, block));
        (is_table || inner.any(|inner| !inner.stars.is_empty()))
            && tables.into_iter().any(|table| unseen_definition(attempt, table).is_some())
    };
    // An earlier cure of this `SELECT` has already tested the tables that it replaced.
    let is_replaced = |source: &Source| {
        let mut joins = attempt.earlier_in_block().filter(|cure| matches!(cure.form, Form::Join(..)));
        joins.any(|cure| source.columns.iter().all(|column| plan[*column].node < cure.node))
    };
    let is_tested = |source: &Source| {
        text.contains(source.span) && is_starred(source) && has_unseen_columns(source) && !is_replaced(source)
    };
    let sources = block.sources.iter().positions(is_tested).collect_vec();
    (!sources.is_empty()).then(|| StarTest { name: naming.taken.fresh("has_known_columns"), sources })
}
