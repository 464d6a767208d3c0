//! Assembles the cures for one drop-in call into a single [`Program`] over the caller's DataFrames.
//!
//! The caller's later code may name an input's columns, as in `result.drop(cities.city)`, so those columns must keep
//! their identity. A cure that only adds helper columns to each input, and perhaps looks keys up, keeps that identity:
//! it is applied "in place", and the Python package drops the helpers afterwards. Any other cure returns new columns,
//! which the package unions below an empty copy of the plain call.

use std::collections::HashSet;

use itertools::Itertools;
use serde::Serialize;
use unskew_model::{Side, SparkVersion};
use unskew_remedy::expression::column;
use unskew_remedy::helper_columns::SHARED_SALT;
use unskew_remedy::recipe::{Item, On, Select, Spread, Step};
use unskew_rewrite::cure::{Cure, CureInput, Form, Pipeline};
use unskew_rewrite::{Analysis, Naming, Result};
use unskew_sql::plan::Operation;
use unskew_sql::{ColumnId, Expr, NodeId, Unsupported};

use crate::Program;

#[derive(Debug, Serialize)]
pub struct Assembled {
    pub program: Program,
    /// Whether the program returns the plain call's original columns, with helper columns beside them.
    pub is_in_place: bool,
    /// For a program that is in place, the name of each window result and of the helper column that holds it.
    pub results: Vec<(String, String)>,
}

pub struct Assembly<'a> {
    analysis: &'a Analysis,
    cures: &'a [Cure],
    naming: Naming,
    unnamable: HashSet<ColumnId>,
    program: Program,
}

fn parts(cure: &Cure) -> (&[CureInput], &Pipeline) {
    match &cure.form {
        Form::Join(rows, pipeline) => (&rows[..], pipeline),
        Form::Select(rows, pipeline) | Form::Write(rows, pipeline) => (std::slice::from_ref(rows), pipeline),
        Form::Hints(_) | Form::Changes(_) => unreachable!("only a text is changed where it stands"),
    }
}

fn with_every_column(step: &Step) -> Step {
    let added = step.branches[0].items.iter().filter(|item| matches!(item, Item::Named { .. })).cloned();
    Step { branches: vec![step.branches[0].clone().adding(added)], ..step.clone() }
}

impl<'a> Assembly<'a> {
    pub fn new(analysis: &'a Analysis, cures: &'a [Cure], mut naming: Naming) -> Self {
        let plan = &analysis.bound.plan;
        for column in plan.column_ids() {
            naming.give(column, "frame", plan);
        }
        Self { analysis, cures, naming, unnamable: analysis.unnamable_columns(), program: Program::default() }
    }

    /// Builds the program. `results` has the names of the query's last columns, if a window adds them. `using` has the
    /// column names of a join by names.
    pub fn finish(mut self, results: &[String], using: Option<&[String]>) -> Result<Assembled> {
        let (plan, output) = (&self.analysis.bound.plan, self.analysis.bound.output.clone()?);
        let is_in_place = self.cures.iter().all(|cure| self.only_adds_columns(cure));
        let added = &output.columns[output.columns.len() - results.len()..];
        match self.cures {
            [only] if !is_in_place => self.renamed(only)?,
            [only] if let Some(names) = using => self.in_place(only.node).map(|_| self.join_using(only, names))?,
            [only] if results.is_empty() => drop(self.in_place(only.node)?),
            _ if is_in_place && added.iter().all(|column| plan[*column].node == output.node) => {
                self.in_place(output.node)?;
            }
            _ => return Err(Unsupported::construct("a generator, or several operators, in a call").into()),
        }
        let results =
            results.iter().cloned().zip(added.iter().map(|column| self.naming.flat(*column).into())).collect();
        Ok(Assembled { program: self.program, is_in_place, results })
    }

    fn only_adds_columns(&self, cure: &Cure) -> bool {
        // Spark 3 takes a `REBALANCE` hint only through a view, which hides the DataFrame's aliases.
        let needs_view = |select: &Select| {
            matches!(select.spread, Some(Spread::Rebalance { .. }))
                && self.analysis.bound.dialect.coercion.version < SparkVersion(4, 0)
        };
        let keeps_rows = |step: &Step| matches!(&step.branches[..], [only] if only.group_by.is_none() && !only.distinct && !needs_view(only));
        let lookups = &cure.rewrite.recipe.lookups;
        cure.readings.iter().sum::<u64>() == (cure.readings.len() + lookups.len()) as u64
            && parts(cure).1.steps.iter().all(|step| keeps_rows(step) || lookups.contains(&step.name))
    }

