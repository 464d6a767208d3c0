//! The place of one key's rows in a build table.

/// The range of the table's rows that have one key.
#[derive(Clone, Copy, Default)]
pub struct RowRange {
    pub start: u32,
    pub len: u32,
}
