//! The skewed operators as calls of the Python package.

use itertools::Itertools;
use unskew_model::node::NodeKind;
use unskew_model::{JoinType, OperatorKind, Side};
use unskew_remedy::python::{DropIn, DropIns, is_identifier, string, strings};
use unskew_sql::Names;
use unskew_sql::quote;

use super::expression::{Value, translate};
use super::python_window::{WindowDraft, computed};
use super::window::sort_key;
use super::{Column, Traced, Tracer};
use crate::chain::Chain;
use crate::plan::{PlanNode, attribute, key_name, list, plain_keys, split};

/// The plainly named attributes in plan text.
pub(super) fn attributes_in(text: &str) -> impl Iterator<Item = (&str, u64)> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '#');
    words.filter_map(attribute).filter(|(name, _)| !name.is_empty())
}

/// A variable named after the table that a node reads, if it reads just one.
fn frame(node: PlanNode, fallback: &str) -> String {
    let Ok(table) = node.tables().into_iter().exactly_one() else { return fallback.into() };
    let prefix = if node.subtree().any(changes_rows) { "prepared_" } else { "" };
    let name = format!("{prefix}{}", table.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
    Some(name).filter(|name| is_identifier(name)).unwrap_or(fallback.into())
}

/// After such a node, a table's bare name would stand for other rows.
fn changes_rows(node: PlanNode) -> bool {
    // Spark adds these itself, for a join's keys.
    let only_drops_nulls = |filter: &str| {
        filter
            .split(" AND ")
            .all(|part| part.trim_start_matches('(').starts_with("isnotnull(") && !part.contains(" OR "))
    };
    match node.kind {
        NodeKind::Filter => !only_drops_nulls(node.arguments()),
        NodeKind::Scan(_) => {
            let pruning = node.metadata.get("PartitionFilters").map_or(Vec::new(), |filters| list(filters));
            !pruning.into_iter().all(only_drops_nulls)
        }
        NodeKind::Union | NodeKind::Expand | NodeKind::Limit | NodeKind::Sample | NodeKind::UserFunction(_) => true,
        kind => kind.is_join() || node.consumer_kind().is_some(),
    }
}

/// Named expressions as keyword arguments.
pub(super) struct Keywords {
    taken: Names,
    pub arguments: Vec<String>,
}

impl Default for Keywords {
    fn default() -> Self {
        let taken = Names::avoiding(["df", "by", "partition_by", "order_by", "remedy", "hot_keys"]);
        Self { taken, arguments: Vec::new() }
    }
}

impl Keywords {
    /// Returns the keyword.
    pub fn add(&mut self, name: &str, sql: &str) -> String {
        let is_free = is_identifier(name) && self.taken.claim(name);
        let keyword = if is_free { name.into() } else { self.taken.fresh(&format!("{name}_value")) };
        self.arguments.push(format!("{keyword}={}", string(sql)));
        keyword
    }
}

/// The nodes between two in a stage that do anything.
fn between<'a>(lower: PlanNode<'a>, upper: PlanNode<'a>) -> Vec<PlanNode<'a>> {
    lower.ancestors().take_while(|node| node.id != upper.id).filter(|node| !node.kind.is_wrapper()).collect()
}

/// The projection that comes next among these nodes, if one does.
fn next_project<'a>(mut nodes: impl Iterator<Item = PlanNode<'a>>) -> Option<PlanNode<'a>> {
    let is_passed = |node: &PlanNode| {
        node.kind.is_wrapper() || node.is_exchange() || matches!(node.kind, NodeKind::WindowGroupLimit { .. })
    };
    nodes.find(|node| !is_passed(node)).filter(|node| node.kind == NodeKind::Project)
}

