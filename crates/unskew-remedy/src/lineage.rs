//! What Spark must run to produce an operator's input, which sets the cost of reading that input again.

/// What Spark runs for each reading of an input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lineage {
    pub scans: u64,
    /// How many joins, aggregates and other shuffling operators each reading runs.
    pub operators: u64,
    /// Whether the input only picks rows and columns of a cache, so that its operators run again only if the cache is
    /// lost.
    pub is_cached: bool,
    /// Whether the input reads CSV, JSON or XML, where the columns that a reading asks for decide which records are
    /// malformed.
    pub parses_text: bool,
}

impl Lineage {
    pub const SCAN: Self = Self { scans: 1, operators: 0, is_cached: false, parses_text: false };

    pub fn is_one_scan(self) -> bool {
        self.scans == 1 && self.operators == 0
    }

    pub(crate) fn operators_run(self) -> u64 {
        if self.is_cached { 0 } else { self.operators }
    }

    /// Whether a second reading of the input costs little, however many operators the input has.
    pub fn is_cheap(self) -> bool {
        self.is_cached && !self.is_long()
    }

    /// Whether the input has so many scans that it should not be read twice. Spark copies an input's plan wherever the
    /// input is read, so along a chain of joins the repeated readings multiply.
    pub fn is_long(self) -> bool {
        self.scans > 16
    }
}
