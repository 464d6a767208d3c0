//! Builds the cure of a join: the steps that replace the join in the query.

use itertools::Itertools;
use unskew_model::{Column, Side, Sides};
use unskew_remedy::expression::{call, column};
use unskew_remedy::operator::{self, JoinKey, Operator as Description, Relation};
use unskew_remedy::recipe::{Item, Select};
use unskew_remedy::remedies::broadcast;
use unskew_remedy::{Decline, Remedy};
use unskew_sql::block::{Block, JoinSite, Site, Source};
use unskew_sql::nondeterminism::Nondeterminism;
use unskew_sql::plan::Join;
use unskew_sql::{ColumnId, Expr};

use super::ansi_errors::{gains_filters, require_safe_keys, without_raising_casts};
use super::assumptions::add_session_test;
use super::attempt::Attempt;
use super::definitions::{may_be_char_column, with_definitions_tested};
use super::describe::{copied, input_rows, name_columns, relation, write_recipe};
use super::hashed_columns::{self, SaltedColumns, salted_columns};
use super::retry::RetryAnalysis;
use crate::cure::{Cure, CureInput, Form, Pipeline};
use crate::naming::Naming;
use crate::{Backend, Result, edit};

pub(super) fn cure(attempt: &Attempt, naming: &mut Naming, join: &Join) -> Result<Cure> {
    let (node, bound) = (attempt.operator.node, &attempt.analysis.bound);
    let Site::Join(site) = &bound.sites[&node] else { unreachable!("a join has a join's site") };
    let block = &bound.blocks[site.block];
    if attempt.remedy == Remedy::Broadcast && attempt.backend == Backend::Text {
        let broadcast_sides = broadcast::broadcast_sides(attempt.sizing)?;
        if edit::can_hint(block, site, &broadcast_sides) {
            return Ok(Cure {
                node,
                rewrite: broadcast::in_place(attempt.sizing)?,
                form: Form::Hints(broadcast_sides),
                readings: vec![1, 1],
            });
        }
    }
    // The earlier cure of a subquery may read columns that the join's cure would leave out.
    if attempt.earlier_in_block().any(|cure| matches!(cure.form, Form::Changes(_))) {
        return Err(Decline::OneAtATime.into());
    }
    if site.is_enclosed {
        return Err(Decline::Position(
            "inside parentheses with an alias, on the right of another join, or under PIVOT",
        )
        .into());
    }

    if attempt.remedy != Remedy::Broadcast {
        require_safe_keys(attempt, join)?;
    }

    let (merged, output) = columns_read_later(attempt, join, site, block);
    let [left, right] =
        Side::BOTH.map(|side| side_columns(attempt, join, side, block.sources_in(site.sides[side].span), &output));
    let sides = [left?, right?];
    let mut rows = Side::BOTH.map(|side| {
        input_rows(attempt, naming, &attempt.operator.shape.label(side), join.inputs[side], sides[side].columns.clone())
    });
    let mut pipeline = Pipeline::new(&rows[Side::Left].name, output);
    let compared = attempt.operator.equalities.concat();
    let [left, right] = Side::BOTH.map(|side| {
        with_definitions_tested(attempt, naming, &mut rows[side], site.sides[side].span, &compared, &mut pipeline)
    });
    pipeline.result = left?;
    add_session_test(attempt, naming, &mut pipeline);
    let names = [pipeline.result.clone(), right?];
    let description = describe_join(attempt, naming, join, &rows, &names, &pipeline.columns)?;
    let mut rewrite = write_recipe(attempt, naming, &Description::Join(Box::new(description)))?;
    if let Some(share) = sides.iter().filter_map(|side| side.repeated_share).reduce(f64::max) {
        rewrite.cautions = hashed_columns::caution(share).into_iter().collect();
    }
    pipeline.apply(&rewrite);
    merge_keys(attempt, naming, &merged, &mut pipeline);
    let readings = names.iter().map(|name| rewrite.recipe.readings(name)).collect();
    Ok(Cure { node, rewrite, form: Form::Join(rows, pipeline), readings })
}

/// What the rest of the `SELECT` reads of a join: the keys that its `USING` merges, and the columns of its sides.
fn columns_read_later(
    attempt: &Attempt,
    join: &Join,
    site: &JoinSite,
    block: &Block,
) -> (Vec<(ColumnId, Sides<ColumnId>)>, Vec<ColumnId>) {
    let read = edit::columns_read_outside(block, site.joined.span);
    let merged = site.merged.iter().filter(|(key, _)| read.contains(key)).copied().collect_vec();
    let of_sides = read.into_iter().filter(|column| attempt.plan()[*column].node < attempt.operator.node);
    let mut output = of_sides.chain(merged.iter().flat_map(|(_, pair)| *pair)).sorted().dedup().collect_vec();
    if output.is_empty() {
        let mut compared = join.conditions.iter().flat_map(Expr::columns);
        output.extend(compared.find(|column| attempt.plan().side_of(join, *column) == Side::Left));
    }
    (merged, output)
}

