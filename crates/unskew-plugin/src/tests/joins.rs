//! Tests of the plan that a join gets when one side is cut into pieces.

use serde_json::json;

use super::requests::{MIB, TestCase, even, hot, hot_on, shuffle, uses};

fn small() -> serde_json::Value {
    even(100_000)
}

#[test]
fn only_partners_that_the_join_keeps_take_a_second_step() {
    assert_eq!(TestCase::join("left", hot(), small()).outline(), "join pieces whole");
    let with_second_step = "concat join pieces whole unpaired whole regroup matchable pieces";
    assert_eq!(TestCase::join("full", hot(), small()).outline(), with_second_step);
    assert_eq!(TestCase::join("anti", small(), hot()).outline(), "unpaired whole regroup matchable pieces");
}

#[test]
fn with_a_condition_the_pieces_tell_which_partners_matched() {
    let mut case = TestCase::join("semi", small(), hot());
    case.the_join()["condition"] = uses(&[1, 3], &["lessthan"]);
    assert_eq!(case.outline(), "unpaired whole regroup matches whole pieces");
    case.the_join()["condition"] = uses(&[1, 3], &["lessthan", "divide"]);
    case.assert_declined("divide() may raise an error");
    case.session["settings"] = json!([{"name": "spark.sql.ansi.enabled", "value": "false"}]);
    case.assert_cured();
}

#[test]
fn partners_that_many_pieces_match_are_folded_before_they_meet_in_one_task() {
    let mut case = TestCase::join("semi", shuffle(&[MIB; 200], 2_000_000, &[(Some("ann"), 3, 500_000)]), hot());
    case.the_join()["condition"] = uses(&[1, 3], &["lessthan"]);
    assert_eq!(case.outline(), "unpaired whole regroup distinct matches whole pieces");
}

#[test]
fn partners_that_the_sample_could_have_missed_count_against_a_hash_table() {
    let mut with_a_large_row = even(10_000_000);
    with_a_large_row["largest_row_bytes"] = json!(MIB);
    assert_eq!(TestCase::join("left", hot(), with_a_large_row).outline(), "operator pieces whole");
}

#[test]
fn partners_are_broadcast_only_where_reading_them_again_costs_more() {
    let method = |partners| TestCase::join("left", hot(), partners).branches()[0]["join"]["method"].clone();
    assert_eq!([method(small()), method(even(20_000_000))], [json!({"hash": "right"}), json!({"broadcast": "right"})]);
}

#[test]
fn partners_that_are_skewed_too_are_first_cut_down() {
    let nulls = || hot_on(None, 900 * MIB);
    assert!(
        TestCase::join("full", nulls(), nulls()).outline().starts_with("concat join pieces regroup matchable pieces")
    );
    assert!(TestCase::join("semi", hot(), hot()).outline().ends_with("pieces regroup matchable pieces"));
    // A different key fills the same partition on the other side, and reading the rows outweighs making the pairs.
    let mut sizes = [2 * MIB; 200];
    sizes[3] = 900 * MIB;
    let wide_rows = |key| shuffle(&sizes, 7_000_000, &[(Some(key), 3, 5_000_000)]);
    TestCase::join("inner", wide_rows("ann"), wide_rows("bob")).assert_declined("is about as large in that partition");
}

#[test]
fn each_partition_is_cut_on_its_own_larger_side() {
    let mut sizes = [2 * MIB; 200];
    sizes[8] = 700 * MIB;
    let case = TestCase::join("inner", hot(), shuffle(&sizes, 70_000_000, &[(Some("bob"), 8, 40_000_000)]));
    let cuts = json!([{"node": 0, "partitions": [3]}, {"node": 1, "partitions": [8]}]);
    assert_eq!(case.verdict()["action"]["cut"]["cuts"], cuts);
}

#[test]
fn hundreds_of_warm_partitions_are_all_cut() {
    let sizes: Vec<u64> = (0..2000).map(|at| if at % 7 == 0 { 400 * MIB } else { 2 * MIB }).collect();
    let case = TestCase::join("left", shuffle(&sizes, 70_000_000, &[]), shuffle(&[1000; 2000], 100_000, &[]));
    assert!(case.line().contains("cured: take out 286 partitions"), "{}", case.line());
}

#[test]
fn rows_from_one_map_task_are_dealt_out_only_if_they_differ() {
    let mut case = TestCase::join("left", hot(), small());
    case.evidence["shuffles"][0]["blocks"][3] = json!({"partition": 3, "ends": [20], "bytes": [900 * MIB]});
    assert_eq!(case.outline(), "join shuffle pieces whole");
    case.evidence["shuffles"][0]["keys"][0]["variety"] = json!([{"column": 1, "distinct_values": 2}]);
    case.assert_declined("no hash would spread them");
}

#[test]
fn the_target_of_a_merge_is_never_copied() {
    let mut merge = TestCase::join("full", small(), hot());
    merge.the_join()["pinned"] = json!("left");
    merge.assert_declined("a MERGE needs");
    merge.the_join()["pinned"] = json!("right");
    merge.assert_cured();
}
