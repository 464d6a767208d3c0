//! Puts cures into a statement's text, changing as little of it as we can.
//!
//! A cure becomes a subquery in `FROM`, written around the user's own tables:
//!
//! ```text
//! SELECT l.id, name FROM l JOIN r ON ..    SELECT l.id, name FROM (
//!                                            WITH l_rows AS (SELECT l.id AS l_id, .. FROM l),
//!                                              r_rows AS (SELECT .. FROM r),
//!                                              ..
//!                                            SELECT l_id AS id, r_name AS name FROM joined
//!                                          ) AS l
//! ```
//!
//! The subquery offers the same names as the tables did, so Spark resolves the other clauses as before.

mod exposure;
mod hints;
mod results;
mod write;

use std::collections::BTreeSet;

use itertools::Itertools;
use unskew_model::Side;
use unskew_remedy::{Decline, Result};
use unskew_sql::block::{self, AskedBy, Block, Site};
use unskew_sql::{ColumnId, Names, NodeId, Span, quote};

use self::exposure::Exposure;
use self::hints::Hints;
pub use self::hints::can_hint;
use crate::Analysis;
use crate::cure::{Cure, CureInput, Form, Handover, Pipeline, StarTest};
use crate::naming::Naming;
use crate::spelling::{Speller, unique_qualifier, unqualified_name};
use crate::text_edits::{Edits, new_line};

/// The columns that a `SELECT`'s text reads outside `span`.
pub fn columns_read_outside(block: &Block, span: Span) -> BTreeSet<ColumnId> {
    let named =
        block.references.iter().filter(|reference| !span.contains(reference.span)).map(|reference| reference.column);
    named
        .chain(
            block.stars.iter().filter(|star| !span.contains(star.span)).flat_map(|star| star.columns.iter().copied()),
        )
        .collect()
}

/// Declines a cure that cannot be written into the text. A cure that passes alone also passes among other cures, since
/// those only take away names that it would have to keep.
pub fn check(analysis: &Analysis, naming: &Naming, cure: &Cure) -> Result<()> {
    Editor::new(analysis, naming).edits(std::slice::from_ref(cure)).map(drop)
}

/// Returns the statement's text with the cures written into it. `cures` must be in the order of their nodes.
pub fn apply(analysis: &Analysis, naming: &Naming, cures: &[Cure]) -> Result<String> {
    Ok(Editor::new(analysis, naming).edits(cures)?.apply(&analysis.statement))
}

struct Editor<'a> {
    analysis: &'a Analysis,
    naming: &'a Naming,
    /// The names that a new alias must avoid.
    taken: Names,
    edits: Edits,
    handovers: Vec<&'a Handover>,
}

/// A subquery that takes the place of some of a `SELECT`'s tables.
struct Replacement<'a> {
    replaced: &'a block::RelationSpan,
    /// For each of the pipeline's inputs: the user's text that stays, and the input that is read from it.
    inputs: Vec<(&'a block::RelationSpan, &'a CureInput)>,
    pipeline: &'a Pipeline,
    /// The join that is replaced. `None` if the subquery replaces all the rows of the `SELECT`.
    join: Option<NodeId>,
}

impl<'a> Editor<'a> {
    fn new(analysis: &'a Analysis, naming: &'a Naming) -> Self {
        Self { analysis, naming, taken: naming.taken.clone(), edits: Edits::default(), handovers: Vec::new() }
    }

