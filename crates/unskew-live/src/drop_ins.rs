//! The drop-ins: replacements for PySpark's join, aggregate, window, repartition and sort. Each call is written as a
//! SQL query of one operator, so that it is analysed and decided by the same code as in `unskew fix`.
//!
//! A join reads the DataFrames named `left` and `right`, and `plain` names their untouched join. The other drop-ins
//! read the DataFrame named `input`.

use itertools::Itertools;
use unskew_model::units::ratio;
use unskew_model::{JoinType, OperatorKind, Side, same_name};
use unskew_remedy::expression::sql;
use unskew_remedy::recipe::{On, Select};
use unskew_remedy::{Choice, Decision, Harmless, Observed, Reason, Remedy, Rewrite, python};
use unskew_rewrite::{Analysis, Backend, Error, Fixer, Operator, Outcome, Result};
use unskew_sql::{Dialect, Names, Unsupported, quote};

use crate::assembly::Assembly;
use crate::query::leaving_errors_to_spark;
use crate::request::{left_alone, rewrote};
use crate::{Layer, Program, Question, Remote, RewriteAnswer, RewriteRequest, StandIn, explained};

/// The state of one drop-in call while its operator is analysed and rewritten.
struct DropInCall<'a> {
    request: &'a RewriteRequest<'a>,
    remote: Remote<'a>,
    dialect: Dialect,
    kind: OperatorKind,
    title: String,
    observed: Option<Observed>,
    small_side: Option<Side>,
    may_hint: bool,
    /// The names of a window's results, which are the query's last columns.
    results: Vec<String>,
    using: Option<&'a [String]>,
}

pub fn join_type(how: &str) -> Result<JoinType> {
    JoinType::parse(how)
        .ok_or_else(|| Error::Usage(format!("how takes inner, left, right, full, semi or anti, not {how}")))
}

/// Decides on a join. A condition in `on` must call the two sides `l` and `r`.
pub fn join(request: &RewriteRequest, on: &On, how: &str) -> Result<RewriteAnswer> {
    let join_type = join_type(how)?;
    let mut call = DropInCall { title: format!("{join_type} join"), ..DropInCall::new(request, OperatorKind::Join)? };
    let plain = |mode: Question| call.remote.explain(mode, &Program::of(Select::from("plain")));
    match request.choice.remedy {
        None if explained::is_broadcast_join(&plain(Question::Formatted)?) => call.observed = Some(Observed::Broadcast),
        Some(Remedy::Broadcast) => call.small_side = explained::hinted_side(&plain(Question::Cost)?),
        _ => {}
    }
    let constraint = match on {
        On::Using(names) => {
            call.using = Some(names);
            on.clone()
        }
        On::Condition(condition) => On::Condition(sql(call.checked(&condition.to_string())?)),
    };
    call.answer(&format!("SELECT * FROM `left` AS l {join_type} JOIN `right` AS r {constraint}"))
}

/// Decides on an aggregate whose output is the keys in `by`, followed by `results`, which are expressions over
/// aggregate functions.
pub fn aggregate(request: &RewriteRequest, by: &[String], results: &[String]) -> Result<RewriteAnswer> {
    let call = DropInCall::new(request, OperatorKind::Aggregate)?;
    let items: Vec<String> = by.iter().chain(results).map(|item| call.checked(item)).try_collect()?;
    let group_by = if by.is_empty() { String::new() } else { format!(" GROUP BY {}", (1..=by.len()).join(", ")) };
    call.answer(&format!("SELECT {} FROM input{group_by}", items.join(", ")))
}

pub fn window(request: &RewriteRequest, layers: &[Layer]) -> Result<RewriteAnswer> {
    let mut call = DropInCall::new(request, OperatorKind::Window)?;
    let mut query = String::from("input");
    for Layer(results) in layers {
        let item =
            |(name, sql): &(String, String)| call.checked(sql).map(|sql| format!("{sql} AS {}", quote::name(name)));
        let items: Vec<String> = results.iter().map(item).try_collect()?;
        query = format!("(SELECT *, {} FROM {query})", items.join(", "));
        call.results.extend(results.iter().map(|(name, _)| name.clone()));
    }
    call.answer(&query[1..query.len() - 1])
}

