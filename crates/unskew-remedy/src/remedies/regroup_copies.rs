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

use crate::expression::{Expression, WindowFrame, any, call, case, column, columns, count_rows, if_else};
use crate::helper_columns::COPY_GROUP;
use crate::operator::Join;
use crate::recipe::{Draft, Item, Select};
use crate::{Decline, Result};

/// The copies of one side's rows that the salted join returns without a partner's columns.
pub(super) struct UndecidedCopies {
    pub side: Side,
    /// A condition that holds for these copies among the salted join's rows.
    pub condition: Expression,
    /// The column that numbers a row's copies, from 0.
    pub number: Expression,
    /// An expression for how many copies a row has.
    pub count: Expression,
}

/// The rows of the salted join `joined`, with one copy left of each undecided row that the original join returns.
/// `shuffle_key` has the expressions that the salted join was shuffled by.
pub(super) fn regroup_copies(
    join: &Join,
    joined: Select,
    undecided: &[UndecidedCopies],
    shuffle_key: Vec<Expression>,
    draft: &mut Draft,
) -> Result<Select> {
    join.volatile_condition.clone().map_or(Ok(()), |cause| Err(Decline::VolatileCondition(cause)))?;
    let is_undecided = any(undecided.iter().map(|copies| copies.condition.clone()));
    let mut groups = vec![if_else(is_undecided, 0, call("hash", shuffle_key))];
    for UndecidedCopies { side, condition, .. } in undecided {
        groups.push(condition.clone());
        let values = join.deciding_values(*side)?;
        groups.extend(values.into_iter().map(|value| if_else(condition.clone(), value, Expression::Null)));
    }
    let names = groups.iter().map(|_| draft.names.fresh(COPY_GROUP)).collect_vec();
    let grouped = joined.adding(groups.iter().zip(&names).map(|(group, name)| Item::named(group, name)));
    let grouped = draft.step("with_copies", grouped);

    let of_group = |aggregate: Expression| aggregate.over(columns(&names), Vec::new(), WindowFrame::Default);
    let verdict = |UndecidedCopies { condition, number, count, .. }: &UndecidedCopies| {
        let is_first_copy = number.clone().equals(0);
        let is_kept = match join.join_type {
            // A semi join returns only the copies that matched, so the lowest-numbered copy is kept.
            JoinType::Semi => number.clone().equals(of_group(call("min", [number.clone()]))),
            _ => {
                let first_copies = of_group(call("count", [call("nullif", [is_first_copy.clone(), false.into()])]));
                is_first_copy.and(of_group(count_rows()).equals(count * first_copies))
            }
        };
        (condition.clone(), is_kept)
    };
    let stays = draft.names.fresh("stays");
    let judged = Select::from(&grouped).adding([Item::named(case(undecided.iter().map(verdict), true), &stays)]);
    let kept = Select::from(&draft.step("judged", judged)).filter(column(stays));
    Ok(kept.items(join.output_items()))
}
