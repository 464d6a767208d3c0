//! A hot key's rows are dealt out by a hash of each row, so a cure may read columns that the query does not.

use itertools::Itertools;
use unskew_model::{DataType, Side, same_name};
use unskew_remedy::Decline;
use unskew_sql::block::Source;
use unskew_sql::{ColumnId, Expr, NodeId};

use super::Curing;
use crate::{Backend, Result, or_declined};

/// With fewer columns beside its key, most rows of a hot key may hash alike.
pub(super) const FEW_COLUMNS: usize = 3;
const MANY_COLUMNS: usize = 64;
const ROWS_TO_COMPARE: u64 = 2_000;
/// Up to this share of the hot rows may repeat another without harm.
const HARMLESS_REPEATS: f64 = 0.05;

/// The columns of one side of a salted join.
pub(super) struct Salted {
    pub columns: Vec<ColumnId>,
    /// The share of its hot rows that repeat another in all those columns, if a sample was taken.
    pub repeated_share: Option<f64>,
    /// Whether that sample has hardly more kinds of row than there are hot keys.
    pub are_alike: bool,
}

impl Curing<'_> {
    /// Stored columns that nothing reads, to bring those beside the key up to the `wanted` number.
    pub(super) fn columns_to_hash(
        &self,
        side: Side,
        sources: &[Source],
        read: &[ColumnId],
        key: &[Expr],
        wanted: usize,
    ) -> Vec<ColumnId> {
        let ([source], plan) = (sources, self.plan()) else { return Vec::new() };
        let varying = self.varying_columns(self.operator.node);
        let is_useful = |column: &ColumnId| {
            plan[*column].data_type.is_hashable()
                && !varying.contains(column)
                && !key.iter().flat_map(Expr::columns).contains(column)
        };
        let is_free = |column: &ColumnId| self.is_free_to_read(side, *column);
        let has_own_name = |column: &ColumnId| {
            source.columns.iter().filter(|other| same_name(&plan[**other].name, &plan[*column].name)).count() == 1
        };
        // A column that is short costs little to read.
        let is_short =
            |column: &ColumnId| plan[*column].data_type.is_atomic() && plan[*column].data_type != DataType::Binary;
        let missing = wanted.saturating_sub(read.iter().unique().filter(|column| is_useful(column)).count());
        let unread = source.columns.iter().copied().filter(|column| !read.contains(column));
        unread.filter(is_useful).filter(is_short).filter(is_free).filter(has_own_name).take(missing).collect()
    }

    /// Reads a few more columns, or many more if the hot rows still repeat.
    pub(super) fn salted(&self, side: Side, node: NodeId, sources: &[Source], read: &[ColumnId]) -> Result<Salted> {
        let with = |wanted: usize| {
            let more = self.columns_to_hash(side, sources, read, &self.operator.keys[side as usize], wanted);
            read.iter().copied().chain(more).unique().collect_vec()
        };
        let (few, many) = (self.sampled(side, node, with(FEW_COLUMNS))?, with(MANY_COLUMNS));
        let salted = match few.repeated_share {
            Some(share) if share > HARMLESS_REPEATS && many.len() > few.columns.len() => {
                self.sampled(side, node, many)?
            }
            _ => few,
        };
        match salted.are_alike {
            true => Err(Decline::AlikeRows(self.operator.shape.label(side)).into()),
            false => Ok(salted),
        }
    }

    /// A drop-in, or a query whose keys were not counted, starts no job for this.
    fn sampled(&self, side: Side, node: NodeId, columns: Vec<ColumnId>) -> Result<Salted> {
        if self.backend != Backend::Text || self.sizing.skew().is_none() {
            return Ok(Salted::unsampled(columns));
        }
        let values = columns.iter().map(|column| self.plan().read(*column));
        let hashed = values.filter(|value| value.data_type.is_atomic()).take(MANY_COLUMNS).collect_vec();
        let sample = or_declined(self.engine.sample(&self.hot_rows(side, node), &hashed, 1.0, ROWS_TO_COMPARE))?;
        let Ok(rows) = sample else { return Ok(Salted::unsampled(columns)) };
        let kinds = rows.iter().unique().count();
        // The first rows of a sorted table are alike whatever the others are.
        let is_doubtful = kinds <= 2 * self.sizing.hot.len() && rows.len() > 100 && hashed.len() == columns.len();
        let all = is_doubtful.then(|| self.engine.repeats(&self.hot_rows(side, node), &hashed)).transpose()?;
        Ok(Salted {
            columns,
            repeated_share: Some((rows.len() - kinds) as f64 / rows.len().max(1) as f64),
            are_alike: all.is_some_and(|all| all.distinct_rows <= 2 * self.sizing.hot.len() as u64),
        })
    }
}

impl Salted {
    pub fn unsampled(columns: Vec<ColumnId>) -> Self {
        Self { columns, repeated_share: None, are_alike: false }
    }
}

/// In place of the salt's general caution, once the rows are known.
pub(super) fn caution(repeated_share: f64) -> Option<String> {
    let percent = repeated_share * 100.0;
    (repeated_share > HARMLESS_REPEATS).then(|| {
        format!("about {percent:.0}% of the hot rows are identical, and identical rows cannot be spread by a salt")
    })
}