fn side_columns(
    attempt: &Attempt,
    join: &Join,
    side: Side,
    sources: &[Source],
    output: &[ColumnId],
) -> Result<SaltedColumns> {
    let read = output.iter().copied().chain(join.conditions.iter().flat_map(Expr::columns));
    let columns = read.filter(|column| attempt.plan().side_of(join, *column) == side).collect_vec();
    if attempt.remedy == Remedy::Salt && attempt.is_cut(side) {
        return salted_columns(attempt, side, join.inputs[side], sources, &columns);
    }
    Ok(SaltedColumns::unsampled(columns))
}

fn describe_join(
    attempt: &Attempt,
    naming: &Naming,
    join: &Join,
    rows: &Sides<CureInput>,
    names: &Sides<String>,
    output: &[ColumnId],
) -> Result<operator::Join> {
    let (plan, operator) = (attempt.plan(), attempt.operator);
    let condition = Expr::all(join.conditions.iter().cloned());
    let flat_condition = copied(naming, &condition)?;
    let compared = |side: Side| condition.columns().filter(move |column| plan.side_of(join, *column) == side).unique();
    let volatile = |expression: &Expr| {
        let mut calls = expression.walk().filter_map(|part| Some((part.as_call()?, &part.data_type)));
        calls.find_map(|(call, data_type)| Nondeterminism::of_function(&call.name, data_type))
    };
    let input = |side: Side| -> Result<Relation> {
        let deciding = compared(side).map(|column| plan.read(column)).collect_vec();
        let carried = rows[side].columns.iter().map(|column| plan.read(*column)).collect_vec();
        let nondeterminism = match (attempt.remedy, volatile(&condition)) {
            (Remedy::Broadcast, _) => None,
            (_, None) => RetryAnalysis::of(attempt).nondeterminism(join.inputs[side], &deciding, &carried)?,
            (_, cause) => cause,
        };
        Ok(Relation {
            nondeterminism,
            gains_filters: gains_filters(attempt.analysis, join.inputs[side]),
            ..relation(attempt, naming, side, join.inputs[side], &names[side], &rows[side].columns)?
        })
    };
    let null_safe = operator.shape.join.iter().flat_map(|join| &join.null_safe);
    let key = |(at, null_safe): (usize, &bool)| JoinKey {
        sides: Side::BOTH
            .map(|side| naming.flattened(&without_raising_casts(attempt.analysis, &operator.keys[side as usize][at]))),
        null_safe: *null_safe,
        may_be_padded: operator.equalities[at].iter().any(|side| may_be_char_column(attempt, side)),
    };
    let described = |column: ColumnId| Column::new(naming.flat(column), plan[column].data_type.clone());
    let has_predicate = operator.equalities.len() < join.conditions.len();
    Ok(operator::Join {
        inputs: [input(Side::Left)?, input(Side::Right)?],
        join_type: join.join_type,
        condition: flat_condition,
        keys: null_safe.enumerate().map(key).collect(),
        volatile_key: operator.equalities.iter().flatten().find_map(volatile),
        volatile_condition: volatile(&condition),
        predicate_columns: has_predicate.then(|| Side::BOTH.map(|side| compared(side).map(described).collect())),
        output: output
            .iter()
            .map(|column_id| (plan.side_of(join, *column_id), naming.flat(*column_id).to_owned()))
            .collect(),
    })
}

fn merge_keys(attempt: &Attempt, naming: &mut Naming, merged: &[(ColumnId, Sides<ColumnId>)], pipeline: &mut Pipeline) {
    if merged.is_empty() {
        return;
    }
    let keys = merged.iter().map(|(key, _)| *key).collect_vec();
    name_columns(attempt, naming, &keys, "merged");
    let item = |(key, [left, right]): &(ColumnId, Sides<ColumnId>)| {
        let [key, left, right] = [key, left, right].map(|column| naming.flat(*column));
        Item::named(call("coalesce", [column(left), column(right)]), key)
    };
    let select = Select::from(&pipeline.result).adding(merged.iter().map(item));
    pipeline.push(naming.taken.fresh("keys_merged"), select);
    pipeline.columns.extend(keys);
}
