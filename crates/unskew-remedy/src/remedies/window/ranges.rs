//! Splits a window's sort order into ranges, with boundaries from a sample, as Spark's `RangePartitioner` does.
//!
//! The boundaries are literals in the recipe, so the input is read only once.
//!
//! ```text
//! sampled ts   10 20 30 40 50 60 70 80      4 ranges  ─►  boundaries 30, 50, 70
//! range        ts < 30: 0    ts < 50: 1    ts < 70: 2    otherwise: 3
//! ```
//!
//! The recipe adds a fixed first id to those numbers, picked so that the ranges hash to different partitions. Any
//! boundaries give the same rows, so a poor sample costs only speed. The split declines a first sort key whose type has
//! no literals, and hot rows that all tie. Unless the user named the remedy, it also declines where most hot rows tie,
//! or where the frame spans much of a range.

use std::cmp::Ordering;
use std::ops::Range;

use itertools::Itertools;
use unskew_model::key::hash_of;
use unskew_model::value::{Value, shifted};
use unskew_model::{KeyValues, Side, hash};
use unskew_sql::expr::Comparison;
use unskew_sql::plan::SortKey;
use unskew_sql::{Dialect, Expr};

use super::replication::{Replication, Toward};
use super::{PreparedWindow, SortColumn};
use crate::expression::{Expression, array, call, case, column, if_else, pmod};
use crate::helper_columns::PASSED;
use crate::operator::{RangePartitioning, Window};
use crate::recipe::{Draft, Item, Select};
use crate::{Decline, HotKey, Result, Sizing};

/// The most ranges for one key: enough to make a task a fiftieth of the original, and few enough for Spark to compile
/// the `CASE`.
pub const MAX_RANGES: usize = 128;
/// The fewest ranges to aim for. Counting their replicas, fewer ranges would not halve the longest task.
const FEWEST_RANGES: usize = 4;
/// The largest share of the hot rows that may tie. With more rows in one range, that range's two tasks would together
/// take longer than the original task.
const MOST_TIED: f64 = 0.6;
/// How many sort keys to sample: about 60 for each range, which makes the ranges' sizes accurate to a quarter.
pub const SAMPLE_ROWS: u64 = 8_000;
/// The range id of all the rows whose key is not hot.
pub(super) const UNCUT: i32 = -1;

/// The leading sort keys that can be written as literals.
pub fn usable(order: &[SortKey]) -> &[SortKey] {
    &order[..order.iter().take_while(|key| key.value.data_type.is_atomic()).count()]
}

/// Builds the expressions that assign rows to ranges.
pub(super) struct RangePartitioner {
    pub partitioning: RangePartitioning,
    order: Vec<SortColumn>,
    /// The sort keys at which each range starts, for every range but the first.
    boundaries: Vec<KeyValues>,
}

impl RangePartitioning {
    pub fn renamed(&self, column: &str) -> Self {
        Self { column: column.into(), ..self.clone() }
    }

    /// Whether later ranges are in later tasks.
    pub fn lies_in_order(&self) -> bool {
        self.slot.is_some()
    }

    pub(super) fn ids(&self) -> Range<i32> {
        self.first_id..self.first_id + self.count as i32
    }

    /// An expression for a number that hashes to a range's partition, such that later ranges get later partitions.
    pub(super) fn slot_of(&self, range: &str, partitions: usize) -> Expression {
        let slot = |at: usize| {
            let lands =
                |slot: &i32| hash::partition(hash::int(*slot, hash::SEED), partitions) == at * partitions / self.count;
            (0..).find(lands).unwrap_or(0)
        };
        array((0..self.count).map(slot)).element(column(range) - self.first_id)
    }

    /// Whether a window that needs these replications can reuse the ranges. A `RANGE` frame needs boundaries that are
    /// far enough apart, and a long `ROWS` frame needs few enough ranges.
    pub(super) fn suits(&self, replications: &[Replication], sizing: Sizing) -> bool {
        replications.iter().all(|replication| replication.distance().is_none())
            && self.count <= wanted_ranges(replications, sizing)
    }
}

/// The fewest rows that a hot key is assumed to have, as a smaller table is taken to be a sample of the real one.
pub(super) const FEWEST_ROWS_TO_PLAN_FOR: u64 = 1_000_000;

/// The hottest key's rows, but at least [`FEWEST_ROWS_TO_PLAN_FOR`].
pub(super) fn rows_to_plan_for(sizing: Sizing) -> u64 {
    sizing.counted().map(|key| key.work()).max().unwrap_or(0).max(FEWEST_ROWS_TO_PLAN_FOR)
}

