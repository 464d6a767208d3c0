//! Join types, and what each allows Spark to do with its sides.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Left,
    Right,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Left, Self::Right];

    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }
}

/// One value for each side of a join, indexed by [`Side`].
pub type Sides<T> = [T; 2];

impl<T> std::ops::Index<Side> for [T; 2] {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        &self[side as usize]
    }
}

impl<T> std::ops::IndexMut<Side> for [T; 2] {
    fn index_mut(&mut self, side: Side) -> &mut T {
        &mut self[side as usize]
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["left", "right"][*self])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JoinType {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
    /// The `ExistenceJoin` and `LeftSingle` joins, which Spark's optimiser makes from subqueries.
    Subquery,
}

impl JoinType {
    /// Parses a join type as a plan prints it (`LeftOuter`) or as PySpark spells it (`left_outer`).
    pub fn parse(text: &str) -> Option<Self> {
        Some(match text.trim().to_lowercase().replace('_', "").as_str() {
            "inner" | "cross" => Self::Inner,
            "left" | "leftouter" => Self::Left,
            "right" | "rightouter" => Self::Right,
            "full" | "outer" | "fullouter" => Self::Full,
            "semi" | "leftsemi" => Self::Semi,
            "anti" | "leftanti" => Self::Anti,
            other if other.starts_with("existencejoin") || other == "leftsingle" => Self::Subquery,
            _ => return None,
        })
    }

    /// Whether the join outputs a row of `side` that matches no row of the other side.
    pub fn keeps_unmatched(self, side: Side) -> bool {
        match self {
            Self::Inner | Self::Semi => false,
            Self::Left | Self::Anti | Self::Subquery => side == Side::Left,
            Self::Right => side == Side::Right,
            Self::Full => true,
        }
    }

    /// Whether the right side only decides which left rows come out.
    pub fn only_filters(self) -> bool {
        matches!(self, Self::Semi | Self::Anti)
    }

    /// Whether several tasks may each hold a copy of the rows of `side`, as they do after a broadcast.
    pub fn may_replicate(self, side: Side) -> bool {
        !self.keeps_unmatched(side) && (self != Self::Semi || side == Side::Right)
    }

    /// Whether AQE may split a partition of `side`, which replicates the other side's partition.
    pub fn may_split(self, side: Side) -> bool {
        self != Self::Subquery && self.may_replicate(side.other())
    }

    /// The number of rows that the join outputs for one key with `left` and `right` rows, before any other predicate.
    pub fn output_rows(self, left: u64, right: u64) -> u64 {
        match self {
            Self::Subquery => left,
            Self::Semi | Self::Anti => left * u64::from((right > 0) == (self == Self::Semi)),
            _ if left > 0 && right > 0 => left.saturating_mul(right),
            _ => Side::BOTH.iter().filter(|side| self.keeps_unmatched(**side)).map(|side| [left, right][*side]).sum(),
        }
    }
}

impl fmt::Display for JoinType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Inner => "inner",
            Self::Left => "left outer",
            Self::Right => "right outer",
            Self::Full => "full outer",
            Self::Semi => "left semi",
            Self::Anti => "left anti",
            Self::Subquery => "subquery",
        })
    }
}
