//! The remedies, each in a module of its own.
//!
//! Every remedy returns the operator's rows for any list of hot keys, so a stale list costs only speed.
//!
//! In a join, a hot key's *partners* are the rows that have that key on the other side. A *piece* is a part of a hot
//! key's rows that one task handles.

pub mod aggregate;
pub mod break_ties;
pub mod broadcast;
mod isolate;
mod rebalance;
mod regroup_copies;
mod salt;
mod skew_join;
pub mod subquery;
pub mod window;

use unskew_sql::{Dialect, Names};

use crate::operator::Operator;
use crate::recipe::{Draft, Recipe};
use crate::remedy::Remedy;
use crate::{Price, Result, Sizing};

#[derive(Debug, Clone)]
pub struct Rewrite {
    pub remedy: Remedy,
    pub recipe: Recipe,
    /// What the remedy does to this operator, in a sentence.
    pub summary: String,
    pub cautions: Vec<String>,
    /// The estimated price of the rewritten operator. `None` when nothing was counted.
    pub price: Option<Price>,
    /// The range partitioning in which a window's recipe leaves its rows.
    pub partitioning: Option<window::RangePartitioning>,
    /// Whether the recipe keeps Spark from pushing a later filter below the operator, where it otherwise would.
    pub holds_back_filters: bool,
}

impl Rewrite {
    /// A rewrite whose recipe has no steps, as the cure only adds a hint or an expression to the query.
    pub fn in_place(remedy: Remedy, summary: String, price: Option<Price>) -> Self {
        let holds_back_filters = matches!(remedy, Remedy::Window | Remedy::Aggregate);
        Self {
            remedy,
            recipe: Recipe::default(),
            summary,
            cautions: Vec::new(),
            price,
            partitioning: None,
            holds_back_filters,
        }
    }

    fn new(remedy: Remedy, draft: Draft, summary: String) -> Self {
        let recipe = Recipe { names: draft.names, ..draft.recipe };
        Self { recipe, ..Self::in_place(remedy, summary, None) }
    }
}

/// Prices a remedy from the statistics alone, before its recipe is written. Declines if they rule the remedy out.
pub(crate) fn price(remedy: Remedy, sizing: Sizing) -> Result<Option<Price>> {
    match remedy {
        Remedy::Broadcast => broadcast::price(sizing),
        Remedy::Isolate => isolate::price(sizing),
        Remedy::Salt if sizing.case.shape.is_of_subquery() => Ok(subquery::price(sizing)),
        Remedy::Salt => Ok(salt::usual_price(sizing)),
        Remedy::Aggregate => Ok(aggregate::price(None, sizing)),
        Remedy::Window => Ok(window::usual_price(window::Layers::ONE, sizing)),
        Remedy::Rebalance => Ok(rebalance::price(sizing)),
        Remedy::BreakTies => Ok(break_ties::price(sizing)),
    }
}

/// Writes a remedy's recipe for an operator. `remedy` is one of the operator's candidates, and `taken` has the names
/// that the recipe's steps must avoid.
pub fn rewrite(
    remedy: Remedy,
    operator: &Operator,
    sizing: Sizing,
    dialect: &Dialect,
    taken: &Names,
) -> Result<Rewrite> {
    let draft = Draft::new(taken, dialect);
    match (operator, remedy) {
        (Operator::Join(join), Remedy::Broadcast) => broadcast::rewrite(join, sizing, draft),
        (Operator::Join(join), Remedy::Isolate) => isolate::rewrite(join, sizing, draft),
        (Operator::Join(join), _) => salt::rewrite(join, sizing, draft),
        (Operator::Aggregate(aggregate), _) => aggregate::rewrite(aggregate, sizing, draft),
        (Operator::Partials(partials), _) => aggregate::of_partials(partials, sizing, draft),
        (Operator::Window(window), _) => window::rewrite(window, sizing, draft),
        (Operator::Write(write), _) => rebalance::rewrite(write, sizing, draft),
    }
}
