//! Which rows of a range are replicated to other ranges, because a window function there reads them.
//!
//! ```text
//! lag(x, 2)                                    each range's last 2 rows go to all later ranges
//! lead(x)                                      each range's first row goes to all earlier ranges
//! RANGE BETWEEN 10 PRECEDING AND CURRENT ROW   rows within 10 of the next range's start go to that range
//! ```

use super::frames::FrameExtent;

/// Whether rows are replicated to earlier or to later ranges.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Toward {
    Earlier,
    Later,
}

/// An end of a range or of a frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum End {
    First,
    Last,
}

/// A rule for the rows that each range copies to other ranges.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Replication {
    /// `count` rows at one end of a range go to all the ranges on one side, since any range between may be empty.
    Rows {
        end: End,
        count: u64,
        /// If set, only the rows where this column is not NULL count, however long the gaps between them.
        not_null: Option<String>,
        toward: Toward,
    },
    /// A row goes to the ranges that start, or end, within `distance` of the row's sort key.
    Within { distance: i64, toward: Toward },
}

impl Replication {
    /// The replication for a function that looks `offset` rows ahead, or back if `offset` is negative.
    pub fn for_offset(offset: i64, not_null: Option<String>) -> Option<Self> {
        let (end, toward) = if offset < 0 { (End::Last, Toward::Later) } else { (End::First, Toward::Earlier) };
        (offset != 0).then(|| Self::Rows { end, count: offset.unsigned_abs(), not_null, toward })
    }

    /// The replication for a range's totals, which travel with the range's last row.
    pub fn of_totals(toward: Toward) -> Self {
        Self::Rows { end: End::Last, count: 1, not_null: None, toward }
    }

    /// The replications for those ends of a frame that lie a fixed distance from the current row.
    pub fn for_bounded_ends(extent: &FrameExtent) -> Vec<Self> {
        let ends = || extent.first.into_iter().chain(extent.last).chain([0]);
        let (back, ahead) = (ends().min().unwrap_or(0), ends().max().unwrap_or(0));
        if extent.counts_rows {
            return [back, ahead].into_iter().filter_map(|offset| Self::for_offset(offset, None)).collect();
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
