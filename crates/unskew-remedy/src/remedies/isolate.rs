//! Join the hot keys separately, by broadcasting their partners, and union the result with the join of the other keys.
//!
//! For a left join in which `a` and NULL are hot on the left:
//!
//! ```text
//! branch of the union   left (k, id)           right (k, name)   how              rows
//! ordinary keys         (b, 4)                 (b, y)            shuffled join    (4, y)
//! hot on the left       (a, 1) (a, 2) (a, 3)   (a, x)            broadcast join   (1, x) (2, x) (3, x)
//! NULL keys             (NULL, 5) (NULL, 6)                      no join          (5, NULL) (6, NULL)
//! ```
//!
//! The rows stay the same because rows that match have the same key, so they fall in the same class: ordinary, hot on
//! the left, hot on the right, or NULL. Joining class by class therefore gives the whole join. NULL keys match nothing
//! and bypass the join. Where the join type keeps unmatched rows of the broadcast side, a further branch finds them.
//!
//! The remedy declines when the partners exceed the size guard, and when an input may differ on its second reading.

use itertools::Itertools;
use unskew_model::{JoinType, Side, Sides};

use super::Rewrite;
use crate::expression::{any, array, call};
use crate::hot::total;
use crate::operator::Join;
use crate::recipe::{Draft, Item, Select, Spread};
use crate::remedy::Remedy;
use crate::sizing::Partitions;
use crate::skew::Key;
use crate::{Decline, HotKey, Price, Result, Sizing};

/// The hot keys, by the side that has most of their rows.
struct KeyClasses<'a> {
    matching: Sides<Vec<&'a HotKey>>,
    null: Sides<Vec<&'a HotKey>>,
}

impl<'a> KeyClasses<'a> {
    fn of(sizing: Sizing<'a>) -> Self {
        let class = |is_null: bool| {
            let keys = sizing.hot.iter().filter(move |key| sizing.case.shape.never_matches(&key.values) == is_null);
            Side::BOTH.map(|side| keys.clone().filter(|key| key.larger_side() == side).collect())
        };
        Self { matching: class(false), null: class(true) }
    }

    fn has_nulls(&self) -> bool {
        self.null.iter().any(|keys| !keys.is_empty())
    }

    fn summary(&self) -> String {
        let joined = match self.matching.iter().map(Vec::len).sum() {
            0 => None,
            1 => Some("join 1 hot key apart, by broadcasting its partners".to_owned()),
            count => Some(format!("join {count} hot keys apart, by broadcasting their partners")),
        };
        joined.into_iter().chain(self.has_nulls().then(|| "send NULL keys round the join".into())).join(", and ")
    }
}

pub(super) fn price(sizing: Sizing) -> Result<Option<Price>> {
    let (Some(skew), shape) = (sizing.skew(), sizing.case.shape) else { return Ok(None) };
    let (classes, guard) = (KeyClasses::of(sizing), sizing.case.choice.max_broadcast);
    let ordinary = Partitions::without(skew, sizing.counted());
    let mut price = sizing.one_merged_pass(skew, &ordinary);
    // A hot key's rows go to one shuffle file, which is cheap. So keeping such a row out of the shuffle saves only half
    // of what a shuffled row costs.
    let as_if_shuffled = |side: Side| ordinary.rows()[side].midpoint(skew.inputs[side].rows()).max(1);
    let readings = Side::BOTH.map(|side| sizing.reading(skew, side, as_if_shuffled(side)));
    price.stages.splice(..price.stages.len() - 1, readings);
    let join_type = shape.join.as_ref().map_or(JoinType::Full, |join| join.join_type);
    for large in Side::BOTH {
        let small = large.other();
        let size = skew.inputs[small].bytes_of(total(classes.matching[large].iter().copied(), |key| key.rows[small]));
        if size > guard {
            return Err(Decline::PartnersTooLarge { label: shape.label(small), size, guard });
        }
        for class in [&classes.matching[large], &classes.null[large]].into_iter().filter(|class| !class.is_empty()) {
            let [work, rows] = [&Key::work as &dyn Fn(&Key) -> u64, &|key| key.rows[large]]
                .map(|figure| total(class.iter().copied(), figure));
            let streamed = sizing.streamed(skew, large, work, rows);
            price.task_rows.extend(streamed.task_rows);
            price.largest_piece_rows = price.largest_piece_rows.max(streamed.largest_piece_rows);
            price.extra_shuffle_bytes += streamed.extra_shuffle_bytes;
            price.stages.extend(streamed.stages);
        }
        if !classes.matching[large].is_empty() {
            let apart = if join_type.may_replicate(small) { &[][..] } else { &Side::BOTH };
            price.stages.extend([small].iter().chain(apart).map(|side| sizing.reading(skew, *side, 0)));
        }
    }
    Ok(Some(price))
}

