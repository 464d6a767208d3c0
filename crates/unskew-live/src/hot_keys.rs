//! Finds an operator's hot keys on a Spark session, reading as little data as the answer allows.
//!
//! Three shortcuts are tried first. Where a shortcut leaves doubt, all the rows are sampled instead.
//!
//! - A join of large tables reads a sixth of their files, which is enough to decide to leave the join to AQE.
//! - A window over a join reads the rows that a hash of its sort key picks, as Spark pushes that filter to the scan.
//! - The result of an earlier drop-in call is sampled through its [`StandIn`].

use itertools::Itertools;
use unskew_model::{DataType, Side, conf};
use unskew_remedy::expression::{column, sql};
use unskew_remedy::recipe::{Item, Select};
use unskew_remedy::{Cluster, Shape, Skew};
use unskew_rewrite::{Engine, Input, Reading, Result, or_declined};
use unskew_sql::plan::Operation;
use unskew_sql::{ColumnId, Expr};

use crate::sampling::{self, KeySample, ORIGINS, SampleInput};
use crate::stand_in::{StandIn, table_of};
use crate::{Program, Question, Remote, explained};

/// The shortcut for a join reads one in this many of a large table's files.
const ONE_FILE_IN: u64 = 6;
/// The smallest table of which only some files are read. For a smaller table, reading every file takes about as long.
const MANY_BYTES: u64 = 64 << 20;
/// The fewest files that a partial sample must see. Fewer files say little about the size of the rest.
const ENOUGH_FILES: u64 = 3;
/// The bytes of files that each sampling task should cover. Only the key is read, so with less a task takes longer to
/// start than to run.
const BYTES_FOR_A_TASK: u64 = 64 << 20;
/// The shortcut for a window reads one in this many rows.
const ONE_ROW_IN: u64 = 32;
/// The assumed size of a string or a collection, unless the plan's size estimate shows that rows are smaller.
const LONG_VALUE_BYTES: u64 = 1024;
/// The assumed compression ratio of a shuffle. It is on the high side, so that a partition is left to AQE only if it is
/// surely over AQE's skew threshold.
const SHUFFLE_COMPRESSION: f64 = 6.0;

/// Filters the rows to about one in `one_in`, by a hash of the first of `values`. `None` unless Spark can push that
/// filter down to a scan.
fn picked_by_hash<'a>(rows: &Reading<'a>, values: &[Expr], one_in: u64) -> Option<Reading<'a>> {
    let first = values.first().filter(|value| value.data_type.is_atomic() && !value.is_volatile())?;
    let hash = Expr::call("xxhash64", vec![first.clone()], DataType::BigInt);
    let remainder = Expr::call("pmod", vec![hash, Expr::integer(one_in.try_into().ok()?)], DataType::BigInt);
    let test = remainder.compare(unskew_sql::expr::Comparison::Equal, Expr::integer(0));
    Some(Reading { filter: Some(Expr::all(rows.filter.iter().cloned().chain([test]))), ..rows.clone() })
}

