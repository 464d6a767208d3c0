//! The inputs to the decision about one operator: the operator's facts, and the user's choices.

use unskew_model::{KeyValues, Side};

use crate::remedy::Remedy;
use crate::{Cluster, HotSide, Shape, Statistics};

/// The choices that the user has already made about remedies and hot keys.
#[derive(Debug, Clone)]
pub struct Choice {
    /// The only remedy to use, if the user named one. A named remedy is used even where Spark would cope.
    pub remedy: Option<Remedy>,
    /// Whether to apply `remedy` even where no key is hot, because the user named it for this very operator.
    pub is_for_one_operator: bool,
    /// Keys to treat as hot, in every operator whose key they fit.
    pub hot_keys: Option<Vec<KeyValues>>,
    /// The side on which each of `hot_keys` is hot: empty, one side for all the keys, or one side for each key.
    pub hot_sides: Vec<HotSide>,
    pub max_broadcast: u64,
    /// The side of the one join to broadcast, whatever its size is estimated to be.
    pub small_side: Option<Side>,
    /// Whether the data and the cores are those of the real job, so that a cure that would clearly lose time is not
    /// applied.
    pub weighs_prices: bool,
    /// Whether to avoid recipes with a union, because later code may name the inputs' own columns, which a union hides.
    pub avoids_union: bool,
}

impl Default for Choice {
    fn default() -> Self {
        Self {
            remedy: None,
            is_for_one_operator: false,
            hot_keys: None,
            hot_sides: Vec::new(),
            max_broadcast: DEFAULT_MAX_BROADCAST,
            small_side: None,
            weighs_prices: false,
            avoids_union: false,
        }
    }
}

/// Everything that [`crate::decide()`] knows of one operator.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub shape: &'a Shape,
    pub statistics: &'a Statistics,
    pub cluster: &'a Cluster,
    pub choice: &'a Choice,
}

/// The default size guard: the most bytes that a remedy broadcasts. It is far below Spark's limit of 8 GiB, as every
/// executor holds a copy.
pub const DEFAULT_MAX_BROADCAST: u64 = 64 << 20;
