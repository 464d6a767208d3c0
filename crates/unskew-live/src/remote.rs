//! Answers the rewriter's questions about the data with Spark.

use itertools::Itertools;
use unskew_model::{Column, DataType, KeyValues, Side};
use unskew_remedy::recipe::{Item, Select};
use unskew_remedy::{Decline, Shape, Skew};
use unskew_rewrite::{Engine, Error, Input, Reading, Repeats, Result};
use unskew_sql::determinism::Nondeterminism;
use unskew_sql::{Catalog, ColumnId, Expr, Unsupported, quote};

use crate::texts::Texts;
use crate::{Program, Question, Spark, explained, print, sampling};

/// Until a plan's sizes say less, a string or a collection is taken to be this long.
const LONG_VALUE_BYTES: u64 = 1024;
/// On the high side, so that we count on AQE only for a partition that is surely over its threshold.
const SHUFFLE_COMPRESSION: f64 = 6.0;

pub struct Remote<'a> {
    spark: &'a dyn Spark,
    /// Whether a table's name means one of the caller's frames, rather than a table of the session.
    reads_frames: bool,
}

impl<'a> Remote<'a> {
    pub fn new(spark: &'a dyn Spark) -> Self {
        Self { spark, reads_frames: false }
    }

    pub fn of_frames(spark: &'a dyn Spark) -> Self {
        Self { spark, reads_frames: true }
    }

    /// Adds a step that returns the items as `c0`, `c1` and so on, and returns its name.
    fn add(&self, program: &mut Program, rows: &Reading, items: &[Expr]) -> Result<String> {
        if !self.reads_frames {
            return Ok(program.query(print::query(rows, items)?));
        }
        let flat = |expression: &Expr| expression.renamed(ColumnId::unique_name);
        let select = program.frame(&rows.of.plan, rows.node, &ColumnId::unique_name)?;
        let named = items.iter().enumerate().map(|(at, item)| Item::named(flat(item), &format!("c{at}")));
        let items = named.chain(items.is_empty().then(|| Item::named(1, "one")));
        Ok(program.step([rows.filter.iter().map(flat).fold(select, Select::filter).items(items)]))
    }

    fn program(&self, rows: &Reading, items: &[Expr]) -> Result<Program> {
        let mut program = Program::default();
        self.add(&mut program, rows, items).map(|_| program)
    }

    /// Runs a program with one more step.
    pub(crate) fn collect(
        &self,
        mut program: Program,
        last: impl IntoIterator<Item = Select>,
    ) -> Result<Vec<KeyValues>> {
        program.step(last);
        self.spark.ask(Question::Rows, &program)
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
        unskew_remedy::operator::require_literals(inputs[0].key)?;
        let mut program = Program::default();
        let keys: Vec<String> =
            inputs.iter().map(|input| self.add(&mut program, &input.rows, input.key)).try_collect()?;
        let mut skew = sampling::top_keys(self, program, &keys, shape)?;
        if skew.hot_keys().is_empty() {
            return Ok(skew);
        }
        // Reading the other columns only to size them would cost more than the sample, so sizes come from the plan.
        for (side, input) in Side::BOTH.into_iter().zip(inputs) {
            let widths =
                input.shuffled.iter().map(|column| input.rows.of.plan[*column].data_type.default_width()).collect_vec();
            let usual = 8 + widths.iter().sum::<u64>();
            let most = usual + LONG_VALUE_BYTES * widths.iter().filter(|width| **width > 24).count() as u64;
            let counted = &mut skew.inputs[side];
            counted.planned_bytes = self.planned_bytes(input)?;
            counted.row_bytes =
                counted.planned_bytes.map_or(most, |all| (all / counted.rows().max(1)).clamp(usual, most)) as f64;
            counted.shuffled_row_bytes = usual as f64 / SHUFFLE_COMPRESSION;
        }
        Ok(skew)
    }

    fn sample(&self, rows: &Reading, items: &[Expr], fraction: f64, limit: u64) -> Result<Vec<KeyValues>> {
        let texts = Texts(items.iter().map(|item| item.data_type.clone()).collect());
        let mut program = self.program(rows, items)?;
        let drawn = program
            .step([Select::from(program.result()).adding([Item::named(format!("rand({})", sampling::SEED), "draw")])]);
        // Without the order, a limit would keep the rows of the first tasks.
        let kept =
            program.step([Select::from(&drawn).filter(format!("draw < {fraction:e}")).limit(limit, Some("draw"))]);
        Ok(self
            .collect(program, [Select::from(&kept).items(texts.items())])?
            .iter()
            .map(|row| texts.read(row))
            .collect())
    }

    fn repeats(&self, rows: &Reading, items: &[Expr]) -> Result<Repeats> {
        let program = self.program(rows, items)?;
        let distinct =
            format!("approx_count_distinct(xxhash64({}))", (0..items.len()).map(|at| format!("c{at}")).join(", "));
        let counts = [Item::named("count(*)", "all_rows"), Item::named(distinct, "distinct_rows")];
        let counted = Select::from(program.result()).group_by([]).items(counts);
        let [rows, distinct_rows] =
            Texts::numbers(&self.collect(program, [counted])?.concat()).map(|count| count as u64);
        Ok(Repeats { rows, distinct_rows })
    }

    fn types(&self, rows: &Reading, items: &[Expr]) -> Result<Vec<DataType>> {
        Ok(self.described(&self.program(rows, items)?)?.into_iter().map(|column| column.data_type).collect())
    }

    fn planned_bytes(&self, input: &Input) -> Result<Option<u64>> {
        Ok(explained::size(&self.explain(Question::Cost, &self.program(&input.rows, &input.shuffled_values())?)?))
    }

    fn hidden_nondeterminism(&self, rows: &Reading, items: &[Expr]) -> Result<Vec<Nondeterminism>> {
        Ok(explained::nondeterminism(&self.explain(Question::Formatted, &self.program(rows, items)?)?))
    }
}
