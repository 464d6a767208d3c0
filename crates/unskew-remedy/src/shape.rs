//! What the decision needs to know of an operator, whether it came from SQL, a DataFrame or a log.

use unskew_model::{DataType, JoinType, KeyValues, OperatorKind, Side, Sides};

use crate::lineage::Lineage;
use crate::price::Work;

#[derive(Debug, Clone)]
pub struct Shape {
    pub kind: OperatorKind,
    /// What to call each input in a sentence.
    pub labels: Vec<String>,
    pub key_types: Vec<DataType>,
    pub partitions: usize,
    pub join: Option<JoinShape>,
    pub harmless: Option<Harmless>,
    pub observed: Option<Observed>,
    /// What Spark runs to read each input. The default is a plain scan, until a front end examines the input.
    pub lineage: Sides<Lineage>,
    /// A task with fewer rows than this is trivial beside the other operators of the query.
    pub trivial_rows: u64,
    /// Whether the statistics describe the very rows that a recipe will run on, so that a small input is not a sample
    /// of a larger table.
    pub has_final_size: bool,
}

#[derive(Debug, Clone)]
pub struct JoinShape {
    /// The join type that Spark runs, which a later filter may have narrowed from the written type.
    pub join_type: JoinType,
    /// For each column of the key, whether the join compares it with `<=>`.
    pub null_safe: Vec<bool>,
    /// Whether the join's condition has more than the equalities of its key.
    pub has_predicate: bool,
    pub hints: Sides<Option<JoinHint>>,
    /// A side that does not come straight from the join's own shuffle, and why. AQE cannot split such a join.
    pub shape_fault: Option<(Side, String)>,
    /// The later operator that relies on the join's partitioning.
    pub relied_on_by: Option<String>,
    /// The kind of the later operator that relies on the join's partitioning, if the hot key stalls that operator too.
    /// The join and this follower are then one problem.
    pub follower: Option<OperatorKind>,
    /// Whether Spark makes the join from an `EXISTS`, `IN` or scalar subquery, where `salt` is the only remedy.
    pub is_of_subquery: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinHint {
    Broadcast,
    ShuffleHash,
    Other,
}

/// Why a hot key does no harm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Harmless {
    #[error("each map task sends one partial row for each key")]
    PartialAggregate,
    #[error("the filter on its rank lets each map task keep only its top rows for each key")]
    GroupLimit,
    #[error("the write has no shuffle of its own; --remedy rebalance adds an even one, for fewer files")]
    NoShuffle,
}

impl Harmless {
    pub(crate) fn reason(self) -> String {
        format!("a hot key is harmless: {self}")
    }
}

/// What Spark was seen to do with an operator. An observation overrides any prediction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Observed {
    /// An event log shows the operator's slow task.
    Stalled,
    /// An event log shows that only the window after the join kept AQE from splitting the join.
    HeldByWindow,
    /// Spark's plan broadcasts one side of the join.
    Broadcast,
}

impl Shape {
    pub fn new(kind: OperatorKind, labels: Vec<String>, key_types: Vec<DataType>, partitions: usize) -> Self {
        Self {
            kind,
            labels,
            key_types,
            partitions,
            join: None,
            harmless: None,
            observed: None,
            lineage: [Lineage::SCAN; 2],
            trivial_rows: 0,
            has_final_size: false,
        }
    }

    /// What the operator's tasks do to each row, including the work of a join's follower.
    pub(crate) fn work(&self) -> Vec<Work> {
        let of_kind = |kind: OperatorKind| match kind {
            OperatorKind::Join => vec![Work::Merge],
            OperatorKind::Window => vec![Work::Sort, Work::Window],
            OperatorKind::Aggregate => vec![Work::Group],
            OperatorKind::Sort => vec![Work::Sort],
            _ => vec![Work::Output],
        };
        [Some(self.kind), self.follower()].into_iter().flatten().flat_map(of_kind).collect()
    }

    pub(crate) fn is_of_subquery(&self) -> bool {
        self.join.as_ref().is_some_and(|join| join.is_of_subquery)
    }

    /// Whether a second reading of an input would run a join or the like again.
    pub(crate) fn has_costly_input(&self) -> bool {
        self.lineage.iter().any(|input| input.operators > 0)
    }

    pub fn follower(&self) -> Option<OperatorKind> {
        self.join.as_ref()?.follower
    }

    /// The join's shape as it would be if the window or aggregate that follows it had a separate shuffle.
    pub fn without_follower(&self) -> Self {
        let join = self.join.clone().map(|join| JoinShape { relied_on_by: None, follower: None, ..join });
        Self { join, ..self.clone() }
    }

    pub fn label(&self, side: Side) -> String {
        self.labels[side as usize].clone()
    }

    pub fn never_matches(&self, values: &KeyValues) -> bool {
        self.join.as_ref().is_some_and(|join| join.never_matches(values))
    }
}

impl JoinShape {
    pub fn new(join_type: JoinType, null_safe: Vec<bool>) -> Self {
        Self {
            join_type,
            null_safe,
            has_predicate: false,
            hints: [None, None],
            shape_fault: None,
            relied_on_by: None,
            follower: None,
            is_of_subquery: false,
        }
    }

    /// Whether a key can match no row, because it has a NULL that is compared with `=`.
    pub fn never_matches(&self, values: &KeyValues) -> bool {
        values.iter().zip(&self.null_safe).any(|(value, null_safe)| value.is_none() && !null_safe)
    }

    /// How many rows the join yields for one key, before any predicate other than the key's equalities.
    pub fn output_rows(&self, values: &KeyValues, [left, right]: Sides<u64>) -> u64 {
        match self.never_matches(values) {
            true => self.join_type.output_rows(left, 0) + self.join_type.output_rows(0, right),
            false => self.join_type.output_rows(left, right),
        }
    }
}
