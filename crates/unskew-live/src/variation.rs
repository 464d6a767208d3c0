//! Finds the columns of a formatted plan that may get different values when a task is retried.
//!
//! Columns are followed by name, as their ids change at a union, a cache and a reused shuffle. So a column may be
//! marked as varying because of another with the same name, which only leaves a salt one column fewer to hash.

use std::collections::HashSet;

use itertools::Itertools;
use unskew_model::node::{NodeKind, Source};
use unskew_sql::determinism::Nondeterminism;

use crate::explained::{is_listing, is_untied_window, is_whole, nondeterminism_in, title};

/// The numbered entry of one node in a formatted plan: the node's name, and the lines below it.
pub(crate) struct PlanEntry<'a> {
    name: &'a str,
    pub lines: Vec<&'a str>,
}

/// How some columns are computed. The `columns` vary if any column in `reads` does, and always if `varies` is set.
struct ColumnDefinition<'a> {
    columns: Vec<&'a str>,
    reads: Vec<&'a str>,
    varies: bool,
}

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

pub(crate) fn entries(plan: &str) -> Vec<PlanEntry<'_>> {
    let mut entries: Vec<PlanEntry> = Vec::new();
    for line in plan.lines() {
        match (title(line), entries.last_mut()) {
            (Some((_, name)), _) => entries.push(PlanEntry { name, lines: Vec::new() }),
            (None, Some(entry)) => entry.lines.push(line),
            (None, None) => {}
        }
    }
    entries
}

impl<'a> PlanEntry<'a> {
    pub fn kind(&self) -> NodeKind {
        NodeKind::of(self.name, "")
    }

    /// The nondeterminism of a scan whose rows come neither from files nor from a checkpoint. No plan shows how such
    /// rows are made.
    pub fn unseen_source(&self) -> Option<Nondeterminism> {
        const STORED: [&str; 6] = [
            "Location: ",
            "HiveTableRelation",
            " at localCheckpoint at ",
            " at checkpoint at ",
            "[filters=",
            "IcebergScan(",
        ];
        let is_read = self.name.starts_with("Scan ") || self.name.starts_with("BatchScan");
        let is_stored = self.lines.iter().any(|line| STORED.iter().any(|mark| line.contains(mark)));
        Some(Nondeterminism::Source(match self.kind() {
            _ if !is_read || is_stored || self.name.starts_with("Scan OneRowRelation") => return None,
            NodeKind::CachedScan => return None,
            NodeKind::Scan(Source::Database) => "a live database",
            _ if self.name.starts_with("Scan ExistingRDD") || self.name.starts_with("Scan [") => "an RDD",
            _ => "a source that we do not know",
        }))
    }

