//! Writes the skewed operators as calls of the Python package.

use itertools::Itertools;
use unskew_model::OperatorKind;
use unskew_model::node::NodeKind;
use unskew_remedy::python::{DropIn, DropIns, strings};
use unskew_sql::quote;

use super::expression::translate;
use super::python_join::join;
use super::python_names::{Keywords, changes_rows, computed, frame, with_definitions};
use super::python_window::WindowDraft;
use super::sql_value::SqlValue;
use super::window::sort_key;
use super::{Traced, TracedColumn, Tracer, readable_column_name};
use crate::chain::OperatorChain;
use crate::plan::PlanNode;
use crate::plan_text::{aliased, attributes_in, items};

/// The nodes between `lower` and `upper` in a stage, without the wrappers.
fn between<'a>(lower: PlanNode<'a>, upper: PlanNode<'a>) -> Vec<PlanNode<'a>> {
    lower.ancestors().take_while(|node| node.id != upper.id).filter(|node| !node.kind.is_wrapper()).collect()
}

/// The first of these nodes that is not a wrapper, an exchange or a group limit, if it is a projection.
fn next_project<'a>(mut nodes: impl Iterator<Item = PlanNode<'a>>) -> Option<PlanNode<'a>> {
    let is_passed = |node: &PlanNode| node.kind.is_wrapper() || node.is_exchange() || node.is_group_limit();
    nodes.find(|node| !is_passed(node)).filter(|node| node.kind == NodeKind::Project)
}

impl Tracer<'_> {
    pub fn python_calls(&mut self, chain: &OperatorChain) -> Traced<DropIns> {
        let (exchange, columns) = (chain.exchange, self.named_columns(chain));
        let keys = exchange.shuffle().keys;
        if chain.nodes.is_empty() {
            let (kind, columns) = (exchange.reading_operator().0, with_definitions(columns, exchange));
            let key = |key: &&str| match kind {
                OperatorKind::Sort => sort_key(key, &columns),
                _ => translate(key, &columns).map(|key| key.sql),
            };
            let by: Vec<String> = keys.iter().map(key).try_collect()?;
            return Ok(DropIns(vec![DropIn::new(
                kind,
                vec![frame(self.view.index, exchange, "df"), format!("by={}", strings(&by))],
            )]));
        }
        let (mut calls, mut nodes, mut last) = (Vec::new(), chain.nodes.iter().copied().peekable(), None::<PlanNode>);
        while let Some(first) = nodes.next() {
            let reads_shuffle = last.is_none() && !between(exchange, first).into_iter().any(changes_rows);
            let (mut end, input) =
                (first, if reads_shuffle { frame(self.view.index, exchange, "df") } else { "df".into() });
            let mut call = match first.kind {
                NodeKind::Window => {
                    let mut draft = WindowDraft::new(with_definitions(columns.clone(), first));
                    draft.add(first)?;
                    let only_computes = |from, to| between(from, to).iter().all(|node| node.kind == NodeKind::Project);
                    while let Some(next) =
                        nodes.next_if(|next| next.kind == NodeKind::Window && only_computes(end, *next))
                    {
                        between(end, next).into_iter().chain([next]).try_for_each(|node| draft.add(node))?;
                        end = next;
                    }
                    draft.finish(next_project(end.above_in_stage()), input)?
                }
                NodeKind::Aggregate => self.aggregate_call(first, input, &with_definitions(columns.clone(), first))?,
                _ => join(self.view.index, first, &columns).ok_or_else(|| first.name.clone())?,
            };
            if let Some(last) = last {
                link(&mut call, last, first, keys.len());
            }
            calls.push(call);
            last = Some(end);
        }
        Ok(DropIns(calls))
    }

    /// The attributes that the stage mentions, each as a column of its name, with its type if a scan gives that.
    fn named_columns(&mut self, chain: &OperatorChain) -> Vec<TracedColumn> {
        let top = chain.nodes.last().unwrap_or(&chain.exchange);
        let scans = top.subtree().filter(|node| node.kind.is_scan());
        let stored = scans.filter_map(|scan| self.scan(scan).ok()).flat_map(|rows| rows.columns).collect_vec();
        let column = |(name, id): (&str, u64)| {
            let data_type =
                stored.iter().find(|column| column.id == id).and_then(|column| column.value.clone().ok()?.data_type);
            TracedColumn { id, name: name.into(), value: Ok(SqlValue::new(quote::name(name), data_type)) }
        };
        let inputs = chain.nodes.iter().flat_map(|node| node.inputs()).chain([chain.exchange]);
        let definitions = inputs.flat_map(PlanNode::internal_definitions).map(|(text, ..)| text);
        let below = next_project(chain.exchange.descent());
        let nodes = below.into_iter().chain([chain.exchange]).chain(chain.exchange.above_in_stage());
        let texts = nodes.map(|node| node.node().text.as_str()).chain(definitions);
        texts.flat_map(attributes_in).unique().map(column).collect()
    }

    fn aggregate_call(&self, node: PlanNode, input: String, columns: &[TracedColumn]) -> Traced<DropIn> {
        let by: Vec<String> =
            items(&node.text).iter().map(|key| translate(key, columns).map(|key| key.sql)).try_collect()?;
        let (functions, results) = self.results_of(node, columns).ok_or("an aggregate")?;
        let (columns, mut keywords) = ([columns, &functions].concat(), Keywords::default());
        for (text, name, _) in results.iter().filter_map(|item| aliased(item)).filter(|(text, ..)| text.contains('(')) {
            let sql = translate(text, &columns)?.sql;
            keywords.add(&readable_column_name(name, &sql), &sql);
        }
        if keywords.arguments.is_empty() {
            return Err("an aggregate that is one phase of several".into());
        }
        let arguments = [input, format!("by={}", strings(&by))].into_iter().chain(keywords.arguments);
        Ok(DropIn::new(OperatorKind::Aggregate, arguments.collect()))
    }
}

/// Makes a call read the result of the call before it, if the job does nothing to the rows in between.
fn link(call: &mut DropIn, earlier: PlanNode, node: PlanNode, key_width: usize) {
    let is_idle = |step: &PlanNode| match step.kind {
        NodeKind::Project => computed(step).iter().all(|(_, name, _)| name.starts_with("_w")),
        _ => step.is_partial_aggregate(),
    };
    let is_join = call.kind == OperatorKind::Join;
    // A join's condition may name its DataFrames, so only a join by column names can take the earlier call as an
    // argument.
    let is_by_name = !is_join || call.arguments[2].starts_with("on=\"") || call.arguments[2].starts_with("on=[\"");
    let input = node.inputs().position(|input| input.subtree().any(|below| below.id == earlier.id));
    call.previous = input.filter(|_| is_by_name && between(earlier, node).iter().all(is_idle));
    // A later call reuses the hot keys only if it is no join and the key has one part. A later join's key may be hot on
    // its other side too, and the parts of a key may come in another order.
    call.shares_key = !is_join && key_width == 1;
}