impl Remote<'_> {
    pub(crate) fn find_hot_keys(&self, shape: &Shape, inputs: &[Input]) -> Result<Skew> {
        unskew_remedy::operator::require_literals(inputs[0].key)?;
        let shortcut = match (inputs, self.aqe_cluster) {
            ([_, _], Some(cluster)) => or_declined(self.skew_from_some_files(shape, inputs, cluster))?,
            ([input], _) if !input.order.is_empty() => or_declined(self.skew_from_some_sort_keys(shape, input))?,
            _ => Ok(None),
        };
        if let Ok(Some(skew)) = shortcut {
            return Ok(skew);
        }
        let mut sample = self.sample_all_rows(shape, inputs, true)?;
        let was_skewed = sample.skew(shape).is_skewed();
        self.add_padded_rows(&mut sample, shape, inputs);
        // The stand-in's count of NULL-padded rows is only an upper bound. Beside a hot key those rows cost little, but
        // alone they are no reason for a cure, so the real input is sampled.
        if !was_skewed && sample.skew(shape).is_skewed() {
            sample = self.sample_all_rows(shape, inputs, false)?;
        }
        self.skew_with_sizes(&sample, shape, inputs)
    }

    fn sample_all_rows(&self, shape: &Shape, inputs: &[Input], may_stand_in: bool) -> Result<KeySample> {
        let mut program = Program::default();
        let mut step = |input: &Input| {
            let of_key = |key: &[Expr]| match may_stand_in {
                true => self.add_for_sample(&mut program, &input.rows, key),
                false => self.add(&mut program, &input.rows, key),
            };
            let keys = [input.key].into_iter().chain(input.copies.iter().map(Vec::as_slice));
            let copies: Vec<String> = keys.map(of_key).try_collect()?;
            let rows = program.step(copies.iter().map(|step| Select::from(step)));
            let rows = if input.is_folded { program.step([Select::from(&rows).distinct()]) } else { rows };
            Ok::<_, unskew_rewrite::Error>(SampleInput {
                tasks: self.tasks_to_read(input, may_stand_in, 1)?,
                ..SampleInput::whole(rows)
            })
        };
        let drawn: Vec<SampleInput> = inputs.iter().map(&mut step).try_collect()?;
        sampling::draw(self, program, &drawn, shape)
    }

    /// How many tasks should sample an input. `None` unless the sampled plan is a plain scan or a cache, and the
    /// session's cores are known.
    fn tasks_to_read(&self, input: &Input, may_stand_in: bool, one_file_in: u64) -> Result<Option<usize>> {
        if self.cores.is_none() || input.is_folded {
            return Ok(None);
        }
        let plan = match self.stand_in(&input.rows, input.key).filter(|_| may_stand_in) {
            Some(_) => self.explain(Question::Cost, &self.sampled_program(&input.rows, input.key)?)?,
            None => self.costed_plan(input)?,
        };
        Ok(self.tasks_for(&plan, one_file_in))
    }

    /// How many tasks should sample the files or the cache in a plan from `explain("cost")`.
    pub(crate) fn tasks_for(&self, plan: &str, one_file_in: u64) -> Option<usize> {
        Some(self.cores?.max((explained::stored_bytes(plan)? / one_file_in / BYTES_FOR_A_TASK) as usize))
    }

    fn add_padded_rows(&self, sample: &mut KeySample, shape: &Shape, inputs: &[Input]) {
        for (side, input) in Side::BOTH.into_iter().zip(inputs) {
            if let Some(StandIn { null_rows: rows @ 1.., .. }) = self.stand_in(&input.rows, input.key) {
                sample.add_nulls(side, *rows, shape.key_types.len());
            }
        }
    }

    /// Estimates a join's skew from some of its files. Returns it only if the join can be left as it is. A key that
    /// lies only in the unread files is missed, so files are skipped only on sides that AQE would split in any case.
    fn skew_from_some_files(&self, shape: &Shape, inputs: &[Input], cluster: &Cluster) -> Result<Option<Skew>> {
        let has_aqe = cluster.conf.adaptive() && cluster.conf.flag(conf::SKEW_JOIN);
        let Some(join) = shape.join.as_ref().filter(|_| has_aqe && self.reads_frames) else { return Ok(None) };
        let mut stored = [None, None];
        for (side, input) in Side::BOTH.into_iter().zip(inputs) {
            stored[side] = explained::scanned_file_bytes(&self.costed_plan(input)?);
        }
        let bytes = Side::BOTH.map(|side| stored[side].filter(|_| join.join_type.may_split(side)));
        let larger = if bytes[Side::Right] > bytes[Side::Left] { Side::Right } else { Side::Left };
        // Where most of the data must be read anyway, falling back to a full sample would cost more than skipping files
        // can save.
        if bytes[larger] < Some(MANY_BYTES).max(stored[larger.other()]) {
            return Ok(None);
        }
        let (mut program, mut drawn) = (Program::default(), Vec::new());
        for (input, bytes) in inputs.iter().zip(bytes) {
            let sample_input = match bytes {
                Some(_) => of_some_files(&mut program, input)?,
                None => SampleInput::whole(self.add_for_sample(&mut program, &input.rows, input.key)?),
            };
            drawn.push(SampleInput { tasks: self.tasks_to_read(input, true, sample_input.one_in)?, ..sample_input });
        }
        let mut sample = sampling::draw(self, program, &drawn, shape)?;
        self.add_padded_rows(&mut sample, shape, inputs);
        let skew = Skew { read_one_file_in: Some(ONE_FILE_IN), ..self.skew_with_sizes(&sample, shape, inputs)? };
        let is_seen = |side: Side| {
            let matters = side == larger || skew.hot_keys().iter().any(|key| key.larger_side() == side);
            bytes[side].is_none() || sample.origins[side] >= if matters { ENOUGH_FILES } else { 1 }
        };
        Ok((Side::BOTH.into_iter().all(is_seen) && !shape.predict(&skew, cluster).stalls).then_some(skew))
    }

    /// Estimates a window's skew from the rows that a hash of its first sort key picks. Rows that tie are picked
    /// together, so the estimate is returned only if the sort key has many values.
    fn skew_from_some_sort_keys(&self, shape: &Shape, input: &Input) -> Result<Option<Skew>> {
        let Some(rows) = self.with_pushed_down_sample(&input.rows, input.key, &input.order, ONE_ROW_IN)? else {
            return Ok(None);
        };
        let (mut program, items) = (Program::default(), [input.key, &input.order[..1]].concat());
        let origin = format!("hash(c{})", input.key.len());
        let drawn =
            SampleInput { step: self.add(&mut program, &rows, &items)?, one_in: ONE_ROW_IN, origin, tasks: None };
        let sample = sampling::draw(self, program, &[drawn], shape)?;
        let skew = self.skew_with_sizes(&sample, shape, std::slice::from_ref(input))?;
        Ok((sample.origins[Side::Left] == ORIGINS && skew.is_skewed()).then_some(skew))
    }

    /// Filters the rows by a hash of their first sort key, if that filter spares a join or the like most of its work.
    pub(crate) fn with_pushed_down_sample<'a>(
        &self,
        rows: &Reading<'a>,
        key: &[Expr],
        order: &[Expr],
        one_in: u64,
    ) -> Result<Option<Reading<'a>>> {
        let items = [key, order].concat();
        let is_costly = || Ok::<_, unskew_rewrite::Error>(!self.lineage_of(rows, &items)?.is_one_scan());
        let is_worth_it = one_in > 1 && self.stand_in(rows, &items).is_none() && is_costly()?;
        Ok(picked_by_hash(rows, order, one_in).filter(|_| is_worth_it))
    }

    /// The sample's skew, with the inputs' sizes in bytes. The sizes come from the plan, as reading the other columns
    /// only to size them would cost more than the sample.
    fn skew_with_sizes(&self, sample: &KeySample, shape: &Shape, inputs: &[Input]) -> Result<Skew> {
        let mut skew = sample.skew(shape);
        let matters = !skew.hot_keys().is_empty();
        for (side, input) in Side::BOTH.into_iter().zip(inputs).filter(|_| matters) {
            let widths = input.shuffled.iter().map(|column| input.rows.of.plan[*column].data_type.default_width());
            let usual = 8 + widths.clone().sum::<u64>();
            let most = usual + LONG_VALUE_BYTES * widths.filter(|width| *width > 24).count() as u64;
            let counted = &mut skew.inputs[side];
            counted.planned_bytes = self.planned_bytes(input)?;
            counted.row_bytes =
                counted.planned_bytes.map_or(most, |all| (all / counted.rows().max(1)).clamp(usual, most)) as f64;
            counted.is_placed = shape.join.is_some() && self.is_placed(input)?;
            counted.shuffled_row_bytes = usual as f64 / SHUFFLE_COMPRESSION;
        }
        Ok(skew)
    }

    /// Whether Spark would group an input by the key without a shuffle, as it does a table that is bucketed by the key.
    fn is_placed(&self, input: &Input) -> Result<bool> {
        if !explained::may_be_placed(&self.costed_plan(input)?) {
            return Ok(false);
        }
        let mut program = Program::default();
        let keys = self.add(&mut program, &input.rows, input.key)?;
        let by_key = Select::from(&keys).group_by((0..input.key.len()).map(|at| format!("c{at}")));
        program.step([by_key.items([Item::named(sql("count(*)"), "all_rows")])]);
        Ok(explained::groups_in_place(&self.explain(Question::Cost, &program)?))
    }

    /// The stand-in for the DataFrame below `rows`, if the stand-in has all the columns that `items` need.
    fn stand_in(&self, rows: &Reading, items: &[Expr]) -> Option<&StandIn> {
        let (plan, table) = (&rows.of.plan, table_of(&rows.of.plan, rows.node));
        let Operation::Table { name, .. } = &plan[table].operation else { return None };
        let stand_in = self.stand_ins?.get(&name.concat())?;
        let needed = &plan.demands([(rows.node, rows.columns(items))], |_| false)[&table];
        needed.iter().all(|column| stand_in.columns.contains(&plan[*column].name)).then_some(stand_in)
    }

    /// Like [`Self::add`], but reads a stand-in where there is one, since a sample needs only similar rows.
    pub(crate) fn add_for_sample(&self, program: &mut Program, rows: &Reading, items: &[Expr]) -> Result<String> {
        let Some(stand_in) = self.stand_in(rows, items) else { return self.add(program, rows, items) };
        let plan = &rows.of.plan;
        let select = program.over_frame(
            plan,
            rows.node,
            rows.columns(items),
            &ColumnId::unique_name,
            &mut |program, _, _, needed| {
                // A join by names may have widened its key's type, so the stand-in's column is cast to match.
                let item = |id: &ColumnId| match (column(&plan[*id].name), &plan[*id].data_type) {
                    (stored, to) if to.is_numeric() => Item::named(stored.cast(to), &id.unique_name()),
                    (stored, _) => Item::named(stored, &id.unique_name()),
                };
                Select::from(&program.step([Select::from(&stand_in.frame).adding(needed.iter().map(item))]))
            },
        )?;
        Ok(program.items_of(select, rows, items, []))
    }
}

fn of_some_files(program: &mut Program, Input { rows, key, .. }: &Input) -> Result<SampleInput> {
    let (plan, name_of) = (&rows.of.plan, &ColumnId::unique_name);
    let select =
        program.over_frame(plan, rows.node, rows.columns(key), name_of, &mut |program, frame, _, needed| {
            // Spark applies a filter on `_metadata.file_path` when it lists the files, so the others are never opened.
            let picked = Select::from(frame).filter(sql(format!("pmod(hash(_metadata.file_path), {ONE_FILE_IN}) = 0")));
            let items = needed.iter().map(|column| Item::named(plan.read(*column), &column.unique_name()));
            let file = Item::named(sql("int(xxhash64(_metadata.file_path) & 1023)"), "file");
            Select::from(&program.step([picked.items(items.chain([file]))]))
        })?;
    Ok(SampleInput {
        step: program.items_of(select, rows, key, [Item::column("file")]),
        one_in: ONE_FILE_IN,
        origin: "file".into(),
        tasks: None,
    })
}
