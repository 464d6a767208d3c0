//! Decides the fate of a salted join's copied rows without reading its inputs again, for the price of a shuffle.
//!
//! ```text
//! a row with 3 copies     unmatched in pieces 0, 1 and 2  ─►  unmatched: copy 0 stays
//!                         unmatched in pieces 0 and 2     ─►  it matched in piece 1: both go
//! ```
//!
//! Rows that agree on all that the condition reads share one fate, so their copies are counted together.

use itertools::Itertools;
use unskew_model::{JoinType, Side};

use crate::operator::Join;
use crate::recipe::{Draft, Item, Select};
use crate::{Decline, Result};

/// The copies of one side's rows that the salted join returns without a partner's columns.
pub(super) struct Undecided {
    pub side: Side,
    /// It holds for them, among the join's rows.
    pub condition: String,
    /// The column that numbers a row's copies, from 0.
    pub number: String,
    /// An expression for how many copies a row has.
    pub count: String,
}

/// The rows of `joined`, with one copy of each row that deserves it. `place` has what it was shuffled by.
pub(super) fn gathered(
    join: &Join,
    joined: Select,
    undecided: &[Undecided],
    place: &[String],
    draft: &mut Draft,
) -> Result<Select> {
    join.volatile_condition.clone().map_or(Ok(()), |cause| Err(Decline::VolatileCondition(cause)))?;
    let is_undecided = undecided.iter().map(|copies| format!("({})", copies.condition)).join(" OR ");
    let mut groups = vec![format!("IF({is_undecided}, 0, hash({}))", place.join(", "))];
    for Undecided { side, condition, .. } in undecided {
        groups.push(condition.clone());
        groups.extend(join.deciding_values(*side)?.iter().map(|value| format!("IF({condition}, {value}, NULL)")));
    }
    let names = groups.iter().map(|_| draft.names.fresh("fate")).collect_vec();
    let grouped = joined.adding(groups.iter().zip(&names).map(|(group, name)| Item::named(group, name)));
    let grouped = draft.step("with_copies", grouped);

    let (over, mut verdicts) = (format!("OVER (PARTITION BY {})", names.join(", ")), String::new());
    for Undecided { condition, number, count, .. } in undecided {
        let verdict = match join.join_type {
            // These are the copies that matched.
            JoinType::Semi => format!("{number} = min({number}) {over}"),
            _ => format!("{number} = 0 AND count(*) {over} = {count} * count(nullif({number} = 0, false)) {over}"),
        };
        verdicts += &format!("WHEN {condition} THEN {verdict} ");
    }
    let stays = draft.names.fresh("stays");
    let judged = Select::from(&grouped).adding([Item::named(format!("CASE {verdicts}ELSE true END"), &stays)]);
    let kept = Select::from(&draft.step("judged", judged)).filter(stays);
    Ok(kept.items(join.output_items()))
}
