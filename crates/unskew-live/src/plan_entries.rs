//! The numbered entries of a formatted plan, each with the columns that its node defines.

use itertools::Itertools;
use unskew_model::node::{NodeKind, Source};
use unskew_sql::nondeterminism::Nondeterminism;

use crate::plan_lines::{is_listing, is_untied_window, nondeterminism_in, title};

/// The numbered entry of one node in a formatted plan: the node's name, and the lines below it.
pub(crate) struct PlanEntry<'a> {
    name: &'a str,
    pub lines: Vec<&'a str>,
}

/// How some columns are computed. The `columns` vary if any column in `reads` does, and always if `varies` is set.
pub(crate) struct ColumnDefinition<'a> {
    pub columns: Vec<&'a str>,
    pub reads: Vec<&'a str>,
    pub varies: bool,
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

    pub fn computing(&self) -> impl Iterator<Item = &'a str> {
        self.lines.iter().copied().filter(|line| !is_listing(line))
    }

    pub fn inputs(&self) -> Vec<&'a str> {
        self.lines.iter().copied().filter(|line| line.starts_with("Input")).flat_map(columns_in).collect()
    }

    /// The node's output columns, which are its input columns unless the entry lists others.
    pub fn outputs(&self) -> Vec<&'a str> {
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

    pub fn picks_rows_nondeterministically(&self) -> bool {
        Nondeterminism::of_planned_node(self.name).is_some() && self.kind() != NodeKind::EvalPython
            || self.conditions().flat_map(nondeterminism_in).next().is_some()
    }

    pub fn results_of_many_rows(&self) -> Vec<&'a str> {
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

    pub fn conditions(&self) -> impl Iterator<Item = &'a str> {
        let starts = ["Condition", "Join condition", "Left keys", "Right keys"];
        self.computing().filter(move |line| starts.iter().any(|start| line.starts_with(start)))
    }

    pub fn definitions(&self) -> Vec<ColumnDefinition<'a>> {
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
        // In the arguments of an `Expand` or of a node that runs a user's function, " AS " can only be part of a
        // literal.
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

    pub fn results_of_ties(&self) -> Vec<&'a str> {
        let calls = self.computing().filter(|line| self.kind() == NodeKind::Window && !is_untied_window(line));
        let depends_on_ties = |call: &str| nondeterminism_in(call).any(|cause| cause != Nondeterminism::FloatSum);
        calls.flat_map(aliases).filter(|(call, _)| depends_on_ties(call)).map(|(_, column)| column).collect()
    }

    /// The columns that vary when a filter on this window's result removes duplicates. A retry may keep another of the
    /// rows that tie, which is equal only in the window's partition and sort keys.
    pub fn varying_after_dedup(&self) -> Option<ColumnDefinition<'a>> {
        let (_, keys) = self.computing().find_map(|line| line.rsplit_once(" AS "))?;
        let keys = columns_in(keys).collect_vec();
        let columns = self.inputs().into_iter().filter(|column| !keys.contains(column)).collect();
        (!self.results_of_ties().is_empty()).then_some(ColumnDefinition { columns, reads: Vec::new(), varies: true })
    }
}

/// The columns in a piece of plan text. Each is identified by the last word of its name, or by its id if the name does
/// not end in a word, as in `sum(x)#7`.
pub(crate) fn columns_in(text: &str) -> impl Iterator<Item = &str> {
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
