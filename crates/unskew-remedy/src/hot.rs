//! The keys that a remedy treats as hot, whether they were counted or only named.

use serde::Deserialize;
use unskew_model::{KeyValues, Side};

use crate::skew::Key;

/// The side of a join on which a key has many rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HotSide {
    Left,
    Right,
    Both,
}

#[derive(Debug, Clone)]
pub struct HotKey {
    pub values: KeyValues,
    pub side: HotSide,
    /// The key's row counts. `None` for a key that the user named and that the statistics do not list.
    pub counted: Option<Key>,
}

impl HotKey {
    pub fn counted(key: &Key) -> Self {
        let (many, few) = (key.rows[key.larger_side()], key.rows[key.larger_side().other()]);
        let side = match key.larger_side() {
            _ if few > 100 && few * 10 > many => HotSide::Both,
            Side::Left => HotSide::Left,
            Side::Right => HotSide::Right,
        };
        Self { values: key.values.clone(), side, counted: Some(key.clone()) }
    }

    pub fn larger_side(&self) -> Side {
        match (&self.counted, self.side) {
            (Some(key), _) => key.larger_side(),
            (None, HotSide::Right) => Side::Right,
            (None, _) => Side::Left,
        }
    }
}

/// Sums a figure, such as the row count, over the hot keys that have counts.
pub fn total<'a>(keys: impl IntoIterator<Item = &'a HotKey>, figure: impl Fn(&Key) -> u64) -> u64 {
    keys.into_iter().filter_map(|key| key.counted.as_ref()).map(figure).sum()
}
