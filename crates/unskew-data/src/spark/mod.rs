//! Arrow arrays as Spark sees them: their types, hashes, text and size.

mod cast;
mod hash;
mod parse;
mod rows;
mod text;
mod types;

pub use cast::{cast, check_cast};
pub use hash::{fingerprints, hashes};
pub use rows::{RowSize, row_size};
pub use text::{key_text, texts};
pub use types::{arrow_type, canonical, canonical_type, spark_type};
pub use unskew_model::types::OnError;
