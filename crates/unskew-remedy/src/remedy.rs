//! The names of the remedies, and the kind of operator that each is for.

use std::fmt;

use unskew_model::{OperatorKind, Side};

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
