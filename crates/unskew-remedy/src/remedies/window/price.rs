//! What a window in ranges costs.

use std::ops::Range;

use unskew_model::Side;

use super::ranges;
use crate::price::{Stage, Work};
use crate::{Lineage, Price, Sizing};

/// The shuffles that a window in ranges needs.
#[derive(Clone, Copy)]
pub(super) struct Rounds {
    /// An earlier window has left the rows in their ranges.
    pub is_placed: bool,
    /// The ranges compute something before their visitors come.
    pub has_local: bool,
    /// A radix sort comes before the window's own.
    pub is_presorted: bool,
    /// Both stages go over the rows a second time, for a total of the first functions' results.
    pub reads_results: bool,
}

impl Rounds {
    pub const USUAL: Self = Self { is_placed: false, has_local: true, is_presorted: true, reads_results: false };
}

/// Windows on one key, each of which reads the one before.
#[derive(Debug, Clone, Copy)]
pub struct Layers {
    pub count: usize,
    /// The second is a running total of the first, as in sessionising, and so needs no shuffle of its own.
    pub starts_with_pair: bool,
}

impl Layers {
    pub const ONE: Self = Self { count: 1, starts_with_pair: false };
}

/// Before the recipe is written.
pub fn usual_price(layers: Layers, sizing: Sizing) -> Option<Price> {
    let ids = ranges::usual_ids(sizing);
    let first = price(ids.clone(), Rounds { reads_results: layers.starts_with_pair, ..Rounds::USUAL }, sizing)?;
    let later = || price(ids.clone(), Rounds { is_placed: true, ..Rounds::USUAL }, sizing);
    (1 + usize::from(layers.starts_with_pair)..layers.count).try_fold(first, |so_far, _| Some(so_far.then(later()?)))
}

pub(super) fn price(ids: Range<i32>, rounds: Rounds, sizing: Sizing) -> Option<Price> {
    let Rounds { is_placed, has_local, is_presorted, reads_results } = rounds;
    let skew = sizing.skew()?;
    let (partitions, input) = (sizing.in_pieces(skew, std::iter::repeat(ids)), &skew.inputs[Side::Left]);
    let mut price = sizing.one_pass(skew, partitions.work.clone(), partitions.largest());
    if let Some(last) = price.stages.last_mut().filter(|_| is_presorted) {
        last.work = vec![Work::RadixSort, Work::Resort, Work::Window];
    }
    price.stages[0].work.push(Work::Place);
    let local = [Work::Window, Work::Shuffle(1.0)];
    let with_visitors = Stage::new(partitions.work, [Work::Resort, Work::Window]);
    if is_placed {
        // Its first stage runs in the earlier window's tasks.
        price.stages = vec![Stage::new(Vec::new(), [Work::Skim(Lineage::SCAN), Work::Window].into_iter().chain(local))];
    } else if let Some(last) = price.stages.last_mut().filter(|_| has_local) {
        last.work.extend(local);
    }
    if is_placed || has_local {
        price.stages.push(with_visitors);
        price.extra_shuffle_bytes = input.shuffled_bytes(input.rows());
    }
    if reads_results {
        price.stages.iter_mut().rev().take(2).for_each(|stage| stage.work.push(Work::Window));
    }
    Some(price)
}