/// Decides on a repartition. `may_hint` is false where the session cannot be given a `REBALANCE` hint.
pub fn rebalance(request: &RewriteRequest, by: &[String], may_hint: bool) -> Result<RewriteAnswer> {
    let call = DropInCall { may_hint, ..DropInCall::new(request, OperatorKind::Repartition)? };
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
    call.answer(&format!("SELECT {items} FROM input DISTRIBUTE BY {}", keys.join(", ")))
}

/// Decides on a sort. Each key in `by` includes its direction.
pub fn sort(request: &RewriteRequest, by: &[String]) -> Result<RewriteAnswer> {
    DropInCall::new(request, OperatorKind::Sort)?.answer(&format!("SELECT * FROM input ORDER BY {}", by.join("\n, ")))
}

impl<'a> DropInCall<'a> {
    fn new(request: &'a RewriteRequest, kind: OperatorKind) -> Result<Self> {
        if let Some(remedy) = request.choice.remedy.filter(|remedy| remedy.operator() != kind) {
            let fitting = Remedy::for_operator(kind).join(", ");
            return Err(Error::Usage(format!("{remedy} is no remedy for this call; use auto, {fitting}")));
        }
        let (mut remote, dialect) = (Remote::of_frames(request.spark), Dialect::of_expressions(&request.cluster.conf)?);
        remote.is_ansi = dialect.coercion.ansi;
        remote.stand_ins = Some(&request.stand_ins);
        remote.cores = request.choice.weighs_prices.then_some(request.cluster.cores);
        remote.aqe_cluster = request.choice.remedy.is_none().then_some(&request.cluster);
        let (title, results) = (kind.to_string(), Vec::new());
        Ok(Self {
            request,
            remote,
            dialect,
            kind,
            title,
            observed: None,
            small_side: None,
            may_hint: true,
            results,
            using: None,
        })
    }

    /// Checks that the text is a single expression, and returns it with a line break, in case it ends in a SQL comment.
    fn checked(&self, text: &str) -> Result<String> {
        leaving_errors_to_spark(unskew_sql::check_expression(text, &self.dialect).map_err(Error::from))?;
        Ok(format!("{text}\n"))
    }

    fn answer(&self, query: &str) -> Result<RewriteAnswer> {
        let only = |message: String| RewriteAnswer { messages: vec![message], ..RewriteAnswer::default() };
        let analysis = self.analysis(query)?;
        let first = match (analysis.operators.first(), analysis.skipped.first(), self.observed) {
            (Some(first), None, _) => first,
            (_, _, Some(Observed::Broadcast)) => return Ok(only(left_alone(&self.title, &Reason::Broadcast))),
            (_, Some(skipped), _) => return Err(skipped.reason.clone().into()),
            _ if self.kind == OperatorKind::Window => return Ok(RewriteAnswer::default()),
            _ if self.request.choice.remedy.is_some() => return Err(unskew_remedy::Decline::AlreadyPartial.into()),
            _ => return Ok(only(left_alone(&self.title, &Reason::Harmless(Harmless::PartialAggregate)))),
        };
        let (small_side, avoids_union) = (self.small_side, self.must_avoid_union(first));
        let choice = Choice { is_for_one_operator: true, small_side, avoids_union, ..self.request.choice.clone() };
        let backend = Backend::Frames { may_hint: self.may_hint };
        let mut fixer = Fixer::new(&analysis, &self.remote, &self.request.cluster, &choice, backend);
        if self.kind == OperatorKind::Window {
            fixer.naming.keep_table_column_names(&analysis);
        }
        let of_input = |frame: &str| self.request.stand_ins.get(frame).cloned();
        let mut answer = RewriteAnswer {
            stand_in: StandIn::of_result(&analysis, first, &self.results, of_input),
            ..RewriteAnswer::default()
        };
        for operator in &analysis.operators {
            let decision = fixer.decide(operator);
            answer.messages.push(match fixer.fix(operator, &decision)? {
                Outcome::Declined(reason) => return Err(reason.into()),
                Outcome::Left(reason) => self.left_alone(operator, &reason),
                Outcome::Rewritten(rewrite) => self.rewrote(operator, &decision, &rewrite),
            });
        }
        answer.messages.dedup();
        answer.messages.extend(analysis.advice());
        answer.sort_key = fixer.cures.first().and_then(|cure| cure.rewrite.recipe.sort_key.clone());
        if !fixer.cures.is_empty() && answer.sort_key.is_none() {
            let assembly = Assembly::new(&analysis, &fixer.cures, fixer.naming.clone());
            answer.assembled = Some(assembly.finish(&self.results, self.using)?);
        }
        Ok(answer)
    }

