//! Reads a plan as `EXPLAIN FORMATTED` prints it. That form has the whole of the lists that a node's one-line form cuts
//! short or lacks.

use itertools::Itertools;
use unskew_eventlog::Plan;

use crate::plan::PlanNode;
use crate::plan_text::{is_truncation_marker, items, list};

pub struct PlanDescription {
    /// The text is split only once, as a large plan's trace looks up hundreds of nodes in megabytes of it.
    entries: Vec<NumberedEntry>,
}

/// The text of an entry that starts like `(3) Filter`.
struct NumberedEntry {
    text: String,
    name_offset: usize,
}

/// One node's part of a plan's description, with lines such as `Output [2]: [id#1L, city#2]`.
#[derive(Clone, Copy)]
pub struct NodeEntry<'a>(&'a str);

impl<'a> NodeEntry<'a> {
    /// The value of the line that starts with `title`, or an empty string if the entry has no such line.
    pub fn field(self, title: &str) -> &'a str {
        let line = self.0.lines().find(|line| line.starts_with(title));
        line.and_then(|line| line.split_once(": ")).map_or("", |(_, value)| value)
    }
}

impl PlanDescription {
    pub fn of(plan: &Plan) -> Self {
        let numbered = |text: &str| Some(NumberedEntry { name_offset: text.find(") ")? + 2, text: text.into() });
        Self { entries: plan.description().split("\n\n").filter_map(numbered).collect() }
    }

    fn entries(&self, node: PlanNode) -> impl Iterator<Item = NodeEntry<'_>> {
        let is_named = move |entry: &&NumberedEntry| entry.text[entry.name_offset..].starts_with(&node.name);
        self.entries.iter().filter(is_named).map(|entry| NodeEntry(&entry.text))
    }

    /// The entry of a node whose text starts with its columns.
    pub fn by_output(&self, node: PlanNode) -> Option<NodeEntry<'_>> {
        let shown = items(&node.node().text);
        self.entries(node).find(|entry| is_start_of(&shown, &items(entry.field("Output"))))
    }

    /// The entry of a node whose text is its name and its arguments.
    pub fn by_arguments(&self, node: PlanNode) -> Option<NodeEntry<'_>> {
        // Two nodes with the same arguments but different outputs cannot be told apart.
        let alike = self.entries(node).filter(|entry| {
            entry.field("Arguments").starts_with(node.text.split(", splits").next().unwrap_or_default())
        });
        alike.unique_by(|entry| entry.field("Output")).exactly_one().ok()
    }

    pub fn of_aggregate(&self, node: PlanNode) -> Option<NodeEntry<'_>> {
        let (keys, functions) = (items(&node.node().text), node.functions());
        let is_of_node = |entry: &NodeEntry| {
            is_start_of(&keys, &items(entry.field("Keys"))) && is_start_of(&functions, &list(entry.field("Functions")))
        };
        // The two phases of a distinct look alike, and the second phase is listed after the first.
        self.entries(node)
            .filter(is_of_node)
            .nth(usize::from(functions.is_empty() && !node.is_first_phase()))
            .or_else(|| self.entries(node).find(is_of_node))
    }

    pub fn output(&self, node: PlanNode) -> Vec<String> {
        let shown = items(&node.node().text);
        let whole = shown.last().filter(|last| is_truncation_marker(last)).and_then(|_| self.by_output(node));
        let all = whole.map_or(shown, |entry| items(entry.field("Output")));
        all.into_iter().filter(|item| !is_truncation_marker(item)).map(String::from).collect()
    }
}

/// Whether the list `shown`, which may end in `... 3 more fields`, stands for the list `whole`.
fn is_start_of(shown: &[&str], whole: &[&str]) -> bool {
    match shown {
        [start @ .., cut] if is_truncation_marker(cut) => {
            let hidden = cut.split(' ').nth(1).and_then(|count| count.parse().ok());
            whole.len().checked_sub(start.len()) == hidden && whole.starts_with(start)
        }
        _ => shown == whole,
    }
}