/// How many rows one key's ranges share. For a window without a key, that is the whole input.
fn rows_to_cut(sizing: Sizing) -> u64 {
    match sizing.skew().filter(|_| sizing.case.shape.has_final_size) {
        Some(skew) => sizing.counted().map(|key| key.work()).max().unwrap_or(skew.inputs[Side::Left].rows()),
        None => rows_to_plan_for(sizing),
    }
}

/// The most rows that each range replicates to all the ranges on one side of it.
fn replicated_rows(replications: &[Replication]) -> u64 {
    replications.iter().map(Replication::rows).sum()
}

/// How many ranges to aim for. Every range may get replicas from all the others, and the replicas should be fewer than
/// a quarter of the range's own rows.
fn wanted_ranges(replications: &[Replication], sizing: Sizing) -> usize {
    let most = (rows_to_cut(sizing) / (4 * replicated_rows(replications).max(1))).isqrt() as usize;
    (2 * sizing.partitions()).clamp(16, MAX_RANGES).min(most).max(FEWEST_RANGES)
}

/// Whether the replications in `more` suit about the same ranges as `replications` do. A wider `RANGE` frame would move
/// the boundaries.
pub(super) fn suit_same_ranges(more: &[Replication], replications: &[Replication], sizing: Sizing) -> bool {
    let furthest = |replications: &[Replication]| replications.iter().filter_map(Replication::distance).max();
    furthest(more) == furthest(replications) && 2 * wanted_ranges(more, sizing) > wanted_ranges(replications, sizing)
}

/// Picks the id of the first range. Ranges land in partitions by the hash of their ids, so this picks the run of ids
/// that puts the fewest of the hottest key's ranges in any one partition.
fn first_id(count: usize, sizing: Sizing) -> i32 {
    const CANDIDATES: i32 = 800;
    let hash =
        |key: &HotKey| key.counted.as_ref().map(|key| key.hash).or(hash_of(&key.values, &sizing.case.shape.key_types));
    let key = sizing.hot.first().and_then(hash);
    let landing = |id: i32| hash::partition(hash::int(id, key.unwrap_or(hash::SEED)), sizing.partitions());
    let pile = |first: &i32| (*first..*first + count as i32).map(landing).counts().into_values().max();
    (0..CANDIDATES).min_by_key(pile).unwrap_or(0)
}

pub(super) fn usual_ids(sizing: Sizing) -> Range<i32> {
    let count = wanted_ranges(&[], sizing);
    let first = first_id(count, sizing);
    first..first + count as i32
}

impl RangePartitioner {
    pub fn shared(partitioning: &RangePartitioning) -> Self {
        Self { partitioning: partitioning.clone(), order: Vec::new(), boundaries: Vec::new() }
    }

    pub fn new(window: &Window, prepared: &PreparedWindow, sizing: Sizing, draft: &mut Draft) -> Result<Self> {
        let (order, replications) =
            (prepared.order[..usable(&window.order_by).len()].to_vec(), prepared.replications());
        // Each range must be twice as wide as the frame. So a frame that spans over an eighth of the hot rows leaves
        // too few ranges to gain, and is declined unless the user named the remedy.
        if 2 * FEWEST_RANGES as u64 * replicated_rows(&replications) > rows_to_cut(sizing)
            && sizing.case.choice.remedy.is_none()
        {
            return Err(Decline::WideFrame);
        }
        let (mut count, mut found) = (wanted_ranges(&replications, sizing), Vec::new());
        if !prepared.order.is_empty() {
            found = boundaries(&order, &window.order_sample, count, sizing)?;
            if let Some(distance) = replications.iter().filter_map(Replication::distance).max() {
                found = further_apart_than(distance.saturating_mul(2), found, &order[0]);
                if found.len() + 1 < FEWEST_RANGES && sizing.case.choice.remedy.is_none() {
                    return Err(Decline::WideFrame);
                }
            }
            count = found.len() + 1;
        }
        let sort_keys = found.iter().map(Vec::len).max().unwrap_or(order.len());
        let slot = window.keeps_order.then(|| draft.names.fresh("slot"));
        let partitioning = RangePartitioning {
            column: draft.names.fresh(prepared.range_names[0]),
            slot,
            first_id: first_id(count, sizing),
            count,
            sort_keys,
        };
        Ok(Self { partitioning, order, boundaries: found })
    }

