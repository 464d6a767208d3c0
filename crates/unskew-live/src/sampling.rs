//! Finds the largest keys of an operator's inputs with one seeded query.
//!
//! No fixed fraction suits both a thousand rows and a billion, and the size is not known beforehand. So each task keeps
//! its first thousand rows, half of the next five hundred, and so on down to one in four hundred. A kept row is
//! weighted by the number of rows that it stands for, which makes small tables exact and leaves every estimate
//! unbiased.

use unskew_model::{KeyValues, Side, Sides};
use unskew_remedy::expression::{column, sql};
use unskew_remedy::recipe::{Item, Select, Spread};
use unskew_remedy::{Shape, Skew};
use unskew_rewrite::Result;

use crate::remote::SEED;
use crate::texts::TextColumns;
use crate::{Program, Remote};

/// How many of the largest keys are collected to the driver.
const KEYS: u64 = 100;
/// The fewest times that a key must be drawn to be listed. A key with fewer draws may rank high only by luck.
const MIN_DRAWS: u64 = 8;
/// A row's position within its task, which `monotonically_increasing_id` keeps in its low 33 bits.
const POSITION: &str = "monotonically_increasing_id() & 8589934591";
/// How many rows a kept row stands for, given its position within its task.
const WEIGHT: &str = "greatest(1, least(400, position div 500))";
/// The number of buckets of [`SampleInput::origin`] in which the row totals are counted separately.
pub const ORIGINS: u64 = 16;

/// One operator input to be sampled.
pub struct SampleInput {
    /// The name of a step that returns the key as `c0`, `c1` and so on.
    pub step: String,
    /// The input's step returns one in this many of the input's rows.
    pub one_in: u64,
    /// SQL for a number that identifies the batch in which a row was picked, such as the row's file.
    pub origin: String,
    /// The most tasks that are worth starting, where the input's size is known.
    pub tasks: Option<usize>,
}

pub struct KeySample {
    keys: Vec<(KeyValues, Sides<u64>)>,
    totals: Sides<u64>,
    /// For each side, the most rows that one task read.
    task_rows: Sides<u64>,
    /// For each side, how many of the [`ORIGINS`] buckets have sampled rows.
    pub origins: Sides<u64>,
}

impl SampleInput {
    pub fn whole(step: String) -> Self {
        Self { step, one_in: 1, origin: "0".into(), tasks: None }
    }
}

pub fn draw(remote: &Remote, mut program: Program, inputs: &[SampleInput], shape: &Shape) -> Result<KeySample> {
    let texts = TextColumns(shape.key_types.clone());
    let columns = || (0..shape.key_types.len()).map(|at| format!("c{at}"));
    let mut branches = Vec::new();
    for (side, SampleInput { step, origin, tasks, .. }) in inputs.iter().enumerate() {
        let numbered = program.step([Select::from(step).adding([Item::named(sql(POSITION), "position")])]);
        // Each drawn row is emitted twice: in group -1 to count its key, and in its origin's group to count a total.
        let group = Item::named(sql(format!("explode(array(-1, pmod({origin}, {ORIGINS})))")), "total");
        let items = columns().chain(["position".into()]).map(|column| Item::column(&column));
        let drawn = Select::from(&numbered).filter(sql(format!("rand({SEED}) * {WEIGHT} < 1")));
        let fewer_tasks = tasks.map(|partitions| Spread::Coalesce { partitions });
        branches.push(drawn.items(items.chain([Item::named(side, "side"), group])).spread(fewer_tasks));
    }
    let drawn = program.step(branches);
    let keys = columns().map(|column| Item::named(sql(format!("if(total < 0, {column}, NULL)")), &column));
    let by = || columns().chain(["total".into()]);
    // The shuffle gets few partitions, since a task writes a file for each, which costs more than its few rows do.
    let spread = Spread::Repartition { partitions: shape.partitions.div_ceil(100), by: by().map(column).collect() };
    let keyed = Select::from(&drawn).items(keys.chain(["total", "side", "position"].map(Item::column)));
    let keyed = program.step([keyed.spread(Some(spread))]);
    let of_side = |side: usize| {
        [
            Item::named(sql(format!("sum(if(side = {side}, {WEIGHT}, 0))")), &format!("rows{side}")),
            Item::named(sql(format!("count_if(side = {side})")), &format!("draws{side}")),
            Item::named(sql(format!("max(if(side = {side}, position, 0))")), &format!("last{side}")),
        ]
    };
    let counted = program.step([Select::from(&keyed).group_by(by()).items((0..2).flat_map(of_side))]);
    let work = "if(total < 0, greatest(CAST(rows0 AS DOUBLE) * rows1, rows0 + rows1), double('inf'))";
    let frequent = Select::from(&counted).filter(sql(format!("total >= 0 OR draws0 + draws1 >= {MIN_DRAWS}")));
    let largest = program.step([frequent.limit(KEYS + ORIGINS, Some(sql(work)))]);
    let figures = ["rows0", "draws0", "last0", "rows1", "draws1", "last1"].map(Item::column);
    let items = [Item::named(sql("int(total >= 0)"), "is_total")].into_iter().chain(figures).chain(texts.items());

    let one_in = Side::BOTH.map(|side| inputs.get(side as usize).map_or(1, |input| input.one_in));
    let mut sample = KeySample { keys: Vec::new(), totals: [0; 2], task_rows: [1; 2], origins: [0; 2] };
    for row in remote.collect(program, [Select::from(&largest).items(items)])? {
        let [is_total, rows0, draws0, last0, rows1, draws1, last1] =
            TextColumns::numbers(&row).map(|number| number as u64);
        let (rows, draws, last) = ([rows0 * one_in[0], rows1 * one_in[1]], [draws0, draws1], [last0, last1]);
        if is_total == 0 {
            // A key that was drawn only once or twice on a side may be a lone row there, so it is not scaled up.
            let rows = Side::BOTH.map(|side| if draws[side] < 3 { draws[side] } else { rows[side] });
            sample.keys.push((texts.read(&row[7..]), rows));
            continue;
        }
        for side in Side::BOTH {
            sample.totals[side] += rows[side];
            sample.task_rows[side] = sample.task_rows[side].max(last[side] + 1);
            sample.origins[side] += u64::from(draws[side] > 0);
        }
    }
    Ok(sample)
}

impl KeySample {
    /// Adds `rows` rows to one side, with a key whose `width` columns are all NULL.
    pub fn add_nulls(&mut self, side: Side, rows: u64, width: usize) {
        let key = vec![None; width];
        let at = self.keys.iter().position(|(values, _)| *values == key).unwrap_or(self.keys.len());
        self.keys.extend((at == self.keys.len()).then_some((key, [0, 0])));
        self.keys[at].1[side] += rows;
        self.totals[side] += rows;
    }

    pub fn skew(&self, shape: &Shape) -> Skew {
        let mut skew = Skew::from_top_keys(self.keys.clone(), self.totals, shape);
        for side in Side::BOTH {
            // No map task holds more rows of the hottest key than the largest task has in all.
            let hottest = skew.keys.iter().map(|key| key.rows[side]).max().unwrap_or(0);
            let tasks = (hottest / self.task_rows[side]).clamp(1, 1 << 16) as usize;
            skew.inputs[side].map_shares = vec![1.0 / tasks as f64; tasks];
        }
        skew
    }
}
