//! Tells from a formatted plan whether it computes something that raises an error for a bad value. Arithmetic overflow
//! is not looked for.

use itertools::Itertools;
use unskew_model::node::NodeKind;
use unskew_remedy::helper_columns;
use unskew_sql::nondeterminism::Nondeterminism;

use crate::plan_lines::{is_listing, nondeterminism_in, title};

/// Pieces of plan text that show an expression which can raise an error whether or not ANSI mode is on.
const IN_ANY_MODE: [&str; 9] = [
    "raise_error(",
    "to_number(",
    "gettimestamp(",
    "unix_timestamp(",
    "parseJson",
    "variant_get(",
    "FAILFAST",
    "unbase64(",
    "UrlCodec",
];
/// The calls that can raise an error only in ANSI mode. An array subscript can too, but is not listed, as Spark prints
/// it without a name: `tags#1[2]`.
const IN_ANSI_MODE: [&str; 6] = ["element_at(", "elt(", "make_date(", "make_timestamp(", "next_day(", "parse_url("];

pub fn may_raise(plan: &str, is_ansi: bool) -> bool {
    let is_users_code = |name: &str| matches!(NodeKind::of(name, ""), NodeKind::EvalPython);
    // Spark pushes a later filter neither into a cache nor below a window's results (`_we0` and so on). So the plain
    // call also computes a cache's columns and a window's results for every row.
    if crate::explained::only_picks_from_cache(plan) {
        return false;
    }
    let lines = plan.lines().skip_while(|line| title(line).is_none()).filter(|line| !is_listing(line));
    lines.into_iter().any(|line| match title(line) {
        Some((_, name)) => is_users_code(name),
        None if line.starts_with("Arguments")
            && (line.contains("windowspecdefinition(") || line.contains("StorageLevel(")) =>
        {
            false
        }
        None => {
            let is_udf = |cause: Nondeterminism| matches!(cause, Nondeterminism::UnknownFunction(_));
            IN_ANY_MODE.iter().any(|call| line.contains(call))
                || nondeterminism_in(line).any(is_udf)
                || (is_ansi && raises_in_ansi_mode(line, plan))
        }
    })
}

fn raises_in_ansi_mode(line: &str, plan: &str) -> bool {
    let divisors = [" / ", " % ", " div "].into_iter().flat_map(|symbol| line.split(symbol).skip(1));
    let subscripts = line.match_indices('[').map(|(at, _)| &line[..at]);
    IN_ANSI_MODE.iter().any(|call| line.contains(call))
        || divisors.map(first_operand).any(reads_rows)
        || subscripts.into_iter().any(|before| before.ends_with(|c: char| c.is_ascii_digit() || c == ')'))
        || casts(line).any(|(value, to)| may_parse_text(value, to, plan))
}

fn reads_rows(expression: &str) -> bool {
    expression.contains('#') && !expression.contains("_we")
}

/// The start of the text, up to the first closing parenthesis that has no opening one in the text.
fn first_operand(text: &str) -> &str {
    let mut depth = 0;
    let end = text.find(|character: char| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        depth < 0
    });
    &text[..end.unwrap_or(text.len())]
}

/// The operand and the target type of each cast on a line, except for `try_cast`.
fn casts(line: &str) -> impl Iterator<Item = (&str, &str)> {
    let starts = line.match_indices("cast(").filter(|(at, _)| !line[..*at].ends_with("try_"));
    starts.filter_map(|(at, call)| first_operand(&line[at + call.len()..]).rsplit_once(" as "))
}

/// Whether a cast may fail, as when it parses a string or narrows a number. A plan shows the type only of a stored
/// column, and of a `BIGINT`, whose id ends in `L`.
fn may_parse_text(value: &str, to: &str, plan: &str) -> bool {
    let stored_types = || {
        let field = format!("{}:", value.split_once('#').map_or("", |(name, _)| name));
        let schemas = plan.lines().filter(|line| line.starts_with("ReadSchema"));
        schemas.flat_map(|line| line.split(['<', ','])).filter_map(|entry| entry.strip_prefix(&field)).collect_vec()
    };
    let is_stored_number = || {
        let types = stored_types();
        !types.is_empty()
            && !types.iter().any(|name| name.starts_with("string"))
            && !plan.contains(&format!(" AS {value}"))
    };
    let is_number = value.ends_with('L') || (value.starts_with('(') && value.ends_with(')')) || is_stored_number();
    let is_wide = to.starts_with("bigint") || to.starts_with("double") || to.starts_with("decimal");
    reads_rows(value) && to != "string" && !(is_number && is_wide) && !reads_only_helpers(value, plan)
}

/// Whether an expression reads an earlier rewrite's helper columns, and otherwise only `BIGINT`s. The helpers are
/// numbers or NULL, and a trial run for them would repeat a whole chain of drop-in calls for each call.
fn reads_only_helpers(value: &str, plan: &str) -> bool {
    let is_helper = |name: &str| {
        let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
        helper_columns::is_number(name) && !plan.contains(&format!("{name}:string"))
    };
    let words = value.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '#');
    let (helpers, others): (Vec<_>, Vec<_>) =
        words.filter_map(|word| word.split_once('#')).partition(|(name, _)| is_helper(name));
    !helpers.is_empty() && others.iter().all(|(_, id)| id.ends_with('L'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raises(expression: &str, is_ansi: bool) -> bool {
        let scan = "(1) Scan parquet\nReadSchema: struct<n:int,s:string>";
        may_raise(&format!("{scan}\n(2) Project\nOutput [1]: [{expression} AS c0#9]"), is_ansi)
    }

    #[test]
    fn finds_what_a_filter_may_guard() {
        for guarded in
            ["cast(s#2 as bigint)", "cast(trim(s#2, None) as date)", "(1.0 / x#3)", "tags#4[2]", "cast(id#5L as int)"]
        {
            assert!(raises(guarded, true) && !raises(guarded, false), "{guarded}");
        }
        assert!(raises("parse_price(s#2)", false));
    }

    #[test]
    fn passes_what_no_value_can_fail() {
        for safe in [
            "cast(n#1 as bigint)",
            "try_cast(s#2 as int)",
            "(id#5L % 10)",
            "cast(n#1 as string)",
            "cast(_we0#7L as int)",
            "cast(absent#8 as bigint)",
            "cast((cast(local_row_number#6 as bigint) + across_sum#7L) as int)",
        ] {
            assert!(!raises(safe, true), "{safe}");
        }
    }
}
