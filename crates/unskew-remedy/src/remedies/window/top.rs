//! Computes the top rows of each key in two rounds, where Spark does not trim the rows ahead of the shuffle itself.
//!
//! For `rank() OVER (PARTITION BY k ORDER BY score DESC) <= 2`, with a hot key in 2 pieces (a real recipe has at least
//! 8):
//!
//! ```text
//!                         piece 0     piece 1
//! scores                  9  7  3     8  6  5
//! top 2 of each piece     9  7        8  6
//! the window, by key      9: rank 1   8: rank 2   7: rank 3   6: rank 4      the filter keeps 9 and 8
//! ```
//!
//! A hot key's rows are hashed into pieces, and each piece keeps only its own top rows. The result is the same because
//! a row's rank in its piece is at most its rank in the key, so every row that the later filter keeps is still there,
//! and so is every row ahead of it. The window then runs as written. Its ranks past the limit may be too low, but are
//! still past the limit.
//!
//! The method gives way to ranges if the limit is too large for 8 pieces, or if the rows are already in ranges. It
//! declines rows that have nothing but their key to hash.

use unskew_model::Side;
use unskew_model::units::{count, counted};

use super::ranges::{FEWEST_ROWS_TO_PLAN_FOR, MAX_RANGES, rows_to_plan_for};
use super::{PreparedWindow, cautions};
use crate::expression::{WindowFrame, call, column, columns, pmod};
use crate::helper_columns::PIECE;
use crate::operator::{Top, Window};
use crate::price::{Stage, Work};
use crate::recipe::{Draft, Item, Select, Spread};
use crate::sizing::Partitions;
use crate::{Price, Remedy, Result, Rewrite, Sizing};

/// The fewest pieces for which this method is used. With fewer pieces, cutting the window into ranges gives smaller
/// tasks.
const MIN_PIECES: u64 = 8;

/// How many pieces to hash a hot key into, or `None` if this method does not apply. The number makes one piece about as
/// large as what all the pieces keep together: 8M rows and a limit of 2,000 give 63.
pub(super) fn pieces(window: &Window, sizing: Sizing) -> Option<u64> {
    let pieces = pieces_of(rows_to_plan_for(sizing), window.top?);
    (pieces >= MIN_PIECES && window.partitioning.is_none()).then_some(pieces)
}

fn pieces_of(rows: u64, top: Top) -> u64 {
    (rows / top.rows.max(1)).isqrt().min(MAX_RANGES as u64)
}

/// Whether the pieces of a key with `rows` rows together keep at most a quarter of them. `rows` is the key's real size,
/// and not a sample's.
pub fn keeps_few(top: Top, rows: u64) -> bool {
    4 * pieces_of(rows.max(FEWEST_ROWS_TO_PLAN_FOR), top) * top.rows <= rows
}

pub(super) fn rewrite(
    window: &Window,
    prepared: &PreparedWindow,
    (top, pieces): (Top, u64),
    rows: &str,
    sizing: Sizing,
    mut draft: Draft,
) -> Result<Rewrite> {
    let (input, keys) = (&window.input, prepared.key_names());
    let over = |function: &str, partition_by: &[String]| {
        let order_by = prepared.order.iter().map(|key| (column(&key.value.name), key.direction)).collect();
        call(function, []).over(columns(partition_by), order_by, WindowFrame::Default)
    };
    let [piece, rank] = [PIECE, "rank_in_piece"].map(|base_name| draft.names.fresh(base_name));
    let dealt = prepared.of_hot_rows(pmod(input.row_hash_beside(&window.partition_by)?, pieces), sizing, &draft);
    let by = [&keys[..], std::slice::from_ref(&piece)].concat();
    let spread = Spread::Repartition { partitions: sizing.partitions(), by: columns(&by) };
    let dealt = Select::from(rows).adding([Item::named(dealt, &piece)]).spread(Some(spread));
    let dealt = draft.step(&format!("{}_dealt", input.label), dealt);
    let ranked = Item::named(over(window.calls[top.call].name(), &by), &rank);
    let ranked = draft.step("ranked_in_pieces", Select::from(&dealt).adding([ranked]));

    let inputs = input.columns.iter().map(|column| Item::column(&column.name));
    let outputs = window.calls.iter().map(|call| Item::named(over(call.name(), &keys), &call.output));
    draft.step("windowed", Select::from(&ranked).filter(column(rank).at_most(top.rows)).items(inputs.chain(outputs)));

    let price = price(top, pieces, sizing);
    let summary = format!(
        "deal the hot rows into {}, and keep the top {} of each ahead of the shuffle by key",
        counted(pieces, "piece"),
        count(top.rows)
    );
    Ok(Rewrite { cautions: cautions(&prepared.functions), price, ..Rewrite::new(Remedy::Window, draft, summary) })
}

fn price(top: Top, pieces: u64, sizing: Sizing) -> Option<Price> {
    let skew = sizing.skew()?;
    let dealt = sizing.in_pieces(skew, std::iter::repeat(0..pieces as i32));
    let mut kept = Partitions::without(skew, sizing.counted());
    for key in sizing.counted() {
        let rows = key.work().min(pieces * top.rows);
        kept.land(key.hash, 0..1, [rows, 0], rows);
    }
    let mut price = sizing.one_pass(skew, dealt.work.clone(), dealt.largest().max(kept.largest()));
    let by_key = sizing.merged(skew, &kept);
    price.task_rows.extend(&by_key);
    price.stages.push(Stage::new(by_key, [Work::Shuffle(1.0), Work::Sort, Work::Window]));
    Some(Price { extra_shuffle_bytes: skew.inputs[Side::Left].shuffled_bytes(kept.rows()[Side::Left]), ..price })
}
