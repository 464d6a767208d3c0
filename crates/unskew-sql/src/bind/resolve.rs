//! Resolves names and stars to the columns that they refer to.

use std::collections::HashMap;

use itertools::Itertools;
use unskew_model::DataType;

use super::Binder;
use super::scope::Scope;
use crate::ast::{self, Identifier, OverClause};
use crate::block::{Block, Form, Obstacle, Reference, Star};
use crate::error::unsupported;
use crate::{ColumnId, Error, Expr, Op, Result, Span, Unsupported, quote};

/// The functions that Spark calls without parentheses, when no column has the function's name.
const BARE_FUNCTIONS: [&str; 5] = ["current_date", "current_timestamp", "current_user", "session_user", "user"];
/// Columns that a table or a query may have without listing them.
const HIDDEN_COLUMNS: [&str; 6] =
    ["current_path", "current_time", "default", "grouping__id", "session_window", "window"];

/// The binder's state for one query, at one level of nesting.
#[derive(Default)]
pub struct QueryLevel<'a> {
    pub block: usize,
    pub scope: Scope,
    pub clause: Clause,
    /// The select list's outputs so far, by folded name.
    pub aliases: HashMap<String, Vec<ColumnId>>,
    /// For each output column, the column that the output only renames, or else the output itself.
    pub renamed: HashMap<ColumnId, ColumnId>,
    pub group_keys: Vec<Expr>,
    pub windows: Vec<&'a (Identifier, OverClause)>,
    /// The parameters of the lambdas around the current expression.
    pub parameters: Vec<String>,
    /// Whether the current expression is an argument of an aggregate, a window or a generator.
    pub is_in_call: bool,
    /// Whether Spark may find columns at this level that are not in `scope`.
    pub is_open: bool,
    pub has_struct_star: bool,
    /// The columns of this level that its subqueries read, repeated once for each reference.
    pub read_from_inside: Vec<ColumnId>,
}

impl QueryLevel<'_> {
    pub fn is_output(&self, column: ColumnId) -> bool {
        self.renamed.contains_key(&column)
    }
}

/// The clause that is being bound, which decides between an input column and an output of the same name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Clause {
    #[default]
    From,
    Select,
    GroupBy,
    Having,
    Qualify,
    OrderBy,
}

/// The columns that the first `length` parts of a name may mean.
struct Candidates {
    columns: Vec<ColumnId>,
    length: usize,
}

enum Resolution {
    Input,
    Output(ColumnId),
    Unclear,
}

