//! Resolves a statement's names, once, and builds its plan.
//!
//! We cannot rebuild Spark's analyser, so the binder records whatever is in doubt. A doubtful name makes its block
//! incomplete, and no rewrite touches an incomplete block. A construct that we do not model fails its block and the
//! blocks that read it, while the blocks below it stay in the plan.

mod clauses;
mod expression;
mod from;
mod generators;
mod grouping;
mod join_order;
mod joins;
mod naming;
mod query;
mod resolve;
mod scope;
mod select;

use std::collections::{BTreeSet, HashMap};

use unskew_model::Column;

use self::resolve::QueryLevel;
use crate::ast::Statement;
use crate::block::{Block, Site};
use crate::plan::Output;
use crate::{Dialect, Error, NodeId, Plan, Result, Unsupported};

pub trait Catalog {
    /// Returns the columns of a table, whose name is given as its parts.
    fn columns(&self, table: &[String]) -> Result<Vec<Column>>;

    /// Whether the query will run on exactly the catalog's columns, so that the binder can fold a test of their types.
    fn decides_types(&self) -> bool {
        false
    }
}

#[derive(Debug, Clone)]
pub struct Bound {
    pub dialect: Dialect,
    pub plan: Plan,
    /// The query's result, or else the reason why the plan holds only parts of the query.
    pub output: std::result::Result<Output, Unsupported>,
    pub blocks: Vec<Block>,
    /// Where each join, aggregate, window, repartition, subquery join and final sort is written.
    pub sites: HashMap<NodeId, Site>,
    /// Whether some expression would have another type in the other ANSI mode.
    pub depends_on_mode: bool,
    /// The map keys that are written as field names, as in `tags.colour`. They are data, so a masked report hides them.
    pub map_keys: BTreeSet<String>,
}

pub fn bind(statement: &Statement, catalog: &dyn Catalog, dialect: Dialect) -> Result<Bound> {
    let mut text = statement.text.clone();
    // Comments are blanked out, because expressions copy their text and a rewrite must not repeat a comment.
    for comment in &statement.comments {
        text.replace_range(comment.start..comment.end, &" ".repeat(comment.end - comment.start));
    }
    let mut binder = Binder {
        text: &text,
        catalog,
        dialect,
        plan: Plan::default(),
        blocks: Vec::new(),
        sites: HashMap::new(),
        depends_on_mode: false,
        map_keys: BTreeSet::new(),
        tables: HashMap::new(),
        ctes: Vec::new(),
        levels: Vec::new(),
    };
    let output = catch_unsupported(binder.statement(statement))?;
    let Binder { plan, blocks, sites, depends_on_mode, map_keys, .. } = binder;
    Ok(Bound { dialect, plan, output, blocks, sites, depends_on_mode, map_keys })
}

struct Binder<'a> {
    text: &'a str,
    catalog: &'a dyn Catalog,
    dialect: Dialect,
    plan: Plan,
    blocks: Vec<Block>,
    sites: HashMap<NodeId, Site>,
    depends_on_mode: bool,
    map_keys: BTreeSet<String>,
    /// The columns of the tables that have been looked up in the catalog so far.
    tables: HashMap<Vec<String>, Vec<Column>>,
    /// The CTEs and views in scope, with the innermost last.
    ctes: Vec<query::BoundCte>,
    /// The queries that are being bound, the innermost last.
    levels: Vec<QueryLevel<'a>>,
}

/// Moves an [`Unsupported`] error into the inner result, so that `?` propagates only the user's mistakes.
fn catch_unsupported<T>(result: Result<T>) -> Result<std::result::Result<T, Unsupported>> {
    match result {
        Err(Error::Unsupported(reason)) => Ok(Err(reason)),
        other => other.map(Ok),
    }
}
