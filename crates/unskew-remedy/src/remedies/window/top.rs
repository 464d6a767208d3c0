//! The top rows of each key, where Spark does not trim them ahead of the shuffle itself.
//!
//! A hot key's rows are dealt into pieces, and each piece keeps only its own top rows. A row's rank in its piece is at
//! most its rank in the key, so every row that the later filter keeps is still there, and so is every row ahead of it.
//! The window then runs as written. Its ranks past the limit are too low, but still past the limit.

use itertools::Itertools;
use unskew_model::Side;
use unskew_model::units::{count, counted};

use super::ranges::{FEWEST_ROWS_TO_PLAN_FOR, MAX_RANGES, rows_to_plan_for};
use super::{Prepared, cautions};
use crate::operator::{Top, Window};
use crate::price::{Stage, Work};
use crate::recipe::{Draft, Item, Select, Spread};
use crate::sizing::Partitions;
use crate::{Price, Remedy, Result, Rewrite, Sizing};

/// With fewer, ranges leave smaller tasks.
const MIN_PIECES: u64 = 8;

/// As many as make a piece about as large as what they keep together: 8M rows and a limit of 2,000 give 63.
pub(super) fn pieces(window: &Window, sizing: Sizing) -> Option<u64> {
    let pieces = pieces_of(rows_to_plan_for(sizing), window.top?);
    (pieces >= MIN_PIECES && window.cut.is_none()).then_some(pieces)
}

fn pieces_of(rows: u64, top: Top) -> u64 {
    (rows / top.rows.max(1)).isqrt().min(MAX_RANGES as u64)
}

/// Whether the pieces of so many rows keep at most a quarter of them, where those rows are no mere sample.
pub fn keeps_few(top: Top, rows: u64) -> bool {
    4 * pieces_of(rows.max(FEWEST_ROWS_TO_PLAN_FOR), top) * top.rows <= rows
}

pub(super) fn rewrite(
    window: &Window,
    prepared: &Prepared,
    (top, pieces): (Top, u64),
    rows: &str,
    sizing: Sizing,
    mut draft: Draft,
) -> Result<Rewrite> {
    let (input, keys) = (&window.input, prepared.key_names());
    let order = prepared.order.iter().map(|key| format!("{} {}", key.value.name, key.direction)).join(", ");
    let over = |call: &str, partition: &[String]| match partition {
        [] => format!("{call}() OVER (ORDER BY {order})"),
        _ => format!("{call}() OVER (PARTITION BY {} ORDER BY {order})", partition.join(", ")),
    };
    let [piece, rank] = ["piece", "rank_in_piece"].map(|wish| draft.names.fresh(wish));
    let dealt = prepared.of_hot_rows(
        format!("pmod({}, {pieces})", input.row_hash_beside(&window.partition_by)?),
        sizing,
        &draft,
    );
    let by = [&keys[..], std::slice::from_ref(&piece)].concat();
    let spread = Spread::Repartition { partitions: sizing.partitions(), by: by.clone() };
    let dealt = Select::from(rows).adding([Item::named(dealt, &piece)]).spread(Some(spread));
    let dealt = draft.step(&format!("{}_dealt", input.label), dealt);
    let ranked = Item::named(over(window.calls[top.call].name(), &by), &rank);
    let ranked = draft.step("ranked_in_pieces", Select::from(&dealt).adding([ranked]));

    let inputs = input.columns.iter().map(|column| Item::column(&column.name));
    let outputs = window.calls.iter().map(|call| Item::named(over(call.name(), &keys), &call.output));
    draft
        .step("windowed", Select::from(&ranked).filter(format!("{rank} <= {}", top.rows)).items(inputs.chain(outputs)));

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