    /// Adds the steps that compute a node's rows while keeping every earlier column. Returns the last step's name.
    fn in_place(&mut self, node: NodeId) -> Result<String> {
        let plan = &self.analysis.bound.plan;
        if let Some(cure) = self.cures.iter().find(|cure| cure.node == node) {
            let (inputs, pipeline) = parts(cure);
            for rows in inputs {
                let below = self.in_place(rows.node)?;
                self.program.steps.push(Step { name: rows.name.clone(), branches: vec![Select::from(&below)] });
            }
            for step in &pipeline.steps {
                let is_lookup = cure.rewrite.recipe.lookups.contains(&step.name);
                self.program.steps.push(if is_lookup { step.clone() } else { with_every_column(step) });
            }
            return Ok(pipeline.result.clone());
        }
        let (below, values): (String, Vec<(ColumnId, Expr)>) = match &plan[node].operation {
            Operation::Table { name, columns } => {
                (name.concat(), columns.iter().map(|column| (*column, plan.read(*column))).collect())
            }
            Operation::Project { input, columns } => {
                let values =
                    columns.iter().map(|computed| (computed.column, self.naming.flattened(&computed.value))).collect();
                (self.in_place(*input)?, values)
            }
            _ => return Err(Unsupported::construct("a generator, or several operators, in a call").into()),
        };
        let namable = values.iter().filter(|(column, _)| !self.unnamable.contains(&plan[*column].origin));
        let items = namable.map(|(column, value)| Item::named(value, self.naming.flat(*column)));
        let items = items.filter(|item| matches!(item, Item::Named { .. })).collect_vec();
        Ok(self.program.step([Select::from(&below).adding(items)]))
    }

    /// Makes the cure's join a `USING` join on the user's column names and the salts, so that Spark itself merges the
    /// key columns of the two sides.
    fn join_using(&mut self, cure: &Cure, names: &[String]) {
        let steps = &mut self.program.steps;
        let Some(at) = steps.iter().position(|step| !step.branches[0].joins.is_empty()) else { return };
        let salts = &cure.rewrite.recipe.salts;
        let shared = salts.iter().map(|_| self.naming.taken.fresh(SHARED_SALT)).collect_vec();
        let joined = &mut steps[at].branches[0];
        joined.joins[0].on = On::Using([names, &shared].concat());
        // The salts are added to the two joined steps under the steps' existing names, because hints refer to those
        // names.
        let inputs = [joined.from.clone(), joined.joins[0].right.clone()];
        for side in Side::BOTH.into_iter().filter(|_| !salts.is_empty()) {
            let items = salts.iter().zip(&shared).map(|(salt, name)| Item::named(column(&salt[side]), name));
            let select = Select::from(&inputs[side]).adding(items);
            steps.insert(at, Step { name: inputs[side].clone(), branches: vec![select] });
        }
    }

    /// Adds the steps for a cure that is not in place: the inputs with their columns renamed to flat names, the cure's
    /// steps, and the query's select list.
    fn renamed(&mut self, cure: &Cure) -> Result<()> {
        let (plan, output) = (&self.analysis.bound.plan, self.analysis.bound.output.clone()?);
        let (inputs, pipeline) = parts(cure);
        for rows in inputs {
            let columns = rows.columns.iter().copied().collect();
            let select = self.program.frame(plan, rows.node, columns, &|column| self.naming.flat(column).to_owned())?;
            let items = rows.columns.iter().map(|column| Item::column(self.naming.flat(*column)));
            self.program.steps.push(Step { name: rows.name.clone(), branches: vec![select.items(items)] });
        }
        self.program.steps.extend(pipeline.steps.iter().cloned());

        let values: Vec<Expr> = match &plan[output.node].operation {
            Operation::Project { columns, .. } => columns.iter().map(|computed| computed.value.clone()).collect(),
            _ => output.columns.iter().map(|column| plan.read(*column)).collect(),
        };
        let offered: HashSet<&ColumnId> = pipeline.columns.iter().collect();
        if values.len() != output.columns.len()
            || !values.iter().flat_map(Expr::columns).all(|column| offered.contains(&column))
        {
            return Err(Unsupported::construct("a generator, or a result that reads another, in a call").into());
        }
        let item = |(at, value): (usize, &Expr)| Item::named(self.naming.flattened(value), &format!("result_{at}"));
        let items = values.iter().enumerate().map(item).collect_vec();
        self.program.step([Select::from(&pipeline.result).items(items)]);
        Ok(())
    }
}
