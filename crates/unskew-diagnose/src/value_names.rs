//! Finds the data values that Spark has named columns after, which are a pivot's values and a map's keys.

use std::collections::BTreeSet;

use unskew_eventlog::Application;

/// Returns the values that columns are named after in any of the application's plans. All the plans count, since a
/// cache or a checkpoint carries a name from one query to another.
pub fn values_in_names(application: &Application) -> BTreeSet<String> {
    let mut values = BTreeSet::new();
    for plan in application.executions.values().flat_map(|execution| &execution.plans) {
        let description = plan.description();
        let texts = plan.nodes.iter().map(|node| node.text.as_str()).chain(description.lines());
        // A plan's lists are cut at commas, so a part of a value may pass for a whole name.
        let parts = texts.flat_map(values_in).flat_map(|value| value.split(", ").chain([value]));
        values.extend(parts.map(String::from));
    }
    values
}

/// Returns the values that columns are named after in one line of a plan. A value may hold any bracket, so this does
/// not rely on brackets to match.
fn values_in(text: &str) -> Vec<&str> {
    // The arguments of `pivotfirst` are two columns, the pivot's values, and two offsets.
    let of_pivots = text
        .split("pivotfirst(")
        .skip(1)
        .flat_map(|rest| rest.split(", 0, 0)").next())
        .flat_map(|arguments| arguments.split(", "));
    // For types that `pivotfirst` does not support, Spark plans a pivot as one aggregate for each value.
    let is_slow_pivot = text.contains(" <=> ") && (text.contains("if (") || text.contains("IF("));
    let compared = text.split(" <=> ").skip(1).filter(|_| is_slow_pivot).flat_map(|rest| rest.split("))").next());
    let named = text.match_indices(" AS ").filter_map(|(at, _)| {
        let (before, name) = (&text[..at], text[at + " AS ".len()..].split_once('#')?.0);
        let is_of_pivot =
            (before.ends_with(']') && before.contains("__pivot_")) || (is_slow_pivot && text.starts_with("Results"));
        (is_of_pivot || before.ends_with(&format!("[{name}]"))).then_some(name)
    });
    of_pivots.chain(compared).filter(|value| !value.contains('#')).chain(named).collect()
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
