//! Parses `GROUP BY`, and expands `ROLLUP` and `CUBE` to the grouping sets that they stand for.

use itertools::Itertools;

use super::Parser;
use crate::Result;
use crate::ast::{Expr, GroupBy};
use crate::error::unsupported;

/// The most grouping sets that we expand, which is the number in a cube of twelve keys.
const MAX_SETS: usize = 4096;

/// A list of grouping sets, each as indexes into the grouping keys.
type Sets = Vec<Vec<usize>>;

impl Parser<'_> {
    pub(super) fn group_by(&mut self) -> Result<GroupBy> {
        self.expect("GROUP BY")?;
        let mut keys = Vec::new();
        let mut has_sets = false;
        let mut elements = Vec::new();
        if !self.at("GROUPING SETS") || self.is(2, "(") {
            elements = self.list(|parser| {
                let sets = parser.grouping_analytics(&mut keys)?;
                has_sets |= sets.is_some();
                sets.map_or_else(|| Ok(vec![vec![parser.grouping_key(&mut keys)?]]), Ok)
            })?;
        }
        let each_alone = || (0..keys.len()).map(|key| vec![key]).collect_vec();
        let sets = if self.eat("WITH ROLLUP") {
            Some(rollup(&each_alone()))
        } else if self.eat("WITH CUBE") {
            Some(cube(&each_alone())?)
        } else if self.at("GROUPING SETS") {
            self.grouping_analytics(&mut keys)?
        } else {
            has_sets.then(|| product(elements)).transpose()?
        };
        let is_all = matches!(&keys[..], [only] if only.span.of(self.text).eq_ignore_ascii_case("ALL"));
        Ok(GroupBy { keys: (!is_all).then_some(keys), sets })
    }

    fn grouping_key(&mut self, keys: &mut Vec<Expr>) -> Result<usize> {
        keys.push(self.expression()?);
        Ok(keys.len() - 1)
    }

    /// Parses `GROUPING SETS`, `ROLLUP` or `CUBE`. Returns `None` if an ordinary key comes next.
    fn grouping_analytics(&mut self, keys: &mut Vec<Expr>) -> Result<Option<Sets>> {
        if self.eat("GROUPING SETS") {
            let element = |parser: &mut Self| match parser.nested(|parser| parser.grouping_analytics(keys))? {
                Some(sets) => Ok(sets),
                None => Ok(vec![parser.grouping_set(keys)?]),
            };
            return Ok(Some(self.parenthesised(element)?.concat()));
        }
        let is_rollup = self.at("ROLLUP (");
        if !is_rollup && !self.at("CUBE (") {
            return Ok(None);
        }
        self.advance();
        let groups = self.parenthesised(|parser| parser.grouping_set(keys))?;
        Ok(Some(if is_rollup { rollup(&groups) } else { cube(&groups)? }))
    }

    fn grouping_set(&mut self, keys: &mut Vec<Expr>) -> Result<Vec<usize>> {
        if self.at("(") && self.is_any(self.closing(0) + 1, &[",", ")"]) {
            return self.parenthesised(|parser| parser.grouping_key(keys));
        }
        Ok(vec![self.grouping_key(keys)?])
    }
}

fn rollup(groups: &[Vec<usize>]) -> Sets {
    (0..=groups.len()).rev().map(|length| groups[..length].concat()).collect()
}

fn cube(groups: &[Vec<usize>]) -> Result<Sets> {
    product(groups.iter().map(|group| vec![group.clone(), Vec::new()]).collect())
}

/// The cross product of the `elements` of a `GROUP BY`: every way to take one grouping set from each element.
fn product(elements: Vec<Sets>) -> Result<Sets> {
    if elements.iter().fold(1_usize, |count, sets| count.saturating_mul(sets.len())) > MAX_SETS {
        return unsupported("more than 4,096 grouping sets");
    }
    Ok(elements.into_iter().multi_cartesian_product().map(|sets| sets.concat()).collect())
}
