//! The drop-ins. Each call is written as a query of one operator, so it is analysed and decided as `fix` does it.
//!
//! A join reads the frames `left` and `right`, and `plain` is their untouched join. The others read the frame `input`.

use itertools::Itertools;
use serde::Deserialize;
use unskew_model::units::ratio;
use unskew_model::{JoinType, OperatorKind, Side, same_name};
use unskew_remedy::recipe::{Item, Select, Step};
use unskew_remedy::{Choice, Harmless, Observed, Reason, Remedy, python};
use unskew_rewrite::cure::{Cure, Form, Naming};
use unskew_rewrite::{Analysis, Backend, Error, Fixer, Outcome, Result};
use unskew_sql::plan::Operation;
use unskew_sql::{ColumnId, Dialect, Expr, Names, Unsupported, quote};

use crate::query::leaving_errors_to_spark;
use crate::request::{left, rewrote};
use crate::{Answer, Program, Question, Remote, Request, explained};

#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub enum On {
    Using(Vec<String>),
    /// SQL that calls the sides `l` and `r`.
    Condition(String),
}

struct Call<'a> {
    request: &'a Request<'a>,
    remote: Remote<'a>,
    dialect: Dialect,
    kind: OperatorKind,
    title: String,
    observed: Option<Observed>,
    may_hint: bool,
}

pub fn join_type(how: &str) -> Result<JoinType> {
    JoinType::parse(how)
        .ok_or_else(|| Error::Usage(format!("how takes inner, left, right, full, semi or anti, not {how}")))
}

pub fn join(request: &Request, on: &On, how: &str) -> Result<Answer> {
    let join_type = join_type(how)?;
    let mut call = Call { title: format!("{join_type} join"), ..Call::new(request, OperatorKind::Join)? };
    let plain = || call.remote.explain(Question::Formatted, &Program::of(Select::from("plain")));
    if request.choice.remedy.is_none() && explained::is_broadcast_join(&plain()?) {
        call.observed = Some(Observed::Broadcast);
    }
    let constraint = match on {
        On::Using(names) => format!("USING ({})", names.iter().map(|name| quote::name(name)).join(", ")),
        On::Condition(condition) => format!("ON {}", call.checked(condition)?),
    };
    call.answer(&format!("SELECT * FROM `left` AS l {join_type} JOIN `right` AS r {constraint}"), None)
}

/// Returns the keys, then the results, which are expressions over aggregate functions.
pub fn aggregate(request: &Request, by: &[String], results: &[String]) -> Result<Answer> {
    let call = Call::new(request, OperatorKind::Aggregate)?;
    let items: Vec<String> = by.iter().chain(results).map(|item| call.checked(item)).try_collect()?;
    let group_by = if by.is_empty() { String::new() } else { format!(" GROUP BY {}", (1..=by.len()).join(", ")) };
    call.answer(&format!("SELECT {} FROM input{group_by}", items.join(", ")), None)
}

/// Each function has a name and an `OVER` clause. As in `withColumns`, it replaces a column of that name.
pub fn window(request: &Request, functions: &[(String, String)]) -> Result<Answer> {
    let call = Call::new(request, OperatorKind::Window)?;
    let items: Vec<String> = functions.iter().map(|(_, function)| call.checked(function)).try_collect()?;
    let columns = call.remote.frame_columns("input")?;
    let replacing = |column: &str| functions.iter().position(|(name, _)| call.dialect.same_name(name, column));
    let kept = columns
        .iter()
        .enumerate()
        .map(|(at, column)| replacing(&column.name).map_or(at, |function| columns.len() + function));
    let is_new =
        |function: &usize| !columns.iter().any(|column| call.dialect.same_name(&functions[*function].0, &column.name));
    let added = (0..functions.len()).filter(is_new).map(|function| columns.len() + function);
    call.answer(&format!("SELECT *, {} FROM input", items.join(", ")), Some(kept.chain(added).collect()))
}

/// `may_hint` is false where the session cannot pass a `REBALANCE` hint on.
pub fn rebalance(request: &Request, by: &[String], may_hint: bool) -> Result<Answer> {
    let call = Call { may_hint, ..Call::new(request, OperatorKind::Repartition)? };
    let columns = call.remote.frame_columns("input")?;
    let mut names = Names::avoiding(columns.iter().map(|column| &column.name));
    let (mut items, mut keys) = (String::from("*"), Vec::new());
    for key in by {
        if columns.iter().any(|column| same_name(&column.name, &quote::unquoted(key))) {
            keys.push(call.checked(key)?);
        } else {
            let name = names.fresh("computed_key");
            items += &format!(", {} AS {name}", call.checked(key)?);
            keys.push(name);
        }
    }
    call.answer(
        &format!("SELECT {items} FROM input DISTRIBUTE BY {}", keys.join(", ")),
        Some((0..columns.len()).collect()),
    )
}

impl<'a> Call<'a> {
    fn new(request: &'a Request, kind: OperatorKind) -> Result<Self> {
        if let Some(remedy) = request.choice.remedy.filter(|remedy| remedy.operator() != kind) {
            let fitting = Remedy::for_operator(kind).join(", ");
            return Err(Error::Usage(format!("{remedy} is no remedy for this call; use auto, {fitting}")));
        }
        let (remote, dialect) = (Remote::of_frames(request.spark), Dialect::of_expressions(&request.cluster.conf)?);
        Ok(Self { request, remote, dialect, kind, title: kind.to_string(), observed: None, may_hint: true })
    }

    /// One expression, on a line of its own in case it ends in a comment.
    fn checked(&self, text: &str) -> Result<String> {
        leaving_errors_to_spark(unskew_sql::check_expression(text, &self.dialect).map_err(Error::from))?;
        Ok(format!("{text}\n"))
    }

