//! Cures a sort in which one value dominates. Tied rows are split by the piece that each row comes from, which keeps
//! them in the order of their map tasks. Where the pieces are uneven, tied rows are also split by a hash of the row.

use unskew_remedy::{Decline, Remedy};

use super::branch::{Branch, BranchRows};
use crate::aqe::EVEN_SHARE;
use crate::plan::{Placement, Plan};
use crate::refusal::Refusal;
use crate::region::Operator;

/// The largest share of the hot rows that one piece may hold if there are no columns to hash. Above this share, the
/// longest task would hardly shrink.
const MOST_IN_A_PIECE: f64 = 0.6;

impl Branch<'_> {
    pub(super) fn sort(&mut self, at: usize, is_sorted: bool) -> Result<BranchRows, Refusal> {
        let region = self.context.region;
        if at != region.top() {
            return Err(Refusal::NoRemedy("an operator that relies on a sort's ranges".into()));
        }
        let (input, rows) = (region.nodes[at].inputs[0], self.input_of(at)?);
        // After a window over all rows there is one partition, and so no other branch to keep in order.
        if region.partitions() == 1 {
            let is_in_order = is_sorted && matches!(rows.plan, Plan::Sorted { .. });
            if is_in_order {
                return Ok(rows);
            }
            self.require_no_udf(at)?;
            self.require_safe_later_keys(at)?;
            return Ok(self.after_shuffle(at, rows));
        }
        if !matches!(region.nodes[input].operator, Operator::Read { .. }) || !super::is_sort(self.context) {
            return Err(Refusal::UserRepartition);
        }
        self.require_no_udf(at)?;
        self.require_known_ranges()?;
        let hashed = match (self.largest_share()?, self.columns_to_hash(input)) {
            (share, Ok(columns)) if share > EVEN_SHARE => columns,
            (share, Err(refusal)) if share > MOST_IN_A_PIECE => return Err(refusal),
            _ => Vec::new(),
        };
        self.note(Remedy::BreakTies, "cut the rows that tie apart, and sort each part in a task of its own");
        let (by, partitions) = (Placement::Order { node: at, hashed }, self.wanted_tasks());
        let plan = Plan::Shuffle { by, partitions, rows: Box::new(rows.plan.clone()) };
        Ok(self.mixed(plan, partitions, &rows).through(at))
    }

    /// Fails if the sort would run the user's code twice. A range shuffle computes its rows and their keys an extra
    /// time, to sample them.
    fn require_no_udf(&self, at: usize) -> Result<(), Refusal> {
        let read_twice = |cause| Err(Decline::ReadTwice { input: "the sort's input".into(), cause }.into());
        self.users_code(at).map_or(Ok(()), read_twice)
    }

    /// Fails if a sort key after the first may raise an error. Spark has not shuffled a lone partition by the sort's
    /// keys, so Spark has not computed every key for every row.
    fn require_safe_later_keys(&self, at: usize) -> Result<(), Refusal> {
        let later_keys = self.context.region.nodes[at].expressions.definitions.iter().skip(1);
        let mut functions = later_keys.flat_map(|key| &key.uses.functions);
        let raising = functions.find(|function| function.may_raise(self.context.session.is_ansi()));
        raising.map_or(Ok(()), |function| Err(Refusal::LaterSortKey(function.in_words())))
    }

    /// Fails unless the skewed partitions are clearly the largest in bytes. Spark does not tell which range holds a
    /// value, so the hot values were matched with the largest partitions.
    fn require_known_ranges(&self) -> Result<(), Refusal> {
        let sizes = self.context.region.shuffles[self.shuffle].partition_bytes.iter().enumerate();
        let (skewed, others): (Vec<_>, Vec<_>) = sizes.partition(|(at, _)| self.context.survey.is_skewed_at(*at));
        let largest = |sizes: Vec<(usize, &u64)>| sizes.into_iter().map(|(_, size)| *size).max().unwrap_or(0);
        if largest(skewed) as f64 > 1.25 * largest(others) as f64 { Ok(()) } else { Err(Refusal::UnknownRange) }
    }
}
