//! The rows of a range that other ranges need to see.

use super::frames::Extent;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Toward {
    Earlier,
    Later,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum End {
    First,
    Last,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Visit {
    /// So many rows at one end go to all the ranges on one side, since any of those may be empty.
    Rows {
        end: End,
        count: u64,
        /// Counts only the rows where this column is not NULL, however long the gaps between them.
        not_null: Option<String>,
        toward: Toward,
    },
    /// A row goes to the ranges that start, or end, within this distance of its sort key.
    Within { distance: i64, toward: Toward },
}

impl Visit {
    /// What a function needs that looks `offset` rows ahead, or back if that is negative.
    pub fn to_look(offset: i64, not_null: Option<String>) -> Option<Self> {
        let (end, toward) = if offset < 0 { (End::Last, Toward::Later) } else { (End::First, Toward::Earlier) };
        (offset != 0).then(|| Self::Rows { end, count: offset.unsigned_abs(), not_null, toward })
    }

    /// Totals travel with each range's last row.
    pub fn of_totals(toward: Toward) -> Self {
        Self::Rows { end: End::Last, count: 1, not_null: None, toward }
    }

    /// For the ends of a frame that lie a fixed way from the row.
    pub fn for_bounded_ends(extent: &Extent) -> Vec<Self> {
        let ends = || extent.first.into_iter().chain(extent.last).chain([0]);
        let (back, ahead) = (ends().min().unwrap_or(0), ends().max().unwrap_or(0));
        if extent.counts_rows {
            return [back, ahead].into_iter().filter_map(|offset| Self::to_look(offset, None)).collect();
        }
        let within = |(distance, toward): (i64, Toward)| {
            let distance = distance.saturating_abs().saturating_add(extent.slack);
            (distance > 0).then_some(Self::Within { distance, toward })
        };
        [(back, Toward::Later), (ahead, Toward::Earlier)].into_iter().filter_map(within).collect()
    }

    pub fn toward(&self) -> Toward {
        match self {
            Self::Rows { toward, .. } | Self::Within { toward, .. } => *toward,
        }
    }

    pub fn rows(&self) -> u64 {
        if let Self::Rows { count, .. } = self { *count } else { 0 }
    }

    pub fn distance(&self) -> Option<i64> {
        if let Self::Within { distance, .. } = self { Some(*distance) } else { None }
    }
}
