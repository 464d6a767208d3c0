//! Finds the largest keys of an operator's inputs with one seeded query.
//!
//! No fixed fraction suits both a thousand rows and a billion, and the size is not known beforehand. So each task keeps
//! its first thousand rows, half of the next thousand, and so on down to one in a hundred. A kept row counts for as many
//! as it stands for, which makes small tables exact and leaves every estimate unbiased.

use unskew_model::Side;
use unskew_remedy::recipe::{Item, Select};
use unskew_remedy::{Shape, Skew};
use unskew_rewrite::Result;

use crate::texts::Texts;
use crate::{Program, Remote};

pub const SEED: u64 = 42;
const KEYS: u64 = 100;
/// A key that was drawn less often may owe its place to chance.
const MIN_DRAWS: u64 = 8;
/// `monotonically_increasing_id` keeps a row's position within its task in the low 33 bits.
const POSITION: &str = "monotonically_increasing_id() & 8589934591";
const WEIGHT: &str = "least(100, 1 + position div 1000)";

/// `inputs` are steps of the program, which return each input's key as `c0`, `c1` and so on.
pub fn top_keys(remote: &Remote, mut program: Program, inputs: &[String], shape: &Shape) -> Result<Skew> {
    let texts = Texts(shape.key_types.clone());
    let columns = || (0..shape.key_types.len()).map(|at| format!("c{at}"));
    let mut branches = Vec::new();
    for (side, read) in inputs.iter().enumerate() {
        let numbered = program.step([Select::from(read).adding([Item::named(POSITION, "position")])]);
        // Each drawn row also counts toward a total.
        let added = [Item::named(side, "side"), Item::named("explode(array(true, false))", "is_total")];
        branches.push(Select::from(&numbered).filter(format!("rand({SEED}) * {WEIGHT} < 1")).adding(added));
    }
    let drawn = program.step(branches);
    let keys = columns().map(|column| Item::named(format!("if(is_total, NULL, {column})"), &column));
    let keyed =
        program.step([Select::from(&drawn).items(keys.chain(["is_total", "side", "position"].map(Item::column)))]);
    let of_side = |side: usize| {
        [
            Item::named(format!("sum(if(side = {side}, {WEIGHT}, 0))"), &format!("rows{side}")),
            Item::named(format!("count_if(side = {side})"), &format!("draws{side}")),
            Item::named(format!("max(if(side = {side}, position, 0))"), &format!("last{side}")),
        ]
    };
    let by_key = Select::from(&keyed).group_by(columns().chain(["is_total".into()]));
    let counted = program.step([by_key.items((0..2).flat_map(of_side))]);
    let work = "greatest(CAST(rows0 AS DOUBLE) * rows1, rows0 + rows1)";
    let frequent = Select::from(&counted).filter(format!("is_total OR draws0 + draws1 >= {MIN_DRAWS}"));
    let largest = program.step([frequent.limit(KEYS + 1, Some(&format!("if(is_total, double('inf'), {work})")))]);
    let figures = ["rows0", "draws0", "last0", "rows1", "draws1", "last1"].map(Item::column);
    let items = [Item::named("int(is_total)", "total")].into_iter().chain(figures).chain(texts.items());

    let (mut keys, mut totals, mut task_rows) = (Vec::new(), [0; 2], [1; 2]);
    for row in remote.collect(program, [Select::from(&largest).items(items)])? {
        let [is_total, rows0, draws0, last0, rows1, draws1, last1] = Texts::numbers(&row).map(|number| number as u64);
        if is_total == 1 {
            (totals, task_rows) = ([rows0, rows1], [last0 + 1, last1 + 1]);
        } else {
            // A lone partner that happened to be drawn is one row, not a hundred.
            let rows = [(rows0, draws0), (rows1, draws1)].map(|(rows, draws)| if draws < 3 { draws } else { rows });
            keys.push((texts.read(&row[7..]), rows));
        }
    }
    let mut skew = Skew::from_top_keys(keys, totals, shape);
    for side in Side::BOTH {
        // No task holds more of the hottest key than the largest task has rows.
        let hottest = skew.keys.iter().map(|key| key.rows[side]).max().unwrap_or(0);
        let tasks = (hottest / task_rows[side]).clamp(1, 1 << 16) as usize;
        skew.inputs[side].map_shares = vec![1.0 / tasks as f64; tasks];
    }
    Ok(skew)
}
