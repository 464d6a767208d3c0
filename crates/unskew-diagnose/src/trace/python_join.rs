//! Writes a join as a call of `unskew.join`.

use itertools::Itertools;
use unskew_model::node::NodeKind;
use unskew_model::{JoinType, OperatorKind, Side, Sides};
use unskew_remedy::python::{DropIn, string, strings};

use super::TracedColumn;
use super::expression::translate;
use super::join_union::equalities;
use super::python_names::{frame, with_definitions};
use crate::index::ApplicationIndex;
use crate::plan::{JoinNode, PlanNode, plain_keys};
use crate::plan_text::{attributes_in, is_internal, key_name};

/// Returns the call for a join node. `columns` has the attributes that the join mentions.
pub(super) fn join(index: &ApplicationIndex, node: PlanNode, columns: &[TracedColumn]) -> Option<DropIn> {
    let (join, inputs) = node.join().zip(node.inputs().collect_array::<2>())?;
    let how = Some(join.join_type).filter(|how| *how != JoinType::Subquery)?;
    let mut frames = Side::BOTH.map(|side| frame(index, inputs[side], &side.to_string()));
    if frames[0] == frames[1] {
        frames = Side::BOTH.map(|side| format!("{side}_{}", frames[side]));
    }
    let on = match by_columns(&join, &frames, columns) {
        Some(columns) => columns,
        None if let Some(sql) = as_sql(&join, inputs, columns) => {
            frames = Side::BOTH.map(|side| format!("{}.alias(\"{}\")", frames[side], ["l", "r"][side]));
            format!("F.expr({})", string(&sql))
        }
        None => "condition".into(),
    };
    let [left, right] = frames;
    let needs_both_keys = (on.starts_with('"') || on.starts_with("[\"")) && reads_hidden_key(node, &join);
    let arguments = vec![left, right, format!("on={on}"), format!("how=\"{how:?}\"").to_lowercase()];
    Some(DropIn { needs_both_keys, ..DropIn::new(OperatorKind::Join, arguments) })
}

/// Whether the job reads a key column that a join by names would hide. A join by names shows the left key, or the right
/// key in a right join, or in a full join whichever key is not NULL.
fn reads_hidden_key(node: PlanNode, join: &JoinNode) -> bool {
    let above = node.ancestors().find(|ancestor| !ancestor.kind.is_wrapper() && ancestor.kind != NodeKind::Filter);
    let Some(project) = above.filter(|ancestor| ancestor.kind == NodeKind::Project) else {
        return !join.join_type.only_filters();
    };
    join.keys[0].iter().zip(&join.keys[1]).any(|(left, right)| {
        let rest = project.text.replace(&format!("coalesce({left}, {right})"), "");
        let is_read = |key: &str| attributes_in(key).any(|attribute| attributes_in(&rest).contains(&attribute));
        match join.join_type {
            JoinType::Full => is_read(left) || is_read(right),
            JoinType::Right => is_read(left),
            _ => is_read(right),
        }
    })
}

/// Returns the `on` argument for a join that only compares columns, or `None` for any other join.
fn by_columns(join: &JoinNode, frames: &Sides<String>, columns: &[TracedColumn]) -> Option<String> {
    let named = |(key, is_null_safe): (&str, bool)| (key_name(key), is_null_safe);
    let [left, right] = join.keys.each_ref().map(|keys| plain_keys(keys).into_iter().map(named).collect_vec());
    let is_column = |(name, _): &(String, bool)| !name.contains(['(', '.', '[', ' ']) && !is_internal(name);
    // A cast may be the user's own, so only a cast that widens an integer may be left out.
    let is_integer = |text: &str| {
        translate(text, columns).is_ok_and(|value| value.data_type.is_some_and(|data_type| data_type.is_integer()))
    };
    let is_said = |key: &&str| match key.split_once("cast(").and_then(|(_, rest)| rest.split_once(" as ")) {
        Some((operand, to)) => is_integer(operand) && to.starts_with("bigint)"),
        None => true,
    };
    if !join.keys.iter().flatten().all(is_said) {
        return None;
    }
    if join.condition.is_some() || !left.iter().chain(&right).all(is_column) || left.len() != right.len() {
        return None;
    }
    if left == right && left.iter().all(|(_, is_null_safe)| !is_null_safe) {
        return Some(strings(&left.into_iter().map(|(name, _)| name).collect_vec()));
    }
    let test = |((a, is_null_safe), (b, _)): (&(String, bool), &(String, bool))| {
        let (a, b) = (format!("{}[{}]", frames[0], string(a)), format!("{}[{}]", frames[1], string(b)));
        if *is_null_safe { format!("{a}.eqNullSafe({b})") } else { format!("{a} == {b}") }
    };
    Some(format!("[{}]", left.iter().zip(&right).map(test).join(", ")))
}

/// Returns a join's whole condition as SQL, with the sides called `l` and `r`.
fn as_sql(join: &JoinNode, inputs: Sides<PlanNode>, columns: &[TracedColumn]) -> Option<String> {
    let [left, right] = Side::BOTH.map(|side| {
        let ids = visible_attribute_ids(inputs[side]);
        let qualified = |column: &TracedColumn| {
            let mut column = column.clone();
            let value =
                column.value.as_mut().ok().filter(|_| ids.contains(&column.id) && !is_internal(&column.name))?;
            value.sql = format!("{}.{}", ["l", "r"][side], value.sql);
            Some(column)
        };
        with_definitions(columns.iter().filter_map(qualified).collect(), inputs[side])
    });
    let mut tests = equalities(join, &left, &right).ok()?;
    tests.extend(
        join.condition.map(|test| translate(test, &[left, right].concat())).transpose().ok()?.map(|value| value.sql),
    );
    Some(tests.join(" AND "))
}

/// The ids of the attributes at or below a join's input. The search stops at a reused exchange or a cache, because the
/// ids below those belong to another reader.
fn visible_attribute_ids(input: PlanNode) -> Vec<u64> {
    let (mut ids, mut pending) = (Vec::new(), vec![input]);
    while let Some(node) = pending.pop() {
        let is_shared = matches!(node.kind, NodeKind::ReusedExchange | NodeKind::CachedScan);
        let text = if is_shared { node.text.split(']').next().unwrap_or_default() } else { &node.text };
        ids.extend(attributes_in(text).map(|(_, id)| id));
        pending.extend(node.inputs().filter(|_| !is_shared));
    }
    ids
}
