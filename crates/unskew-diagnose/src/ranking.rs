//! Orders a finding's advice, so that the advice that we would choose comes first.

use itertools::Itertools;
use unskew_remedy::Remedy;

use crate::cause::MORE_TASKS;
use crate::{Advice, Finding, Quote};

/// The rank of a price, in which lower is better. Estimates are rough, so remedies whose prices are in one class keep
/// the order that they have by merit.
fn class(price: &Quote, best_saving_ms: i64) -> u8 {
    match () {
        _ if price.is_close() => 2,
        _ if price.saving_ms < 0 => 3,
        _ if price.saving_ms < best_saving_ms / 2 => 1,
        _ => 0,
    }
}

impl Finding {
    pub fn rank_remedies(&mut self) {
        // Advice without a price keeps its position in the list.
        let places = self.remedies.iter().positions(|advice| advice.price.is_some()).collect_vec();
        let priced = places.iter().map(|at| self.remedies[*at].clone()).collect_vec();
        let best = priced.iter().flat_map(|advice| &advice.price).map(|price| price.saving_ms).max().unwrap_or(0);
        let ranked = priced.into_iter().sorted_by_key(|advice| advice.price.as_ref().map(|price| class(price, best)));
        places.into_iter().zip(ranked).for_each(|(at, advice)| self.remedies[at] = advice);

        // The union that `isolate` returns would hide a key that the job goes on to read.
        let needs_both_keys = self.python_call.iter().flat_map(|calls| &calls.0).any(|call| call.needs_both_keys);
        let is_unfit = |advice: &Advice| needs_both_keys && advice.remedy == Some(Remedy::Isolate);
        self.remedies.iter_mut().filter(|advice| is_unfit(advice)).for_each(|advice| advice.python = None);
        let helps_less = |advice: &Advice| is_unfit(advice) || (self.has_dominant_key && advice.name == MORE_TASKS);
        self.remedies.sort_by_key(|advice| (advice.name == "declined", advice.changes_results, helps_less(advice)));
        if self.remedies.first().is_some_and(|first| first.changes_results) {
            let description = "we know no way to share these rows between tasks that keeps the job's results. So give \
                the task less to do: compute costly expressions before the shuffle, select only the columns in use, \
                and raise spark.executor.memory if it spills or fails";
            self.remedies.insert(0, Advice::new("lighten_task", description));
        }
    }
}
