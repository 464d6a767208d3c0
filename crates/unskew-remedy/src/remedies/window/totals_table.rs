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
use unskew_sql::expr::Direction;

use super::frames::FrameKind;
use crate::expression::{ASCENDING, Expression, WindowFrame, call, column, columns};
use crate::recipe::{Draft, Item, Select, same_keys};

pub(super) struct TotalsTable {
    is_hot: Expression,
    columns: Vec<TotalsColumn>,
}

struct TotalsColumn {
    /// The aggregate of one range's rows.
    of_range: Expression,
    /// The aggregate function that combines the totals of several ranges.
    function: String,
    frame_kind: FrameKind,
    name: String,
}

impl TotalsTable {
    pub fn new(is_hot: Expression) -> Self {
        Self { is_hot, columns: Vec::new() }
    }

    /// Returns the column with `function` over the totals of the ranges that a frame holds whole. The column is NULL if
    /// the frame holds no whole range.
    pub fn column(
        &mut self,
        function: &str,
        of_range: &Expression,
        frame_kind: FrameKind,
        draft: &mut Draft,
    ) -> Expression {
        let is_same = |total: &&TotalsColumn| {
            (&*total.function, &total.of_range, total.frame_kind) == (function, of_range, frame_kind)
        };
        if let Some(known) = self.columns.iter().find(is_same) {
            return column(&known.name);
        }
        let name = draft.names.fresh(&format!("carried_{function}"));
        self.columns.push(TotalsColumn {
            of_range: of_range.into(),
            function: function.into(),
            frame_kind,
            name: name.clone(),
        });
        column(name)
    }

    /// Joins the table's columns to the step `placed`. The step `unplaced` has the same rows before their shuffle.
    pub fn joined_to(&self, placed: &str, unplaced: &str, keys: &[String], range: &str, draft: &mut Draft) -> Select {
        let by = [keys, &[range.to_owned()]].concat();
        let totals = self.columns.iter().map(|total| Item::named(&total.of_range, &total.name));
        let totals = Select::from(unplaced).filter(&self.is_hot).group_by(by.clone()).items(totals);
        let totals = draft.step("range_totals", totals);

        let carried = |TotalsColumn { function, frame_kind, name, .. }: &TotalsColumn| {
            let descending = Direction { descending: true, nulls_first: false };
            let order_by = vec![(column(range), if frame_kind.is_mirrored() { descending } else { ASCENDING })];
            let is_whole = *frame_kind == FrameKind::Whole;
            let frame = if is_whole { WindowFrame::WholePartition } else { WindowFrame::RowsUpTo(-1) };
            Item::named(call(function, [column(name)]).over(columns(keys), order_by, frame), name)
        };
        let names = by.iter().map(|_| draft.names.fresh("totals_of")).collect_vec();
        let items = by.iter().zip(&names).map(|(key, name)| Item::named(column(key), name));
        let table = draft.step("carried", Select::from(&totals).items(items.chain(self.columns.iter().map(carried))));

        let on = same_keys(columns(&by), &names);
        Select::from(placed).join(JoinType::Left, &table, on).broadcast(&table)
    }
}
