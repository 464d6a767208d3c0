//! Reads meaning from a logged plan's nodes, whose arguments are only text.

use std::collections::BTreeSet;

use unskew_eventlog::{Metric, Node, NodeId, Plan};
use unskew_model::JoinType;
use unskew_model::OperatorKind;
use unskew_model::node::{Grouping, NodeKind};

/// Splits at a separator outside all brackets.
pub fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0_i32);
    for (at, character) in text.char_indices() {
        if depth == 0 && at >= start && text[at..].starts_with(separator) {
            parts.push(&text[start..at]);
            start = at + separator.len();
        }
        depth += i32::from("([".contains(character)) - i32::from(")]".contains(character));
    }
    parts.push(&text[start..]);
    parts
}

/// What the first bracket of this kind encloses.
pub fn enclosed(text: &str, open: char) -> Option<&str> {
    let rest = &text[text.find(open)? + 1..];
    let parts = split(rest, if open == '(' { ")" } else { "]" });
    (parts.len() > 1).then(|| parts[0])
}

/// The entries of the first list in square brackets.
pub fn list(text: &str) -> Vec<&str> {
    split(enclosed(text, '[').unwrap_or_default(), ",")
        .into_iter()
        .map(str::trim)
        .filter(|entry| !entry.is_empty())
        .collect()
}

/// `city#12L` as its name and id.
pub fn attribute(text: &str) -> Option<(&str, u64)> {
    let (name, id) = text.rsplit_once('#')?;
    Some((name, id.trim_end_matches('L').parse().ok()?))
}

/// Plan text without attribute ids, cut to a line.
pub fn readable(text: &str) -> String {
    let mut pieces = text.split(", [plan_id=").next().unwrap_or_default().split('#');
    let first = pieces.next().unwrap_or_default();
    let rest = pieces
        .map(|piece| piece.trim_start_matches(|c: char| c.is_ascii_digit()))
        .map(|piece| piece.strip_prefix('L').unwrap_or(piece));
    [first].into_iter().chain(rest).flat_map(str::chars).take(160).collect()
}

/// The column of a key, without the casts and normalisation around it.
pub fn key_name(key: &str) -> String {
    let is_wrapper =
        ["cast(", "ansi_cast(", "try_cast(", "knownfloatingpointnormalized(", "normalizenanandzero(", "collationkey("]
            .iter()
            .any(|name| key.starts_with(name));
    match enclosed(key, '(').filter(|_| is_wrapper) {
        Some(inner) => key_name(split(inner, " as ")[0]),
        None => readable(split(split(key, " ASC")[0], " DESC")[0]),
    }
}

/// A node, with the plan that it is in.
#[derive(Clone, Copy)]
pub struct PlanNode<'a> {
    pub plan: &'a Plan,
    pub id: NodeId,
}

impl<'a> std::ops::Deref for PlanNode<'a> {
    type Target = Node;

    fn deref(&self) -> &Node {
        self.node()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Partitioning {
    Hash,
    Range,
    Single,
    Other,
}

pub struct Shuffle<'a> {
    pub partitioning: Partitioning,
    /// For `a <=> b`, just `a`.
    pub keys: Vec<&'a str>,
    pub is_null_safe: bool,
    pub partitions: usize,
    pub is_users: bool,
}

pub struct JoinNode<'a> {
    pub keys: [Vec<&'a str>; 2],
    pub join_type: JoinType,
    pub condition: Option<&'a str>,
}

impl<'a> PlanNode<'a> {
    pub fn node(&self) -> &'a Node {
        &self.plan.nodes[self.id]
    }

