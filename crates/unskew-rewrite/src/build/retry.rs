//! Finds what could change in an operator's input when the input is read twice or a task is retried.

use std::borrow::Cow;

use itertools::Itertools;
use unskew_model::DataType;
use unskew_sql::demand::Columns;
use unskew_sql::nondeterminism::Nondeterminism;
use unskew_sql::plan::{Operation, Window};
use unskew_sql::{ColumnId, Expr, NodeId, Plan};

use super::attempt::Attempt;
use crate::cure::Form;
use crate::{Analysis, Engine, Reading, Result};

/// Answers which of a plan's rows and values stay the same on a retry or a second reading, once the cures that were
/// kept so far are in place.
pub(super) struct RetryAnalysis<'a> {
    analysis: &'a Analysis,
    engine: &'a dyn Engine,
    /// The windows in which an earlier cure leaves no two different rows tied.
    pub untied_windows: Vec<NodeId>,
    /// Whether an RDD or a database is assumed to give a retried task the same rows, as Spark's own `repartition`
    /// assumes. A user who names a remedy vouches for that. Rows made from a Python list are an RDD as well, and no
    /// plan tells the two apart.
    trusts_sources: bool,
}

impl<'a> RetryAnalysis<'a> {
    pub fn of(attempt: &Attempt<'a>) -> Self {
        let untied = attempt.earlier.iter().flat_map(|cure| match &cure.form {
            Form::Select(_, pipeline) => &pipeline.untied[..],
            _ => &[],
        });
        Self {
            analysis: attempt.analysis,
            engine: attempt.engine,
            untied_windows: untied.copied().collect(),
            trusts_sources: attempt.sizing.case.choice.remedy.is_some(),
        }
    }

    fn plan(&self) -> &'a Plan {
        &self.analysis.bound.plan
    }

    /// Why two readings of a node could differ, if they could. The last bits of a floating-point sum count only in the
    /// `deciding` expressions, which place or match rows, and not in the `carried` ones.
    pub fn nondeterminism(&self, node: NodeId, deciding: &[Expr], carried: &[Expr]) -> Result<Option<Nondeterminism>> {
        let plan = self.plan_after_cures();
        let of_carried = carried
            .iter()
            .filter_map(|value| plan.nondeterminism_of(value))
            .filter(|cause| *cause != Nondeterminism::FloatSum);
        let of_deciding = deciding.iter().filter_map(|value| plan.nondeterminism_of(value));
        let seen =
            Nondeterminism::worst(plan[node].nondeterminism.clone().into_iter().chain(of_deciding).chain(of_carried));
        if seen.is_some() {
            return Ok(seen);
        }
        let columns = deciding.iter().chain(carried).flat_map(Expr::columns).unique().collect_vec();
        let mut hidden = Vec::new();
        for (rows, items) in self.below_cures(node, &columns) {
            hidden.extend(self.engine.hidden_nondeterminism(&rows, &items)?);
        }
        let floats_decide =
            deciding.iter().flat_map(Expr::walk).any(|part| part.data_type.contains(&DataType::is_floating));
        Ok(Nondeterminism::worst(
            hidden.into_iter().filter(|cause| floats_decide || *cause != Nondeterminism::FloatSum),
        ))
    }

    /// The `columns` of a node to which a retried task gives the same values, so that they may decide where a row goes.
    pub fn repeating(&self, node: NodeId, mut columns: Vec<ColumnId>) -> Result<Vec<ColumnId>> {
        let varying = self.varying_columns(node);
        columns.retain(|column| !varying.contains(column));
        if columns.is_empty() {
            return Ok(columns);
        }
        if !self.untied_windows.is_empty() && self.hides_nothing(node, &columns)? {
            return Ok(columns);
        }
        let items = columns.iter().map(|column| self.plan().read(*column)).collect_vec();
        let hidden = self.engine.hidden_variation(&self.analysis.measured.rows(node), &items, self.trusts_sources)?;
        Ok(columns.into_iter().enumerate().filter(|(at, _)| !hidden.contains(at)).map(|(_, column)| column).collect())
    }

    /// Whether the engine finds no hidden nondeterminism behind these columns. A view's rows count as well as its
    /// values, since an aggregate above the view varies with those rows.
    fn hides_nothing(&self, node: NodeId, columns: &[ColumnId]) -> Result<bool> {
        for (rows, items) in self.below_cures(node, columns) {
            if self.engine.hidden_nondeterminism(&rows, &items)?.iter().any(|cause| !self.is_trusted(cause)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The readings and expressions to ask the engine about, for some columns of a node. The engine would see a cured
    /// window as the user wrote it, ties and all, so above a cured window it is asked about the tables instead.
    fn below_cures(&self, node: NodeId, columns: &[ColumnId]) -> Vec<(Reading<'a>, Vec<Expr>)> {
        let measured = &self.analysis.measured;
        let (plan, untied) = (&measured.plan, &self.untied_windows);
        let reading = |node, columns: Vec<ColumnId>| {
            (measured.rows(node), columns.into_iter().map(|column| plan.read(column)).collect())
        };
        let demands = plan.demands([(node, columns.iter().copied().collect())], |_| false);
        if !untied.iter().any(|window| demands.contains_key(window)) {
            return vec![reading(node, columns.to_vec())];
        }
        let tables = demands.into_iter().filter(|(node, _)| matches!(plan[*node].operation, Operation::Table { .. }));
        tables.map(|(table, read)| reading(table, read.into_iter().collect())).collect()
    }

    /// Whether a retried task gives each of a node's rows the same value of all these expressions.
    pub fn all_repeat(&self, node: NodeId, values: &[Expr]) -> Result<bool> {
        let columns = values.iter().flat_map(Expr::columns).unique().collect_vec();
        let plan = self.plan_after_cures();
        Ok(values.iter().all(|value| plan.nondeterminism_of(value).is_none())
            && self.repeating(node, columns.clone())? == columns)
    }

    pub fn varying_columns(&self, node: NodeId) -> Columns {
        self.plan().varying_columns(node, &self.untied_windows)
    }

    /// What could change a window's rows, their order, or the values that the window's ranges send to each other.
    pub fn unrepeatable(&self, window: &Window, key: &[Expr], order: &[Expr]) -> Result<Option<Nondeterminism>> {
        let carried = window.calls.iter().flat_map(|window_call| &window_call.call.operands).cloned().collect_vec();
        let cause = self.nondeterminism(window.input, &[key, order].concat(), &carried)?;
        Ok(cause.filter(|cause| !self.is_trusted(cause)))
    }

    fn is_trusted(&self, cause: &Nondeterminism) -> bool {
        self.trusts_sources && matches!(cause, Nondeterminism::Source(_))
    }

    /// The plan with the earlier cures taken into account. A cured window's results repeat on a retry, whereas the
    /// window as written depends on the order of tied rows.
    pub fn plan_after_cures(&self) -> Cow<'a, Plan> {
        match &self.untied_windows[..] {
            [] => Cow::Borrowed(self.plan()),
            windows => Cow::Owned(self.plan().with_untied(windows)),
        }
    }
}