pub(super) fn rewrite(join: &Join, sizing: Sizing, mut draft: Draft) -> Result<Rewrite> {
    join.require_testable_key()?;
    join.read_twice()?;
    let classes = KeyClasses::of(sizing);
    let spread = |side: Side, class: &[&HotKey]| sizing.spread(side, total(class.iter().copied(), Key::work));

    let matching = classes.matching.concat();
    let ordinary = Side::BOTH.map(|side| {
        let hot = (!matching.is_empty()).then(|| join.has_key(side, &matching, &draft));
        let apart = any(hot.into_iter().chain(classes.has_nulls().then(|| join.has_null_key(side))));
        let input = &join.inputs[side];
        let rows = Select::from(&input.name).filter(!apart);
        let rows =
            if join.join_type.keeps_unmatched(side.other()) { never_folded(join, rows, &mut draft) } else { rows };
        draft.step(&format!("{}_ordinary", input.label), rows)
    });
    let mut branches = vec![join.of(&ordinary, join.join_type)];
    for large in Side::BOTH.into_iter().filter(|side| !classes.matching[*side].is_empty()) {
        let rows = class_rows(join, &classes, large, &mut draft);
        let keys = &classes.matching[large];
        branches.extend(class_branches(join, rows, large, spread(large, keys), &mut draft)?);
    }
    for side in Side::BOTH.into_iter().filter(|side| classes.has_nulls() && join.join_type.keeps_unmatched(*side)) {
        let spread = spread(side, &classes.null[side]).filter(|_| !classes.null[side].is_empty());
        let rows = Select::from(&join.inputs[side].name).filter(join.has_null_key(side));
        branches.push(join.without_partner(&mut draft, side, rows).spread(spread));
    }
    draft.union("joined", branches);
    Ok(Rewrite { price: price(sizing)?, ..Rewrite::new(Remedy::Isolate, draft, classes.summary()) })
}

/// The rows of a side that an outer join may leave NULL, in a form that Spark's optimiser never takes for empty.
///
/// The optimiser can tell that a filter leaves none of some inline rows, and would then put a literal NULL for their
/// columns. Spark 3.5, and 4 without ANSI mode, take `NULL NOT IN (subquery)` for NULL, though it is true of an empty
/// subquery. The optimiser looks through `explode`, but through no other generator.
fn never_folded(join: &Join, rows: Select, draft: &mut Draft) -> Select {
    match join.join_type.only_filters() {
        true => rows,
        false => rows
            .adding([Item::named(call("inline", [array([call("struct", [1.into()])])]), &draft.names.fresh("once"))]),
    }
}

/// Each side's rows of the keys that are hot on the `large` side.
fn class_rows(join: &Join, classes: &KeyClasses, large: Side, draft: &mut Draft) -> Sides<String> {
    Side::BOTH.map(|side| {
        let input = &join.inputs[side];
        let mut select = Select::from(&input.name).filter(join.has_key(side, &classes.matching[large], draft));
        // Two spellings of one value, such as 1 and 1.0, must not put its rows in both classes.
        if large == Side::Right && !classes.matching[Side::Left].is_empty() {
            select = select.filter(!join.has_key(side, &classes.matching[Side::Left], draft));
        }
        if side != large && join.join_type.keeps_unmatched(large) {
            select = never_folded(join, select, draft);
        }
        draft.step(&format!("{}_{}", input.label, if side == large { "hot" } else { "partners" }), select)
    })
}

fn class_branches(
    join: &Join,
    rows: Sides<String>,
    large: Side,
    spread: Option<Spread>,
    draft: &mut Draft,
) -> Result<Vec<Select>> {
    let (small, mut joined) = (large.other(), rows.clone());
    let only_keys_matter = large == Side::Right && join.join_type.only_filters() && join.predicate_columns.is_none();
    if spread.is_some() && !only_keys_matter {
        joined[large] = draft.step(&format!("{}_spread", rows[large]), Select::from(&rows[large]).spread(spread));
    }
    let by_broadcast = |join_type| join.of(&joined, join_type).broadcast(&joined[small]);
    if join.join_type.may_replicate(small) {
        return Ok(vec![by_broadcast(join.join_type)]);
    }
    let keeping_large = match join.join_type.keeps_unmatched(large) {
        true => [JoinType::Left, JoinType::Right][large],
        false => JoinType::Inner,
    };
    let matched = (!join.join_type.only_filters()).then(|| by_broadcast(keeping_large));
    Ok(matched
        .into_iter()
        .chain([join.decided_separately(draft, small, &rows, by_broadcast(JoinType::Inner))?])
        .collect())
}
