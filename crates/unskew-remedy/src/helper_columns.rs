//! The names of the helper columns that recipes add, for the code that must recognise those columns in Spark's plans.
//!
//! A recipe may put a number after a name, to keep the name unique. This module's functions take names without that
//! number.

/// The piece of a hot key that a row is dealt to. A salted join puts the cut side's name first, as in `left_piece`.
pub(crate) const PIECE: &str = "piece";
/// The piece that a copy of a row is made for. A salted join puts the cut side's name first, as in `left_copy`.
pub(crate) const COPY: &str = "copy";
/// The name that both sides give their salt, so that a drop-in can join them with `USING`.
pub const SHARED_SALT: &str = "shared_salt";
/// The columns by which a salted join's second shuffle brings a row's copies together.
pub const COPY_GROUP: &str = "copy_group";
/// The column of NULLs that pads a row which has no partner.
pub(crate) const ABSENT: &str = "absent";
/// The hash of a value, by which an aggregate spreads its rows.
pub(crate) const PLACE: &str = "place";
/// The value by which an aggregate's repeats are folded into one row.
pub(crate) const FOLDED_VALUE: &str = "folded_value";

/// The range that a window's row belongs to.
pub const RANGE_ID: &str = "range_id";
/// A row's own range, and the range that the row is sent to.
pub(crate) const RANGES: [&str; 2] = [RANGE_ID, "host_range"];
/// The names for [`RANGES`] in a window where no two different rows tie. A drop-in sees an earlier cure only as a plan's
/// text, and these names tell the drop-in that the cure's results repeat on a retry.
pub const UNTIED_RANGES: [&str; 2] = ["untied_range_id", "untied_host_range"];
/// The number of groups of range boundaries that a row sorts after.
pub(crate) const PASSED: &str = "passed";
/// The prefix of a window function's result over a part of a range, as in `local_row_number`.
pub(crate) const WITHIN_RANGE: &str = "local";
/// The prefix of a window function's result over a whole range.
pub(crate) const WHOLE_RANGE: &str = "range";
/// The prefix of a window function's result over a range and the replicas that the range receives.
pub(crate) const ACROSS_RANGES: &str = "across";

/// Whether `name` is the name of a column that a remedy adds to the key of a shuffle.
pub fn is_shuffle_key(name: &str) -> bool {
    let is_salt = name.rsplit_once('_').is_some_and(|(_, role)| [PIECE, COPY].contains(&role));
    let mut endings = RANGES.iter().chain(&[SHARED_SALT, FOLDED_VALUE]);
    is_salt || [PIECE, PLACE].contains(&name) || endings.any(|ending| name.ends_with(ending))
}

/// Whether `name` is the name of a column that a remedy adds, and that holds only numbers or NULL.
pub fn is_number(name: &str) -> bool {
    const ROLES: [&str; 3] = [WITHIN_RANGE, WHOLE_RANGE, ACROSS_RANGES];
    const FUNCTIONS: [&str; 5] = ["row_number", "rank", "dense_rank", "count", "sum"];
    let is_result = |(role, function): (&str, &str)| ROLES.contains(&role) && FUNCTIONS.contains(&function);
    [ABSENT, PASSED, UNTIED_RANGES[0]].contains(&name)
        || RANGES.contains(&name)
        || name.split_once('_').is_some_and(is_result)
}
