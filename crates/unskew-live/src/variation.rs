//! Finds the columns of a formatted plan that may get different values when a task is retried.
//!
//! Columns are followed by name, as their ids change at a union, a cache and a reused shuffle. So a column may be
//! marked as varying because of another with the same name, which only leaves a salt one column fewer to hash.

use std::collections::HashSet;

use itertools::Itertools;
use unskew_model::node::NodeKind;

use crate::explained::is_whole;
use crate::plan_entries::{ColumnDefinition, PlanEntry, columns_in, entries};

/// The names of the columns that may vary, or `None` if the plan is cut short. With `trusts_sources`, an RDD or a
/// database is assumed to give the same rows each time.
pub fn varying_names(plan: &str, trusts_sources: bool) -> Option<HashSet<String>> {
    let entries = is_whole(plan).then(|| entries(plan))?;
    let conditions = entries.iter().flat_map(PlanEntry::conditions).flat_map(columns_in).collect_vec();
    let mut definitions = entries.iter().flat_map(PlanEntry::definitions).collect_vec();
    let doubted = entries.iter().filter(|entry| !trusts_sources && entry.unseen_source().is_some()).collect_vec();
    definitions.extend(doubted.iter().map(|scan| ColumnDefinition {
        columns: scan.outputs(),
        reads: Vec::new(),
        varies: true,
    }));
    definitions.extend(across_unions(&entries));
    definitions.extend(across_caches(&entries));
    let of_ties = with_dependents(&entries.iter().flat_map(PlanEntry::results_of_ties).collect_vec(), &definitions);
    if conditions.iter().any(|column| of_ties.contains(column)) {
        definitions.extend(entries.iter().filter_map(PlanEntry::varying_after_dedup));
    }
    let mut varying = definitions
        .iter()
        .filter(|definition| definition.varies)
        .flat_map(|definition| definition.columns.clone())
        .collect_vec();
    // The result of an aggregate or a window varies if the set of rows that it reads may vary.
    let so_far = with_dependents(&varying, &definitions);
    let is_tested = |column: &&str| so_far.contains(column) && !of_ties.contains(column);
    if conditions.iter().any(is_tested)
        || !doubted.is_empty()
        || entries.iter().any(PlanEntry::picks_rows_nondeterministically)
    {
        varying.extend(entries.iter().flat_map(PlanEntry::results_of_many_rows));
    }
    Some(with_dependents(&varying, &definitions).into_iter().map(String::from).collect())
}

/// Links the columns above each union to those below it. A union matches columns by position and its entry lists none,
/// so any earlier node with as many output columns may be one of its inputs.
fn across_unions<'a>(entries: &[PlanEntry<'a>]) -> Vec<ColumnDefinition<'a>> {
    let mut definitions = Vec::new();
    for (at, next) in entries.iter().enumerate().skip(1).filter(|(at, _)| entries[at - 1].kind() == NodeKind::Union) {
        definitions.extend(by_position(&next.inputs(), &entries[..at]));
    }
    definitions
}

/// Links a cache's columns to those of the plan that fills the cache, which is listed after it. Spark may read a cache
/// under other column names than that plan has.
fn across_caches<'a>(entries: &[PlanEntry<'a>]) -> Vec<ColumnDefinition<'a>> {
    let mut definitions = Vec::new();
    for (at, cache) in entries.iter().enumerate().filter(|(_, entry)| entry.kind() == NodeKind::CachedRelation) {
        let arguments = cache.computing().find(|line| line.starts_with("Arguments")).unwrap_or("");
        let columns = columns_in(arguments.split(']').next().unwrap_or("")).collect_vec();
        // The last entry belongs to the whole query, not to the plan that fills the cache.
        let filling = &entries[at + 1..entries.len().max(at + 2) - 1];
        if !filling.iter().any(|entry| entry.outputs() == columns) {
            definitions.extend(by_position(&columns, &entries[at + 1..]));
        }
    }
    definitions
}

