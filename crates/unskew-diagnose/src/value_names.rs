//! The values that Spark has named columns after: those of a pivot, and a map's keys.

use std::collections::BTreeSet;

use unskew_eventlog::Application;

use crate::text::{aliased, enclosed, items, split};

/// In any of the application's plans, since a cache or a checkpoint carries a name from one query to another.
pub fn values_in_names(application: &Application) -> BTreeSet<String> {
    let mut values = BTreeSet::new();
    for plan in application.executions.values().flat_map(|execution| &execution.plans) {
        let description = plan.description();
        let texts = plan.nodes.iter().map(|node| node.text.as_str()).chain(description.lines());
        // A line of the description starts with a count, as in `Output [2]: `.
        let lists = texts.map(|text| text.split_once("]: ").map_or(text, |(_, list)| list));
        values.extend(lists.flat_map(values_in).map(String::from));
    }
    values
}

fn values_in(text: &str) -> Vec<&str> {
    let is_value = |own: &&str| !own.contains('#');
    let after = |start: &'static str| text.match_indices(start).map(move |(at, _)| &text[at + start.len()..]);
    // Its arguments are two columns, the values, and two offsets.
    let of_pivots =
        text.match_indices("pivotfirst(").filter_map(|(at, _)| enclosed(&text[at..], '(')).flat_map(|inside| {
            let arguments = split(inside, ", ");
            arguments[..arguments.len().saturating_sub(2)].to_vec()
        });
    // A pivot of other types is an aggregate for each value.
    let compared = after(" <=> ").map(|rest| split(rest, ")")[0]).filter(|_| text.contains("if ("));
    let named = items(text).into_iter().filter_map(aliased);
    let is_made = |(sql, name, _): &(&str, &str, u64)| sql.contains("__pivot_") || sql.contains(&format!("[{name}]"));
    of_pivots.chain(compared).filter(is_value).chain(named.filter(is_made).map(|(_, name, _)| name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pivots_and_maps_give_their_values() {
        let cases: [(&str, &[&str]); 4] = [
            ("HashAggregate(keys=[a#1], functions=[pivotfirst(city#2, sum(v)#3L, NO, Oslo, 0, 0)])", &["NO", "Oslo"]),
            ("SortAggregate(key=[a#1], functions=[first(if ((city#2 <=> Oslo)) v#3 else null, true)])", &["Oslo"]),
            ("Project [a#1, tags#2[vip] AS vip#3, parts#4[0] AS head#5]", &["vip"]),
            ("Project [__pivot_sum(v)#9[0] AS Oslo_total#10L]", &["Oslo_total"]),
        ];
        for (text, values) in cases {
            assert_eq!(values_in(text), values, "{text}");
        }
    }
}
