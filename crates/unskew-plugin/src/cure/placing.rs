//! A sort, and the repartition before a write. They only place rows, so they need a key cut and nothing put together.

use itertools::Itertools;
use unskew_model::OperatorKind;
use unskew_model::units::counted;
use unskew_remedy::Remedy;
use unskew_remedy::operator::{Operator, Write};
use unskew_remedy::recipe::{Item, Select, Step};
use unskew_remedy::remedies::break_ties;

use super::Curing;
use crate::refusal::Refusal;
use crate::region::Node;
use crate::value::{SortKey, Value};

/// The column that the Scala half places a sort's rows by, after its keys.
const TIE_BREAKER: &str = "tie_breaker";

impl Curing<'_> {
    pub(super) fn sort(&mut self, node: &Node, keys: &[SortKey]) -> Result<Vec<Step>, Refusal> {
        self.require_known_ranges()?;
        let (input, key) = (node.inputs[0], keys.iter().map(|key| key.value.clone()).collect_vec());
        let facts = self.facts_of_one(OperatorKind::Sort, input, &key);
        let (hot, _) = facts.decide(self).ok_or_else(|| self.without_hot_key())?;
        let sorted_by = key.iter().filter_map(|part| part.read().column_name()).collect_vec();
        let mut others = self.relation(input);
        others.stable_columns.retain(|column| !sorted_by.contains(&column.name));
        let rewrite = break_ties::rewrite(&others, facts.case(self).sizing(&hot))?;
        let rows =
            Select::from(&others.name).adding(rewrite.recipe.sort_key.iter().map(|key| Item::named(key, TIE_BREAKER)));
        self.keep(rewrite);
        Ok(vec![Step { name: self.names.fresh("with_tie_breaker"), branches: vec![rows] }])
    }

    /// Spark does not tell which range holds a value, so the hot ones were matched with the largest partitions.
    fn require_known_ranges(&self) -> Result<(), Refusal> {
        let sizes = self.cut.region.shuffles[0].partition_bytes.iter().enumerate();
        let (skewed, others): (Vec<_>, Vec<_>) = sizes.partition(|(at, _)| self.is_in_skewed(*at));
        let largest = |sizes: Vec<(usize, &u64)>| sizes.into_iter().map(|(_, size)| *size).max().unwrap_or(0);
        if largest(skewed) as f64 > 1.25 * largest(others) as f64 { Ok(()) } else { Err(Refusal::UnknownRange) }
    }

    pub(super) fn write(&mut self, node: &Node, keys: &[Value]) -> Result<Option<Vec<Step>>, Refusal> {
        let (input, shares) = (node.inputs[0], &self.shares[node.inputs[0]]);
        if shares.iter().all(|share| *share <= 0.5) {
            let summary = format!("write it in {}, each as files of its own", counted(shares.len() as u64, "piece"));
            self.keep_pieces(Remedy::Rebalance, summary);
            return Ok(None);
        }
        let facts = self.facts_of_one(OperatorKind::Repartition, input, keys);
        let (hot, _) = facts.decide(self).ok_or_else(|| self.without_hot_key())?;
        let write = Write { input: self.relation(input), by: keys.iter().map(Value::read).collect(), may_hint: false };
        let rewrite = self.rewrite(Remedy::Rebalance, &Operator::Write(write), facts.case(self).sizing(&hot))?;
        Ok(Some(self.keep(rewrite)))
    }
}
