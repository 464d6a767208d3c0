//! Moves and adds a `SELECT`'s hints. Spark looks for a hinted table only in the hint's own `SELECT`, so a hint must
//! move with its table.

use std::collections::HashMap;

use itertools::Itertools;
use unskew_model::Side;
use unskew_remedy::remedies::broadcast::BroadcastSides;
use unskew_sql::block::{AskedBy, Block, Form as ReferenceForm, JoinSite, Site, Source};
use unskew_sql::{Span, quote};

use super::Replacement;
use super::write::rebalance_hint;
use crate::Analysis;
use crate::cure::{Cure, Form};
use crate::spelling::unique_qualifier;
use crate::text_edits::Edits;

/// The hints for the subqueries that read the user's tables, by the span of those tables. The key `None` has the hints
/// that stay in the user's `SELECT`.
#[derive(Default)]
pub struct Hints(HashMap<Option<Span>, Vec<String>>);

/// Whether the sides that a broadcast touches are single tables that a hint can name.
pub fn can_hint(block: &Block, site: &JoinSite, broadcast_sides: &BroadcastSides) -> bool {
    let is_named = |side: Side| match block.sources_in(site.sides[side].span) {
        [only] => unique_qualifier(block, only).is_some(),
        _ => false,
    };
    // A table that is wrapped in a subquery answers only to the last part of its name.
    let can_wrap = || {
        is_named(broadcast_sides.small.other())
            && !block.references.iter().any(|reference| reference.form == ReferenceForm::FullyQualified)
            && !block.stars.iter().any(|star| star.is_fully_qualified)
    };
    // Joins in parentheses with an alias are a block without a `SELECT` to carry a hint.
    block.keyword != Span::default()
        && is_named(broadcast_sides.small)
        && (broadcast_sides.spread.is_none() || can_wrap())
}

fn name_of(source: &Source) -> String {
    quote::name(source.qualifier.last().unwrap_or(&source.label))
}

impl Hints {
    pub(super) fn rearranged(
        analysis: &Analysis,
        block: &Block,
        cures: &[&Cure],
        replacements: &[Replacement],
        edits: &mut Edits,
    ) -> Self {
        let (text, mut hints) = (&analysis.statement.text, Self::default());
        // `input_of` finds the innermost input that holds a table. If a join's side is just that table, the table's
        // hint is dropped, as the recipe decides how the side is joined.
        let input_of = |source: &Source| {
            let mut inputs = replacements
                .iter()
                .flat_map(|replacement| replacement.inputs.iter().map(move |(rows, _)| (rows.span, replacement.join)));
            inputs.find(|(span, _)| span.contains(source.span))
        };
        let mut add = |source: Option<&Source>, hint: String| match source.and_then(input_of) {
            Some((span, Some(_))) if block.sources_in(span).len() == 1 => {}
            input => hints.0.entry(input.map(|(span, _)| span)).or_default().push(hint),
        };

        let (mut broadcast, mut replaced) = (Vec::new(), HashMap::new());
        for cure in cures {
            match (&cure.form, &analysis.bound.sites[&cure.node]) {
                (Form::Hints(broadcast_sides), Site::Join(site)) => {
                    let [small, large] = [broadcast_sides.small, broadcast_sides.small.other()]
                        .map(|side| &block.sources_in(site.sides[side].span)[0]);
                    add(Some(small), format!("BROADCAST({})", name_of(small)));
                    broadcast.push(small.span);
                    if let Some(spread) = &broadcast_sides.spread {
                        edits.open(large.span.start, format!("(SELECT /*+ {spread} */ * FROM "));
                        edits.close(large.span.end, format!(") AS {}", name_of(large)));
                    }
                }
                (Form::Write(..), Site::Repartition(site)) if let AskedBy::Hint { hint, .. } = site.asked_by => {
                    replaced.insert(hint, rebalance_hint(analysis, cure));
                }
                _ => {}
            }
        }
        let mut is_changed = !broadcast.is_empty() || !replaced.is_empty();
        for (at, hint) in block.hints.iter().enumerate() {
            let source_of =
                |argument: &unskew_sql::block::HintArgument| block.sources.iter().find(|source| argument.names(source));
            let is_touched = |source: &Source| input_of(source).is_some() || broadcast.contains(&source.span);
            if !hint.picks_join() || !hint.arguments.iter().filter_map(source_of).any(is_touched) {
                replaced
                    .remove(&at)
                    .unwrap_or(Some(hint.span.of(text).into()))
                    .into_iter()
                    .for_each(|hint_text| add(None, hint_text));
                continue;
            }
            is_changed = true;
            for argument in hint
                .arguments
                .iter()
                .filter(|argument| !source_of(argument).is_some_and(|source| broadcast.contains(&source.span)))
            {
                add(source_of(argument), format!("{}({})", hint.name, argument.span.of(text)));
            }
        }
        match block.hints_span {
            Some(span) if is_changed => edits.replace(span, hints.comment(None).trim_end()),
            None if hints.0.contains_key(&None) => {
                edits.close(block.keyword.end, format!(" {}", hints.comment(None).trim_end()))
            }
            _ => {}
        }
        hints
    }

    /// The hint comment for the subquery that reads `tables`, followed by a space. Empty if the subquery has no hint.
    pub(super) fn inside(&self, tables: Span) -> String {
        self.comment(Some(tables))
    }

    fn comment(&self, place: Option<Span>) -> String {
        self.0.get(&place).map_or(String::new(), |hints| format!("/*+ {} */ ", hints.iter().join(", ")))
    }
}
