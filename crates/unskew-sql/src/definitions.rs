//! The views and tables that a script has defined so far.
//!
//! A rewrite expands `*`, so it must know a table's columns for certain. We do not model Spark's catalog. So if the
//! script does more with a name than define it once, or plainly replace it, the name's readers are not analysed.

use unskew_model::same_name;

use crate::namespace::is_path;
use crate::parse::CreateStatement;
use crate::{Result, Unsupported};

/// The SQL that defines one or more views or tables by queries, with the tables that the SQL reads.
#[derive(Clone, Default)]
pub struct DefiningSql {
    pub text: String,
    pub tables: Vec<Vec<String>>,
    /// The `${name}` variables whose values may decide the defined columns.
    pub variables: Vec<String>,
}

struct DefinedName {
    name: Vec<String>,
    is_temporary: bool,
    /// The SQL that defines the name, or else why the name cannot be read, as a phrase that follows it in a message.
    statement: std::result::Result<DefiningSql, &'static str>,
}

/// The names that a script has defined, in order. Each definition reads only the definitions before it.
#[derive(Default)]
pub struct Definitions(Vec<DefinedName>);

const MAYBE_CHANGED: &str = "whose meaning the script may have changed";

fn is_same(a: &[String], b: &[String]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_name(a, b))
}

fn ends_alike(a: &[String], b: &[String]) -> bool {
    a.last().zip(b.last()).is_some_and(|(a, b)| same_name(a, b))
}

impl DefinedName {
    /// Whether `name` may refer to this view or table. A stored table may be named with more or fewer qualifiers.
    fn may_be(&self, name: &[String]) -> bool {
        let shares_its_end = self.name.iter().rev().zip(name.iter().rev()).all(|(a, b)| same_name(a, b));
        is_same(&self.name, name) || (shares_its_end && !self.is_temporary)
    }
}

impl Definitions {
    pub fn define(&mut self, definition: &CreateStatement, statement: std::result::Result<DefiningSql, &'static str>) {
        let CreateStatement { name, is_temporary, replaces, .. } = definition;
        let reads_itself =
            statement.as_ref().is_ok_and(|defining| defining.tables.iter().any(|table| is_same(table, name)));
        let is_replaced = |defined: &DefinedName| {
            *replaces && !reads_itself && is_same(&defined.name, name) && defined.is_temporary == *is_temporary
        };
        let is_plain = self.0.iter().filter(|defined| defined.may_be(name)).all(is_replaced);
        self.invalidate_readers_of(name);
        self.0.retain(|defined| !is_same(&defined.name, name));
        let statement = if is_plain { statement } else { Err(MAYBE_CHANGED) };
        self.0.push(DefinedName { name: name.clone(), is_temporary: *is_temporary && is_plain, statement });
    }

    pub fn has(&self, name: &[String]) -> bool {
        self.0.iter().any(|defined| defined.may_be(name))
    }

    /// Marks `name` as unknown for the rest of the script, with `reason` as the explanation.
    pub fn invalidate(&mut self, name: &[String], reason: &'static str) {
        self.invalidate_readers_of(name);
        self.0.push(DefinedName { name: name.into(), is_temporary: false, statement: Err(reason) });
    }

    pub fn drop(&mut self, name: &[String]) {
        self.invalidate_readers_of(name);
        self.0.retain(|defined| {
            !is_same(&defined.name, name) || defined.statement.as_ref().is_err_and(|reason| *reason == MAYBE_CHANGED)
        });
        self.0
            .iter_mut()
            .filter(|defined| defined.may_be(name))
            .for_each(|defined| defined.statement = Err(MAYBE_CHANGED));
    }

    /// Invalidates the definitions that a `USE` puts in doubt. Names of up to `parts` parts mean other tables after the
    /// `USE`, while a view goes on reading the tables that it was defined with.
    pub fn invalidate_relative_names(&mut self, parts: usize) {
        let temporary: Vec<_> =
            self.0.iter().filter(|defined| defined.is_temporary).map(|defined| defined.name.clone()).collect();
        let is_relative = |table: &Vec<String>| {
            table.len() <= parts
                && !table.iter().any(|part| is_path(part))
                && !temporary.iter().any(|name| is_same(name, table))
        };
        for defined in &mut self.0 {
            if !defined.is_temporary || defined.statement.as_ref().is_ok_and(|view| view.tables.iter().any(is_relative))
            {
                defined.statement = Err(MAYBE_CHANGED);
            }
        }
    }

    /// Invalidates the definitions that read `name`. When an input changes, a table keeps the columns that it was made
    /// with, and a view keeps its column names, so their SQL stops describing them.
    fn invalidate_readers_of(&mut self, name: &[String]) {
        for defined in &mut self.0 {
            if defined
                .statement
                .as_ref()
                .is_ok_and(|defining| defining.tables.iter().any(|table| ends_alike(table, name)))
            {
                defined.statement = Err("whose own input the script has changed since");
            }
        }
    }

    /// Returns all the definitions that `tables` depend on, as one text in which each definition ends with a semicolon.
    pub fn needed_by(&self, tables: &[Vec<String>]) -> Result<DefiningSql> {
        let mut all = DefiningSql { tables: tables.into(), ..DefiningSql::default() };
        for defined in self.0.iter().rev() {
            let Some(read) = all.tables.iter().find(|table| defined.may_be(table)) else { continue };
            let is_exact = all.tables.iter().all(|table| !defined.may_be(table) || is_same(table, &defined.name));
            let statement = defined.statement.as_ref().map_err(|reason| *reason);
            let statement = statement
                .and_then(|defining| if is_exact { Ok(defining) } else { Err("which the script spells in two ways") });
            let defining =
                statement.map_err(|reason| Unsupported::Table(format!("it reads {}, {reason}", read.join("."))))?;
            // The semicolon gets its own line, because the definition may end in a line comment.
            all.text.insert_str(0, &format!("{}\n;\n", defining.text));
            all.tables.extend(defining.tables.iter().cloned());
            all.variables.extend(defining.variables.iter().cloned());
        }
        Ok(all)
    }
}
