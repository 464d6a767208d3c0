//! Counts the keys that a query returns, one row of the query for each row of the table.

mod approx;
mod exact;
mod pairs;
mod summary;

pub use approx::approximate;
pub(crate) use exact::{each_key, over_part, scanned_table};
pub(crate) use pairs::KeyCounter;
pub use summary::exact;
