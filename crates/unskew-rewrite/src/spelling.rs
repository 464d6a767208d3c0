//! Spells a column of a `SELECT` so that Spark resolves the name to that column alone.

use std::collections::HashMap;

use itertools::Itertools;
use unskew_model::text::is_unprintable;
use unskew_remedy::{Decline, Result};
use unskew_sql::block::{Block, Source};
use unskew_sql::{Bound, ColumnId, quote};

pub struct Speller<'a> {
    bound: &'a Bound,
    block: &'a Block,
    /// How many columns answer to each qualifier and name.
    qualified: HashMap<(String, String), usize>,
    /// The columns that answer to each bare name.
    bare: HashMap<String, Vec<ColumnId>>,
}

/// The column's unqualified name as SQL. Declines a name that we cannot write exactly.
pub fn unqualified_name(bound: &Bound, column: ColumnId) -> Result<String> {
    let column = &bound.plan[column];
    // Spark would put a variable's value into the name, and has no escape for a character that steers a terminal.
    let steers = |character: char| is_unprintable(character) && !character.is_ascii_whitespace();
    let is_writable = column.has_exact_name && !column.name.contains("${") && !column.name.contains(steers);
    is_writable.then(|| quote::name(&column.name)).ok_or_else(|| Decline::Unnamed(column.name.clone()))
}

/// The qualifier that references to a source start with. `None` if the source has none, or shares it with another
/// source.
pub fn unique_qualifier<'a>(block: &Block, source: &'a Source) -> Option<&'a String> {
    let name = source.qualifier.last()?;
    let is_same = |other: &&Source| other.qualifier.last().is_some_and(|other| unskew_model::same_name(other, name));
    (block.sources.iter().filter(is_same).count() == 1).then_some(name)
}

impl<'a> Speller<'a> {
    /// Makes a speller for one place in `block`. `visible` has the columns that need no qualifier at that place.
    pub fn new(bound: &'a Bound, block: &'a Block, visible: &[ColumnId]) -> Self {
        let mut speller = Self { bound, block, qualified: HashMap::new(), bare: HashMap::new() };
        speller.qualified =
            block.sources.iter().flat_map(|source| &source.columns).filter_map(|column| speller.path(*column)).counts();
        speller.bare = visible.iter().copied().into_group_map_by(|column| speller.folded(*column));
        speller
    }

    fn folded(&self, column: ColumnId) -> String {
        self.bound.dialect.folded(&self.bound.plan[column].name)
    }

    fn path(&self, column: ColumnId) -> Option<(String, String)> {
        Some((self.bound.dialect.folded(self.block.source(column)?.qualifier.last()?), self.folded(column)))
    }

    pub fn spell(&self, column: ColumnId) -> Result<String> {
        let name = unqualified_name(self.bound, column)?;
        let qualifier = self.block.source(column).and_then(|source| source.qualifier.last());
        match qualifier.filter(|_| self.path(column).is_some_and(|path| self.qualified[&path] == 1)) {
            Some(qualifier) => Ok(format!("{}.{name}", quote::name(qualifier))),
            None if self.bare.get(&self.folded(column)).is_some_and(|columns| *columns == [column]) => Ok(name),
            None => Err(Decline::SameName(self.bound.plan[column].name.clone())),
        }
    }
}