    fn edits(mut self, cures: &'a [Cure]) -> Result<Edits> {
        let bound = &self.analysis.bound;
        let block_of = |cure: &&Cure| match &bound.sites[&cure.node] {
            Site::Join(site) => Some(site.block),
            Site::Select(block) => Some(*block),
            Site::Subquery(_) | Site::Sort(_) => None,
            Site::Repartition(site) => {
                if let AskedBy::Hint { block, .. } = site.asked_by {
                    Some(block)
                } else {
                    None
                }
            }
        };
        let handover =
            |cure: &'a Cure| if let Form::Select(rows, _) = &cure.form { rows.handover.as_ref() } else { None };
        self.handovers = cures.iter().filter_map(handover).unique_by(|handover| handover.from).collect();
        let by_block = cures.iter().into_group_map_by(block_of);
        // Cures are written from the inside out, so that text which is opened later goes around what was opened before.
        for cure in cures {
            if let Some(block) = block_of(&cure)
                .filter(|block| by_block[&Some(*block)].last().is_some_and(|last| last.node == cure.node))
            {
                self.block(&bound.blocks[block], &by_block[&Some(block)])?;
            }
            self.write(cure)?;
            if let Form::Changes(changes) = &cure.form {
                changes.iter().for_each(|change| self.edits.make(change));
            }
        }
        for Handover { columns, blocks, .. } in self.handovers {
            for (block, (old, new)) in columns.iter().flat_map(|names| blocks.iter().zip(names.iter().tuple_windows()))
            {
                let block = &bound.blocks[*block];
                // In a grouped `SELECT` each group has one row, so `first` returns that row's value.
                let value = if block.aggregate.is_some() { format!("first({old})") } else { old.clone() };
                self.edits.close(block.items_end, format!(", {value} AS {new}"));
            }
        }
        Ok(self.edits)
    }