fn by_position<'a>(columns: &[&'a str], sources: &[PlanEntry<'a>]) -> Vec<ColumnDefinition<'a>> {
    let lists = sources.iter().map(PlanEntry::outputs).filter(|list| list.len() == columns.len());
    let of_pair = |(read, column)| ColumnDefinition { columns: vec![column], reads: vec![read], varies: false };
    lists.flat_map(|list| list.into_iter().zip(columns.iter().copied())).map(of_pair).collect()
}

/// The given columns, and all columns that are computed from them, directly or not.
fn with_dependents<'a>(columns: &[&'a str], definitions: &[ColumnDefinition<'a>]) -> HashSet<&'a str> {
    let mut found: HashSet<&str> = columns.iter().copied().collect();
    loop {
        let before = found.len();
        for definition in definitions {
            if definition.reads.iter().any(|column| found.contains(column)) {
                found.extend(&definition.columns);
            }
        }
        if found.len() == before {
            return found;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn varying(entries: &str) -> Vec<String> {
        varying_names(entries, false).unwrap().into_iter().sorted().collect()
    }

    #[test]
    fn nondeterminism_reaches_the_columns_that_are_computed_from_it() {
        let plan = "(1) SortAggregate\nResults [2]: [id#1, first(a#2)()#7 AS a#8]\n\
            (2) Project\nOutput [3]: [id#1 AS c0#9, (a#8 + 1) AS c1#10, concat(id#1, x) AS c2#11, uuid(Some(3)) AS c3#12]";
        assert_eq!(varying(plan), ["a", "c1", "c3"]);
    }

    #[test]
    fn a_python_function_varies_and_its_arguments_do_not() {
        let plan = "(1) BatchEvalPython\nInput [1]: [id#1]\nArguments: [f(id#1)#2], [pythonUDF0#3]\n\
            (2) Project\nOutput [2]: [id#1 AS c0#4, pythonUDF0#3 AS c1#5]";
        assert_eq!(varying(plan), ["#2", "c1", "pythonUDF0"]);
    }

    #[test]
    fn nondeterminism_passes_a_union_by_position_and_a_generator_under_an_old_name() {
        let union =
            "(1) Project\nOutput [2]: [k#1, uuid(Some(1)) AS r#2]\n(2) Union\n(3) Filter\nInput [2]: [k#3, a#4]";
        assert_eq!(varying(union), ["a", "r"]);
        let generator = "(1) Project\nOutput [2]: [a#1, rand(1) AS r#2]\n\
            (2) Generate\nInput [2]: [a#1, r#2]\nArguments: explode(array(a#1, r#2)), [r#2], false, [a#3]";
        assert_eq!(varying(generator), ["a", "r"]);
        assert_eq!(varying(&generator.replace("array(a#1,", "array(a#1, x AS y,")), ["a", "r"]);
    }

    #[test]
    fn an_aggregate_varies_with_its_rows_or_by_the_users_code() {
        let count = "(2) HashAggregate\nFunctions [1]: [count(1)]\nResults [2]: [k#1, count(1)#2L AS n#3L]";
        assert_eq!(varying(count), [""; 0]);
        assert_eq!(varying(&format!("(1) Filter\nCondition : (rand(1) < 0.5)\n{count}")), ["n"]);
        assert_eq!(varying(&count.replace("count(1)", "mine(v#4)")), ["n"]);
    }

    #[test]
    fn a_sum_of_whole_numbers_repeats() {
        let sums = "(1) HashAggregate\nResults [3]: [sum(n#1)#5L AS whole#6L, sum(x#2)#7 AS parts#8, \
            cast(sum(x#2)#7 as bigint) AS rounded#9L]";
        assert_eq!(varying(sums), ["parts", "rounded"]);
        let over = "windowspecdefinition(k#3, specifiedwindowframe(RangeFrame, unboundedpreceding$(), currentrow$()))";
        let window = format!("(1) Window\nArguments: [sum(n#1) {over} AS whole#6L, sum(x#2) {over} AS parts#8], [k#3]");
        assert_eq!(varying(&window), ["parts"]);
    }

    #[test]
    fn a_deduplicated_row_repeats_only_in_the_keys_of_its_window() {
        let window = "(1) Window\nInput [3]: [id#1, ts#2, a#3]\nArguments: [row_number() windowspecdefinition(id#1, \
            ts#2 DESC, specifiedwindowframe(RowFrame, unboundedpreceding$(), currentrow$())) AS n#4], [id#1], [ts#2 DESC]";
        assert_eq!(varying(window), ["n"]);
        assert_eq!(varying(&format!("{window}\n(2) Filter\nCondition : (n#4 = 1)")), ["a", "n"]);
        let ranked = format!("{}\n(2) Filter\nCondition : (n#4 = 1)", window.replace("row_number()", "rank(ts#2)"));
        assert_eq!(varying(&ranked), [""; 0]);
        assert_eq!(varying_names("(1) Project\nOutp... 912 more characters", false), None);
    }
}
