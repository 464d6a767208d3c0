//! The range of rows that one key has in the build side's hash table.

/// The range of the hash table's rows that have one key.
#[derive(Clone, Copy, Default)]
pub struct RowRange {
    pub start: u32,
    pub len: u32,
}