impl<'a> Binder<'a> {
    pub(super) fn level(&mut self) -> &mut QueryLevel<'a> {
        self.levels.last_mut().expect("expressions are bound inside a level")
    }

    pub(super) fn block(&mut self) -> &mut Block {
        let block = self.level().block;
        &mut self.blocks[block]
    }

    /// Runs `bind` in a new level, with a block of its own.
    pub(super) fn in_level<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let block = self.blocks.len();
        self.blocks.push(Block { is_complete: true, ..Block::default() });
        self.levels.push(QueryLevel { block, ..QueryLevel::default() });
        let result = bind(self);
        self.levels.pop();
        self.blocks[block].is_complete &= result.is_ok();
        result
    }

    fn has_qualifier(&self, level: &QueryLevel, column: ColumnId, written: &[Identifier]) -> bool {
        let qualifier = self.blocks[level.block].source(column).map_or(&[][..], |source| &source.qualifier);
        !qualifier.is_empty()
            && qualifier.iter().rev().zip(written.iter().rev()).all(|(a, b)| self.dialect.same_name(a, &b.name))
    }

    /// Finds the input columns that a dotted name may mean. As in Spark, `a.b` is read as a table and its column before
    /// it is read as a column and its field.
    fn candidates(&self, level: &QueryLevel, parts: &[Identifier]) -> Option<Candidates> {
        let of_length = |length: usize| {
            let (qualifier, name) = (&parts[..length - 1], self.dialect.folded(&parts[length - 1].name));
            let columns = level.scope.named(&name).filter(|entry| match qualifier {
                [] => !entry.is_hidden,
                _ => self.has_qualifier(level, entry.column, qualifier),
            });
            Candidates { columns: columns.map(|entry| entry.column).collect(), length }
        };
        let is_exact_table = |found: &Candidates| {
            let source = |column: &ColumnId| self.blocks[level.block].source(*column);
            found.columns.iter().filter_map(source).all(|source| source.qualifier.len() + 1 >= found.length)
        };
        let found =
            (1..=parts.len().min(4)).rev().map(of_length).filter(|found| !found.columns.is_empty()).collect_vec();
        // `db.t.c` may name a table that FROM calls just `t`, but that is the last reading to try.
        found.into_iter().find_or_first(is_exact_table)
    }

    pub(super) fn name(&mut self, parts: &[Identifier], span: Span) -> Result<Expr> {
        let (first, depth) = (self.dialect.folded(&parts[0].name), self.levels.len() - 1);
        if self.levels[depth].parameters.contains(&first) {
            return Ok(Expr::from_source(Op::lambda(), Vec::new(), span, true, self.text));
        }
        let input = self.candidates(&self.levels[depth], parts);
        match (self.resolution(&first, input.as_ref()), input) {
            (Resolution::Input, Some(input)) => return Ok(self.input(depth, &input, parts, span)),
            (Resolution::Input, None) => {}
            (resolution, input) => {
                for column in input.iter().flat_map(|input| &input.columns) {
                    self.refer(depth, *column, &parts[..1], Form::Shadowed);
                }
                return Ok(match resolution {
                    Resolution::Output(column) => self.with_fields(column, parts, 1, span),
                    _ => self.unclear_within_select(span),
                });
            }
        }
        for outer in (0..depth).rev() {
            let level = &self.levels[outer];
            if level.clause != Clause::From && level.aliases.contains_key(&first) && !self.is_plain_input(level, &first)
            {
                return Ok(self.unclear(span));
            }
            if let Some(input) = self.candidates(level, parts) {
                self.levels[outer].read_from_inside.extend(&input.columns);
                return Ok(self.input(outer, &input, parts, span));
            }
        }
        self.unresolved(parts, span)
    }

    /// Whether every output called `name` only passes on an input column of the same name.
    fn is_plain_input(&self, level: &QueryLevel, name: &str) -> bool {
        let is_same = |input: &ColumnId| self.dialect.folded(&self.plan[*input].name) == name;
        level.aliases[name].iter().all(|output| level.renamed.get(output).is_some_and(is_same))
    }

    fn resolution(&self, name: &str, input: Option<&Candidates>) -> Resolution {
        let level = &self.levels[self.levels.len() - 1];
        let outputs = level.aliases.get(name).map_or(&[][..], Vec::as_slice);
        let value_of = |output: &ColumnId| *level.renamed.get(output).unwrap_or(output);
        let Some(output) = outputs.first() else { return Resolution::Input };
        let only_output =
            if outputs.iter().map(value_of).all_equal() { Resolution::Output(*output) } else { Resolution::Unclear };
        let Some(input) = input else {
            return if level.is_in_call { Resolution::Unclear } else { only_output };
        };
        let is_same = input.columns == [value_of(output)] && matches!(only_output, Resolution::Output(_));
        let is_in_key = |key: &Expr| key.columns().any(|column| input.columns.contains(&column));
        match level.clause {
            _ if is_same || input.length > 1 => Resolution::Input,
            Clause::From | Clause::Select | Clause::GroupBy => Resolution::Input,
            Clause::Having if level.is_in_call => Resolution::Input,
            Clause::Having => match level.group_keys.iter().filter(|key| is_in_key(key)).collect_vec()[..] {
                [] => only_output,
                [key] if key.as_column().is_some() && input.columns.len() == 1 => Resolution::Input,
                _ => Resolution::Unclear,
            },
            Clause::OrderBy if !level.is_in_call => only_output,
            Clause::OrderBy | Clause::Qualify => Resolution::Unclear,
        }
    }

    fn input(&mut self, depth: usize, input: &Candidates, parts: &[Identifier], span: Span) -> Expr {
        let [column] = input.columns[..] else { return self.unclear(span) };
        let form = [Form::Bare, Form::Qualified, Form::FullyQualified][input.length.min(3) - 1];
        self.refer(depth, column, &parts[..input.length], form);
        self.with_fields(column, parts, input.length, span)
    }

    pub(super) fn refer(&mut self, depth: usize, column: ColumnId, parts: &[Identifier], form: Form) {
        let name_span = parts[parts.len() - 1].span;
        let is_in_lambda = !self.level().parameters.is_empty();
        let reference = Reference { column, span: parts[0].span.to(name_span), name_span, form, is_in_lambda };
        self.blocks[self.levels[depth].block].references.push(reference);
    }

    /// Builds a reference to `column`, which the first `length` parts name, and reads the remaining parts as its
    /// fields.
    fn with_fields(&mut self, column: ColumnId, parts: &[Identifier], length: usize, span: Span) -> Expr {
        let mut value = Expr::column(column, &parts[length - 1].name, self.plan[column].data_type.clone());
        value.span = parts[0].span.to(parts[length - 1].span);
        for part in &parts[length..] {
            value = self.field(value, &part.name);
            value.span = parts[0].span.to(part.span);
        }
        value.span = span;
        value
    }

    fn field(&mut self, parent: Expr, name: &str) -> Expr {
        let pieces = vec![String::new(), format!(".{}", quote::name(name))];
        self.typed(Expr::from_pieces(Op::Field(name.into()), pieces, vec![parent], DataType::Unknown))
    }

    fn unresolved(&mut self, parts: &[Identifier], span: Span) -> Result<Expr> {
        let first = parts[0].name.to_lowercase();
        if parts.len() == 1 && BARE_FUNCTIONS.contains(&&*first) {
            return Ok(self.typed(Expr::from_source(Op::function(&first, 0), Vec::new(), span, true, self.text)));
        }
        let known = self.levels.iter().flat_map(|level| &level.scope.visible).map(|column| &self.plan[*column]);
        let may_be_valid = HIDDEN_COLUMNS.contains(&&*first)
            // Metadata columns such as `_metadata`, and session variables, are in no table's list of columns.
            || parts.iter().any(|part| part.name.starts_with('_'))
            || (parts.len() > 1 && matches!(&*first, "session" | "system"))
            || self.levels.iter().any(|level| level.is_open)
            || known.clone().any(|column| !column.has_exact_name);
        if may_be_valid {
            return Ok(self.unclear(span));
        }
        Err(Error::unknown_column(&parts.iter().map(|part| &part.name).join("."), known.map(|column| &column.name)))
    }

    /// Binds a name that may mean a column which we have not seen, and marks the enclosing blocks as incomplete.
    fn unclear(&mut self, span: Span) -> Expr {
        for level in &self.levels {
            self.blocks[level.block].is_complete = false;
        }
        self.unclear_within_select(span)
    }

    /// Binds a name that may mean either an input column or an output, and records that as the block's obstacle.
    fn unclear_within_select(&mut self, span: Span) -> Expr {
        let reason = Unsupported::UnclearName(span.of(self.text).into());
        self.block().obstacle = Some(Obstacle::Unclear(reason.clone()));
        Expr::from_source(Op::Unmodelled(reason), Vec::new(), span, true, self.text)
    }

    /// Expands a star to its columns or struct fields. Each resulting expression has the star's span.
    pub(super) fn star(&mut self, star: &ast::Star, span: Span) -> Result<Vec<Expr>> {
        let level = &self.levels[self.levels.len() - 1];
        let mut columns = level.scope.visible.clone();
        if !star.qualifier.is_empty() {
            columns.splice(0..0, level.scope.hidden.iter().copied());
            columns.retain(|column| self.has_qualifier(level, *column, &star.qualifier));
            if columns.is_empty() {
                return self.struct_star(star, span);
            }
        }
        for parts in &star.except {
            match self.candidates(level, parts) {
                Some(found) if found.columns.len() == 1 && found.length == parts.len() => {
                    columns.retain(|column| *column != found.columns[0]);
                }
                _ => return unsupported("this EXCEPT after a star"),
            }
        }
        let values = columns.iter().map(|column| self.plan.read(*column).at(span)).collect();
        let (is_qualified, has_except) = (!star.qualifier.is_empty(), !star.except.is_empty());
        self.block().stars.push(Star {
            span,
            is_qualified,
            is_fully_qualified: star.qualifier.len() > 1,
            has_except,
            columns,
        });
        Ok(values)
    }

    fn struct_star(&mut self, star: &ast::Star, span: Span) -> Result<Vec<Expr>> {
        let found = self.candidates(&self.levels[self.levels.len() - 1], &star.qualifier);
        let parent = found.map(|input| self.input(self.levels.len() - 1, &input, &star.qualifier, span));
        match &parent {
            Some(parent @ Expr { data_type: DataType::Struct(fields), .. }) if star.except.is_empty() => {
                self.level().has_struct_star = true;
                Ok(fields.iter().map(|field| self.field(parent.clone(), &field.name).at(span)).collect())
            }
            _ => unsupported(format!("the columns of {}", span.of(self.text))),
        }
    }
}
