//! Finds the operators that one hot key stalls together, because they share a shuffle and so run in the same task.

use itertools::Itertools;
use unskew_model::OperatorKind;
use unskew_model::node::NodeKind;
use unskew_sql::functions::{self, Determinism, Payload};

use crate::plan::PlanNode;
use crate::plan_text::{called_functions, list, split};

/// A shuffle, and the consecutive operators that a hot key in that shuffle stalls.
#[derive(Clone)]
pub struct OperatorChain<'a> {
    /// The shuffle's exchange or, for rows that need no shuffle, the first operator's input.
    pub exchange: PlanNode<'a>,
    /// The operators, starting with the one that reads the shuffle. Empty if no operator needs the shuffle.
    pub nodes: Vec<PlanNode<'a>>,
}

impl<'a> OperatorChain<'a> {
    /// Returns the chain above an exchange. The chain ends before the first operator that the hot key would not stall
    /// if that operator had a shuffle of its own.
    pub fn of(exchange: PlanNode<'a>) -> Self {
        let (width, mut nodes) = (exchange.shuffle().keys.len(), Vec::<PlanNode>::new());
        for node in exchange.above_in_stage() {
            let stalls = match node.kind {
                NodeKind::WindowGroupLimit { .. } if !nodes.is_empty() => false,
                _ if node.consumer_kind().is_none() => continue,
                _ if nodes.is_empty() => true,
                NodeKind::Window => node.partition_by().len() == width,
                NodeKind::Aggregate => list(&node.text).len() == width && !node.payloads().is_empty(),
                _ => true,
            };
            if !stalls || nodes.last().is_some_and(|last| last.consumer_kind() == Some(OperatorKind::Aggregate)) {
                break;
            }
            nodes.push(node);
        }
        Self { exchange, nodes }
    }

    /// The first operator after a join that needs all of a key's rows in one task.
    pub fn follower(&self) -> Option<PlanNode<'a>> {
        self.nodes.first().filter(|first| first.kind.is_join())?;
        self.nodes.iter().copied().find(|node| !node.kind.is_join())
    }

    /// The operators that one piece of SQL cures: a join with its follower, and the windows that come next.
    pub fn cured_together(&self) -> &[PlanNode<'a>] {
        let joins = self.nodes.iter().take_while(|node| node.kind.is_join()).count();
        let windows = self.nodes[joins..].iter().take_while(|node| node.kind == NodeKind::Window).count();
        match self.follower() {
            Some(_) => &self.nodes[..joins + windows.max(1)],
            None if joins == 0 && windows > 0 => &self.nodes[..windows],
            None => &self.nodes[..self.nodes.len().min(1)],
        }
    }

    /// Whether a second reading of the chain's inputs could give other rows, as after a dedup among ties.
    pub fn has_nondeterministic_input(&self) -> bool {
        let is_nondeterministic = |name: &str| {
            let function = functions::find(name.trim_start_matches("partial_"));
            function.is_some_and(|function| {
                !matches!(function.determinism, Determinism::Deterministic | Determinism::FloatSum)
            })
        };
        let inputs = self.nodes.first().map_or(vec![self.exchange], |first| first.inputs().collect());
        inputs.into_iter().flat_map(PlanNode::subtree).any(|node| called_functions(&node.text).any(is_nondeterministic))
    }

    pub fn windows(&self) -> impl Iterator<Item = PlanNode<'a>> {
        self.nodes.iter().copied().filter(|node| node.kind == NodeKind::Window)
    }
}

impl<'a> PlanNode<'a> {
    /// The `PARTITION BY` keys of a window node. Spark leaves empty lists out of the node's text, so the second list
    /// may hold the sort keys instead.
    pub fn partition_by(&self) -> Vec<&'a str> {
        let keys = split(self.arguments(), ", ").get(1).map_or(Vec::new(), |keys| list(keys));
        keys.into_iter().filter(|key| !key.contains(" NULLS ")).collect_vec()
    }

    /// What an aggregate node's functions send through the shuffle, for the functions that send more than one row for a
    /// key.
    pub fn payloads(&self) -> Vec<Payload> {
        let payload = |call: &str| Some(functions::find(call.split('(').next()?)?.payload);
        self.functions().into_iter().filter_map(payload).filter(|payload| *payload != Payload::Partial).collect()
    }
}
