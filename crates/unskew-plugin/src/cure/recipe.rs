//! Calls the decision and the recipes of `unskew-remedy`, which the command and the Python package use too. That crate
//! sees the branch's partitions as the operator's whole input.

use itertools::Itertools;
use unskew_model::plugin::MIN_ROW_LOAD;
use unskew_model::{DataType, OperatorKind};
use unskew_remedy::operator::Operator;
use unskew_remedy::recipe::Step;
use unskew_remedy::{Action, Case, Choice, HotKey, Observed, Remedy, Rewrite, Shape, Sizing, Skew, Statistics};
use unskew_remedy::{decide, remedies};
use unskew_sql::Dialect;

use super::branch::Branch;
use crate::plan::{NamedColumn, NamedExpression, Plan, Recipe, RecipeInput, RecipeStep};
use crate::refusal::Refusal;
use crate::value::{Value, function_name};

/// The facts about an operator with one input, in the form that `unskew_remedy::decide` takes.
pub(super) struct OperatorFacts {
    shape: Shape,
    statistics: Statistics,
    choice: Choice,
}

impl OperatorFacts {
    pub fn remedy_case<'a>(&'a self, branch: &Branch<'a>) -> Case<'a> {
        let Self { shape, statistics, choice } = self;
        Case { shape, statistics, choice, cluster: &branch.context.session.cluster }
    }

    /// Returns the hot keys that the operator must be cured for, or `None` if the operator needs no cure.
    pub fn hot_keys(&self, branch: &Branch) -> Option<Vec<HotKey>> {
        let decision = decide(self.remedy_case(branch));
        let has_hot_rows = !decision.hot.is_empty() || self.shape.key_types.is_empty();
        (matches!(decision.action, Action::Cure(_)) && has_hot_rows).then_some(decision.hot)
    }
}

impl Branch<'_> {
    /// Estimates how many of a node's rows lie in the branch's partitions.
    pub(super) fn estimated_rows(&self, node: usize) -> u64 {
        let flow = &self.context.survey.flows[node];
        let share = self.partitions.len() as f64 / self.context.region.partitions() as f64;
        let listed = flow.keys_in(&self.partitions).map(|key| key.rows);
        listed.fold((flow.other_rows as f64 * share) as u64, u64::saturating_add)
    }

    pub(super) fn facts(
        &self,
        kind: OperatorKind,
        input: usize,
        key_types: Vec<DataType>,
    ) -> Result<OperatorFacts, Refusal> {
        let shape = Shape::new(kind, vec!["their rows".into()], key_types, self.wanted_tasks());
        let shape = Shape { observed: Some(Observed::Stalled), has_final_size: true, ..shape };
        let (flow, rows) = (&self.context.survey.flows[input], self.estimated_rows(input).max(1));
        let named =
            flow.keys_in(&self.partitions).filter_map(|key| Some((self.context.evidence.key(key.id)?, key.rows)));
        let named = named.collect_vec();
        if named.iter().any(|(key, key_rows)| key.has_invalid_text && *key_rows > rows / shape.partitions as u64) {
            return Err(Refusal::InvalidText);
        }
        let keys = named.into_iter().map(|(key, rows)| (key.values.clone(), [rows, 0])).collect();
        let mut skew = Skew::from_top_keys(keys, [rows, 0], &shape);
        (skew.inputs[0].row_bytes, skew.inputs[0].shuffled_row_bytes) = (1.0, MIN_ROW_LOAD);
        Ok(OperatorFacts { shape, statistics: Statistics::Counted(skew), choice: Choice::default() })
    }

    pub(super) fn rewrite(&mut self, remedy: Remedy, operator: &Operator, sizing: Sizing) -> Result<Rewrite, Refusal> {
        // The session's parser settings take no part, as the Scala half reads recipes under Spark's defaults.
        let dialect = Dialect::standard(self.context.session.conf());
        let rewrite = remedies::rewrite(remedy, operator, sizing, &dialect, &self.names)?;
        self.names.extend(&rewrite.recipe.names);
        self.note(remedy, &rewrite.summary);
        Ok(rewrite)
    }

    /// Builds the plan for a recipe's steps. `partitions` is the number of partitions for each shuffle that has no
    /// number in a hint.
    pub(super) fn recipe(&self, node: usize, steps: Vec<Step>, inputs: Vec<RecipeInput>, partitions: usize) -> Plan {
        let region = self.context.region;
        let in_sql = |step: Step| RecipeStep {
            sql: step.branches.iter().map(|select| format!("({select})")).join(" UNION ALL "),
            name: step.name,
        };
        let keys = region.nodes.iter().flat_map(|node| match &node.operator {
            crate::region::Operator::Aggregate(aggregate) => &aggregate.keys[..],
            _ => &[],
        });
        let columns = region.nodes.iter().flat_map(|node| &node.columns).chain(keys);
        let columns =
            columns.chain(region.values().flat_map(Value::columns)).chain(region.calls().map(|call| &call.output));
        Plan::Recipe(Box::new(Recipe {
            node,
            inputs,
            steps: steps.into_iter().map(in_sql).collect(),
            columns: columns
                .unique_by(|column| column.id)
                .map(|column| NamedColumn { name: column.name(), id: column.id })
                .collect(),
            expressions: region
                .expressions()
                .unique()
                .map(|id| NamedExpression { name: function_name(id), id })
                .collect(),
            partitions,
        }))
    }
}