    pub fn arguments(&self) -> &'a str {
        self.node().text.split_once(' ').map_or("", |(_, rest)| rest)
    }

    /// Without subqueries.
    pub fn inputs(self) -> impl Iterator<Item = Self> {
        self.node()
            .children
            .iter()
            .map(move |id| Self { id: *id, ..self })
            .filter(|child| child.kind != NodeKind::Subquery)
    }

    pub fn ancestors(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |node| node.parent.map(|id| Self { id, ..*node })).skip(1)
    }

    /// The nodes above this one that run in the same tasks.
    pub fn above_in_stage(self) -> impl Iterator<Item = Self> {
        use NodeKind::{BroadcastExchange, CachedRelation, CachedScan, ShuffleExchange, Subquery};
        self.ancestors().take_while(|node| {
            !matches!(node.kind, ShuffleExchange | BroadcastExchange | Subquery | CachedScan | CachedRelation)
        })
    }

    /// This node and its first inputs, down to a leaf.
    pub fn descent(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |node| node.inputs().next())
    }

    /// This node and all below it.
    pub fn subtree(self) -> impl Iterator<Item = Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|node| pending.extend(node.inputs())))
    }

    /// The last step of the path of each table that is read at or below this node.
    pub fn tables(self) -> BTreeSet<String> {
        let table = |node: Self| {
            let path = *list(node.node().metadata.get("Location")?).first()?;
            path.split('?').next()?.rsplit('/').find(|step| !step.is_empty() && !step.contains('='))
        };
        self.subtree().filter_map(table).map(String::from).collect()
    }

    /// The operator that needs this exchange, and its node if it has one.
    pub fn reading_operator(self) -> (OperatorKind, Option<Self>) {
        let shuffle = self.shuffle();
        match self.above_in_stage().find_map(|node| Some((node.consumer_kind()?, Some(node)))) {
            Some(found) => found,
            None if shuffle.partitioning == Partitioning::Range && !shuffle.is_users => (OperatorKind::Sort, None),
            None => (OperatorKind::Repartition, None),
        }
    }

    pub fn is_exchange(&self) -> bool {
        self.kind == NodeKind::ShuffleExchange
    }

    pub fn is_aggregate(&self) -> bool {
        self.kind == NodeKind::Aggregate
    }

    /// The first node at or below this one that is no mere wrapper.
    pub fn unwrapped(self) -> Option<Self> {
        self.descent().find(|node| !node.kind.is_wrapper())
    }

    pub fn functions(&self) -> Vec<&'a str> {
        list(self.node().text.split_once("functions=").map_or("", |(_, rest)| rest))
    }

    pub fn is_partial_aggregate(&self) -> bool {
        self.is_aggregate()
            && self.functions().iter().any(|call| call.starts_with("partial_") || call.starts_with("merge_"))
    }

    /// The kind of an operator that needs its input partitioned.
    pub fn consumer_kind(&self) -> Option<OperatorKind> {
        let is_first_phase = || self.functions().iter().any(|call| call.starts_with("partial_"));
        match self.kind {
            kind if kind.is_shuffle_join() => Some(OperatorKind::Join),
            NodeKind::Aggregate if !is_first_phase() => Some(OperatorKind::Aggregate),
            NodeKind::UserFunction(Grouping::ByKey) => Some(OperatorKind::Aggregate),
            NodeKind::Window | NodeKind::UserFunction(Grouping::ByWindow) => Some(OperatorKind::Window),
            _ => None,
        }
    }

    pub fn join(&self) -> Option<JoinNode<'a>> {
        let parts = split(self.arguments(), ", ");
        let [left, right, join_type, rest @ ..] = &parts[..] else { return None };
        let condition = rest.iter().copied().find(|part| part.contains('#'));
        Some(JoinNode { keys: [list(left), list(right)], join_type: JoinType::parse(join_type)?, condition })
            .filter(|_| self.kind.is_join())
    }

    pub fn shuffle(&self) -> Shuffle<'a> {
        let text = self.node().text.as_str();
        let named = [
            ("hashpartitioning(", Partitioning::Hash),
            ("rangepartitioning(", Partitioning::Range),
            ("RoundRobinPartitioning(", Partitioning::Other),
        ];
        let found = named.iter().find_map(|(name, kind)| Some((*kind, enclosed(&text[text.find(name)?..], '(')?)));
        let mut keys = found.map_or(Vec::new(), |(_, arguments)| split(arguments, ", "));
        let partitions =
            keys.pop().and_then(|count| count.parse().ok()).unwrap_or(1).clamp(1, unskew_model::conf::MAX_PARTITIONS);
        let is_single = text.contains("SinglePartition") || (found.is_some() && partitions == 1);
        let partitioning =
            if is_single { Partitioning::Single } else { found.map_or(Partitioning::Other, |(kind, _)| kind) };
        let (keys, null_safe): (Vec<_>, Vec<_>) = plain_keys(&keys).into_iter().unzip();
        Shuffle {
            partitioning,
            keys,
            is_null_safe: null_safe.contains(&true),
            partitions,
            is_users: text.contains("REPARTITION_BY") || text.contains("REBALANCE"),
        }
    }

    /// The AQE reader of this exchange.
    pub fn reader(self) -> Option<Self> {
        self.ancestors()
            .take_while(|node| node.kind.is_wrapper() || node.kind == NodeKind::ReusedExchange)
            .find(|node| matches!(node.kind, NodeKind::ShuffleRead { .. }))
    }

    /// What AQE made of this exchange's partitions.
    pub fn reader_kind(self) -> NodeKind {
        self.reader().map_or(NodeKind::Unknown, |reader| reader.kind)
    }

    pub fn was_split(self) -> bool {
        matches!(self.reader_kind(), NodeKind::ShuffleRead { is_split: true, .. })
    }

    pub fn bytes_read(&self, task: &unskew_eventlog::Task) -> u64 {
        task.update(self.metric(Metric::LocalBytesRead)) + task.update(self.metric(Metric::RemoteBytesRead))
    }
}

/// Folds each `coalesce(a, zero), isnull(a)` back into `a`, marked as null-safe.
pub fn plain_keys<'a>(keys: &[&'a str]) -> Vec<(&'a str, bool)> {
    let mut plain: Vec<(&str, bool)> = Vec::new();
    for key in keys {
        match (key.strip_prefix("isnull(").and_then(|rest| rest.strip_suffix(')')), plain.last_mut()) {
            (Some(value), Some(last)) if last.0.contains(&format!("coalesce({value}, ")) => *last = (value, true),
            _ => plain.push((key, false)),
        }
    }
    plain
}
