//! Makes a cure's subquery answer to the names by which the rest of the `SELECT` knew the tables that the subquery
//! replaces.
//!
//! Where one alias will do, the subquery takes that alias. Otherwise each table comes back as a lateral view of the
//! subquery's row, which costs nothing to run:
//!
//! ```text
//! FROM (..) AS joined JOIN LATERAL (SELECT l_id AS id) AS l JOIN LATERAL (SELECT r_id AS id) AS r
//! ```

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use unskew_model::SparkVersion;
use unskew_remedy::{Decline, Result};
use unskew_sql::block::{Block, Form, Reference, RelationSpan, Star};
use unskew_sql::{ColumnId, Span, quote};

use super::Editor;
use crate::spelling::{Speller, unique_qualifier, unqualified_name};

pub struct Exposure<'a> {
    pub block: &'a Block,
    pub replaced: &'a RelationSpan,
    /// All the columns that the subquery can offer.
    pub columns: HashSet<ColumnId>,
    /// The only text that sees the subquery, if a later cure hides the subquery from the rest of the `SELECT`.
    pub within: Option<Span>,
    /// Other text that the cure replaces, whose column references no longer count.
    pub removed: Vec<Span>,
    /// The columns that the text which we write reads from the subquery, by their flat names.
    pub flat: Vec<ColumnId>,
}

pub struct Exposed {
    /// The subquery's select list.
    pub items: String,
    pub alias: String,
    /// The lateral joins that follow the subquery's alias.
    pub joins: Vec<String>,
}

/// The user's text that reads the subquery.
struct Readers<'a> {
    references: Vec<&'a Reference>,
    stars: Vec<&'a Star>,
    /// The columns that the references and stars read, in an order that lets a star stay as written.
    columns: Vec<ColumnId>,
    /// The columns in `columns` that share their name with another of them.
    namesakes: HashSet<ColumnId>,
}

/// Some of a cure's columns, offered to the rest of the `SELECT` under one alias.
struct View {
    alias: String,
    columns: Vec<ColumnId>,
}

impl Readers<'_> {
    /// Whether a qualified star still gives its columns from `view`. Any `USING` rules that out, as it moves its keys
    /// to the front of a table's star.
    fn keeps(&self, star: &Star, view: &View) -> bool {
        !star.has_except
            && !star.is_fully_qualified
            && star.columns == view.columns
            && !self.references.iter().any(|reference| reference.form == Form::Using)
    }
}

