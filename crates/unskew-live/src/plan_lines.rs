//! Reads single lines of the plan text that Spark's `explain` prints.

use unskew_model::DataType;
use unskew_remedy::helper_columns::UNTIED_RANGES;
use unskew_sql::nondeterminism::Nondeterminism;

/// The names of types and of plan arguments that Spark prints like function calls.
const NO_CALLS: [&str; 7] = ["decimal", "char", "varchar", "time", "Some", "hashpartitioning", "rangepartitioning"];

/// The prefixes of the lines in a node's entry that only list columns, paths or pushed filters, and compute nothing.
const LISTINGS: [&str; 6] = ["Input", "Left output", "Right output", "Location", "PushedFilters", "ReadSchema"];

pub(crate) fn is_listing(line: &str) -> bool {
    // Spark 3.5 also prints a cached plan as a tree, though each node of that plan has a numbered entry.
    let is_branch = line.trim_start_matches([' ', ':']).trim_start_matches('+').starts_with("- ");
    is_branch || line.contains(", CachedRDDBuilder(") || LISTINGS.iter().any(|listing| line.starts_with(listing))
}

/// The node's number and name, if the line starts an entry such as `(3) Filter [codegen id : 1]`.
pub(crate) fn title(line: &str) -> Option<(u32, &str)> {
    let (number, name) = line.strip_prefix('(')?.split_once(") ")?;
    Some((number.parse().ok()?, name))
}

pub(crate) fn nondeterminism_in(text: &str) -> impl Iterator<Item = Nondeterminism> {
    nondeterminism_of_calls(text).chain(nondeterminism_of_frames(text))
}

fn nondeterminism_of_calls(line: &str) -> impl Iterator<Item = Nondeterminism> {
    let mut open = Vec::new();
    line.char_indices().filter_map(move |(at, character)| {
        open.extend((character == '(').then_some(at));
        let start = (character == ')').then(|| open.pop())??;
        let spelled = line[..start].rsplit(|c: char| !c.is_alphanumeric() && c != '_' && c != '$').next()?;
        let is_scala_object =
            line.starts_with("Arguments") && spelled.starts_with(char::is_uppercase) && spelled != "UDF";
        let written = spelled.to_lowercase();
        let name = ["partial_", "merge_", "finalmerge_"]
            .iter()
            .find_map(|phase| written.strip_prefix(phase))
            .unwrap_or(&written);
        let result = if gives_bigint(&line[at + 1..]) { DataType::BigInt } else { DataType::Unknown };
        match Nondeterminism::of_planned_function(name, &result)? {
            // A column that is named after a call, as in `f(x)#3`, is no call, and neither is a type. Other names count
            // as calls even if they read no column, since a UDF may take only constants.
            Nondeterminism::UnknownFunction(_) if line[at + 1..].starts_with('#') => None,
            Nondeterminism::UnknownFunction(_)
                if !line[start..at].contains('#') && (NO_CALLS.contains(&spelled) || is_scala_object) =>
            {
                None
            }
            Nondeterminism::UnknownFunction(_) if name.is_empty() => None,
            cause => Some(cause),
        }
    })
}

/// Whether a call returns a `BIGINT`, judged by the text after the call. A plan shows no types, except for the `L`
/// after the id of a `BIGINT`, as in `sum(x)#7L`.
fn gives_bigint(rest: &str) -> bool {
    let in_window = || rest.strip_prefix(" windowspecdefinition(")?.split_once(" AS ")?.1.split(", ").next();
    let id = in_window().and_then(|name| name.rfind('#').map(|at| &name[at..])).unwrap_or(rest);
    id.strip_prefix('#').is_some_and(|id| id.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('L'))
}

/// Whether the line has the window calls of an earlier unskew cure in which no rows tie. Such calls read only columns
/// and always get their rows in the same order, so their results repeat.
pub(crate) fn is_untied_window(line: &str) -> bool {
    line.contains("windowspecdefinition(") && UNTIED_RANGES.iter().any(|column| line.contains(&format!(", {column}")))
}

/// Finds a window call over a `ROWS` frame, whose result depends on the order of rows that tie.
fn nondeterminism_of_frames(line: &str) -> Option<Nondeterminism> {
    let of_rows = line.matches("(RowFrame").count()
        - line.matches("(RowFrame, unboundedpreceding$(), unboundedfollowing").count();
    // Rank functions have a `ROWS` frame too, but give the same value to rows that tie.
    let names = line.match_indices('(').filter_map(|(at, _)| line[..at].rsplit(['[', '(', ' ']).next());
    let ranks = names.filter(|name| ["rank", "dense_rank", "percent_rank"].contains(name)).count();
    (of_rows > ranks).then(|| Nondeterminism::Step("a frame of rows that tie".into()))
}
