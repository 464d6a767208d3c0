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

use std::fmt;

use unskew_model::{OperatorKind, Side};
use unskew_sql::{Dialect, Names};

use crate::operator::Operator;
use crate::recipe::{Draft, Recipe};
use crate::{Price, Result, Sizing};

/// The default size guard: the most bytes that a remedy broadcasts. It is far below Spark's limit of 8 GiB, as every
/// executor holds a copy.
pub const DEFAULT_MAX_BROADCAST: u64 = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    Broadcast,
    Isolate,
    Salt,
    Aggregate,
    Window,
    Rebalance,
    BreakTies,
}

impl Remedy {
    /// The remedy for a join whose following window or aggregate gets a separate shuffle. Both `broadcast` and `salt`
    /// read their inputs once, so they suit any input.
    pub fn ahead_of_follower(small_side: Option<Side>) -> Self {
        if small_side.is_some() { Self::Broadcast } else { Self::Salt }
    }

    /// All the remedies, from the least invasive to the most.
    pub const ALL: [Self; 7] =
        [Self::Broadcast, Self::Isolate, Self::Salt, Self::Aggregate, Self::Window, Self::Rebalance, Self::BreakTies];

    pub fn operator(self) -> OperatorKind {
        match self {
            Self::Broadcast | Self::Isolate | Self::Salt => OperatorKind::Join,
            Self::Aggregate => OperatorKind::Aggregate,
            Self::Window => OperatorKind::Window,
            Self::Rebalance => OperatorKind::Repartition,
            Self::BreakTies => OperatorKind::Sort,
        }
    }

    pub fn for_operator(kind: OperatorKind) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(move |remedy| remedy.operator() == kind)
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BreakTies => f.write_str("break_ties"),
            _ => f.write_str(&format!("{self:?}").to_lowercase()),
        }
    }
}

impl std::str::FromStr for Remedy {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let found = Self::ALL.into_iter().find(|remedy| remedy.to_string() == text);
        found.ok_or_else(|| {
            format!("'{text}' is no remedy; use broadcast, isolate, salt, aggregate, window, rebalance or break_ties")
        })
    }
}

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
    pub cut: Option<window::RangePartitioning>,
    /// Whether the recipe keeps Spark from pushing a later filter below the operator, where it otherwise would.
    pub holds_back_filters: bool,
}

impl Rewrite {
    /// A rewrite whose recipe has no steps, as the cure only adds a hint or an expression to the query.
    pub fn in_place(remedy: Remedy, summary: String, price: Option<Price>) -> Self {
        let holds_back_filters = matches!(remedy, Remedy::Window | Remedy::Aggregate);
        Self { remedy, recipe: Recipe::default(), summary, cautions: Vec::new(), price, cut: None, holds_back_filters }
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