impl Tracer<'_> {
    pub fn python_calls(&mut self, chain: &Chain) -> Traced<DropIns> {
        let (exchange, columns) = (chain.exchange, self.named_columns(chain));
        let keys = exchange.shuffle().keys;
        if chain.nodes.is_empty() {
            let kind = exchange.reading_operator().0;
            let key = |key: &&str| match kind {
                OperatorKind::Sort => sort_key(key, &columns),
                _ => translate(key, &columns).map(|key| key.sql),
            };
            let by: Vec<String> = keys.iter().map(key).try_collect()?;
            return Ok(DropIns(vec![DropIn::new(kind, vec![frame(exchange, "df"), format!("by={}", strings(&by))])]));
        }
        let (mut calls, mut nodes, mut last) = (Vec::new(), chain.nodes.iter().copied().peekable(), None::<PlanNode>);
        while let Some(first) = nodes.next() {
            let reads_shuffle = last.is_none() && !between(exchange, first).into_iter().any(changes_rows);
            let (mut end, input) = (first, if reads_shuffle { frame(exchange, "df") } else { "df".into() });
            let mut call = match first.kind {
                NodeKind::Window => {
                    let mut draft = WindowDraft::new(columns.clone(), next_project(first.descent().skip(1)))?;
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
                NodeKind::Aggregate => self.aggregate_call(first, input, &columns)?,
                _ => join(first).ok_or_else(|| first.name.clone())?,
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
    fn named_columns(&mut self, chain: &Chain) -> Vec<Column> {
        let top = chain.nodes.last().unwrap_or(&chain.exchange);
        let scans = top.subtree().filter(|node| node.kind.is_scan());
        let stored = scans.filter_map(|scan| self.scan(scan).ok()).flat_map(|rows| rows.columns).collect_vec();
        let column = |(name, id): (&str, u64)| {
            let data_type = stored.iter().find(|own| own.id == id).and_then(|own| own.value.clone().ok()?.data_type);
            Column { id, name: name.into(), value: Ok(Value { sql: quote::name(name), data_type }) }
        };
        let below = next_project(chain.exchange.descent());
        let nodes = below.into_iter().chain([chain.exchange]).chain(chain.exchange.above_in_stage());
        nodes.flat_map(|node| attributes_in(&node.node().text)).unique().map(column).collect()
    }

    fn aggregate_call(&self, node: PlanNode, input: String, columns: &[Column]) -> Traced<DropIn> {
        let keys = list(&node.text);
        let by: Vec<String> = keys.iter().map(|key| translate(key, columns).map(|key| key.sql)).try_collect()?;
        let results =
            self.described(node, "Results", |lists| lists("Keys") == keys && lists("Functions") == node.functions());
        let mut keywords = Keywords::default();
        for item in results.ok_or("an aggregate")?.iter().filter(|item| item.contains('(')) {
            let parts = split(item, " AS ");
            let name = attribute(parts[parts.len() - 1]).map_or("result", |(name, _)| name);
            keywords.add(name, &translate(parts[0], columns)?.sql);
        }
        let arguments = [input, format!("by={}", strings(&by))].into_iter().chain(keywords.arguments);
        Ok(DropIn::new(OperatorKind::Aggregate, arguments.collect()))
    }
}

/// Makes a call read the one before, if the job does nothing to the rows in between.
fn link(call: &mut DropIn, earlier: PlanNode, node: PlanNode, key_width: usize) {
    let is_idle = |step: &PlanNode| match step.kind {
        NodeKind::Project => computed(step).iter().all(|(_, name, _)| name.starts_with("_w")),
        _ => step.is_partial_aggregate(),
    };
    let is_join = call.kind == OperatorKind::Join;
    // A join's condition may name its frames.
    let is_by_name = !is_join || call.arguments[2].starts_with("on=\"") || call.arguments[2].starts_with("on=[\"");
    let input = node.inputs().position(|input| input.subtree().any(|below| below.id == earlier.id));
    call.previous = input.filter(|_| is_by_name && between(earlier, node).iter().all(is_idle));
    // A later join's key may be hot on its other side too, and the parts of a key may come in another order.
    call.shares_key = !is_join && key_width == 1;
}

fn join(node: PlanNode) -> Option<DropIn> {
    let (parts, (left, right)) = node.join().zip(node.inputs().collect_tuple())?;
    let frames = Some([frame(left, "left"), frame(right, "right")])
        .filter(|[a, b]| a != b)
        .unwrap_or(["left".into(), "right".into()]);
    let keys = parts
        .keys
        .each_ref()
        .map(|keys| plain_keys(keys).into_iter().map(|(key, null_safe)| (key_name(key), null_safe)).collect_vec());
    let is_plain = parts.condition.is_none() && keys.iter().flatten().all(|(name, _)| !name.contains(['(', '.']));
    let on = if !is_plain {
        "condition".into()
    } else if keys[0] == keys[1] && keys[0].iter().all(|(_, null_safe)| !null_safe) {
        strings(&keys[0].iter().map(|(name, _)| name.clone()).collect_vec())
    } else {
        let test = |at: usize| {
            let [left, right] =
                Side::BOTH.map(|side| Some(format!("{}[{}]", frames[side], string(&keys[side].get(at)?.0))));
            Some(if keys[0][at].1 {
                format!("{}.eqNullSafe({})", left?, right?)
            } else {
                format!("{} == {}", left?, right?)
            })
        };
        format!("[{}]", (0..keys[0].len()).map(test).collect::<Option<Vec<_>>>()?.join(", "))
    };
    let how = Some(parts.join_type).filter(|how| *how != JoinType::Subquery)?;
    let [left, right] = frames;
    Some(DropIn::new(
        OperatorKind::Join,
        vec![left, right, format!("on={on}"), format!("how=\"{how:?}\"").to_lowercase()],
    ))
}
