//! Computes the ranges' totals as a small broadcast table, from a second reading of the input. The rows themselves are
//! then shuffled only once.
//!
//! For `row_number()` over a hot key with three ranges:
//!
//! ```text
//! range   rows   rows before it   row_number() of the range's 5th row
//!   0      700       NULL            5
//!   1      650        700          705
//!   2      710       1350         1355
//! ```
//!
//! The table has a row for each range of each hot key. A key that is not hot is one whole range, and finds nothing in
//! the table. The results are the same because both readings put each row in the same range.
//!
//! The method applies only if the input is cheap and safe to read twice, and every function needs only totals from the
//! other ranges. Otherwise [`super::two_stage`] replicates rows instead.

use itertools::Itertools;
use unskew_model::JoinType;
use unskew_sql::Expr;

use super::frames::{FrameKind, rows_up_to};
use super::two_stage::WHOLE;
use crate::recipe::{Draft, Item, Select, same_keys};

pub(super) struct TotalsTable {
    is_hot: Expr,
    columns: Vec<TotalsColumn>,
}

struct TotalsColumn {
    /// The aggregate of one range's rows.
    of_range: String,
    /// The aggregate function that combines the totals of several ranges.
    function: String,
    frame_kind: FrameKind,
    name: String,
}

impl TotalsTable {
    pub fn new(is_hot: Expr) -> Self {
        Self { is_hot, columns: Vec::new() }
    }

    /// Returns the column with `function` over the totals of the ranges that a frame holds whole. The column is NULL if
    /// the frame holds no whole range.
    pub fn column(&mut self, function: &str, of_range: &str, frame_kind: FrameKind, draft: &mut Draft) -> String {
        let is_same = |total: &&TotalsColumn| {
            (&*total.function, &*total.of_range, total.frame_kind) == (function, of_range, frame_kind)
        };
        if let Some(known) = self.columns.iter().find(is_same) {
            return known.name.clone();
        }
        let name = draft.names.fresh(&format!("carried_{function}"));
        self.columns.push(TotalsColumn {
            of_range: of_range.into(),
            function: function.into(),
            frame_kind,
            name: name.clone(),
        });
        name
    }

    /// Joins the table's columns to the step `placed`. The step `unplaced` has the same rows before their shuffle.
    pub fn joined_to(&self, placed: &str, unplaced: &str, keys: &[String], range: &str, draft: &mut Draft) -> Select {
        let by = [keys, &[range.to_owned()]].concat();
        let totals = self.columns.iter().map(|total| Item::named(&total.of_range, &total.name));
        let totals = Select::from(unplaced).filter(&self.is_hot).group_by(by.clone()).items(totals);
        let totals = draft.step("range_totals", totals);

        let partition = if keys.is_empty() { String::new() } else { format!("PARTITION BY {} ", keys.join(", ")) };
        let carried = |TotalsColumn { function, frame_kind, name, .. }: &TotalsColumn| {
            let direction = if frame_kind.is_mirrored() { " DESC" } else { "" };
            let frame = if *frame_kind == FrameKind::Whole { WHOLE.into() } else { rows_up_to(-1) };
            Item::named(format!("{function}({name}) OVER ({partition}ORDER BY {range}{direction} {frame})"), name)
        };
        let names = by.iter().map(|_| draft.names.fresh("totals_of")).collect_vec();
        let items = by.iter().zip(&names).map(|(column, name)| Item::named(column, name));
        let table = draft.step("carried", Select::from(&totals).items(items.chain(self.columns.iter().map(carried))));

        let on = same_keys(by.iter().zip(&names));
        Select::from(placed).join(JoinType::Left, &table, on).broadcast(&table)
    }
}
