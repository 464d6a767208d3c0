//! What the decision needs to know of an operator, whether it came from SQL, a DataFrame or a log.

use unskew_model::{DataType, JoinType, KeyValues, OperatorKind, Side, Sides};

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
    /// Of each input. Nothing but a scan, unless that was looked into.
    pub lineage: Sides<Lineage>,
    /// Beside the other operators of its query, a task with fewer rows than this is trivial.
    pub trivial_rows: u64,
    /// Its statistics are of the very rows that a recipe will run on, so a small input is no sample of a larger one.
    pub has_final_size: bool,
}

/// What Spark runs for each reading of an input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lineage {
    pub scans: u64,
    /// Joins, aggregates and the like.
    pub operators: u64,
    /// It only picks rows and columns of a cache, so its operators run again only if that is lost.
    pub is_cached: bool,
    /// It reads CSV, JSON or XML. Which records are malformed depends on the columns that a reading asks for.
    pub parses_text: bool,
}

impl Lineage {
    pub const SCAN: Self = Self { scans: 1, operators: 0, is_cached: false, parses_text: false };

    pub fn is_one_scan(self) -> bool {
        self.scans == 1 && self.operators == 0
    }

    pub(crate) fn operators_run(self) -> u64 {
        if self.is_cached { 0 } else { self.operators }
    }

    /// Whether a second reading costs little, whatever its operators.
    pub fn is_cheap(self) -> bool {
        self.is_cached && !self.is_long()
    }

    /// Spark writes an input's plan out wherever it is read, so along a chain of joins such readings multiply.
    pub fn is_long(self) -> bool {
        self.scans > 16
    }
}

#[derive(Debug, Clone)]
pub struct JoinShape {
    /// The type that Spark runs, which a later filter may have narrowed.
    pub join_type: JoinType,
    /// For each column of the key.
    pub null_safe: Vec<bool>,
    /// Its condition is more than the equalities of its key.
    pub has_predicate: bool,
    pub hints: Sides<Option<JoinHint>>,
    /// What keeps a side from coming straight from the join's own shuffle.
    pub shape_fault: Option<(Side, String)>,
    /// The later operator that relies on the join's partitioning.
    pub relied_on_by: Option<String>,
    /// That operator's kind, if the hot key stalls it too. The two are then one problem.
    pub follower: Option<OperatorKind>,
    /// Spark makes it of a subquery, which only a salt can stay in.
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

/// What Spark itself showed, which goes before any prediction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Observed {
    /// A log has its slow task.
    Stalled,
    /// In a log, only the window that follows kept AQE from splitting it.
    HeldByWindow,
    /// Its plan broadcasts one side.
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

    /// What its tasks do to each row.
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

    /// The join once its follower has a shuffle of its own.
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

    /// Whether a key has a NULL that is compared with `=`.
    pub fn never_matches(&self, values: &KeyValues) -> bool {
        values.iter().zip(&self.null_safe).any(|(value, null_safe)| value.is_none() && !null_safe)
    }

    /// The rows that one key yields, before any other predicate.
    pub fn output_rows(&self, values: &KeyValues, [left, right]: Sides<u64>) -> u64 {
        match self.never_matches(values) {
            true => self.join_type.output_rows(left, 0) + self.join_type.output_rows(0, right),
            false => self.join_type.output_rows(left, right),
        }
    }
}