    /// `picked` has the positions of the query's columns to return, unless that is all of them.
    fn answer(&self, query: &str, picked: Option<Vec<usize>>) -> Result<Answer> {
        let only = |message: String| Answer { messages: vec![message], ..Answer::default() };
        let analysis = self.analysis(query)?;
        let Some(operator) = analysis.operators.first() else {
            return match (analysis.skipped.first(), self.observed) {
                (_, Some(Observed::Broadcast)) => Ok(only(left(&self.title, &Reason::Broadcast))),
                (Some(skipped), _) => Err(skipped.reason.clone().into()),
                (None, _) if self.request.choice.remedy.is_some() => Err(unskew_remedy::Decline::AlreadyPartial.into()),
                (None, _) => Ok(only(left(&self.title, &Reason::Harmless(Harmless::PartialAggregate)))),
            };
        };
        let (choice, backend) = (
            Choice { is_for_one_operator: true, ..self.request.choice.clone() },
            Backend::Frames { may_hint: self.may_hint },
        );
        let mut fixer = Fixer::new(&analysis, &self.remote, &self.request.cluster, &choice, backend);
        let decision = fixer.decide(operator);
        let mut message = match fixer.fix(operator, &decision)? {
            Outcome::Declined(reason) => return Err(reason.into()),
            Outcome::Left(reason @ Reason::SparkCopes(_)) => {
                return Ok(only(
                    left(&self.title, &reason) + ". If a later step on the same key stops that, name a remedy",
                ));
            }
            Outcome::Left(reason) => return Ok(only(left(&self.title, &reason))),
            Outcome::Rewritten(rewrite) => rewrote(&self.title, &rewrite),
        };
        let cure = &fixer.cures[0];
        if let Some(skew) = operator.statistics.skew() {
            let arguments = python::arguments(cure.rewrite.remedy, Some(&decision.hot));
            message += &format!(
                ". Its largest partition was about {} the mean. To skip the sampling, pass {arguments}",
                ratio(skew.ratio())
            );
        }
        Ok(Answer { program: Some(program(&analysis, cure, &mut fixer.naming, picked)?), ..only(message) })
    }

    fn analysis(&self, query: &str) -> Result<Analysis> {
        let mut analysis =
            leaving_errors_to_spark(Analysis::of(query, self.dialect, &self.request.cluster.conf, &self.remote))?;
        if analysis.bound.sites.len() > 1 || analysis.operators.iter().any(|operator| operator.shape.kind != self.kind)
        {
            return Err(Unsupported::construct("more than one operator in a call").into());
        }
        for operator in &mut analysis.operators {
            self.check_hot_keys(operator.shape.key_types.len())?;
            operator.shape.observed = self.observed;
            operator.shape.labels = match self.kind {
                OperatorKind::Join => Side::BOTH.map(|side| format!("the {side} side")).into(),
                _ => vec!["the frame".into()],
            };
        }
        self.request.count(&mut analysis, &self.remote).map(|()| analysis)
    }

    fn check_hot_keys(&self, width: usize) -> Result<()> {
        let Choice { hot_keys: Some(given), hot_sides, .. } = &self.request.choice else { return Ok(()) };
        if given.iter().any(|values| values.len() != width) {
            return Err(Error::Usage(format!("each of hot_keys needs as many values as the key has columns, {width}")));
        }
        if ![0, 1, given.len()].contains(&hot_sides.len()) {
            return Err(Error::Usage("hot_side needs one side, or one for each of hot_keys".into()));
        }
        Ok(())
    }
}

/// The frames under their flat names, the cure's steps, and the query's own select list.
fn program(analysis: &Analysis, cure: &Cure, naming: &mut Naming, picked: Option<Vec<usize>>) -> Result<Program> {
    let (plan, output) = (&analysis.bound.plan, analysis.bound.output.clone()?);
    let (inputs, pipeline) = match &cure.form {
        Form::Join(rows, pipeline) => (&rows[..], pipeline),
        Form::Select(rows, pipeline) | Form::Write(rows, pipeline) => (std::slice::from_ref(rows), pipeline),
        Form::Hints(_) => unreachable!("only a text takes hints in place"),
    };
    for column in plan.column_ids() {
        naming.give(column, "frame", plan);
    }
    let mut program = Program::default();
    for rows in inputs {
        let select = program.frame(plan, rows.node, &|column| naming.flat(column).to_owned())?;
        let items = rows.columns.iter().map(|column| Item::column(naming.flat(*column)));
        program.steps.push(Step { name: rows.name.clone(), branches: vec![select.items(items)] });
    }
    program.steps.extend(pipeline.steps.iter().cloned());

    let values: Vec<Expr> = match &plan[output.node].operation {
        Operation::Project { columns, .. } => columns.iter().map(|computed| computed.value.clone()).collect(),
        _ => output.columns.iter().map(|column| plan.read(*column)).collect(),
    };
    let offered: std::collections::HashSet<&ColumnId> = pipeline.columns.iter().collect();
    if values.len() != output.columns.len()
        || !values.iter().flat_map(Expr::columns).all(|column| offered.contains(&column))
    {
        return Err(Unsupported::construct("a generator, or a result that reads another, in a call").into());
    }
    let picked = picked.unwrap_or_else(|| (0..values.len()).collect());
    let items = picked
        .iter()
        .enumerate()
        .map(|(at, value)| Item::named(naming.flattened(&values[*value]), &format!("result_{at}")));
    program.step([Select::from(&pipeline.result).items(items)]);
    Ok(program)
}
