//! What a second reading or a retried task could change of an operator's input.

use std::borrow::Cow;

use itertools::Itertools;
use unskew_model::DataType;
use unskew_sql::demand::Columns;
use unskew_sql::determinism::Nondeterminism;
use unskew_sql::plan::{Operation, Window};
use unskew_sql::{ColumnId, Expr, NodeId, Plan};

use super::{Curing, Form};
use crate::{Reading, Result};

impl<'a> Curing<'a> {
    /// What could differ between two readings of a node. The last bits of a sum matter only where they are `deciding`.
    pub(super) fn nondeterminism(
        &self,
        node: NodeId,
        deciding: &[Expr],
        carried: &[Expr],
    ) -> Result<Option<Nondeterminism>> {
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

    /// Those of a node's columns that may decide where a row goes, as a retried task gives them the same values.
    pub(super) fn repeating(&self, node: NodeId, mut columns: Vec<ColumnId>) -> Result<Vec<ColumnId>> {
        let varying = self.varying_columns(node);
        columns.retain(|column| !varying.contains(column));
        if columns.is_empty() {
            return Ok(columns);
        }
        if !self.untied_windows().is_empty() && self.hides_nothing(node, &columns)? {
            return Ok(columns);
        }
        let items = columns.iter().map(|column| self.plan().read(*column)).collect_vec();
        let hidden = self.engine.hidden_variation(&self.analysis.measured.rows(node), &items, self.trusts_sources())?;
        Ok(columns.into_iter().enumerate().filter(|(at, _)| !hidden.contains(at)).map(|(_, column)| column).collect())
    }

    /// A view's rows count too, as an aggregate above it varies with them.
    fn hides_nothing(&self, node: NodeId, columns: &[ColumnId]) -> Result<bool> {
        for (rows, items) in self.below_cures(node, columns) {
            if self.engine.hidden_nondeterminism(&rows, &items)?.iter().any(|cause| !self.is_trusted(cause)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// What to ask the engine about, for some columns of a node. It would see a cured window as the user wrote it, ties
    /// and all, so after one it is asked about the tables.
    fn below_cures(&self, node: NodeId, columns: &[ColumnId]) -> Vec<(Reading<'a>, Vec<Expr>)> {
        let measured = &self.analysis.measured;
        let (plan, untied) = (&measured.plan, self.untied_windows());
        let reading = |node, columns: Vec<ColumnId>| {
            (measured.rows(node), columns.into_iter().map(|own| plan.read(own)).collect())
        };
        let demands = plan.demands([(node, columns.iter().copied().collect())], |_| false);
        if !untied.iter().any(|window| demands.contains_key(window)) {
            return vec![reading(node, columns.to_vec())];
        }
        let tables = demands.into_iter().filter(|(node, _)| matches!(plan[*node].operation, Operation::Table { .. }));
        tables.map(|(table, read)| reading(table, read.into_iter().collect())).collect()
    }

    /// Whether a retried task gives each of a node's rows the same value of all these expressions.
    pub(super) fn all_repeat(&self, node: NodeId, values: &[Expr]) -> Result<bool> {
        let columns = values.iter().flat_map(Expr::columns).unique().collect_vec();
        let plan = self.plan_after_cures();
        Ok(values.iter().all(|value| plan.nondeterminism_of(value).is_none())
            && self.repeating(node, columns.clone())? == columns)
    }

    pub(super) fn varying_columns(&self, node: NodeId) -> Columns {
        self.plan().varying_columns(node, &self.untied_windows())
    }

    /// What could change a window's rows, their order, or the values that its ranges carry to each other.
    pub(super) fn unrepeatable(&self, window: &Window, order: &[Expr]) -> Result<Option<Nondeterminism>> {
        let carried = window.calls.iter().flat_map(|own| &own.call.operands).cloned().collect_vec();
        let cause = self.nondeterminism(window.input, &[&self.operator.keys[0], order].concat(), &carried)?;
        Ok(cause.filter(|cause| !self.is_trusted(cause)))
    }

    /// Whoever names a remedy vouches that a retried task gets the same rows from an RDD or a database, which Spark's
    /// own `repartition` assumes too. Rows made from a Python list are an RDD as well, and no plan tells them apart.
    fn trusts_sources(&self) -> bool {
        self.sizing.case.choice.remedy.is_some()
    }

    fn is_trusted(&self, cause: &Nondeterminism) -> bool {
        self.trusts_sources() && matches!(cause, Nondeterminism::Source(_))
    }

    /// The results of a cured window repeat, where those of the user's own depend on the order of rows that tie.
    pub(super) fn plan_after_cures(&self) -> Cow<'a, Plan> {
        match &self.untied_windows()[..] {
            [] => Cow::Borrowed(self.plan()),
            windows => Cow::Owned(self.plan().with_untied(windows)),
        }
    }

    pub(super) fn untied_windows(&self) -> Vec<NodeId> {
        let untied = self.earlier.iter().flat_map(|cure| match &cure.form {
            Form::Select(_, pipeline) => &pipeline.untied[..],
            _ => &[],
        });
        untied.copied().collect()
    }
}
