//! Answers the rewriter's questions about the data with DataFusion.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::compute::concat_batches;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use itertools::Itertools;
use unskew_data::spark::{self, RowSize};
use unskew_data::table::Table;
use unskew_data::{Error, Result};
use unskew_model::{Column, KeyValues, Side, scan};
use unskew_remedy::{Lineage, Shape, Skew};
use unskew_rewrite::{Definition, Engine, Input, Reading, Repeats};
use unskew_sql::plan::Operation;
use unskew_sql::{Catalog, Expr, NodeId};

use crate::buckets;
use crate::count::{KeyCounter, each_key, over_part, scanned_table};
use crate::errors::to_rewrite;
use crate::kept::Kept;
use crate::translate::translate;
use crate::{Query, Session};

/// The number of shuffles along a chain of operators after which the rows are kept in memory, so that later counts need
/// not start from the tables again.
const SHUFFLES_AT_ONCE: u64 = 3;
/// The most columns that are measured to find a row's size. A wider row's other columns are assumed to have the same
/// mean size.
const WIDTH_SAMPLE_COLUMNS: usize = 64;
const WIDTH_SAMPLE_ROWS: usize = 4096;
/// The most groups of map tasks whose share of a hot key is measured. With more map tasks, neighbouring tasks are
/// measured together.
const MAX_PROBES: usize = 64;

type Answer<T> = unskew_rewrite::Result<T>;

pub struct Embedded<'a> {
    session: &'a Session,
    cores: usize,
    /// The factor by which the real tables are larger than the tables that are read.
    scale: f64,
    kept: RefCell<Kept>,
}

impl Catalog for Embedded<'_> {
    fn columns(&self, table: &[String]) -> unskew_sql::Result<Vec<Column>> {
        self.session.columns(table)
    }
}

impl Engine for Embedded<'_> {
    fn count(&self, shape: &Shape, inputs: &[Input]) -> Answer<Skew> {
        self.skew(shape, inputs).map_err(to_rewrite)
    }

    fn sample(&self, rows: &Reading, items: &[Expr], fraction: f64, limit: u64) -> Answer<Vec<KeyValues>> {
        let (step, mut next, mut sample) = ((1.0 / fraction).floor().max(1.0) as usize, 0, Vec::new());
        let take = |batch: datafusion::arrow::array::RecordBatch| {
            while next < batch.num_rows() && (sample.len() as u64) < limit {
                sample.push(spark::key_text(batch.columns(), next)?);
                next += step;
            }
            next = next.saturating_sub(batch.num_rows());
            Ok((sample.len() as u64) < limit)
        };
        self.plan(rows, items).and_then(|plan| self.session.run_repeatably(&plan, take)).map_err(to_rewrite)?;
        Ok(sample)
    }

    fn sort_keys(&self, rows: &Reading, order: &[Expr], all_rows: Option<u64>, wanted: u64) -> Answer<Vec<KeyValues>> {
        unskew_rewrite::even_sample(self, rows, order, all_rows, wanted)
    }

    fn lineage(&self, input: &Input, seen: Lineage) -> Answer<Lineage> {
        let plan = &input.rows.of.plan;
        let is_text = |node: NodeId| match &plan[node].operation {
            Operation::Table { name, .. } => self.session.table(name).is_ok_and(|table| !table.is_parquet()),
            _ => false,
        };
        let mut nodes = plan.demands([(input.rows.node, Default::default())], |_| false).into_keys();
        Ok(Lineage { parses_text: nodes.any(is_text), ..seen })
    }

    fn definition(&self, name: &[String]) -> Definition {
        let is_path = matches!(name, [_, path] if unskew_sql::namespace::is_path(path));
        match self.session.table(name) {
            Ok(table) if !is_path && !table.holds_its_definition => {
                Definition::Unseen { inferred: table.inferred_columns() }
            }
            _ => Definition::Known,
        }
    }

    fn repeats(&self, rows: &Reading, items: &[Expr]) -> Answer<Repeats> {
        let query = self.plan(rows, items).map(|plan| Query { names: vec![String::new(); items.len()], plan });
        let summary = query.and_then(|query| crate::count::exact(self.session, &query, 0, 1)).map_err(to_rewrite)?;
        Ok(Repeats { rows: summary.rows, distinct_rows: summary.distinct_keys() })
    }
}

impl<'a> Embedded<'a> {
    pub fn new(session: &'a Session, cores: usize, scale: f64) -> Self {
        Self { session, cores, scale, kept: RefCell::default() }
    }