    /// Returns a step with the rows, and an expression over it for a row's range.
    ///
    /// The expression first finds a group of boundaries, and then the row's place in that group, by indexing an array.
    /// One `CASE` over all the boundaries makes a method that is too long for the JVM to compile, and each further step
    /// uses up passes of Spark's analyser.
    pub fn numbering(&self, rows: &str, window: &Window, draft: &mut Draft) -> Result<(String, Expression)> {
        let (first_id, count) = (Expression::from(self.partitioning.first_id), self.boundaries.len());
        if self.order.is_empty() {
            let row_hash = window.input.row_hash_beside(&window.partition_by)?;
            return Ok((rows.into(), first_id + pmod(row_hash, self.partitioning.count)));
        }
        if count == 0 {
            return Ok((rows.into(), first_id));
        }
        let (keys, group_size) = (&self.order[..self.partitioning.sort_keys], count.isqrt() + 1);
        let mut has_null = false;
        let mut literal = |(text, key): (&Option<String>, &SortColumn)| {
            let value = text.as_ref().and_then(|text| Expr::literal(text, &key.value.data_type, draft.dialect));
            has_null |= value.is_none();
            Expression::from(value.unwrap_or_else(|| Expr::null(&key.value.data_type)))
        };
        let literals = self.boundaries.iter().map(|boundary| boundary.iter().zip(keys).map(&mut literal).collect_vec());
        let literals = literals.collect_vec();
        let (group, arrays) =
            (draft.names.fresh(PASSED), keys.iter().map(|_| draft.names.fresh("boundaries")).collect_vec());

        let last_of_groups = literals.iter().skip(group_size - 1).step_by(group_size);
        let passed = count_passed(last_of_groups.map(|boundary| sorts_before(keys, boundary, has_null)), group_size);
        let of_sort_key =
            |(at, name): (usize, &String)| Item::named(array(literals.iter().map(|boundary| &boundary[at])), name);
        let items = arrays.iter().enumerate().map(of_sort_key).chain([Item::named(passed, &group)]);
        let rows = draft.step("with_boundaries", Select::from(rows).adding(items));

        // The last group may be short, so it repeats its last boundary.
        let in_group = |at: usize| {
            let index = call("least", [column(&group) + at, (count - 1).into()]);
            arrays.iter().map(|name| column(name).element(index.clone())).collect_vec()
        };
        let passed = count_passed((0..group_size - 1).map(|at| sorts_before(keys, &in_group(at), has_null)), 1);
        Ok((rows, first_id + call("least", [column(&group) + passed, count.into()])))
    }

    /// An expression for the furthest range on one side that has a sort key within `distance` of the row's sort key.
    /// Ranges are wider than the distance, so the result is the row's own range or its neighbour.
    pub fn furthest_within(&self, distance: i64, toward: Toward, dialect: &Dialect) -> Expression {
        let (SortColumn { value, direction }, ids) = (&self.order[0], self.partitioning.ids());
        let is_upward = (toward == Toward::Earlier) != direction.descending;
        // A boundary that moves past the end of its type becomes NULL, since every row is then within the distance.
        let moved = |boundary: &KeyValues| {
            let moved = shifted(boundary[0].as_ref()?, &value.data_type, if is_upward { distance } else { -distance })?;
            Expr::literal(&moved, &value.data_type, dialect)
        };
        let (range, mut limits) = (column(&self.partitioning.column), self.boundaries.iter().map(moved).collect_vec());
        let (outermost, neighbour) = match toward {
            Toward::Earlier => (0, call("greatest", [&range - 1, ids.start.into()])),
            Toward::Later => (limits.len(), call("least", [&range + 1, (ids.end - 1).into()])),
        };
        limits.insert(outermost, None);
        let limits = array(limits.into_iter().map(|limit| limit.unwrap_or_else(|| Expr::null(&value.data_type))));
        let beyond = if is_upward { Comparison::Greater } else { Comparison::Less };
        let is_beyond_limit = column(&value.name).compare(beyond, limits.element(&range - ids.start));
        if_else(column(&value.name).is_null().or(is_beyond_limit), range, neighbour)
    }
}

