//! Tests that a cure never places a row by a value that a retry could change.

use serde_json::{Value as Json, json};

use super::requests::{TestCase, defining, even, filtering, hot, uses};
use crate::lineage::{Repeatability, UpstreamNode};

/// Returns `case` with `nodes`, each a name and its expressions, upstream of the first shuffle.
fn after(mut case: TestCase, nodes: &[(&str, Json)]) -> TestCase {
    let earlier =
        |(name, expressions): &(&str, Json)| json!({"name": name, "runs_rdd": false, "expressions": expressions});
    case.evidence["shuffles"][0]["lineage"] = nodes.iter().map(earlier).collect();
    case
}

fn full_join() -> TestCase {
    TestCase::join("full", hot(), even(100_000))
}

fn reads_second_job(case: &TestCase) -> bool {
    case.branches()[0].to_string().contains("BROADCAST")
}

#[test]
fn a_window_needs_an_order_that_repeats() {
    for (function, cause) in [("rand", "rand()"), ("first", "first()"), ("no_such_function", "which we do not know")] {
        let steps = [("Project", defining(7, uses(&[], &[function]))), ("Project", defining(1, uses(&[7], &["add"])))];
        after(TestCase::window(hot()), &steps).assert_declined(cause);
    }
    after(TestCase::window(hot()), &[("LocalLimit", filtering(uses(&[], &[])))]).assert_declined("limit()");
    // The window does not read the random column 7, so the window can be cured.
    after(TestCase::window(hot()), &[("Project", defining(7, uses(&[], &["rand"])))]).assert_cured();
}

#[test]
fn a_udf_is_not_judged_by_its_name() {
    let mut lower = uses(&[], &["lower"]);
    after(TestCase::window(hot()), &[("Project", defining(1, lower.clone()))]).assert_cured();
    lower["functions"][0]["is_built_in"] = json!(false);
    after(TestCase::window(hot()), &[("Project", defining(1, lower))]).assert_declined("a user's function");
}

#[test]
fn checksums_guard_a_shuffle_but_not_a_finished_job() {
    assert!(reads_second_job(&TestCase::window(hot())));
    let mut case = after(TestCase::window(hot()), &[("SortAggregate", defining(1, uses(&[], &["first"])))]);
    case.evidence["shuffles"][0]["has_checksums"] = json!(true);
    assert!(!reads_second_job(&case));
}

#[test]
fn a_second_step_needs_the_same_rows_but_not_the_same_values() {
    after(full_join(), &[0, 1].map(|column| ("SortAggregate", defining(column, uses(&[], &["first"]))))).assert_cured();
    after(full_join(), &[("Filter", filtering(uses(&[], &["rand"])))])
        .assert_declined("would read its left side twice");
    let left_join = TestCase::join("left", hot(), even(100_000));
    after(left_join, &[("Filter", filtering(uses(&[], &["rand"])))]).assert_cured();
}

#[test]
fn keeping_the_latest_row_changes_values_and_not_rows() {
    let keeping = |function: &str| {
        let bound = json!({"definitions": [], "conditions": uses(&[], &[]), "upper_bounds": [{"bounded": 7, "columns": [0, 1]}]});
        [("Window", defining(7, uses(&[], &[function]))), ("Filter", bound)]
    };
    after(full_join(), &keeping("row_number")).assert_cured();
    after(TestCase::window(hot()), &keeping("row_number")).assert_declined("row_number() over rows that tie");
    after(full_join(), &keeping("lag")).assert_declined("lag() over rows that tie");
}

#[test]
fn a_test_of_the_row_that_was_kept_changes_the_rows() {
    let bounds = json!([{"bounded": 7, "columns": [0, 1]}]);
    let filter = json!({"definitions": [], "conditions": uses(&[1], &["equalto"]), "upper_bounds": bounds});
    let steps = [("Window", defining(7, uses(&[], &["row_number"]))), ("Filter", filter)];
    after(full_join(), &steps).assert_declined("would read its left side twice");
}

#[test]
fn the_size_of_a_set_repeats_though_its_order_does_not() {
    let of_set = |function: &str| {
        let steps = [defining(7, uses(&[], &["collect_set"])), defining(1, uses(&[7], &[function]))];
        after(TestCase::window(hot()), &steps.map(|step| ("ObjectHashAggregate", step)))
    };
    of_set("size").assert_cured();
    of_set("element_at").assert_declined("collect_set()");
}

#[test]
fn a_column_varies_if_unseen_code_made_it_or_it_sums_up_rows_that_vary() {
    let varies = |nodes: &[(&str, Json)], column| {
        let node = |(name, expressions): &(&str, Json)| {
            serde_json::from_value(json!({"name": name, "runs_rdd": false, "expressions": expressions})).unwrap()
        };
        let lineage: Vec<UpstreamNode> = nodes.iter().map(node).collect();
        Repeatability::of_shuffle(&lineage, &[0]).of_column(column).is_some()
    };
    let users_code = [("MapInPandas", filtering(uses(&[], &[])))];
    assert!(varies(&users_code, 1) && !varies(&users_code, 0));
    let steps = [("Sample", filtering(uses(&[], &[]))), ("HashAggregate", defining(7, uses(&[1], &["max"])))];
    assert!(varies(&steps, 7) && !varies(&steps, 1) && !varies(&steps[1..], 7));
}
