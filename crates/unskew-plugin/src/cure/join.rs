//! A join over the skewed partitions. Whatever it broadcasts is bounded, and not just estimated.

use itertools::Itertools;
use unskew_model::{JoinType, OperatorKind, Side, Sides};
use unskew_remedy::operator::{self, JoinKey, Relation};
use unskew_remedy::recipe::{Item, Select, Step};
use unskew_remedy::remedies::broadcast;
use unskew_remedy::{Decline, HotKey, JoinShape, Remedy, Rewrite, Shape, Sizing};
use unskew_sql::Expr;
use unskew_sql::expr::Comparison;

use super::Curing;
use super::facts::Facts;
use crate::flow::{Pairing, pairings};
use crate::refusal::Refusal;
use crate::region::{Join, Node};

impl Curing<'_> {
    pub(super) fn join(&mut self, node: &Node, join: &Join) -> Result<Option<Vec<Step>>, Refusal> {
        let inputs = [node.inputs[0], node.inputs[1]];
        let mut keys = pairings(join, inputs.map(|input| &self.cut.survey.flows[input]));
        keys.retain(|key| self.is_in_skewed(key.partition));
        let multiplies = keys.iter().any(|key| self.is_large(key.pairs));
        if !join.is_on_key || !(multiplies || inputs.iter().any(|input| self.is_hot(*input))) {
            return Ok(None);
        }
        let join_type = join.join_type().ok_or_else(|| Refusal::NoRemedy(format!("a {} join", join.join_type)))?;
        let Some(flag) = &join.flag else {
            return Ok(self.best(inputs, join, join_type, &keys)?.map(|rewrite| self.keep(rewrite)));
        };
        // An existence join's rows are those that match and those that do not.
        inputs.iter().try_for_each(|input| self.relation(*input).read_twice())?;
        let (mut steps, mut branches) = (Vec::new(), Vec::new());
        for (join_type, matches) in [(JoinType::Semi, true), (JoinType::Anti, false)] {
            let Some(rewrite) = self.best(inputs, join, join_type, &keys)? else { return Ok(None) };
            let columns = self.relation(inputs[0]).columns.into_iter().map(|column| Item::column(&column.name));
            branches
                .push(Select::from(rewrite.recipe.result()).items(columns.chain([Item::named(matches, &flag.name())])));
            steps.extend(self.keep(rewrite));
        }
        steps.push(Step { name: self.names.fresh("flagged"), branches });
        Ok(Some(steps))
    }

    /// `None` where no key is hot at this join, as after an aggregate on the key.
    fn best(
        &self,
        inputs: Sides<usize>,
        join: &Join,
        join_type: JoinType,
        keys: &[Pairing],
    ) -> Result<Option<Rewrite>, Refusal> {
        let facts = self.join_facts(inputs, join, join_type, keys);
        let Some((hot, candidates)) = facts.decide(self) else { return Ok(None) };
        let sizing = facts.case(self).sizing(&hot);
        let matching = hot.iter().filter(|key| !facts.shape.never_matches(&key.values)).collect_vec();
        if join.pinned.is_some_and(|pinned| matching.iter().any(|key| key.larger_side() != pinned)) {
            return Err(Refusal::Pinned);
        }
        let (operator, mut declined) = (self.description(inputs, join, join_type), Vec::new());
        for candidate in candidates {
            let rewrite = candidate
                .price
                .and_then(|_| self.require_bounded(candidate.remedy, inputs, join, sizing, &matching))
                .and_then(|()| self.rewrite(candidate.remedy, &operator, sizing));
            match rewrite {
                Ok(rewrite) => return Ok(Some(rewrite)),
                Err(reason) => declined.push((candidate.remedy, reason)),
            }
        }
        Err(Decline::Each(declined).into())
    }

    fn join_facts(&self, inputs: Sides<usize>, join: &Join, join_type: JoinType, keys: &[Pairing]) -> Facts {
        let key_types = join.keys.iter().map(|key| key[0].read().data_type).collect();
        let join_shape = JoinShape {
            has_predicate: join.predicate.is_some(),
            ..JoinShape::new(join_type, vec![false; join.keys.len()])
        };
        let shape = Shape { join: Some(join_shape), ..self.shape(OperatorKind::Join, &inputs, key_types) };
        let rows = |key: &Pairing| {
            let mut rows = key.rows;
            // With one partner, no salt copies the pinned side.
            if let Some(pinned) = join.pinned.filter(|pinned| rows[*pinned] > rows[pinned.other()]) {
                rows[pinned.other()] = 1;
            }
            (key.values.clone(), rows)
        };
        self.facts(shape, &inputs, keys.iter().map(rows).collect())
    }

    /// A sample can miss partners, and its mean size can miss large ones, so the decision's own estimate will not do.
    fn require_bounded(
        &self,
        remedy: Remedy,
        inputs: Sides<usize>,
        join: &Join,
        sizing: Sizing,
        matching: &[&HotKey],
    ) -> Result<(), Decline> {
        let (copied, keys) = match remedy {
            Remedy::Broadcast => (vec![broadcast::roles(sizing)?.small], None),
            Remedy::Isolate => (matching.iter().map(|key| key.larger_side().other()).dedup().collect(), Some(matching)),
            _ => return Ok(()),
        };
        for side in copied {
            let (label, guard) = (sizing.case.shape.label(side), self.cut.session.max_broadcast);
            let size = self.most_bytes(inputs[side], keys).filter(|_| join.pinned != Some(side));
            let size = size.ok_or_else(|| Decline::UnknownSize(label.clone()))?;
            if size > guard {
                return Err(Decline::PartnersTooLarge { label, size, guard });
            }
        }
        Ok(())
    }

    /// The most that a node may hold of these keys, or else of all keys in the skewed partitions.
    fn most_bytes(&self, node: usize, keys: Option<&[&HotKey]>) -> Option<u64> {
        let flow = &self.cut.survey.flows[node];
        let shuffle = &self.cut.region.shuffles[flow.bounded_by?];
        let rows = match keys {
            Some(keys) => {
                let listed =
                    |key: &&HotKey| shuffle.keys().find(|own| own.values == key.values).map_or(0, |own| own.rows);
                keys.iter().map(|key| 2 * listed(key) + shuffle.most_unlisted_rows()).sum()
            }
            None => {
                let partitions = self.cut.survey.skewed.len() as u64;
                let listed: u64 =
                    shuffle.keys().filter(|key| self.is_in_skewed(key.partition)).map(|key| key.rows).sum();
                let others = shuffle.other_rows() / shuffle.filled_partitions().max(1) as u64;
                2 * listed + partitions * (2 * others + shuffle.most_unlisted_rows())
            }
        };
        Some(rows.saturating_mul(shuffle.largest_row_bytes).min(shuffle.bytes))
    }

    fn description(&self, inputs: Sides<usize>, join: &Join, join_type: JoinType) -> operator::Operator {
        let relations =
            Side::BOTH.map(|side| Relation { label: format!("its {side} side"), ..self.relation(inputs[side]) });
        let keys = join
            .keys
            .iter()
            .map(|key| JoinKey { sides: key.each_ref().map(|own| own.read()), null_safe: false })
            .collect_vec();
        let equalities = keys.iter().map(|key| key.sides[0].clone().compare(Comparison::Equal, key.sides[1].clone()));
        let condition = Expr::all(equalities.chain(join.predicate.iter().map(|predicate| predicate.read())));
        let predicate_columns = join.predicate.as_ref().map(|predicate| {
            let read = || predicate.columns().iter().map(|column| column.named());
            relations.each_ref().map(|relation| read().filter(|column| relation.columns.contains(column)).collect())
        });
        let returned = Side::BOTH.into_iter().filter(|side| *side == Side::Left || !join_type.only_filters());
        let output = returned
            .flat_map(|side| relations[side].columns.iter().map(move |column| (side, column.name.clone())))
            .collect();
        operator::Operator::Join(Box::new(operator::Join {
            prefers_one_pass: !self.cut.session.may_broadcast
                || inputs.iter().any(|input| self.cut.survey.flows[*input].operators > 0),
            inputs: relations,
            join_type,
            condition,
            keys,
            volatile_key: None,
            volatile_condition: None,
            predicate_columns,
            output,
            is_cheap: inputs.map(|input| self.is_cheap[input]),
            stands_alone: true,
        }))
    }
}
