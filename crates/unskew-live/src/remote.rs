//! Implements the rewriter's [`Engine`] on a live Spark session, which answers its questions about the data.

use std::cell::RefCell;
use std::collections::HashMap;

use itertools::Itertools;
use unskew_model::node::SAMPLING_MARK;
use unskew_model::{Column, DataType, KeyValues};
use unskew_remedy::expression::sql;
use unskew_remedy::recipe::{Item, Select, Spread};
use unskew_remedy::{Cluster, Decline, Lineage, Shape, Skew};
use unskew_rewrite::{Engine, Error, Input, Reading, Repeats, Result, or_declined};
use unskew_sql::nondeterminism::Nondeterminism;
use unskew_sql::{Catalog, ColumnId, Expr, NodeId, Unsupported, quote};

use crate::stand_in::StandIn;
use crate::texts::TextColumns;
use crate::{Program, Question, Spark, explained, print, variation};

pub struct Remote<'a> {
    spark: &'a dyn Spark,
    /// Whether a table's name means one of the caller's DataFrames, rather than a table of the session.
    pub(crate) reads_frames: bool,
    /// The stand-ins, keyed by the name of the DataFrame that each one is sampled in place of.
    pub(crate) stand_ins: Option<&'a HashMap<String, StandIn>>,
    /// The cluster, if a join may be left to its AQE. A smaller sample is enough for that decision.
    pub(crate) aqe_cluster: Option<&'a Cluster>,
    pub(crate) cores: Option<usize>,
    pub(crate) is_ansi: bool,
    /// The plans that [`Self::costed_plan`] has fetched so far, by node.
    plans: RefCell<HashMap<NodeId, String>>,
}

impl<'a> Remote<'a> {
    pub fn new(spark: &'a dyn Spark) -> Self {
        Self {
            spark,
            reads_frames: false,
            stand_ins: None,
            aqe_cluster: None,
            cores: None,
            is_ansi: true,
            plans: RefCell::default(),
        }
    }

    pub fn of_frames(spark: &'a dyn Spark) -> Self {
        Self { reads_frames: true, ..Self::new(spark) }
    }

    /// Adds a step that returns the items as `c0`, `c1` and so on, and returns its name.
    pub(crate) fn add(&self, program: &mut Program, rows: &Reading, items: &[Expr]) -> Result<String> {
        if !self.reads_frames {
            return Ok(program.query(print::query(rows, items)?));
        }
        let select = program.frame(&rows.of.plan, rows.node, rows.columns(items), &ColumnId::unique_name)?;
        Ok(program.items_of(select, rows, items, []))
    }

    /// The text of `explain("cost")` for an input, which has the planner's sizes.
    pub(crate) fn costed_plan(&self, input: &Input) -> Result<String> {
        if let Some(known) = self.plans.borrow().get(&input.rows.node) {
            return Ok(known.clone());
        }
        let plan = self.explain(Question::Cost, &self.program(&input.rows, &input.shuffled_values())?)?;
        self.plans.borrow_mut().insert(input.rows.node, plan.clone());
        Ok(plan)
    }

    pub(crate) fn lineage_of(&self, rows: &Reading, items: &[Expr]) -> Result<Lineage> {
        Ok(explained::lineage(&self.explain(Question::Cost, &self.program(rows, items)?)?))
    }

    pub(crate) fn sampled_program(&self, rows: &Reading, items: &[Expr]) -> Result<Program> {
        let mut program = Program::default();
        self.add_for_sample(&mut program, rows, items).map(|_| program)
    }

    fn sample_rows(&self, rows: &Reading, items: &[Expr], fraction: f64, limit: u64) -> Result<Vec<KeyValues>> {
        let texts = TextColumns(items.iter().map(|item| item.data_type.clone()).collect());
        let mut program = self.sampled_program(rows, items)?;
        let draw = Item::named(sql(format!("rand({})", SEED)), "draw");
        let plan = self.cores.map(|_| self.explain(Question::Cost, &program)).transpose()?;
        let fewer_tasks =
            plan.and_then(|plan| self.tasks_for(&plan, 1)).map(|partitions| Spread::Coalesce { partitions });
        let drawn = program.step([Select::from(program.result()).adding([draw]).spread(fewer_tasks)]);
        // Without the order by `draw`, the limit would keep only rows of the first tasks.
        let kept = program
            .step([Select::from(&drawn).filter(sql(format!("draw < {fraction:e}"))).limit(limit, Some(sql("draw")))]);
        let rows = self.collect(program, [Select::from(&kept).items(texts.items())])?;
        Ok(rows.iter().map(|row| texts.read(row)).collect())
    }

    pub(crate) fn formatted_plan(&self, rows: &Reading, items: &[Expr]) -> Result<String> {
        self.explain(Question::Formatted, &self.program(rows, items)?)
    }

    pub(crate) fn program(&self, rows: &Reading, items: &[Expr]) -> Result<Program> {
        let mut program = Program::default();
        self.add(&mut program, rows, items).map(|_| program)
    }

    /// Adds `last` as a final step, runs the program, and returns its rows.
    pub(crate) fn collect(&self, program: Program, last: impl IntoIterator<Item = Select>) -> Result<Vec<KeyValues>> {
        self.collect_as(Question::Rows, program, last)
    }

