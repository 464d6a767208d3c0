//! Makes a rewrite test the Spark session that runs it.
//!
//! A rewrite picks rows by literals of the types that we worked out. Where those types depend on ANSI mode or on
//! Spark's release, the rewrite carries a test that fails loudly in a session that differs.

use unskew_model::coercion::Coercion;
use unskew_remedy::expression::{Expression, all, call, sql};
use unskew_remedy::recipe::Select;
use unskew_sql::{Expr, Op, quote};

use super::ansi_errors::without_raising_casts;
use super::attempt::Attempt;
use crate::Backend;
use crate::cure::Pipeline;
use crate::naming::Naming;

/// Adds a step that tests the session, if the rewrite depends on the session's ANSI mode or release.
pub(super) fn add_session_test(attempt: &Attempt, naming: &mut Naming, pipeline: &mut Pipeline) {
    // A DataFrame needs no test: it is analysed at once, by the session whose settings we read.
    if attempt.backend != Backend::Text {
        return;
    }
    let coercion = attempt.analysis.bound.dialect.coercion;
    let compares_otherwise = |other: Coercion| {
        let mut equalities = attempt.operator.equalities.iter().map(|sides| sides.each_ref());
        equalities.any(|sides| Expr::compared_type(sides, other) != Expr::compared_type(sides, coercion))
    };
    let has_try_cast = attempt.operator.keys.iter().flatten().any(|key| {
        matches!(key.op, Op::Cast { is_try: true, .. }) || without_raising_casts(attempt.analysis, key) != *key
    });
    let mut tests = Vec::new();
    if attempt.analysis.bound.depends_on_mode || has_try_cast || compares_otherwise(coercion.with_other_mode()) {
        let (common_type, mode) = if coercion.ansi { ("bigint", "on") } else { ("string", "off") };
        tests.push(test(&format!("typeof(coalesce('1', 1)) = '{common_type}'"), &format!("ANSI mode {mode}")));
    }
    if compares_otherwise(coercion.with_other_release()) {
        let (comparison, release) = if coercion.is_spark_4() { (">=", "Spark 4 or later") } else { ("<", "Spark 3") };
        tests.push(test(&format!("version() {comparison} '4'"), release));
    }
    if !tests.is_empty() {
        let name = naming.taken.fresh("session_checked");
        pipeline.push(name, Select::from(&pipeline.result).filter(all(tests)));
    }
}

fn test(condition: &str, assumption: &str) -> Expression {
    let message = format!("this rewrite assumes {assumption}: run unskew fix again, with --spark-version and --conf");
    assertion(sql(condition), &message)
}

/// A filter condition that lets every row pass if `condition` holds, and otherwise fails the query with `message`.
pub(super) fn assertion(condition: Expression, message: &str) -> Expression {
    call("assert_true", [condition, sql(quote::string(message))]).is_null()
}
