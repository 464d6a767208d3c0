//! Cut a giant window partition into ordered ranges, compute each apart, and carry the state across.
//!
//! ```text
//! hot key:  | range 0 | range 1 | range 2 |      row_number = rows of earlier ranges + row_number within the range
//! ```
//!
//! A row's range depends only on its sort key and never falls as that key rises, whatever the boundaries are. So ties
//! share a range, and every row of an earlier range sorts before every row of a later one. A small summary of each
//! range is then all that the later ones need. Other keys stay whole, in one range with nothing carried.
//!
//! It declines other functions and frames by name, and an input that may differ on its second reading.

mod carry;
mod functions;
pub mod ranges;

use itertools::Itertools;
use unskew_model::units::counted;
use unskew_model::{DataType, Side};
use unskew_sql::Expr;
use unskew_sql::expr::Direction;

use self::carry::Carry;
use self::functions::Function;
use super::{Remedy, Rewrite};
use crate::operator::{Window, require_literals};
use crate::recipe::{Draft, Item, Select, Spread};
use crate::{Price, Result, Sizing};

/// A column of the input, or one that is computed ahead of the window. Hints and `GROUP BY` take only columns.
#[derive(Debug, Clone)]
struct Value {
    name: String,
    data_type: DataType,
}

#[derive(Debug, Clone)]
struct SortColumn {
    value: Value,
    direction: Direction,
}

/// Fails if some call has no form in ranges, before any data is sampled for them.
pub fn check(window: &Window) -> Result<()> {
    require_literals(&window.partition_by)?;
    window.input.read_twice()?;
    let mut as_written = |value: &Expr| Value { name: value.to_string(), data_type: value.data_type.clone() };
    window.calls.iter().try_for_each(|call| Function::of(call, !window.order_by.is_empty(), &mut as_written).map(drop))
}

pub(super) fn rewrite(window: &Window, sizing: Sizing, mut draft: Draft) -> Result<Rewrite> {
    check(window)?;
    let (input, partitions) = (&window.input, sizing.partitions());
    let mut computed = Vec::new();
    let mut column = |value: &Expr| {
        let name = value.column_name().unwrap_or_else(|| draft.names.fresh("computed"));
        computed.extend(value.as_column().is_none().then(|| Item::named(value, &name)));
        Value { name, data_type: value.data_type.clone() }
    };
    let keys = window.partition_by.iter().map(|key| column(key).name).unique().collect_vec();
    let order = window
        .order_by
        .iter()
        .map(|key| SortColumn { value: column(&key.value), direction: key.direction })
        .collect_vec();
    let functions: Vec<_> =
        window.calls.iter().map(|call| Function::of(call, !order.is_empty(), &mut column)).try_collect()?;
    let rows = match computed.is_empty() {
        true => input.name.clone(),
        false => draft.step(&format!("{}_computed", input.label), Select::from(&input.name).adding(computed)),
    };

    let wanted = partitions.clamp(16, ranges::MAX_RANGES);
    let ranges = match order.is_empty() {
        true => ranges::Numbering { sql: format!("pmod({}, {wanted})", input.row_hash()?), count: wanted },
        false => ranges::numbering(&order, &window.order_sample, wanted, draft.dialect)?,
    };
    let (is_hot, range_of) =
        match Expr::is_one_of(&window.partition_by, sizing.hot.iter().map(|key| &key.values), draft.dialect) {
            _ if keys.is_empty() => (Expr::boolean(true), ranges.sql),
            is_hot => (is_hot.clone(), format!("CASE WHEN {is_hot} THEN {} ELSE -1 END", ranges.sql)),
        };
    let range = draft.names.fresh("range_id");
    let ranged =
        draft.step(&format!("{}_ranged", input.label), Select::from(&rows).adding([Item::named(range_of, &range)]));
    // A fixed count, or AQE would merge the ranges again by their bytes, though a window's cost is in its rows.
    let spread = Spread::Repartition { partitions, by: keys.iter().chain([&range]).cloned().collect() };
    let placed = draft.step(&format!("{}_placed", input.label), Select::from(&ranged).spread(Some(spread)));

    let mut carry = Carry::new(&mut draft, keys, range, &order, &functions);
    let results = functions.iter().map(|function| function.across_ranges(&mut carry)).collect_vec();
    let joined = carry.join(&placed, Select::from(&ranged).filter(is_hot));
    let inputs = input.columns.iter().map(|column| Item::column(&column.name));
    let outputs = results.iter().zip(&window.calls).map(|(result, call)| Item::named(result, &call.output));
    draft.step("windowed", joined.items(inputs.chain(outputs)));

    let count = counted(ranges.count as u64, "ordered range");
    Ok(Rewrite {
        remedy: Remedy::Window,
        recipe: draft.recipe,
        summary: format!("cut the hot rows into {count}, and carry each range's totals to the next"),
        cautions: cautions(&functions),
        price: price(ranges.count, sizing),
    })
}

fn cautions(functions: &[Function]) -> Vec<String> {
    let floats = "floating-point values are added in another order, so the last digits may differ";
    let ties = "rows that tie in ORDER BY may be taken in another order, as in any two runs of Spark";
    let floats = functions.iter().any(Function::adds_floats).then_some(floats);
    let ties = functions.iter().any(Function::depends_on_ties).then_some(ties);
    floats.into_iter().chain(ties).map(String::from).collect()
}

fn price(ranges: usize, sizing: Sizing) -> Option<Price> {
    let skew = sizing.skew()?;
    let input = &skew.inputs[Side::Left];
    Some(Price {
        task_rows: sizing.work_in_pieces(skew, std::iter::repeat(ranges as u64)),
        extra_shuffle_bytes: input.shuffled_bytes((ranges * sizing.hot.len() * input.map_shares.len()) as u64),
    })
}
