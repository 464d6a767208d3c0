//! Walks a logged plan, and reads keys, join types and partitioning from its nodes, whose arguments are only text.

use unskew_eventlog::{Metric, Node, NodeId, Plan};
use unskew_model::JoinType;
use unskew_model::OperatorKind;
use unskew_model::node::{Grouping, NodeKind};

use crate::plan_text::{
    aliased, attribute, enclosed, is_internal, items, key_name, list, masked_key_name, split, unsorted,
};

/// Spark's default number of shuffle partitions, for an input whose number the plan does not show.
const USUAL_PARTITIONS: usize = 200;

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

/// How an exchange partitions its rows.
pub struct LoggedShuffle<'a> {
    pub partitioning: Partitioning,
    /// The partitioning keys. For a null-safe comparison `a <=> b`, the key is just `a`.
    pub keys: Vec<&'a str>,
    pub is_null_safe: bool,
    pub partitions: usize,
    /// Whether the job asked for the shuffle, with a repartition or a rebalance.
    pub is_explicit_repartition: bool,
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

    /// The node's children, without its subqueries.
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

    /// This node, its first input, that node's first input, and so on down to a leaf.
    pub fn descent(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |node| node.inputs().next())
    }

    /// This node and all the nodes below it, without subqueries.
    pub fn subtree(self) -> impl Iterator<Item = Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|node| pending.extend(node.inputs())))
    }

    /// The kind of the operator that needs this exchange, and the operator's node if it has one.
    pub fn reading_operator(self) -> (OperatorKind, Option<Self>) {
        let shuffle = self.shuffle();
        match self.above_in_stage().find_map(|node| Some((node.consumer_kind()?, Some(node)))) {
            Some(found) => found,
            None if shuffle.partitioning == Partitioning::Range && !shuffle.is_explicit_repartition => {
                (OperatorKind::Sort, None)
            }
            None => (OperatorKind::Repartition, None),
        }
    }

    pub fn is_exchange(&self) -> bool {
        self.kind == NodeKind::ShuffleExchange
    }

    pub fn is_aggregate(&self) -> bool {
        self.kind == NodeKind::Aggregate
    }

    /// The first node at or below this one that is not a mere wrapper.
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

    pub fn is_group_limit(&self) -> bool {
        matches!(self.kind, NodeKind::WindowGroupLimit { .. })
    }

    /// Whether this aggregate node is the phase that runs before the shuffle. A `distinct` has no function to tell by,
    /// but its second phase reads a shuffle or its first phase.
    pub fn is_first_phase(&self) -> bool {
        let input = self.inputs().next().and_then(Self::unwrapped);
        let is_placed = |input: Self| match input.kind {
            NodeKind::ShuffleExchange | NodeKind::ReusedExchange => {
                let below = input.descent().find(|node| node.is_aggregate());
                below.is_some_and(|first| items(&first.text).len() == items(&self.text).len())
            }
            _ => {
                input.is_aggregate()
                    && input.functions().is_empty()
                    && items(&input.text).len() == items(&self.text).len()
            }
        };
        match &self.functions()[..] {
            [] => !input.is_some_and(is_placed),
            calls => calls.iter().any(|call| call.starts_with("partial_")),
        }
    }

    /// The expressions that Spark computed just below this node under generated names, from the top down. Each is its
    /// text, its name and its id.
    pub fn internal_definitions(self) -> Vec<(&'a str, &'a str, u64)> {
        let is_passed = |node: &Self| {
            node.kind.is_wrapper()
                || node.is_exchange()
                || node.is_group_limit()
                || (node.is_aggregate() && node.is_first_phase())
                || matches!(node.kind, NodeKind::Project | NodeKind::Filter)
        };
        let skipped_nodes = usize::from(!is_passed(&self));
        let defining = self
            .descent()
            .skip(skipped_nodes)
            .take_while(is_passed)
            .filter(|node| node.kind == NodeKind::Project || node.is_aggregate());
        defining
            .flat_map(|node| items(&node.node().text))
            .filter_map(aliased)
            .filter(|(_, name, _)| is_internal(name))
            .collect()
    }

    /// The keys of this node's shuffle, with each of Spark's generated names replaced by the expression that it stands
    /// for.
    fn defined_keys(self) -> Vec<&'a str> {
        let definitions = self.internal_definitions();
        let defined = |key: &'a str| {
            let id = attribute(unsorted(key)).map(|(_, id)| id);
            definitions.iter().find(|(.., defined_id)| Some(*defined_id) == id).map_or(key, |(text, ..)| text)
        };
        self.shuffle().keys.into_iter().map(defined).collect()
    }

    /// The keys of this node's shuffle, as the user wrote them.
    pub fn key_names(self) -> Vec<String> {
        self.defined_keys().into_iter().map(key_name).collect()
    }

    /// The keys of this node's shuffle without their literals, for a masked report.
    pub fn masked_key_names(self) -> Vec<String> {
        self.defined_keys().into_iter().map(masked_key_name).collect()
    }

    /// Whether this node and `other` are the same exchange, which a plan may hold more than once.
    pub fn is_same_exchange(&self, other: &Node) -> bool {
        self.metrics == other.metrics
            || self.metric(Metric::RecordsWritten).is_some_and(|id| other.metric(Metric::RecordsWritten) == Some(id))
    }

    /// The kind of operator that this node is, if it is one that needs its input partitioned by a key.
    pub fn consumer_kind(&self) -> Option<OperatorKind> {
        match self.kind {
            kind if kind.is_shuffle_join() => Some(OperatorKind::Join),
            NodeKind::Aggregate if !self.is_first_phase() => Some(OperatorKind::Aggregate),
            NodeKind::UserFunction(Grouping::ByKey) => Some(OperatorKind::Aggregate),
            NodeKind::Window | NodeKind::UserFunction(Grouping::ByWindow) => Some(OperatorKind::Window),
            _ => None,
        }
    }

    pub fn join(&self) -> Option<JoinNode<'a>> {
        let parts = split(self.arguments(), ", ");
        let (keys, rest) = match &parts[..] {
            [left, right, rest @ ..] if left.starts_with('[') => ([list(left), list(right)], rest),
            rest => (Default::default(), rest),
        };
        let join_type = rest.iter().take(2).find_map(|part| JoinType::parse(part)).filter(|_| self.kind.is_join())?;
        let condition = rest.iter().copied().find(|part| part.contains('#') && JoinType::parse(part).is_none());
        Some(JoinNode { keys, join_type, condition })
    }

    /// The partitioning of an exchange. For an operator's input that needs no exchange, as it lies in buckets, this is
    /// the partitioning that takes the exchange's place.
    pub fn shuffle(&self) -> LoggedShuffle<'a> {
        if !self.is_exchange() {
            return self.in_place_of_shuffle();
        }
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
        LoggedShuffle {
            partitioning,
            keys,
            is_null_safe: null_safe.contains(&true),
            partitions,
            is_explicit_repartition: self.has_repartition_origin(),
        }
    }

    /// Whether the job asked for this exchange. The exchange's origin is then `REPARTITION_BY_COL` or the like, in
    /// Spark 3.1 `REPARTITION` or `REPARTITION_WITH_NUM`, and in 3.0 `false`. Photon has the origin on the stage node
    /// above.
    fn has_repartition_origin(&self) -> bool {
        let stage = self.ancestors().next().filter(|above| above.name.ends_with("ShuffleMapStage"));
        let mut arguments = [Some(*self), stage].into_iter().flatten().flat_map(|node| split(node.arguments(), ", "));
        arguments.any(|argument| {
            argument.starts_with("REPARTITION") || argument.starts_with("REBALANCE") || argument == "false"
        })
    }

    /// The first step after this exchange that may rely on which partition each row is in: a user's function, or a node
    /// that we do not know, such as a stream's join. A write does not rely on that.
    pub fn reader_of_layout(self) -> Option<Self> {
        let is_write = |node: &Self| {
            ["Write", "Insert", "Append", "Overwrite", "ReplaceData", "AsSelect", "Save"]
                .iter()
                .any(|word| node.name.contains(word))
        };
        let mut steps = self.above_in_stage().take_while(|node| !is_write(node));
        steps.find(|node| matches!(node.kind, NodeKind::UserFunction(_) | NodeKind::Unknown))
    }

    /// Whether this exchange is a `REBALANCE`, whose large partitions AQE may split whatever reads them.
    pub fn is_rebalance(&self) -> bool {
        self.is_exchange() && split(self.arguments(), ", ").iter().any(|argument| argument.starts_with("REBALANCE"))
    }

    fn in_place_of_shuffle(&self) -> LoggedShuffle<'a> {
        let keys = self.ancestors().next().map_or(Vec::new(), |operator| match operator.join() {
            Some(JoinNode { keys: [left, right], .. }) => {
                if operator.children.first() == Some(&self.id) {
                    left
                } else {
                    right
                }
            }
            None if operator.kind == NodeKind::Window => operator.partition_by(),
            None => items(&operator.node().text),
        });
        let (keys, null_safe): (Vec<_>, Vec<_>) = plain_keys(&keys).into_iter().unzip();
        let partitions = self.descent().find_map(|node| node.buckets()).unwrap_or(USUAL_PARTITIONS);
        LoggedShuffle {
            partitioning: Partitioning::Hash,
            keys,
            is_null_safe: null_safe.contains(&true),
            partitions: partitions.clamp(1, unskew_model::conf::MAX_PARTITIONS),
            is_explicit_repartition: false,
        }
    }

    /// The AQE reader of this exchange.
    pub fn reader(self) -> Option<Self> {
        self.ancestors()
            .take_while(|node| node.kind.is_wrapper() || node.kind == NodeKind::ReusedExchange)
            .find(|node| matches!(node.kind, NodeKind::ShuffleRead { .. }))
    }

    /// The kind of this exchange's AQE reader, which says whether AQE split or coalesced the partitions.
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

/// Returns the keys, each with whether it is null-safe. Spark plans a null-safe key `a` as the pair
/// `coalesce(a, zero), isnull(a)`, which is folded back into `a`.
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
