//! The names of the helper columns that recipes add, for the code that must recognise those columns in Spark's plans.
//!
//! A recipe may put a number after a name, to keep the name unique. This module's functions take names without that
//! number.

/// The name of the columns by which a salted join's second shuffle brings a row's copies together.
pub const COPY_GROUP: &str = "copy_group";
/// The prefix of a column that holds a window function's result over a range and the replicas that the range receives.
pub(crate) const ACROSS_RANGES: &str = "across";

/// Whether `name` is the name of a column that a remedy adds to the key of a shuffle.
pub fn is_shuffle_key(name: &str) -> bool {
    const ENDINGS: [&str; 6] = ["_piece", "_copy", "shared_salt", "range_id", "host_range", "folded_value"];
    matches!(name, "piece" | "place") || ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Whether `name` is the name of a column that a remedy adds, and that holds only numbers or NULL.
pub fn is_number(name: &str) -> bool {
    const NAMES: [&str; 5] = ["absent", "passed", "range_id", "untied_range_id", "host_range"];
    // A window's recipe names a function's result after its role and the function, as in `local_row_number`.
    const ROLES: [&str; 3] = ["local", "range", ACROSS_RANGES];
    const FUNCTIONS: [&str; 5] = ["row_number", "rank", "dense_rank", "count", "sum"];
    let is_result = |(role, function): (&str, &str)| ROLES.contains(&role) && FUNCTIONS.contains(&function);
    NAMES.contains(&name) || name.split_once('_').is_some_and(is_result)
}
