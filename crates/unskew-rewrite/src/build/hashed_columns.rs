//! Picks the columns whose hash spreads a hot key's rows, which may include columns that the query does not read.

use itertools::Itertools;
use unskew_model::{DataType, Side, same_name};
use unskew_remedy::Decline;
use unskew_sql::block::Source;
use unskew_sql::{ColumnId, Expr, NodeId};

use super::attempt::Attempt;
use super::retry::RetryAnalysis;
use crate::{Backend, Result, or_declined};

/// How many columns to hash beside the key. With fewer columns, most rows of a hot key may hash alike.
pub(super) const FEW_COLUMNS: usize = 3;
/// How many columns to hash where the hot rows still repeat in [`FEW_COLUMNS`] columns.
const MANY_COLUMNS: usize = 64;
/// How many hot rows are sampled to see how often they repeat.
const ROWS_TO_COMPARE: u64 = 2_000;
/// Up to this share of the hot rows may repeat another without harm.
const HARMLESS_REPEATS: f64 = 0.05;

/// The columns of one side of a salted join.
pub(super) struct SaltedColumns {
    pub columns: Vec<ColumnId>,
    /// The share of the side's hot rows that repeat another row in all of `columns`, if a sample was taken.
    pub repeated_share: Option<f64>,
    /// Whether the side's hot rows have hardly more distinct values than there are hot keys.
    pub are_alike: bool,
}

/// Picks stored columns that the query does not read, until `wanted` columns beside the key can be hashed.
pub(super) fn columns_to_hash(
    attempt: &Attempt,
    side: Side,
    sources: &[Source],
    read: &[ColumnId],
    key: &[Expr],
    wanted: usize,
) -> Vec<ColumnId> {
    let ([source], plan) = (sources, attempt.plan()) else { return Vec::new() };
    let varying = RetryAnalysis::of(attempt).varying_columns(attempt.operator.node);
    let is_useful = |column: &ColumnId| {
        plan[*column].data_type.is_hashable()
            && !varying.contains(column)
            && !key.iter().flat_map(Expr::columns).contains(column)
    };
    let is_free = |column: &ColumnId| attempt.is_free_to_read(side, *column);
    let has_unique_name = |column: &ColumnId| {
        source.columns.iter().filter(|other| same_name(&plan[**other].name, &plan[*column].name)).count() == 1
    };
    // A column that is short costs little to read.
    let is_short =
        |column: &ColumnId| plan[*column].data_type.is_atomic() && plan[*column].data_type != DataType::Binary;
    let missing = wanted.saturating_sub(read.iter().unique().filter(|column| is_useful(column)).count());
    let unread = source.columns.iter().copied().filter(|column| !read.contains(column));
    unread.filter(is_useful).filter(is_short).filter(is_free).filter(has_unique_name).take(missing).collect()
}

/// Picks a salted side's columns: those in `read` and a few more, or many more if the hot rows still repeat.
pub(super) fn salted_columns(
    attempt: &Attempt,
    side: Side,
    node: NodeId,
    sources: &[Source],
    read: &[ColumnId],
) -> Result<SaltedColumns> {
    let with = |wanted: usize| {
        let more = columns_to_hash(attempt, side, sources, read, &attempt.operator.keys[side as usize], wanted);
        read.iter().copied().chain(more).unique().collect_vec()
    };
    let (few, many) = (with_repeats_sampled(attempt, side, node, with(FEW_COLUMNS))?, with(MANY_COLUMNS));
    let salted = match few.repeated_share {
        Some(share) if share > HARMLESS_REPEATS && many.len() > few.columns.len() => {
            with_repeats_sampled(attempt, side, node, many)?
        }
        _ => few,
    };
    match salted.are_alike {
        true => Err(Decline::AlikeRows(attempt.operator.shape.label(side)).into()),
        false => Ok(salted),
    }
}

/// Samples how often the hot rows repeat in `columns`. A drop-in, or a query whose keys were not counted, starts no
/// job for that.
fn with_repeats_sampled(attempt: &Attempt, side: Side, node: NodeId, columns: Vec<ColumnId>) -> Result<SaltedColumns> {
    if attempt.backend != Backend::Text || attempt.sizing.skew().is_none() {
        return Ok(SaltedColumns::unsampled(columns));
    }
    let values = columns.iter().map(|column| attempt.plan().read(*column));
    let hashed = values.filter(|value| value.data_type.is_atomic()).take(MANY_COLUMNS).collect_vec();
    let sample = or_declined(attempt.engine.sample(&attempt.hot_rows(side, node), &hashed, 1.0, ROWS_TO_COMPARE))?;
    let Ok(rows) = sample else { return Ok(SaltedColumns::unsampled(columns)) };
    let kinds = rows.iter().unique().count();
    // In a sorted table the first rows are alike even if the other rows differ. So a sample of alike rows is checked by
    // a full count.
    let is_doubtful = kinds <= 2 * attempt.sizing.hot.len() && rows.len() > 100 && hashed.len() == columns.len();
    let all = is_doubtful.then(|| attempt.engine.repeats(&attempt.hot_rows(side, node), &hashed)).transpose()?;
    Ok(SaltedColumns {
        columns,
        repeated_share: Some((rows.len() - kinds) as f64 / rows.len().max(1) as f64),
        are_alike: all.is_some_and(|all| all.distinct_rows <= 2 * attempt.sizing.hot.len() as u64),
    })
}

impl SaltedColumns {
    pub fn unsampled(columns: Vec<ColumnId>) -> Self {
        Self { columns, repeated_share: None, are_alike: false }
    }
}

/// The caution that replaces the salt's general one, once a sample has shown how many hot rows are identical.
pub(super) fn caution(repeated_share: f64) -> Option<String> {
    let percent = repeated_share * 100.0;
    (repeated_share > HARMLESS_REPEATS).then(|| {
        format!("about {percent:.0}% of the hot rows are identical, and identical rows cannot be spread by a salt")
    })
}
