//! Finds which of a salted join's copied rows matched nothing, by shuffling each row's copies together again.
//!
//! That costs a second shuffle, but does not read the join's inputs again. For a left join whose left row was copied to
//! 3 pieces:
//!
//! ```text
//! left row   copy   matched in its piece   unmatched copies   kept
//! id=1       0      no                     3 of 3             yes, as (1, NULL)
//! id=1       1      no                     3 of 3             no
//! id=1       2      no                     3 of 3             no
//! id=2       0      no                     2 of 3             no
//! id=2       1      yes, with x                               yes, as (2, x)
//! id=2       2      no                     2 of 3             no
//! ```
//!
//! The rows stay the same because a row is unmatched exactly when all its copies are, and then only copy 0 is kept. A
//! semi join keeps the lowest-numbered copy that matched. Rows that agree on all that the condition reads match alike,
//! so their copies are counted together.
//!
//! The step declines a nondeterministic condition, under which equal rows may not match alike, and a condition that
//! reads a value which Spark may not group as it compares it.

use itertools::Itertools;
use unskew_model::{JoinType, Side};

use crate::operator::Join;
use crate::recipe::{Draft, Item, Select};
use crate::{Decline, Result};

/// The copies of one side's rows that the salted join returns without a partner's columns.
pub(super) struct UndecidedCopies {
    pub side: Side,
    /// A SQL condition that holds for these copies among the salted join's rows.
    pub condition: String,
    /// The column that numbers a row's copies, from 0.
    pub number: String,
    /// An expression for how many copies a row has.
    pub count: String,
}

/// The rows of the salted join `joined`, with one copy left of each undecided row that the original join returns.
/// `shuffle_key` has the expressions that the salted join was shuffled by.
pub(super) fn regroup_copies(
    join: &Join,
    joined: Select,
    undecided: &[UndecidedCopies],
    shuffle_key: &[String],
    draft: &mut Draft,
) -> Result<Select> {
    join.volatile_condition.clone().map_or(Ok(()), |cause| Err(Decline::VolatileCondition(cause)))?;
    let is_undecided = undecided.iter().map(|copies| format!("({})", copies.condition)).join(" OR ");
    let mut groups = vec![format!("IF({is_undecided}, 0, hash({}))", shuffle_key.join(", "))];
    for UndecidedCopies { side, condition, .. } in undecided {
        groups.push(condition.clone());
        groups.extend(join.deciding_values(*side)?.iter().map(|value| format!("IF({condition}, {value}, NULL)")));
    }
    let names = groups.iter().map(|_| draft.names.fresh("fate")).collect_vec();
    let grouped = joined.adding(groups.iter().zip(&names).map(|(group, name)| Item::named(group, name)));
    let grouped = draft.step("with_copies", grouped);

    let (over, mut verdicts) = (format!("OVER (PARTITION BY {})", names.join(", ")), String::new());
    for UndecidedCopies { condition, number, count, .. } in undecided {
        let verdict = match join.join_type {
            // A semi join returns only the copies that matched, so the lowest-numbered copy is kept.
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