impl Editor<'_> {
    pub(super) fn expose(&mut self, exposure: &Exposure) -> Result<Exposed> {
        let readers = self.readers(exposure);
        match self.only_qualifier(exposure, &readers) {
            Some(qualifier) => self.under_one_alias(exposure, &readers, qualifier),
            None => self.under_each_alias(exposure, &readers),
        }
    }

    fn readers<'a>(&self, exposure: &Exposure<'a>) -> Readers<'a> {
        let Exposure { block, replaced, within, removed, .. } = exposure;
        let stays = |span: Span| {
            within.is_none_or(|within| within.contains(span))
                && !replaced.span.contains(span)
                && !removed.iter().any(|removed_span| removed_span.contains(span))
        };
        let is_offered = |column: &ColumnId| exposure.columns.contains(column);
        let references = block
            .references
            .iter()
            .filter(|reference| is_offered(&reference.column) && stays(reference.span))
            .collect_vec();
        let stars = block
            .stars
            .iter()
            .filter(|star| stays(star.span) && (!star.is_qualified || star.columns.iter().any(is_offered)))
            .collect_vec();
        let of_bare_star =
            replaced.visible.iter().filter(|_| stars.iter().any(|star| !star.is_qualified && !star.has_except));
        let of_stars = of_bare_star.chain(stars.iter().flat_map(|star| &star.columns)).copied().filter(is_offered);
        let columns =
            of_stars.chain(references.iter().map(|reference| reference.column).sorted()).unique().collect_vec();
        let bound = &self.analysis.bound;
        let by_name =
            columns.iter().copied().into_group_map_by(|column| bound.dialect.folded(&bound.plan[*column].name));
        let namesakes = by_name.into_values().filter(|columns| columns.len() > 1).flatten().collect();
        Readers { references, stars, columns, namesakes }
    }

    /// `Some` if one alias will do for the subquery. The inner value is the qualifier that the alias must be, if any.
    fn only_qualifier(&self, exposure: &Exposure, readers: &Readers) -> Option<Option<String>> {
        let qualified = readers
            .references
            .iter()
            .filter(|reference| matches!(reference.form, Form::Qualified | Form::FullyQualified));
        let starred = readers.stars.iter().filter(|star| star.is_qualified).flat_map(|star| &star.columns);
        let sources =
            qualified.map(|reference| &reference.column).chain(starred).map(|column| exposure.block.source_of[column]);
        let qualifier = match sources.unique().at_most_one().ok()? {
            Some(source) => Some(unique_qualifier(exposure.block, &exposure.block.sources[source])?.clone()),
            None => None,
        };
        let view = View { alias: String::new(), columns: readers.columns.clone() };
        let expanded = readers
            .stars
            .iter()
            .filter(|star| !star_stays(star, exposure, readers, &view))
            .flat_map(|star| &star.columns);
        let mut named = readers.references.iter().map(|reference| &reference.column).chain(expanded);
        (!named.any(|column| readers.namesakes.contains(column))).then_some(qualifier)
    }

    fn under_one_alias(
        &mut self,
        exposure: &Exposure,
        readers: &Readers,
        qualifier: Option<String>,
    ) -> Result<Exposed> {
        let alias = qualifier.map_or_else(|| self.taken.fresh("balanced"), |name| quote::name(&name));
        let view = View { alias, columns: readers.columns.clone() };
        for star in readers.stars.iter().filter(|star| !star_stays(star, exposure, readers, &view)) {
            self.expand(star, exposure.block, std::slice::from_ref(&view), exposure.flat.is_empty())?;
        }
        self.shorten_qualifiers(readers, |_| &view.alias);
        let mut items = self.renamed(&view.columns)?;
        items.extend(exposure.flat.iter().unique().map(|column| self.naming.flat(*column).to_owned()));
        let items = if items.is_empty() { "*".into() } else { items.join(", ") };
        Ok(Exposed { items, alias: view.alias, joins: Vec::new() })
    }

    fn under_each_alias(&mut self, exposure: &Exposure, readers: &Readers) -> Result<Exposed> {
        let views = self.views(exposure.block, readers)?;
        let view_of: HashMap<ColumnId, &View> =
            views.iter().flat_map(|view| view.columns.iter().map(move |column| (*column, view))).collect();
        // A bare name needs a qualifier where `USING` had hidden another column of that name.
        for reference in readers
            .references
            .iter()
            .filter(|reference| readers.namesakes.contains(&reference.column))
            .unique_by(|reference| reference.span)
        {
            match reference.form {
                Form::Bare if !reference.is_in_lambda => {
                    self.edits.replace(
                        reference.span,
                        format!(
                            "{}.{}",
                            view_of[&reference.column].alias,
                            reference.span.of(&self.analysis.statement.text)
                        ),
                    );
                }
                Form::Bare | Form::Using => {
                    return Err(Decline::SameName(self.analysis.bound.plan[reference.column].name.clone()));
                }
                _ => {}
            }
        }
        for star in readers
            .stars
            .iter()
            .filter(|star| !star.is_qualified || !views.iter().any(|view| readers.keeps(star, view)))
        {
            self.expand(star, exposure.block, &views, true)?;
        }
        self.shorten_qualifiers(readers, |column| &view_of[&column].alias);
        let joins = views.iter().map(|view| self.lateral(view, exposure)).try_collect()?;
        Ok(Exposed { items: "*".into(), alias: self.taken.fresh("balanced"), joins })
    }

    fn views(&mut self, block: &Block, readers: &Readers) -> Result<Vec<View>> {
        let starred = readers.stars.iter().filter(|star| star.is_qualified).flat_map(|star| &star.columns);
        let columns = starred.chain(readers.columns.iter().sorted()).copied().unique();
        let by_source = columns.into_group_map_by(|column| block.source_of.get(column).copied());
        let mut views = Vec::new();
        for (source, columns) in by_source.into_iter().sorted() {
            let alias = match source.map(|source| &block.sources[source]).filter(|source| !source.qualifier.is_empty())
            {
                Some(source) => {
                    quote::name(unique_qualifier(block, source).ok_or_else(|| Decline::SameName(source.label.clone()))?)
                }
                None => self.taken.fresh("unnamed"),
            };
            views.push(View { alias, columns });
        }
        Ok(views)
    }

    fn lateral(&self, view: &View, exposure: &Exposure) -> Result<String> {
        if self.analysis.bound.dialect.coercion.version >= SparkVersion(3, 2) {
            return Ok(format!("JOIN LATERAL (SELECT {}) AS {}", self.renamed(&view.columns)?.join(", "), view.alias));
        }
        if exposure.block.sources.last().is_some_and(|last| !exposure.replaced.span.contains(last.span)) {
            return Err(Decline::Position("ahead of another join, where a rewrite needs Spark 3.2"));
        }
        let values = view.columns.iter().map(|column| self.naming.flat(*column)).join(", ");
        let names: Vec<String> =
            view.columns.iter().map(|column| unqualified_name(&self.analysis.bound, *column)).try_collect()?;
        Ok(format!("LATERAL VIEW inline(array(struct({values}))) {} AS {}", view.alias, names.join(", ")))
    }

    fn renamed(&self, columns: &[ColumnId]) -> Result<Vec<String>> {
        let item = |column: &ColumnId| {
            Ok(format!("{} AS {}", self.naming.flat(*column), unqualified_name(&self.analysis.bound, *column)?))
        };
        columns.iter().map(item).collect()
    }

    /// Replaces each multi-part qualifier, such as `db.orders`, by an alias, which has only one part.
    fn shorten_qualifiers<'a>(&mut self, readers: &Readers, alias_of: impl Fn(ColumnId) -> &'a String) {
        for reference in readers.references.iter().filter(|reference| reference.form == Form::FullyQualified) {
            let qualifier = Span::new(reference.span.start, reference.name_span.start);
            self.edits.replace(qualifier, format!("{}.", alias_of(reference.column)));
        }
    }

    /// Writes a star out as its columns. With `views_are_whole`, a view has no columns but those that it lists.
    fn expand(&mut self, star: &Star, block: &Block, views: &[View], views_are_whole: bool) -> Result<()> {
        let bound = &self.analysis.bound;
        let speller = Speller::new(bound, block, &block.rows.visible);
        let view_of: HashMap<ColumnId, &View> =
            views.iter().flat_map(|view| view.columns.iter().map(move |column| (*column, view))).collect();
        let has_using = block.references.iter().any(|reference| reference.form == Form::Using);
        let (mut items, mut rest) = (Vec::new(), &star.columns[..]);
        while let Some(first) = rest.first() {
            let table = match (view_of.get(first), block.source(*first)) {
                (Some(view), _) => views_are_whole.then(|| (view.alias.clone(), &view.columns)),
                (None, source) => {
                    source.and_then(|source| Some((quote::name(unique_qualifier(block, source)?), &source.columns)))
                }
            };
            let (item, length) = match (table, view_of.get(first)) {
                (Some((alias, columns)), _) if !has_using && rest.starts_with(columns) => {
                    (format!("{alias}.*"), columns.len())
                }
                (_, Some(view)) => (format!("{}.{}", view.alias, unqualified_name(bound, *first)?), 1),
                (_, None) => (speller.spell(*first)?, 1),
            };
            items.push(item);
            rest = &rest[length..];
        }
        self.edits.replace(star.span, items.join(", "));
        Ok(())
    }
}

/// Whether a star still gives its columns when the subquery is one view.
fn star_stays(star: &Star, exposure: &Exposure, readers: &Readers, view: &View) -> bool {
    let is_whole = if star.is_qualified {
        readers.keeps(star, view)
    } else {
        !star.has_except && view.columns == exposure.replaced.visible
    };
    is_whole && exposure.flat.is_empty()
}
