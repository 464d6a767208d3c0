//! Even out the tasks ahead of a partitioned write.
//!
//! Spark's `REBALANCE` hint cuts large partitions by itself, but needs AQE, and cuts only between map tasks and above
//! the advisory size. Unless the hint is known to cut the hottest key into at least 4 pieces, the shuffle is salted
//! instead. For a key `bot` with 640 MiB of shuffled rows, and an advisory size of 64 MiB:
//!
//! ```text
//! from 20 even map tasks   REBALANCE(k)                AQE cuts bot into about 10 tasks
//! from 1 map task          REPARTITION(16, k, piece)   with 3 pieces, say:
//!                          piece = CASE WHEN k <=> 'bot' THEN array(2, 4, 21)[pmod(hash(id, k), 3)] ELSE 0 END
//! ```
//!
//! The salts 2, 4 and 21 are picked so that each piece hashes to the emptiest partition.
//!
//! The rows stay the same because they are only moved. The remedy declines when it must salt, and either the key's type
//! has no literals or the rows have nothing but their key to hash.

use itertools::Itertools;
use unskew_model::conf::ADVISORY_SIZE;
use unskew_model::key::hash_of;
use unskew_model::units::{bytes, counted};
use unskew_model::{Side, SparkVersion, hash};
use unskew_sql::Expr;

use super::Rewrite;
use crate::expression::{Expression, array, case, column, pmod};
use crate::helper_columns::PIECE;
use crate::operator::{Write, require_literals};
use crate::recipe::{Draft, Item, Select, Spread};
use crate::remedy::Remedy;
use crate::sizing::{PIECES_PER_PARTITION, Partitions};
use crate::skew::Key;
use crate::{Price, Result, Sizing, Skew};

/// The most pieces for one hot key, as each piece's salt is a literal in the query.
const MAX_PIECES: u64 = 1000;

pub(super) fn rewrite(write: &Write, sizing: Sizing, draft: Draft) -> Result<Rewrite> {
    let conf = &sizing.case.cluster.conf;
    let has_hint = write.may_hint && conf.adaptive() && conf.version >= SparkVersion(3, 2);
    let is_cut = |key: &Key| sizing.skew().is_some_and(|skew| cut_by_aqe(key, skew, sizing) >= 4);
    match has_hint && sizing.hot.first().is_none_or(|key| key.counted.as_ref().is_some_and(is_cut)) {
        true => Ok(hinted(write, sizing, draft)),
        false => salted(write, sizing, draft),
    }
}

fn advisory_size(sizing: Sizing) -> u64 {
    sizing.case.cluster.conf.number(ADVISORY_SIZE).max(1)
}

/// How many pieces AQE would cut a key into under a `REBALANCE` hint.
fn cut_by_aqe(key: &Key, skew: &Skew, sizing: Sizing) -> u64 {
    let input = &skew.inputs[Side::Left];
    let map_tasks = (1.0 / input.largest_map_share()).round() as u64;
    (input.shuffled_bytes(key.work()) as u64 / advisory_size(sizing)).clamp(1, map_tasks.max(1))
}

fn hinted_price(sizing: Sizing) -> Option<Price> {
    let skew = sizing.skew()?;
    let (others, cuts) = (Partitions::without(skew, sizing.counted()), |key| cut_by_aqe(key, skew, sizing));
    let pieces = sizing.counted().flat_map(|key| vec![key.work() / cuts(key); cuts(key) as usize]).collect_vec();
    let largest = pieces.iter().copied().fold(others.largest(), u64::max);
    Some(sizing.one_pass(skew, [sizing.merged(skew, &others), pieces].concat(), largest))
}

/// The price before the recipe is written, which assumes that the pieces fill the partitions evenly.
pub(super) fn price(sizing: Sizing) -> Option<Price> {
    sizing.skew().map(|skew| sizing.one_pass(skew, vec![skew.mean_work(); skew.partitions()], skew.mean_work()))
}

fn hinted(write: &Write, sizing: Sizing, mut draft: Draft) -> Rewrite {
    let by = write.by.iter().map(Expression::from).collect();
    draft.step("rebalanced", Select::from(&write.input.name).spread(Some(Spread::Rebalance { by })));
    let price = hinted_price(sizing);
    let files =
        format!("each value is written as one file for every {} of shuffled data", bytes(advisory_size(sizing)));
    let summary = "let AQE cut the large partitions, with a REBALANCE hint";
    Rewrite { cautions: vec![files], price, ..Rewrite::new(Remedy::Rebalance, draft, summary.into()) }
}

fn salted(write: &Write, sizing: Sizing, mut draft: Draft) -> Result<Rewrite> {
    require_literals(&write.by)?;
    let (input, partitions) = (&write.input, sizing.partitions());
    let row_hash = input.row_hash_beside(&write.by)?;
    let mut loads = sizing.skew().map_or(vec![0; partitions], |skew| skew.work_without(sizing.counted()));
    let (mut arms, mut all_pieces) = (Vec::new(), 0);
    for (rank, (key, pieces)) in (1..).zip(sizing.hot.iter().zip(sizing.pieces())) {
        // A value is written as one file for each of its pieces, so pieces are as large as a mean task. Keys that were
        // named but not counted are assumed to be listed from the largest down.
        let share = if key.counted.is_some() { PIECES_PER_PARTITION } else { PIECES_PER_PARTITION * rank };
        let count = pieces.div_ceil(share).clamp(2, MAX_PIECES);
        let key_hash = hash_of(&key.values, &sizing.case.shape.key_types).unwrap_or(hash::SEED);
        let load = key.counted.as_ref().map_or(1, |key| key.work() / count);
        let salts = array((0..count).map(|_| salt_for_emptiest(&mut loads, key_hash, load)));
        let test = Expr::is_one_of(&write.by, [&key.values], draft.dialect);
        arms.push((test.into(), salts.element(pmod(row_hash.clone(), count))));
        all_pieces += count;
    }
    let piece = draft.names.fresh(PIECE);
    let salt = Item::named(case(arms, 0), &piece);
    let by = write.by.iter().map(Expression::from).chain([column(piece)]).collect();
    let spread = Select::from(&input.name).adding([salt]).spread(Some(Spread::Repartition { partitions, by }));
    let spread = draft.step(&format!("{}_salted", input.label), spread);
    draft
        .step("rebalanced", Select::from(&spread).items(input.columns.iter().map(|column| Item::column(&column.name))));

    let largest = loads.iter().copied().max().unwrap_or(0);
    let (hot, files) = (counted(sizing.hot.len() as u64, "hot value"), counted(all_pieces, "file"));
    Ok(Rewrite {
        cautions: vec![format!("{hot} will be written as up to {files}, and every other value as one")],
        price: sizing.skew().map(|skew| sizing.one_pass(skew, loads, largest)),
        ..Rewrite::new(Remedy::Rebalance, draft, format!("cut {hot} into {}", counted(all_pieces, "piece")))
    })
}

/// Returns a salt that sends a piece to the emptiest partition, and adds the piece's `load` to that partition. Pieces
/// as large as a task would pile up if they landed at random.
fn salt_for_emptiest(loads: &mut [u64], key_hash: u32, load: u64) -> i32 {
    const CANDIDATES: i32 = 1000;
    let partitions = loads.len();
    let landing = |salt: i32| hash::partition(hash::int(salt, key_hash), partitions);
    let salt = (0..CANDIDATES).min_by_key(|salt| loads[landing(*salt)]).unwrap_or(0);
    loads[landing(salt)] += load;
    salt
}
