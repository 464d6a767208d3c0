//! Resolves a statement's names, once, and builds its plan.
//!
//! We cannot rebuild Spark's analyser, so whatever is in doubt is recorded as such. A doubtful name makes its block
//! incomplete, which no rewrite touches. A construct that we do not model fails its block and those that read it, while
//! the blocks below it stay in the plan.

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
    /// By the parts of the table's name.
    fn columns(&self, table: &[String]) -> Result<Vec<Column>>;

    /// Whether the query will run on these very columns, so that a test of their types is settled without reading them.
    fn decides_types(&self) -> bool {
        false
    }
}

#[derive(Debug, Clone)]
pub struct Bound {
    pub dialect: Dialect,
    pub plan: Plan,
    /// The error says why the plan holds only parts of the query.
    pub output: std::result::Result<Output, Unsupported>,
    pub blocks: Vec<Block>,
    /// For each join, aggregate, window and repartition.
    pub sites: HashMap<NodeId, Site>,
    /// Some expression would have another type in the other ANSI mode.
    pub depends_on_mode: bool,
    /// The keys that are written as names, as in `tags.colour`. They are data all the same.
    pub map_keys: BTreeSet<String>,
}

pub fn bind(statement: &Statement, catalog: &dyn Catalog, dialect: Dialect) -> Result<Bound> {
    let mut text = statement.text.clone();
    // Expressions copy their text, and each comment is to appear once.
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
    /// The catalog's answers so far.
    tables: HashMap<Vec<String>, Vec<Column>>,
    /// Those in scope, the innermost last.
    ctes: Vec<query::BoundCte>,
    /// The queries that are being bound, the innermost last.
    levels: Vec<QueryLevel<'a>>,
}

/// Sets apart what we do not model from the user's mistakes.
fn catch_unsupported<T>(result: Result<T>) -> Result<std::result::Result<T, Unsupported>> {
    match result {
        Err(Error::Unsupported(reason)) => Ok(Err(reason)),
        other => other.map(Ok),
    }
}
