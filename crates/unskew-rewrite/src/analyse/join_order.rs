//! Rewrites a `FROM` list into the order in which Spark joins its tables, so that each join has its two sides in the
//! text.

use itertools::Itertools;
use unskew_sql::block::{Block, JoinOrder};
use unskew_sql::{Bound, Dialect, Span, Statement, quote};

use crate::spelling::unique_qualifier;
use crate::text_edits::Edits;
use crate::{Engine, Result};

/// The most rounds of reordering. A `FROM` list that is nested in another takes a separate round.
const MAX_ROUNDS: usize = 8;

pub fn bind_in_sparks_order(text: &str, dialect: Dialect, engine: &dyn Engine) -> Result<(Statement, Bound)> {
    let read = |text: &str| {
        let statement = unskew_sql::parse(text, &dialect)?;
        unskew_sql::bind(&statement, engine, dialect).map(|bound| (statement, bound))
    };
    let unclear = |bound: &Bound| bound.blocks.iter().filter(|block| !block.is_complete).count();
    let (mut statement, mut bound) = read(text)?;
    for _ in 0..MAX_ROUNDS {
        let Some(text) = reordered(&statement, &bound) else { break };
        match read(&text) {
            // A condition that moved sees more tables, where a bare name may be ambiguous.
            Ok(next) if unclear(&next.1) == unclear(&bound) => (statement, bound) = next,
            _ => break,
        }
    }
    Ok((statement, bound))
}

/// The statement's text after one round of reordering. `None` if no `FROM` list is left that we can reorder.
fn reordered(statement: &Statement, bound: &Bound) -> Option<String> {
    let (mut edits, mut moved) = (Edits::default(), Vec::<Span>::new());
    for block in bound.blocks.iter().filter(|block| block.is_complete) {
        let Some(order) =
            block.join_order.as_ref().filter(|order| !moved.iter().any(|outer| outer.contains(order.span)))
        else {
            continue;
        };
        let has_comment = statement.comments.iter().any(|comment| order.span.contains(*comment));
        let Some(stars) = stars_in_order(block).filter(|_| !has_comment || order.conditions.is_empty()) else {
            continue;
        };
        stars.into_iter().for_each(|(star, tables)| edits.replace(star, tables));
        move_tables(block, order, &statement.text, &mut edits);
        moved.push(order.span);
    }
    // Each SQL comment moves with its table, or stays between two tables.
    (!moved.is_empty()).then(|| edits.apply_to(&statement.text, &[]))
}

/// The text that each bare `*` must become to keep the order of its columns. `None` if some star cannot be written out.
fn stars_in_order(block: &Block) -> Option<Vec<(Span, String)>> {
    let of_tables = block.sources.iter().flat_map(|source| &source.columns);
    let tables = || block.sources.iter().map(|source| Some(quote::name(unique_qualifier(block, source)?) + ".*"));
    let written_out = |star: &unskew_sql::block::Star| {
        let is_item = block.items.iter().any(|item| item.span == star.span);
        let text = tables().collect::<Option<Vec<_>>>()?.join(", ");
        (is_item && star.columns.iter().eq(of_tables.clone())).then_some((star.span, text))
    };
    block.stars.iter().filter(|star| !star.is_qualified).map(written_out).collect()
}

fn move_tables(block: &Block, order: &JoinOrder, text: &str, edits: &mut Edits) {
    let mut tables = order.sources.iter().map(|source| block.sources[*source].span.of(text));
    if order.conditions.is_empty() {
        return block.sources.iter().zip(tables).for_each(|(place, table)| edits.replace(place.span, table));
    }
    let conditions = order.conditions.iter().map(|condition| format!("({})", condition.of(text))).join(" AND ");
    edits.replace(order.span, format!("{} ON {conditions}", tables.join(" JOIN ")));
}
