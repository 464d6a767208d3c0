//! The ranges' totals as a small table, from a second reading of the input. The rows are then shuffled only once.
//!
//! ```text
//! range   rows   rows before it
//!   0      700       NULL         a row's number is its number in its range,
//!   1      650        700         plus the last column
//!   2      710       1350
//! ```
//!
//! It has a row for each range of each hot key. Another key is one whole range, and finds nothing in it.

use itertools::Itertools;
use unskew_model::JoinType;
use unskew_sql::Expr;

use super::frames::{Part, rows_up_to};
use super::relay::WHOLE;
use crate::recipe::{Draft, Item, Select, same_keys};

pub(super) struct Table {
    is_hot: Expr,
    columns: Vec<Carried>,
}

struct Carried {
    /// The aggregate of one range's rows.
    of_range: String,
    /// It puts those of several ranges together.
    function: String,
    part: Part,
    name: String,
}

impl Table {
    pub fn new(is_hot: Expr) -> Self {
        Self { is_hot, columns: Vec::new() }
    }

    /// The column with `function` over the totals of the ranges that a frame holds whole. NULL if it holds none.
    pub fn column(&mut self, function: &str, of_range: &str, part: Part, draft: &mut Draft) -> String {
        let is_same = |own: &&Carried| (&*own.function, &*own.of_range, own.part) == (function, of_range, part);
        if let Some(known) = self.columns.iter().find(is_same) {
            return known.name.clone();
        }
        let name = draft.names.fresh(&format!("carried_{function}"));
        self.columns.push(Carried { of_range: of_range.into(), function: function.into(), part, name: name.clone() });
        name
    }

    /// `placed`, with the table's columns. `unplaced` has the same rows before their shuffle.
    pub fn joined_to(&self, placed: &str, unplaced: &str, keys: &[String], range: &str, draft: &mut Draft) -> Select {
        let by = [keys, &[range.to_owned()]].concat();
        let totals = self.columns.iter().map(|own| Item::named(&own.of_range, &own.name));
        let totals = Select::from(unplaced).filter(&self.is_hot).group_by(by.clone()).items(totals);
        let totals = draft.step("range_totals", totals);

        let partition = if keys.is_empty() { String::new() } else { format!("PARTITION BY {} ", keys.join(", ")) };
        let carried = |Carried { function, part, name, .. }: &Carried| {
            let direction = if part.is_mirrored() { " DESC" } else { "" };
            let frame = if *part == Part::Whole { WHOLE.into() } else { rows_up_to(-1) };
            Item::named(format!("{function}({name}) OVER ({partition}ORDER BY {range}{direction} {frame})"), name)
        };
        let names = by.iter().map(|_| draft.names.fresh("totals_of")).collect_vec();
        let items = by.iter().zip(&names).map(|(column, name)| Item::named(column, name));
        let table = draft.step("carried", Select::from(&totals).items(items.chain(self.columns.iter().map(carried))));

        let on = same_keys(by.iter().zip(&names));
        Select::from(placed).join(JoinType::Left, &table, on).broadcast(&table)
    }
}