    /// Whether the rewrite must avoid a union. A union hides its inputs' columns under Spark Connect, and in any
    /// session it hides the second side's key of a join by names. Code that names those columns must not break on the
    /// day that the data becomes skewed, so such a join gets a union only when the user asks for `isolate`.
    fn must_avoid_union(&self, operator: &Operator) -> bool {
        let returns_both = operator.shape.join.as_ref().is_some_and(|join| !join.join_type.only_filters());
        ((self.using.is_some() && returns_both) || self.request.is_connect)
            && self.request.choice.remedy != Some(Remedy::Isolate)
    }

    fn left_alone(&self, operator: &Operator, reason: &Reason) -> String {
        let mut message = left_alone(&self.title, reason);
        if let Some(files) = operator.statistics.skew().and_then(|skew| skew.read_one_file_in) {
            message += &format!(", going by one file in {files}");
        }
        if let Reason::SparkCopes(_) = reason {
            message += ". If a later step on the same key stops that, name a remedy";
        }
        message
    }

    fn rewrote(&self, operator: &Operator, decision: &Decision, rewrite: &Rewrite) -> String {
        let mut message = rewrote(&self.title, rewrite);
        if self.request.choice.remedy.is_some_and(|named| named != rewrite.remedy) {
            message += ". The named remedy reads its inputs several times, and one of them has a long plan, is parsed from text, or is an RDD";
        }
        if let Some(skew) = operator.statistics.skew() {
            message += &format!(". Its largest partition was about {} the mean", ratio(skew.ratio()));
            message +=
                &format!(". To skip the sampling, pass {}", python::arguments(rewrite.remedy, Some(&decision.hot)));
        }
        message
    }

    fn analysis(&self, query: &str) -> Result<Analysis> {
        let mut analysis =
            leaving_errors_to_spark(Analysis::of(query, self.dialect, &self.request.cluster.conf, &self.remote))?;
        analysis.keeps_sorts = true;
        let has_several = analysis.bound.sites.len() > 1 && self.kind != OperatorKind::Window;
        if has_several || analysis.operators.iter().any(|operator| operator.shape.kind != self.kind) {
            return Err(Unsupported::construct("more than one operator in a call").into());
        }
        for operator in &mut analysis.operators {
            if operator.shape.harmless.is_none() {
                self.check_hot_keys(operator.shape.key_types.len())?;
            }
            operator.shape.observed = self.observed;
            operator.shape.labels = match self.kind {
                OperatorKind::Join => Side::BOTH.map(|side| format!("the {side} side")).into(),
                _ => vec!["the frame".into()],
            };
        }
        self.request.count(&mut analysis, &self.remote)?;
        // Only a recipe of one pass can carry columns that have no unique name. The inputs are marked as costly to read
        // twice, so that they get such a recipe.
        if !analysis.unnamable_columns().is_empty() {
            let inputs = analysis.operators.iter_mut().flat_map(|operator| &mut operator.shape.lineage);
            inputs.for_each(|input| (input.operators, input.is_cached) = (input.operators.max(1), false));
        }
        Ok(analysis)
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