    fn plan(&self, rows: &Reading, items: &[Expr]) -> Result<LogicalPlan> {
        let (plan, kept) = (&rows.of.plan, &mut self.kept.borrow_mut());
        let Some(altered) = rows.of.altered else {
            kept.prepare(self.session, plan, rows.node, &rows.of.demands, SHUFFLES_AT_ONCE)?;
            return translate(self.session, kept, plan, rows.node, rows.filter.as_ref(), items);
        };
        for input in plan[altered].operation.inputs() {
            kept.prepare(self.session, plan, input, &rows.of.demands, SHUFFLES_AT_ONCE)?;
        }
        translate(self.session, &kept.without(altered), plan, rows.node, rows.filter.as_ref(), items)
    }

    fn skew(&self, shape: &Shape, inputs: &[Input]) -> Result<Skew> {
        let plans: Vec<LogicalPlan> = inputs.iter().map(|input| self.plan(&input.rows, input.key)).try_collect()?;
        let width = shape.key_types.len();
        let shared = Arc::new(Mutex::new(KeyCounter::new(shape, self.session.settings.memory_limit / 64)));
        for ((plan, input), side) in plans.iter().zip(inputs).zip(Side::BOTH).rev() {
            let (counter, is_folded) = (shared.clone(), input.is_folded);
            let add = Arc::new(move |keys: &[_], rows: &[u64]| {
                let rows = if is_folded { &vec![1; rows.len()] } else { rows };
                counter.lock().unwrap_or_else(PoisonError::into_inner).add(side, keys, rows)
            });
            each_key(self.session, plan, width, add.clone())?;
            for key in input.copies {
                each_key(self.session, &self.plan(&input.rows, key)?, width, add.clone())?;
            }
        }
        let mut skew = shared.lock().unwrap_or_else(PoisonError::into_inner).finish();
        let hot = skew.hot_keys();
        for ((side, plan), input) in Side::BOTH.into_iter().zip(&plans).zip(inputs) {
            let (size, counted) = (self.row_size(input)?, &mut skew.inputs[side]);
            (counted.row_bytes, counted.shuffled_row_bytes) = (size.plain, size.shuffled);
            let Some(table) = scanned_table(plan) else { continue };
            let hottest = skew.keys.iter().max_by_key(|key| key.rows[side]);
            let hottest = hottest.filter(|key| key.rows[side] > 0 && hot.iter().any(|hot| hot.values == key.values));
            counted.map_shares = self.map_shares(plan, &table, width, hottest.map(|key| (key.hash, key.rows[side])))?;
            counted.planned_bytes = planned_bytes(&table, input);
            counted.is_placed = shape.join.is_some() && buckets::is_bucketed_by_key(self.session, plan, &table, width)?;
        }
        skew.scale([self.scale; 2]);
        Ok(skew)
    }

    fn row_size(&self, input: &Input) -> Result<RowSize> {
        let all = input.shuffled_values();
        let values = all.iter().step_by(all.len().div_ceil(WIDTH_SAMPLE_COLUMNS).max(1)).cloned().collect_vec();
        let mut batches = Vec::new();
        let read = self.plan(&input.rows, &values).and_then(|plan| {
            self.session.run_repeatably(
                &LogicalPlanBuilder::from(plan).limit(0, Some(WIDTH_SAMPLE_ROWS))?.build()?,
                |batch| {
                    batches.push(batch);
                    Ok::<_, Error>(true)
                },
            )
        });
        match (read, batches.first()) {
            (Ok(_), Some(first)) => {
                let size = spark::row_size(concat_batches(first.schema_ref(), &batches)?.columns())?;
                let wider = all.len().max(1) as f64 / values.len().max(1) as f64;
                Ok(RowSize { plain: size.plain * wider, shuffled: size.shuffled * wider })
            }
            // If the columns cannot be computed, each is assumed to be a short string.
            (Ok(_) | Err(Error::Declined(_) | Error::Query(_)), _) => {
                Ok(RowSize { plain: 8.0 + 32.0 * all.len() as f64, shuffled: 12.0 * all.len() as f64 })
            }
            (Err(error), _) => Err(error),
        }
    }

