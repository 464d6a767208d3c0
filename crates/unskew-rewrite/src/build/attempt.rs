//! The facts that are known when one remedy is tried on one operator. Building a cure changes none of these facts.

use std::collections::HashSet;

use unskew_model::Side;
use unskew_remedy::{HotSide, Remedy, Sizing};
use unskew_sql::block::{Block, Site};
use unskew_sql::plan::Operation;
use unskew_sql::{ColumnId, Expr, NodeId, Plan};

use crate::cure::{Backend, Cure, Form};
use crate::{Analysis, Engine, Operator, Reading};

/// One remedy, to be tried on one operator of a statement.
pub(crate) struct Attempt<'a> {
    pub analysis: &'a Analysis,
    pub engine: &'a dyn Engine,
    pub backend: Backend,
    pub operator: &'a Operator,
    pub remedy: Remedy,
    pub sizing: Sizing<'a>,
    /// The cures that were kept so far.
    pub earlier: &'a [Cure],
    /// Whether the statement's later operators will be cured too.
    pub cures_later_operators: bool,
}

impl<'a> Attempt<'a> {
    pub fn is_cut(&self, side: Side) -> bool {
        self.sizing.hot.iter().any(|key| key.larger_side() == side || key.side == HotSide::Both)
    }

    pub fn select_block(&self) -> &'a Block {
        self.block().expect("an aggregate or a window is in a SELECT")
    }

    /// The last cure of an aggregate or a window in the operator's own `SELECT`.
    pub fn earlier_in_select(&self) -> Option<&'a Cure> {
        self.earlier_in_block().rfind(|cure| matches!(cure.form, Form::Select(..)))
    }

    pub fn label(&self) -> String {
        self.operator.shape.label(Side::Left)
    }

    pub fn is_of_view(&self) -> bool {
        self.analysis.statement.target.as_ref().is_some_and(|target| target.is_view)
    }

    pub fn plan(&self) -> &'a Plan {
        &self.analysis.bound.plan
    }

    pub fn block(&self) -> Option<&'a Block> {
        self.analysis.block(self.operator.node)
    }

    pub fn is_in_correlated_subquery(&self) -> bool {
        let bound = &self.analysis.bound;
        match &bound.sites[&self.operator.node] {
            Site::Repartition(site) => {
                let inside =
                    bound.blocks.iter().filter(|block| block.keyword.end > 0 && site.body.contains(block.keyword));
                inside.min_by_key(|block| block.keyword).is_some_and(|block| block.is_correlated)
            }
            _ => self.block().is_some_and(|block| block.is_correlated),
        }
    }

    /// The cures that were kept so far for operators in the same `SELECT` as this operator.
    pub fn earlier_in_block(&self) -> impl DoubleEndedIterator<Item = &'a Cure> + use<'a> {
        let (analysis, operator_block) = (self.analysis, self.block().map(std::ptr::from_ref));
        self.earlier.iter().filter(move |cure| analysis.block(cure.node).map(std::ptr::from_ref) == operator_block)
    }

    /// The rows of one of the operator's inputs that have a hot key.
    pub fn hot_rows(&self, side: Side, node: NodeId) -> Reading<'a> {
        let (key, hot) = (&self.operator.keys[side as usize], self.sizing.hot.iter().map(|key| &key.values));
        let filter = (!key.is_empty()).then(|| Expr::is_one_of(key, hot, &self.analysis.bound.dialect));
        Reading { filter, ..self.analysis.measured.rows(node) }
    }

    pub fn is_stored(&self, column: ColumnId) -> bool {
        let plan = self.plan();
        matches!(plan[plan[plan[column].origin].node].operation, Operation::Table { .. })
    }

    /// Whether a cure may read a column of one input that the query does not read. In a text file, such a column could
    /// be malformed.
    pub fn is_free_to_read(&self, side: Side, column: ColumnId) -> bool {
        self.is_stored(column) && !self.operator.shape.lineage[side].parses_text
    }

    /// The columns of the operator's inputs that the operator or a later step reads.
    pub fn read_by_query(&self) -> HashSet<ColumnId> {
        self.analysis.read_of_inputs(self.operator.node).into_iter().flat_map(|(_, read)| read).collect()
    }
}
