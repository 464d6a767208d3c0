//! Estimates the price of a window that is computed in ranges.

use std::ops::Range;

use unskew_model::Side;

use super::ranges;
use crate::price::{Stage, Work};
use crate::{Lineage, Price, Sizing};

/// The shuffles that a window in ranges needs.
#[derive(Clone, Copy)]
pub(super) struct WindowShuffles {
    /// Whether an earlier window has already shuffled the rows into their ranges.
    pub is_placed: bool,
    /// Whether each range computes something from its own rows before it receives replicas.
    pub has_local: bool,
    /// Whether a radix sort comes before the window's own sort.
    pub is_presorted: bool,
    /// Whether both stages go over the rows a second time, for a running total of the first functions' results.
    pub reads_results: bool,
}

impl WindowShuffles {
    pub const USUAL: Self = Self { is_placed: false, has_local: true, is_presorted: true, reads_results: false };
}

/// A chain of windows on one key, each of which reads the window before.
#[derive(Debug, Clone, Copy)]
pub struct Layers {
    pub count: usize,
    /// Whether the second window is a running total of the first one's results, as in sessionising, and so needs no
    /// separate shuffle.
    pub starts_with_pair: bool,
}

impl Layers {
    pub const ONE: Self = Self { count: 1, starts_with_pair: false };
}

/// The price of a chain of windows in ranges, as estimated before the recipe is written.
pub fn usual_price(layers: Layers, sizing: Sizing) -> Option<Price> {
    let ids = ranges::usual_ids(sizing);
    let first =
        price(ids.clone(), WindowShuffles { reads_results: layers.starts_with_pair, ..WindowShuffles::USUAL }, sizing)?;
    let later = || price(ids.clone(), WindowShuffles { is_placed: true, ..WindowShuffles::USUAL }, sizing);
    (1 + usize::from(layers.starts_with_pair)..layers.count).try_fold(first, |so_far, _| Some(so_far.then(later()?)))
}

/// The price of one window in ranges. The price leaves out the second half of a sum that is added up in two halves in
/// ANSI mode, so such a running sum saves less time than the price predicts.
pub(super) fn price(ids: Range<i32>, shuffles: WindowShuffles, sizing: Sizing) -> Option<Price> {
    let WindowShuffles { is_placed, has_local, is_presorted, reads_results } = shuffles;
    let skew = sizing.skew()?;
    let (partitions, input) = (sizing.in_pieces(skew, std::iter::repeat(ids)), &skew.inputs[Side::Left]);
    let mut price = sizing.one_pass(skew, partitions.work.clone(), partitions.largest());
    if let Some(last) = price.stages.last_mut().filter(|_| is_presorted) {
        last.work = vec![Work::RadixSort, Work::Resort, Work::Window];
    }
    price.stages[0].work.push(Work::Place);
    let local = [Work::Window, Work::Shuffle(1.0)];
    let with_replicas = Stage::new(partitions.work, [Work::Resort, Work::Window]);
    if is_placed {
        // This window's first stage runs in the earlier window's tasks.
        price.stages = vec![Stage::new(Vec::new(), [Work::Skim(Lineage::SCAN), Work::Window].into_iter().chain(local))];
    } else if let Some(last) = price.stages.last_mut().filter(|_| has_local) {
        last.work.extend(local);
    }
    if is_placed || has_local {
        price.stages.push(with_replicas);
        price.extra_shuffle_bytes = input.shuffled_bytes(input.rows());
    }
    if reads_results {
        price.stages.iter_mut().rev().take(2).for_each(|stage| stage.work.push(Work::Window));
    }
    Some(price)
}