    /// Returns the share of a key's rows that each of Spark's map tasks would read. `key` is the key's hash and its row
    /// count. Without a key, the shares are those of the table's bytes.
    fn map_shares(&self, plan: &LogicalPlan, table: &Table, width: usize, key: Option<(u32, u64)>) -> Result<Vec<f64>> {
        let (conf, files) = (&self.session.settings.conf, table.file_sizes());
        let tasks = scan::map_tasks(&files, conf, self.cores);
        let groups = tasks
            .chunks(tasks.len().div_ceil(MAX_PROBES).max(1))
            .map(|tasks| (table.part(&tasks.concat()), tasks.len()))
            .collect_vec();
        // A task whose split holds the middle of no row group reads nothing.
        let weigh = |(part, _): &(Option<Table>, usize)| {
            part.as_ref()
                .map_or(Ok(1.0), |part| Ok::<_, Error>(part.units()?.iter().map(|unit| unit.bytes as f64).sum()))
        };
        let mut shares: Vec<f64> = if groups.iter().all(|group| group.0.is_some()) {
            groups.iter().map(weigh).try_collect()?
        } else {
            vec![1.0; groups.len()]
        };
        let total: f64 = shares.iter().sum();
        shares.iter_mut().for_each(|share| *share /= total.max(1.0));

        let reading = (0..groups.len()).filter(|at| shares[*at] > 0.0).collect_vec();
        if let Some((key, rows)) = key.filter(|_| reading.len() > 1 && groups.iter().all(|group| group.0.is_some())) {
            let probe = |part: Option<Table>| {
                part.map_or(Ok(0.0), |part| {
                    self.rows_of_key(plan, part, width, key).map(|found| found as f64 / rows as f64)
                })
            };
            // If three row groups far apart each hold their usual share of the key, the key is taken to be evenly
            // spread, and the other row groups are not read.
            let units = table.units()?;
            let all_bytes = units.iter().map(|unit| unit.bytes as f64).sum::<f64>();
            let is_usual = |at: usize| {
                Ok::<_, Error>(probe(Some(table.only(&units[at])))? > 0.5 * units[at].bytes as f64 / all_bytes)
            };
            if ![0, units.len() / 2, units.len() - 1]
                .into_iter()
                .dedup()
                .map(is_usual)
                .process_results(|mut usual| usual.all(|usual| usual))?
            {
                shares = groups.iter().map(|group| probe(group.0.clone())).try_collect()?;
            }
        }
        let scaled = scan::map_tasks(
            &files.repeat(self.scale.clamp(1.0, 1e6 / files.len().max(1) as f64 + 1.0) as usize),
            conf,
            self.cores,
        )
        .len();
        let growth = (scaled / tasks.len().max(1)).max(1);
        Ok(shares
            .iter()
            .zip(&groups)
            .flat_map(|(share, (_, tasks))| vec![share / (tasks * growth) as f64; tasks * growth])
            .collect())
    }

    fn rows_of_key(&self, plan: &LogicalPlan, part: Table, width: usize, key: u32) -> Result<u64> {
        let found = Arc::new(std::sync::atomic::AtomicU64::new(0));
        let total = found.clone();
        each_key(
            self.session,
            &over_part(plan, part)?,
            width,
            Arc::new(move |keys, rows| {
                let of_key = spark::hashes(keys, rows.len())?
                    .iter()
                    .zip(rows)
                    .filter(|(hash, _)| **hash == key)
                    .map(|(_, rows)| rows)
                    .sum();
                total.fetch_add(of_key, std::sync::atomic::Ordering::Relaxed);
                Ok(())
            }),
        )?;
        Ok(found.load(std::sync::atomic::Ordering::Relaxed))
    }
}

/// Returns the size that Spark's planner would estimate for an input. The planner scales the files' size by the share
/// of a row that is read, and ignores filters.
fn planned_bytes(table: &Table, input: &Input) -> Option<u64> {
    let plan = &input.rows.of.plan;
    // A subquery in a filter reads tables too, so the scan is found by following only the nodes' inputs.
    let lineage = std::iter::successors(Some(input.rows.node), |node| plan[*node].operation.inputs().first().copied());
    let scan = lineage.last()?;
    let Operation::Table { columns, .. } = &plan[scan].operation else { return None };
    let demands = plan.demands([(input.rows.node, input.shuffled.iter().copied().collect())], |_| false);
    let (mut read, mut all) = (0, 0);
    for (column, field) in columns.iter().zip(table.schema.fields()) {
        let width = field.data_type().primitive_width().unwrap_or(20) as u64;
        all += width;
        if demands[&scan].contains(column) {
            read += width;
        }
    }
    Some(table.files().map(|file| file.size).sum::<u64>() * (8 + read) / (8 + all))
}