    pub(crate) fn collect_as(
        &self,
        question: Question,
        mut program: Program,
        last: impl IntoIterator<Item = Select>,
    ) -> Result<Vec<KeyValues>> {
        let last = program.step(last);
        program.step([Select::from(&last).adding([Item::named(1, SAMPLING_MARK)])]);
        let mut rows = self.spark.ask(question, &program)?;
        rows.iter_mut().for_each(|row| drop(row.pop()));
        Ok(rows)
    }

    pub(crate) fn described(&self, program: &Program) -> Result<Vec<Column>> {
        let column = |row: KeyValues| {
            let (name, data_type) = row.into_iter().flatten().collect_tuple()?;
            Some(Column::new(name, DataType::parse(&data_type)))
        };
        Ok(self.spark.ask(Question::Columns, program)?.into_iter().filter_map(column).collect())
    }

    pub fn frame_columns(&self, frame: &str) -> Result<Vec<Column>> {
        self.described(&Program::of(Select::from(frame)))
    }

    pub(crate) fn explain(&self, mode: Question, program: &Program) -> Result<String> {
        Ok(self.spark.ask(mode, program)?.into_iter().flatten().flatten().collect())
    }
}

impl Catalog for Remote<'_> {
    fn columns(&self, table: &[String]) -> unskew_sql::Result<Vec<Column>> {
        let columns = match table {
            [frame] if self.reads_frames && matches!(&**frame, "input" | "left" | "right") => self.frame_columns(frame),
            _ if self.reads_frames => return Err(Unsupported::construct("a subquery in a call's expressions").into()),
            _ => self.described(&Program::of_query(format!(
                "SELECT * FROM {}",
                table.iter().map(|part| quote::name(part)).join(".")
            ))),
        };
        columns.map_err(|error| match error {
            Error::Declined(Decline::Engine(reason)) => Unsupported::Table(reason).into(),
            other => unskew_sql::Error::Catalog(other.to_string()),
        })
    }
}

impl Engine for Remote<'_> {
    fn count(&self, shape: &Shape, inputs: &[Input]) -> Result<Skew> {
        self.find_hot_keys(shape, inputs)
    }

    fn sample(&self, rows: &Reading, items: &[Expr], fraction: f64, limit: u64) -> Result<Vec<KeyValues>> {
        self.sample_rows(rows, items, fraction, limit)
    }

    fn sort_keys(&self, rows: &Reading, order: &[Expr], all_rows: Option<u64>, wanted: u64) -> Result<Vec<KeyValues>> {
        // Where the rows were not counted, one row in this many gives a full sample of any key that is large enough to
        // be worth splitting.
        const ONE_IN: u64 = 128;
        let one_in = all_rows.map_or(ONE_IN, |rows| rows / wanted);
        if let Some(picked) = self.with_pushed_down_sample(rows, &[], order, one_in)? {
            let sample = or_declined(self.sample_rows(&picked, order, 1.0, wanted))?.unwrap_or_default();
            if sample.iter().map(|row| &row[0]).unique().count() as u64 > wanted / 4 {
                return Ok(sample);
            }
        }
        unskew_rewrite::even_sample(self, rows, order, all_rows, wanted)
    }

    fn repeats(&self, rows: &Reading, items: &[Expr]) -> Result<Repeats> {
        let program = self.sampled_program(rows, items)?;
        let distinct =
            format!("approx_count_distinct(xxhash64({}))", (0..items.len()).map(|at| format!("c{at}")).join(", "));
        let counts = [Item::named(sql("count(*)"), "all_rows"), Item::named(sql(distinct), "distinct_rows")];
        let counted = Select::from(program.result()).group_by([]).items(counts);
        let [rows, distinct_rows] =
            TextColumns::numbers(&self.collect(program, [counted])?.concat()).map(|count| count as u64);
        Ok(Repeats { rows, distinct_rows })
    }

    fn types(&self, rows: &Reading, items: &[Expr]) -> Result<Vec<DataType>> {
        Ok(self.described(&self.program(rows, items)?)?.into_iter().map(|column| column.data_type).collect())
    }

    fn planned_bytes(&self, input: &Input) -> Result<Option<u64>> {
        Ok(explained::size(&self.costed_plan(input)?))
    }

    fn lineage(&self, input: &Input, _seen: Lineage) -> Result<Lineage> {
        Ok(explained::lineage(&self.costed_plan(input)?))
    }

    fn require_indifference_to_later_steps(&self, input: &Input, label: &str, evaluated: &[Expr]) -> Result<()> {
        self.require_no_error(input, label, evaluated)?;
        self.require_well_formed(input, label)
    }

    fn hidden_variation(&self, rows: &Reading, items: &[Expr], trusts_sources: bool) -> Result<Vec<usize>> {
        let varying = variation::varying_names(&self.formatted_plan(rows, items)?, trusts_sources);
        Ok((0..items.len())
            .filter(|at| varying.as_ref().is_none_or(|names| names.contains(&format!("c{at}"))))
            .collect())
    }

    fn hidden_nondeterminism(&self, rows: &Reading, items: &[Expr]) -> Result<Vec<Nondeterminism>> {
        Ok(explained::nondeterminism(&self.formatted_plan(rows, items)?))
    }
}

pub const SEED: u64 = 42;
