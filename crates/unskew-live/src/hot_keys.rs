//! Counts an operator's keys on a session, reading as little as the answer allows.
//!
//! The shortcuts are tried first, and each gives way to a sample of all the rows where it leaves doubt:
//!
//! - a join of large tables reads a sixth of their files, which is enough to leave it to AQE;
//! - a window over a join reads the rows that a hash of its sort keys picks, as Spark pushes that test down to the scan;
//! - the result of an earlier call is sampled in its [`StandIn`].

use itertools::Itertools;
use unskew_model::{DataType, Side, conf};
use unskew_remedy::recipe::{Item, Select};
use unskew_remedy::{Cluster, Shape, Skew};
use unskew_rewrite::{Engine, Input, Reading, Result, or_declined};
use unskew_sql::plan::Operation;
use unskew_sql::{ColumnId, Expr, quote};

use crate::sampling::{self, KeySample, ORIGINS, SampleInput};
use crate::stand_in::{StandIn, table_of};
use crate::{Program, Question, Remote, explained};

const ONE_FILE_IN: u64 = 6;
/// Below this, reading every file takes about as long.
const MANY_BYTES: u64 = 64 << 20;
/// With fewer, the files that were read say little about the size of the rest.
const ENOUGH_FILES: u64 = 3;
/// Of files whose key alone is read. With less, a task takes longer to start than to run.
const BYTES_FOR_A_TASK: u64 = 64 << 20;
const ONE_ROW_IN: u64 = 32;
/// Until a plan's sizes say less, a string or a collection is taken to be this long.
const LONG_VALUE_BYTES: u64 = 1024;
/// On the high side, so that we count on AQE only for a partition that is surely over its threshold.
const SHUFFLE_COMPRESSION: f64 = 6.0;

/// The rows that a hash of some values picks. `None` unless Spark can push that test to a scan.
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
        // Those rows are only a bound. Beside a hot key they cost little, but alone they are no reason for a cure.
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

    /// `None` unless what is sampled is a plain scan or a cache, and the session's cores are known.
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

    /// The same, from a costed plan.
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

    /// A key that lies only in the other files is missed. So this is for the sides that AQE would split in any case.
    fn skew_from_some_files(&self, shape: &Shape, inputs: &[Input], cluster: &Cluster) -> Result<Option<Skew>> {
        let has_aqe = cluster.conf.adaptive() && cluster.conf.flag(conf::SKEW_JOIN);
        let Some(join) = shape.join.as_ref().filter(|_| has_aqe && self.reads_frames) else { return Ok(None) };
        let mut stored = [None, None];
        for (side, input) in Side::BOTH.into_iter().zip(inputs) {
            stored[side] = explained::scanned_file_bytes(&self.costed_plan(input)?);
        }
        let bytes = Side::BOTH.map(|side| stored[side].filter(|_| join.join_type.may_split(side)));
        let larger = if bytes[Side::Right] > bytes[Side::Left] { Side::Right } else { Side::Left };
        // Where most is read in any case, a second sample would cost more than the first can save.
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

    /// Rows that tie are picked together, so this holds only if the sort key has many values.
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

    /// Fewer of the rows, if that spares a join or the like most of its work.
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

    /// Reading the other columns only to size them would cost more than the sample, so sizes come from the plan.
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

    /// Whether Spark would group an input by the key without a shuffle, as it does a table with buckets by it.
    fn is_placed(&self, input: &Input) -> Result<bool> {
        if !explained::may_be_placed(&self.costed_plan(input)?) {
            return Ok(false);
        }
        let mut program = Program::default();
        let keys = self.add(&mut program, &input.rows, input.key)?;
        let by_key = Select::from(&keys).group_by((0..input.key.len()).map(|at| format!("c{at}")));
        program.step([by_key.items([Item::named("count(*)", "all_rows")])]);
        Ok(explained::groups_in_place(&self.explain(Question::Cost, &program)?))
    }

    /// The stand-in of the frame below some rows, if it has all the columns that the items need.
    fn stand_in(&self, rows: &Reading, items: &[Expr]) -> Option<&StandIn> {
        let (plan, table) = (&rows.of.plan, table_of(&rows.of.plan, rows.node));
        let Operation::Table { name, .. } = &plan[table].operation else { return None };
        let stand_in = self.stand_ins?.get(&name.concat())?;
        let needed = &plan.demands([(rows.node, rows.columns(items))], |_| false)[&table];
        needed.iter().all(|column| stand_in.columns.contains(&plan[*column].name)).then_some(stand_in)
    }

    /// As [`Self::add`], where rows that are only alike will do.
    pub(crate) fn add_for_sample(&self, program: &mut Program, rows: &Reading, items: &[Expr]) -> Result<String> {
        let Some(stand_in) = self.stand_in(rows, items) else { return self.add(program, rows, items) };
        let plan = &rows.of.plan;
        let select = program.over_frame(
            plan,
            rows.node,
            rows.columns(items),
            &ColumnId::unique_name,
            &mut |program, _, _, needed| {
                // A join by name may have widened its key.
                let item = |column: &ColumnId| match (quote::name(&plan[*column].name), &plan[*column].data_type) {
                    (name, to) if to.is_numeric() => Item::named(quote::cast(&name, to), &column.unique_name()),
                    (name, _) => Item::named(name, &column.unique_name()),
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
            // Spark applies such a test when it lists the files.
            let picked = Select::from(frame).filter(format!("pmod(hash(_metadata.file_path), {ONE_FILE_IN}) = 0"));
            let items = needed.iter().map(|column| Item::named(plan.read(*column), &column.unique_name()));
            let file = Item::named("int(xxhash64(_metadata.file_path) & 1023)", "file");
            Select::from(&program.step([picked.items(items.chain([file]))]))
        })?;
    Ok(SampleInput {
        step: program.items_of(select, rows, key, [Item::column("file")]),
        one_in: ONE_FILE_IN,
        origin: "file".into(),
        tasks: None,
    })
}
