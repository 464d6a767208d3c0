//! The skewed operator as a call of the Python package.

use itertools::Itertools;
use unskew_model::node::NodeKind;
use unskew_model::{JoinType, Side};
use unskew_remedy::python::{DropIn, is_identifier, string, strings};
use unskew_sql::Names;
use unskew_sql::quote;

use super::expression::{Value, translate};
use super::operator::WindowCall;
use super::{Column, Traced, Tracer};
use crate::plan::{PlanNode, attribute, key_name, list, plain_keys, split};

/// The plainly named attributes in plan text, each as a column of that name.
fn columns_in(text: &str) -> Vec<Column> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '#').filter_map(attribute);
    let column = |(name, id): (&str, u64)| Column {
        id,
        name: name.into(),
        value: Ok(Value { sql: quote::name(name), data_type: None }),
    };
    words.filter(|(name, _)| !name.is_empty()).map(column).collect()
}

/// A variable named after the table that a node reads, if it reads just one.
fn frame(node: PlanNode, fallback: &str) -> String {
    let name = node
        .tables()
        .into_iter()
        .exactly_one()
        .ok()
        .map(|table| table.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
    name.filter(|name| is_identifier(name)).unwrap_or(fallback.into())
}

/// Named expressions as keyword arguments.
fn keywords(named: impl IntoIterator<Item = (String, String)>) -> Vec<String> {
    let mut taken = Names::avoiding(["df", "by", "partition_by", "order_by", "remedy", "hot_keys"]);
    let keyword = |(name, sql): (String, String)| {
        let name =
            if is_identifier(&name) && taken.claim(&name) { name } else { taken.fresh(&format!("{name}_value")) };
        format!("{name}={}", string(&sql))
    };
    named.into_iter().map(keyword).collect()
}

impl Tracer<'_> {
    pub fn python_call(&self, exchange: PlanNode, consumer: Option<PlanNode>) -> Traced<DropIn> {
        let input = frame(exchange, "df");
        let by = || {
            exchange
                .shuffle()
                .keys
                .iter()
                .map(|key| translate(key, &columns_in(key)).map(|key| key.sql))
                .collect::<Traced<Vec<_>>>()
        };
        match consumer {
            Some(node) if node.kind.is_shuffle_join() => join(node).ok_or_else(|| node.name.clone()),
            Some(node) if node.is_aggregate() => {
                let keys = list(&node.text);
                let results = self.described(node, "Results", |lists| {
                    lists("Keys") == keys && lists("Functions") == node.functions()
                });
                let result = |item: &String| {
                    let parts = split(item, " AS ");
                    let name = attribute(parts[parts.len() - 1]).map_or("result", |(name, _)| name);
                    translate(parts[0], &columns_in(item)).map(|value| (name.to_owned(), value.sql))
                };
                let results: Vec<_> = results
                    .ok_or("an aggregate")?
                    .iter()
                    .filter(|item| item.contains('('))
                    .map(result)
                    .try_collect()?;
                Ok(DropIn {
                    function: "aggregate",
                    arguments: [vec![input, format!("by={}", strings(&by()?))], keywords(results)].concat(),
                })
            }
            Some(node) if node.kind == NodeKind::Window => {
                let columns = columns_in(&node.text);
                let calls: Vec<_> =
                    list(&node.text).into_iter().map(|item| WindowCall::read(item, &columns)).try_collect()?;
                let first = calls.first().ok_or("a window")?;
                let order =
                    first.order.iter().map(|key| key.trim_end_matches(" ASC NULLS FIRST").to_owned()).collect_vec();
                let clauses = [("partition_by", &first.partition), ("order_by", &order)]
                    .into_iter()
                    .filter(|(_, keys)| !keys.is_empty());
                let function = |call: &WindowCall| match call.frame {
                    "" => (call.name.clone(), call.call.clone()),
                    frame => (call.name.clone(), format!("{} OVER ({frame})", call.call)),
                };
                let clauses = clauses.map(|(name, keys)| format!("{name}={}", strings(keys))).collect();
                Ok(DropIn {
                    function: "window",
                    arguments: [vec![input], clauses, keywords(calls.iter().map(function))].concat(),
                })
            }
            Some(node) => Err(node.name.clone()),
            None => Ok(DropIn { function: "rebalance", arguments: vec![input, format!("by={}", strings(&by()?))] }),
        }
    }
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
    Some(DropIn {
        function: "join",
        arguments: vec![left, right, format!("on={on}"), format!("how=\"{how:?}\"").to_lowercase()],
    })
}