    fn block(&mut self, block: &'a Block, cures: &[&'a Cure]) -> Result<()> {
        let last_select = cures.iter().rposition(|cure| matches!(cure.form, Form::Select(..)));
        let replacement = |(at, cure): (usize, &&'a Cure)| match (&cure.form, &self.analysis.bound.sites[&cure.node]) {
            (Form::Join(rows, pipeline), Site::Join(site)) => {
                let inputs = Side::BOTH.map(|side| (&site.sides[side], &rows[side])).into();
                Some(Replacement { replaced: &site.joined, inputs, pipeline, join: Some(cure.node) })
            }
            (Form::Select(rows, pipeline), _) if Some(at) == last_select => {
                Some(Replacement { replaced: &block.rows, inputs: vec![(&block.rows, rows)], pipeline, join: None })
            }
            _ => None,
        };
        let replacements = cures.iter().enumerate().filter_map(replacement).collect_vec();
        let hints = Hints::rearranged(self.analysis, block, cures, &replacements, &mut self.edits);
        for (at, replacement) in replacements.iter().enumerate() {
            // Each replacement lies inside the first input of the next replacement.
            let (inner, outer) = (at.checked_sub(1).map(|at| &replacements[at]), replacements.get(at + 1));
            self.replace(block, replacement, inner, outer, &hints)?;
        }
        Ok(())
    }

    fn replace(
        &mut self,
        block: &Block,
        replacement: &Replacement,
        inner: Option<&Replacement>,
        outer: Option<&Replacement>,
        hints: &Hints,
    ) -> Result<()> {
        let (pipeline, span) = (replacement.pipeline, replacement.replaced.span);
        let results = match replacement.join {
            Some(_) => results::Picked::default(),
            None => self.pick_up_results(block, pipeline)?,
        };
        let read_by_outer = outer
            .iter()
            .flat_map(|outer| &outer.inputs[0].1.columns)
            .filter(|column| pipeline.columns.contains(column));
        let exposure = Exposure {
            block,
            replaced: replacement.replaced,
            columns: pipeline.columns.iter().copied().collect(),
            within: outer.map(|outer| outer.inputs[0].0.span),
            removed: results.spans,
            flat: read_by_outer.copied().chain(results.columns).collect(),
        };
        let mut exposed = self.expose(&exposure)?;
        let starts_in_block =
            |handover: &&&Handover| std::ptr::eq(&self.analysis.bound.blocks[handover.blocks[0]], block);
        if let Some(handover) =
            self.handovers.iter().find(starts_in_block).filter(|_| outer.is_none() && exposed.items != "*")
        {
            exposed.items.extend(handover.columns.iter().map(|names| format!(", {}", names[0])));
        }

        let line = new_line(&self.analysis.statement.text, span.start);
        let mut opening = format!("( {}{line}  WITH ", self.remark(pipeline));
        let mut end = span.start;
        for (written, rows) in &replacement.inputs {
            let items = self.input_items(block, written, rows, inner)?;
            opening += &format!("{} AS (SELECT {}{items} FROM ", rows.name, hints.inside(written.span));
            match end == span.start {
                true => self.edits.open(span.start, opening),
                false => self.edits.replace(Span::new(end, written.span.start), opening),
            }
            (opening, end) = (format!("),{line}    "), written.span.end);
        }
        let closing = format!(
            "){}{line}  SELECT {} FROM {}{line}) AS {}",
            steps(pipeline, &line),
            exposed.items,
            pipeline.result,
            exposed.alias
        );
        self.edits.replace(
            Span::new(end, span.end),
            closing + &exposed.joins.iter().map(|join| format!("{line}{join}")).join(""),
        );
        Ok(())
    }

    /// The select list that gives an input's columns their flat names. The columns of an `inner` replacement have those
    /// names already.
    fn input_items(
        &self,
        block: &Block,
        written: &block::RelationSpan,
        rows: &CureInput,
        inner: Option<&Replacement>,
    ) -> Result<String> {
        let flat: BTreeSet<&ColumnId> = inner.iter().flat_map(|inner| &inner.pipeline.columns).collect();
        let speller = Speller::new(&self.analysis.bound, block, &written.visible);
        let item = |column: &ColumnId| match flat.contains(column) {
            true => Ok(self.naming.flat(*column).to_owned()),
            false => speller.spell(*column).map(|name| format!("{name} AS {}", self.naming.flat(*column))),
        };
        let handed =
            rows.handover.iter().flat_map(|handover| &handover.columns).filter_map(|names| names.last().cloned());
        let star_test = rows.star_test.as_ref().map(|test| self.star_test(block, test)).transpose()?;
        rows.columns.iter().map(item).process_results(|items| items.chain(handed).chain(star_test).join(", "))
    }

    /// The select item that tests whether each source's `*` gives the columns that we know. It compares the types of
    /// two structs, as a struct's type has the names of its fields in order.
    fn star_test(&self, block: &Block, test: &StarTest) -> Result<String> {
        let of_source = |source: &usize| {
            let source = &block.sources[*source];
            let prefix = match unique_qualifier(block, source) {
                Some(qualifier) => format!("{}.", quote::name(qualifier)),
                None if block.sources.len() == 1 => String::new(),
                None => return Err(Decline::Position("beside a star over a subquery without an alias")),
            };
            let name = |column: &ColumnId| {
                unqualified_name(&self.analysis.bound, *column).map(|name| format!("{prefix}{name}"))
            };
            let known = source.columns.iter().map(name).process_results(|mut names| names.join(", "))?;
            Ok(format!("lower(typeof(struct({prefix}*))) = lower(typeof(struct({known})))"))
        };
        let tests = test.sources.iter().map(of_source).process_results(|mut tests| tests.join(" AND "))?;
        Ok(format!("{tests} AS {}", test.name))
    }

    fn remark(&self, pipeline: &Pipeline) -> String {
        let coercion = self.analysis.bound.dialect.coercion;
        let (remedies, mode) = (pipeline.remedies.iter().dedup().join(", "), if coercion.ansi { "on" } else { "off" });
        format!("/* unskew: {remedies}, for Spark {} with ANSI mode {mode} */", coercion.version)
    }
}

/// A pipeline's steps as further entries of a `WITH` clause.
fn steps(pipeline: &Pipeline, line: &str) -> String {
    let step = |step: &unskew_remedy::recipe::Step| {
        format!(",{line}    {} AS ({})", step.name, step.branches.iter().join(&format!("{line}      UNION ALL ")))
    };
    pipeline.steps.iter().map(step).join("")
}