/// Keeps only the boundaries that are known to be over `distance` from each other, and that far from the type's ends.
fn further_apart_than(distance: i64, boundaries: Vec<KeyValues>, key: &SortColumn) -> Vec<KeyValues> {
    let (data_type, mut kept) = (&key.value.data_type, Vec::<KeyValues>::new());
    let has_room = |text: &String| [distance, -distance].iter().all(|shift| shifted(text, data_type, *shift).is_some());
    for boundary in boundaries.into_iter().filter(|boundary| boundary[0].as_ref().is_some_and(has_room)) {
        let is_far = |earlier: &KeyValues| {
            let distance = if key.direction.descending { -distance } else { distance };
            let reach = Value::parse(&shifted(earlier[0].as_ref()?, data_type, distance)?, data_type)?;
            let current = Value::parse(boundary[0].as_ref()?, data_type)?;
            Some(if key.direction.descending { current < reach } else { current > reach })
        };
        if kept.last().is_none_or(|earlier| is_far(earlier) == Some(true)) {
            kept.push(boundary);
        }
    }
    kept
}

fn boundaries(
    order: &[SortColumn],
    sample: &[KeyValues],
    wanted_ranges: usize,
    sizing: Sizing,
) -> Result<Vec<KeyValues>> {
    if order.is_empty() {
        return Err(Decline::OrderType);
    }
    let parse = |row: &KeyValues| {
        let value = |(text, key): (&Option<String>, &SortColumn)| match text {
            Some(text) => Value::parse(text, &key.value.data_type).map(Some),
            None => Some(None),
        };
        row.iter().zip(order).map(value).collect::<Option<Vec<_>>>()
    };
    let mut rows = sample.iter().filter_map(|row| Some((parse(row)?, row))).collect_vec();
    rows.sort_by(|a, b| compare(order, &a.0, &b.0));
    let places = (1..wanted_ranges).map(|range| range * rows.len() / wanted_ranges).filter(|at| *at > 0);
    // Later sort keys are needed only if the earlier ones tie over much of a range.
    let tied = |at: usize| {
        let earlier = &rows[at.saturating_sub(rows.len() / wanted_ranges / 2 + 1)].0;
        rows[at].0.iter().zip(earlier).take_while(|(a, b)| a == b).count()
    };
    let width = order.len().min(places.clone().map(tied).max().unwrap_or(0) + 1);
    let boundaries = places.map(|at| &rows[at].1[..width]);
    if rows.len() > wanted_ranges && rows.first().map(|row| &row.0) == rows.last().map(|row| &row.0) {
        return Err(Decline::AllTie);
    }
    let most_tied = rows.chunk_by(|a, b| compare(order, &a.0, &b.0).is_eq()).map(<[_]>::len).max().unwrap_or(0);
    if rows.len() > wanted_ranges
        && most_tied as f64 > MOST_TIED * rows.len() as f64
        && sizing.case.choice.remedy.is_none()
    {
        return Err(Decline::MostTie);
    }
    Ok(boundaries.dedup().map(<[_]>::to_vec).collect())
}

fn compare(order: &[SortColumn], a: &[Option<Value>], b: &[Option<Value>]) -> Ordering {
    // Only NaN is unequal to itself, and Spark sorts it last.
    let is_nan = |value: &Value| value.partial_cmp(value).is_none();
    let column = |(key, (a, b)): (&SortColumn, (&Option<Value>, &Option<Value>))| {
        let (ordering, reversed) = match (a, b) {
            (Some(a), Some(b)) => (a.partial_cmp(b).unwrap_or(is_nan(a).cmp(&is_nan(b))), key.direction.descending),
            _ => (a.is_some().cmp(&b.is_some()), !key.direction.nulls_first),
        };
        if reversed { ordering.reverse() } else { ordering }
    };
    order.iter().zip(a.iter().zip(b)).map(column).find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}

/// A condition that is true for the rows that sort before a boundary, and false or NULL for the others.
fn sorts_before(order: &[SortColumn], boundary: &[Expression], may_be_null: bool) -> Expression {
    let (direction, key, bound) = (order[0].direction, || column(&order[0].value.name), || boundary[0].clone());
    let less = if direction.descending { key().greater_than(bound()) } else { key().less_than(bound()) };
    let before = match (direction.nulls_first, may_be_null) {
        (true, true) => less.or(key().is_null().and(bound().is_not_null())),
        (true, false) => less.or(key().is_null()),
        (false, true) => less.or(bound().is_null().and(key().is_not_null())),
        (false, false) => less,
    };
    match &order[1..] {
        [] => before,
        later => before.or(key().null_safe_equals(bound()).and(sorts_before(later, &boundary[1..], may_be_null))),
    }
}

/// An expression for the number of `tests` that fail before the first one holds, multiplied by `step`.
fn count_passed(tests: impl Iterator<Item = Expression>, step: usize) -> Expression {
    let arms = tests.enumerate().map(|(at, test)| (test, (at * step).into())).collect_vec();
    let all_failed = arms.len() * step;
    case(arms, all_failed)
}
