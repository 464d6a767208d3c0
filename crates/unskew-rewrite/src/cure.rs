//! A finished cure, as data: the steps that replace one operator, and the form in which a back end delivers them.

use unskew_model::Sides;
use unskew_remedy::recipe::{Select, Step};
use unskew_remedy::remedies::broadcast::BroadcastSides;
use unskew_remedy::{Remedy, Rewrite};
use unskew_sql::{ColumnId, NodeId};

use crate::text_edits::Change;

/// The form in which cures will be delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    /// Cures are delivered as edits to the statement's text.
    Text,
    /// Cures are delivered as DataFrame calls. `may_hint` is false for a session that cannot pass a `REBALANCE` hint
    /// on.
    Frames { may_hint: bool },
}

#[derive(Debug, Clone)]
pub struct Cure {
    pub node: NodeId,
    pub rewrite: Rewrite,
    pub form: Form,
    /// How many times the cure reads each of the node's inputs.
    pub readings: Vec<u64>,
}

/// How a cure is put into the statement.
#[derive(Debug, Clone)]
pub enum Form {
    /// A broadcast that needs only hints.
    Hints(BroadcastSides),
    /// Steps that replace a join, and read the rows of its two sides.
    Join(Sides<CureInput>, Pipeline),
    /// Steps that replace the `FROM` and `WHERE` of a `SELECT`. The steps include the earlier cures of that `SELECT`.
    Select(CureInput, Pipeline),
    /// Steps that wrap a whole query, to repartition its result.
    Write(CureInput, Pipeline),
    /// Small changes to the text, for a subquery or a sort.
    Changes(Vec<Change>),
}

/// An input of a cure's steps: the rows of one node of the user's query, with the name by which the steps read them.
#[derive(Debug, Clone)]
pub struct CureInput {
    pub name: String,
    pub node: NodeId,
    pub columns: Vec<ColumnId>,
    /// The extra columns, such as the range id, that an earlier window's cure passes on with these rows.
    pub handover: Option<Handover>,
    /// A test of the tables' columns. Set where a `*` is written out over tables whose columns we only infer.
    pub star_test: Option<StarTest>,
}

/// The columns that are passed from an earlier window's cure, through the `SELECT`s between, to a later window's cure.
#[derive(Debug, Clone)]
pub struct Handover {
    /// The node of the earlier window.
    pub from: NodeId,
    /// For each column, its name in the earlier window's cure, and then its name after each of `blocks`.
    pub columns: Vec<Vec<String>>,
    /// The `SELECT`s that the columns pass through, from the earlier window's `SELECT` outward.
    pub blocks: Vec<usize>,
}

/// An extra column of a cure's input, which is true if a `*` over each of `sources` gives the columns that we know.
#[derive(Debug, Clone)]
pub struct StarTest {
    pub name: String,
    /// The tested tables, as positions among the `SELECT`'s sources.
    pub sources: Vec<usize>,
}

#[derive(Debug, Clone)]
pub struct Pipeline {
    pub steps: Vec<Step>,
    /// The name of the last step, or the name of the input if there is no step.
    pub result: String,
    pub columns: Vec<ColumnId>,
    pub remedies: Vec<Remedy>,
    /// The results of a later `SELECT`'s window that the steps also compute, each with its column's name in the steps.
    pub later_results: Vec<(ColumnId, String)>,
    /// The windows in which the steps leave no two different rows tied.
    pub untied: Vec<NodeId>,
}

impl Pipeline {
    pub(crate) fn new(result: &str, columns: Vec<ColumnId>) -> Self {
        Self {
            steps: Vec::new(),
            result: result.into(),
            columns,
            remedies: Vec::new(),
            later_results: Vec::new(),
            untied: Vec::new(),
        }
    }

    pub(crate) fn push(&mut self, name: String, select: Select) {
        self.steps.push(Step { name: name.clone(), branches: vec![select] });
        self.result = name;
    }

    pub(crate) fn apply(&mut self, rewrite: &Rewrite) {
        self.steps.extend(rewrite.recipe.steps.iter().cloned());
        self.result = rewrite.recipe.result().into();
        self.remedies.push(rewrite.remedy);
    }
}