    fn computing(&self) -> impl Iterator<Item = &'a str> {
        self.lines.iter().copied().filter(|line| !is_listing(line))
    }

    fn inputs(&self) -> Vec<&'a str> {
        self.lines.iter().copied().filter(|line| line.starts_with("Input")).flat_map(columns_in).collect()
    }

    /// The node's output columns, which are its input columns unless the entry lists others.
    fn outputs(&self) -> Vec<&'a str> {
        let Some(line) = self.lines.iter().find(|line| line.starts_with("Output") || line.starts_with("Results"))
        else {
            return self.inputs();
        };
        let mut depth = 0;
        let items = line.split(|character: char| {
            depth += i32::from(character == '(') - i32::from(character == ')');
            depth == 0 && character == ','
        });
        items.filter_map(|item| columns_in(item).last()).collect()
    }

    fn picks_rows_nondeterministically(&self) -> bool {
        Nondeterminism::of_planned_node(self.name).is_some() && self.kind() != NodeKind::EvalPython
            || self.conditions().flat_map(nondeterminism_in).next().is_some()
    }

    fn results_of_many_rows(&self) -> Vec<&'a str> {
        let lines = self.computing().filter(|_| matches!(self.kind(), NodeKind::Aggregate | NodeKind::Window));
        lines.flat_map(aliases).filter(|(expression, _)| expression.contains('(')).map(|(_, column)| column).collect()
    }

    /// Whether the node may run the user's code. A call of such code is printed like a column that is named after the
    /// call, so the node's results cannot be judged one by one.
    fn runs_users_code(&self) -> bool {
        let calls = self.computing().filter(|line| line.starts_with("Functions")).flat_map(nondeterminism_in);
        matches!(self.kind(), NodeKind::UserFunction(_) | NodeKind::Unknown)
            || calls.into_iter().any(|cause| matches!(cause, Nondeterminism::UnknownFunction(_)))
    }

    fn conditions(&self) -> impl Iterator<Item = &'a str> {
        let starts = ["Condition", "Join condition", "Left keys", "Right keys"];
        self.computing().filter(move |line| starts.iter().any(|start| line.starts_with(start)))
    }

    fn definitions(&self) -> Vec<ColumnDefinition<'a>> {
        let (mut definitions, runs_users_code) = (Vec::new(), self.runs_users_code());
        for line in self.computing() {
            definitions.extend(aliases(line).map(|(expression, column)| ColumnDefinition {
                columns: vec![column],
                reads: columns_in(expression).collect(),
                varies: runs_users_code || (!is_untied_window(line) && nondeterminism_in(expression).next().is_some()),
            }));
        }
        definitions.extend(self.without_aliases());
        definitions
    }

    /// The new columns of a node that defines them without `AS`. A generator, a Python function and the like list their
    /// new columns apart from the columns that they read.
    fn without_aliases(&self) -> Option<ColumnDefinition<'a>> {
        let (kind, inputs) = (self.kind(), self.inputs());
        // In the arguments of these nodes, " AS " can only be part of a literal.
        let never_names = matches!(kind, NodeKind::Expand | NodeKind::EvalPython | NodeKind::UserFunction(_));
        let line =
            self.computing().find(|line| line.starts_with("Arguments") && (never_names || !line.contains(" AS ")))?;
        if self.runs_users_code() {
            return Some(ColumnDefinition { columns: columns_in(line).collect(), reads: Vec::new(), varies: true });
        }
        let (reads, columns) = match line.rsplit_once('[').filter(|_| self.name.starts_with("Generate")) {
            Some((generator, made)) => {
                (columns_in(generator.split(", [").next()?).collect(), columns_in(made).collect())
            }
            None => columns_in(line).partition(|column| inputs.contains(column)),
        };
        let varies = kind == NodeKind::EvalPython || nondeterminism_in(line).next().is_some();
        (!inputs.is_empty()).then_some(ColumnDefinition { columns, reads, varies })
    }

    fn results_of_ties(&self) -> Vec<&'a str> {
        let calls = self.computing().filter(|line| self.kind() == NodeKind::Window && !is_untied_window(line));
        let depends_on_ties = |call: &str| nondeterminism_in(call).any(|cause| cause != Nondeterminism::FloatSum);
        calls.flat_map(aliases).filter(|(call, _)| depends_on_ties(call)).map(|(_, column)| column).collect()
    }

    /// The columns that vary when a filter on this window's result removes duplicates. A retry may keep another of the
    /// rows that tie, which is equal only in the window's partition and sort keys.
    fn varying_after_dedup(&self) -> Option<ColumnDefinition<'a>> {
        let (_, keys) = self.computing().find_map(|line| line.rsplit_once(" AS "))?;
        let keys = columns_in(keys).collect_vec();
        let columns = self.inputs().into_iter().filter(|column| !keys.contains(column)).collect();
        (!self.results_of_ties().is_empty()).then_some(ColumnDefinition { columns, reads: Vec::new(), varies: true })
    }
}

/// The columns in a piece of plan text. Each is identified by the last word of its name, or by its id if the name does
/// not end in a word, as in `sum(x)#7`.
fn columns_in(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('#').filter_map(|(at, _)| {
        let digits = text[at + 1..].chars().take_while(char::is_ascii_digit).count();
        let start = text[..at].trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len();
        (digits > 0).then(|| if start < at { &text[start..at] } else { &text[at..=at + digits] })
    })
}

/// For each `expression AS column` on a line, its whole text and its column. A cast does not match, as Spark prints the
/// `as` of a cast in lower case.
fn aliases(line: &str) -> impl Iterator<Item = (&str, &str)> {
    line.match_indices(" AS ").filter_map(|(at, _)| {
        let mut depth = 0;
        let start = line[..at].rfind(|character: char| {
            depth += i32::from(")]".contains(character)) - i32::from("([".contains(character));
            depth < 0 || (depth == 0 && character == ',')
        });
        // The alias may itself be the text of a call, with columns in it.
        let id = at + line[at..].find('#')?;
        let end = line[id..].find(", ").map_or(line.len(), |length| id + length);
        Some((&line[start.map_or(0, |start| start + 1)..end], columns_in(&line[at..end]).next()?))
    })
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
