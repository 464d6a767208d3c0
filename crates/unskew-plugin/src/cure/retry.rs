//! Works out which values a cure may rely on to stay the same when a task runs again.

use unskew_remedy::Decline;
use unskew_remedy::operator::Relation;
use unskew_sql::nondeterminism::Nondeterminism;

use super::branch::Branch;
use crate::lineage::{Function, Repeatability};
use crate::refusal::Refusal;
use crate::region::{Operator, RegionNode};

/// The work that Spark may run a second time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rerun {
    /// Only the region's operators run again, over the same shuffle output. Each piece does this to compute its
    /// partners.
    Region,
    /// The shuffles' map tasks run again too, while the job that reads the shuffles is running. With checksums, Spark
    /// notices if the map tasks write different rows, and rolls that job's stages back.
    WithinJob,
    /// The shuffles' map tasks run again after a job of the cure's has finished. Spark does not roll a finished job
    /// back.
    AfterJob,
}

impl Repeatability {
    /// Returns a refusal that says why one of a node's columns is not repeatable, for a node that has too few columns
    /// left to hash.
    pub(super) fn unstable_reason(&self, node: &RegionNode) -> Option<Refusal> {
        let cause = node.columns.iter().find_map(|column| self.of_column(column.id));
        cause.map(|cause| Decline::Unrepeatable(cause.clone()).into())
    }
}

impl Branch<'_> {
    pub(super) fn repeatability(&self, at: usize) -> Repeatability {
        self.repeatability_on(Rerun::WithinJob, at)
    }

    pub(super) fn repeatability_on(&self, rerun: Rerun, at: usize) -> Repeatability {
        let node = &self.context.region.nodes[at];
        if let Operator::Read { shuffle } = node.operator {
            let shuffle = &self.context.evidence.shuffles[shuffle];
            let is_guarded = rerun == Rerun::Region || (rerun == Rerun::WithinJob && shuffle.has_checksums);
            return Repeatability::of_shuffle(if is_guarded { &[] } else { &shuffle.lineage }, &shuffle.key_columns);
        }
        let inputs = node.inputs.iter().map(|input| self.repeatability_on(rerun, *input));
        let mut known = inputs.reduce(Repeatability::merge).unwrap_or_default();
        let is_settled = |function: &Function| self.in_total_order.contains(&at) && function.reads_other_rows();
        known.apply(&node.expressions, |function| !is_settled(function));
        known
    }

    /// Returns a reason not to read a node twice, if a second reading would run the user's own code again. Such code
    /// may have side effects, such as counting or sending something.
    pub(super) fn users_code(&self, at: usize) -> Option<Nondeterminism> {
        let mut functions = self.context.region.subtree(at).flat_map(|node| node.expressions.functions());
        functions.find(|function| !function.is_built_in)?.nondeterminism()
    }

    /// Describes a node's rows as a recipe's input. The caller must say whether the rows may be read twice.
    pub(super) fn relation(&self, at: usize) -> Relation {
        let (columns, known) = (&self.context.region.nodes[at].columns, self.repeatability(at));
        let stable = columns.iter().filter(|column| known.of_column(column.id).is_none());
        Relation {
            name: "input_rows".into(),
            label: "input".into(),
            columns: columns.iter().map(|column| column.named()).collect(),
            stable_columns: stable.map(|column| column.named()).collect(),
            nondeterminism: None,
            gains_filters: false,
            has_spelled_names: false,
        }
    }
}
