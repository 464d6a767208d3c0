//! Tests of which partitions count as skewed, and that a cure reads every block once.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value as Json, json};

use super::requests::{MAP_TASKS, MIB, TestCase, column, even, hot_on, node, shuffle, uses};

const NAMES: [Option<&str>; 3] = [Some("ann"), Some("bob"), Some("eve")];

#[test]
fn rows_make_a_partition_skewed_where_its_bytes_do_not() {
    assert_eq!(TestCase::join("inner", hot_on(Some("ann"), 9 * MIB), even(1_000_000)).skewed(), json!([3]));
    assert_eq!(TestCase::join("inner", even(70_000_000), even(1_000_000)).skewed(), json!([]));
}

#[test]
fn a_key_that_multiplies_is_hot_unless_all_keys_do() {
    let mut side = shuffle(&[MIB; 200], 10_000_000, &[(Some("ann"), 7, 20_000)]);
    let report = TestCase::join("inner", side.clone(), side.clone()).report();
    assert_eq!([&report["share_of"], &report["outcome"]], ["pairs", "cured"]);
    // The 4e10 pairs come from keys of 4,000 rows each, which are too small to be listed.
    side["pairs"] = json!(4e10);
    assert_eq!(TestCase::join("inner", side.clone(), side).skewed(), json!([]));
}

#[test]
fn a_few_equal_keys_are_skew_only_where_cores_stand_idle() {
    let mut sizes = [0; 200];
    sizes[..3].fill(900 * MIB);
    let keys = NAMES.iter().enumerate().map(|(at, name)| (*name, at, 1_000_000)).collect_vec();
    let mut three = TestCase::sort(shuffle(&sizes, 3_000_000, &keys));
    assert_eq!(three.skewed(), json!([0, 1, 2]));
    three.session["cores"] = json!(4);
    assert_eq!(three.skewed(), json!([]));
}

#[test]
fn more_cores_than_partitions_make_no_even_shuffle_skewed() {
    let large = || shuffle(&[900 * MIB; 8], 400_000_000, &[]);
    assert_eq!(TestCase::join("inner", large(), large()).skewed(), json!([]));
}

#[test]
fn a_total_without_a_hot_key_is_told_to_use_more_partitions() {
    let mut sizes = [2 * MIB; 200];
    sizes[3] = 900 * MIB;
    let total = json!({"aggregate": {
        "keys": [], "is_on_key": true, "calls": [], "can_unpack": false, "unpacked_arguments": uses(&[], &[]),
    }});
    TestCase::of(vec![shuffle(&sizes, 70_000_000, &[])], vec![node(total, &[0], &[0])])
        .assert_declined("more shuffle partitions would spread its keys");
}

#[test]
fn rows_that_hardly_differ_are_seen_through_a_long_chain_of_projections() {
    // Each column reads both columns of the layer below, so tracing one column back naively would take 2^32 steps.
    let (mut case, mut below) = (TestCase::window(hot_on(Some("ann"), 900 * MIB)), [0, 1]);
    let nodes = case.region["nodes"].as_array_mut().unwrap();
    let mut window = nodes.pop().unwrap();
    for layer in 0..32 {
        let made = [10 + 2 * layer, 11 + 2 * layer];
        let mut project = node(json!("project"), &[layer], &[0, made[0], made[1]]);
        let definitions = made.map(|column| json!({"columns": [column], "uses": uses(&below, &["add"])}));
        project["expressions"]["definitions"] = json!(definitions);
        nodes.push(project);
        below = made;
    }
    // The cure for a filter on the rank spreads the rows by their hash, and so needs rows that differ.
    window["operator"]["window"]["top"] = json!({"call": 0, "rows": 2000});
    window["operator"]["window"]["order_by"][0]["value"] = json!({"column": column(below[0])});
    nodes.push(node(window["operator"].take(), &[32], &[0, below[0], below[1], 9]));
    case.assert_cured();
    case.evidence["shuffles"][0]["keys"][0]["variety"] = json!([{"column": 1, "distinct_values": 1}]);
    case.assert_declined("no hash can spread them");
}

#[test]
fn a_sort_is_not_cut_by_a_guess() {
    TestCase::sort(hot_on(Some("ann"), 2 * MIB)).assert_declined("which of the sort's ranges");
}

#[test]
fn a_sorts_hot_values_are_matched_with_its_largest_ranges() {
    let mut sizes = [2 * MIB; 200];
    (sizes[40], sizes[9]) = (900 * MIB, 400 * MIB);
    let keys = [(NAMES[0], 0, 40_000_000), (NAMES[1], 0, 20_000_000), (NAMES[2], 0, 100_000)];
    let report = TestCase::sort(shuffle(&sizes, 70_000_000, &keys)).report();
    let places = report["keys"].as_array().unwrap().iter().map(|key| [&key["values"][0], &key["partition"]]);
    assert_eq!(json!(places.collect_vec()), json!([["ann", 40], ["bob", 9]]));
}

/// Returns the blocks of the first shuffle that a plan reads, in the order of the plan's tasks.
fn blocks_read(plan: &Json) -> Vec<(u64, u64)> {
    let range = |span: &Json| span["start"].as_u64().unwrap()..span["end"].as_u64().unwrap();
    let (kind, fields) = plan.as_object().unwrap().iter().next().unwrap();
    let listed = |name: &str| fields[name].as_array().unwrap().iter();
    match kind.as_str() {
        "rest" => listed("partitions").flat_map(range).cartesian_product(0..MAP_TASKS).collect(),
        "pieces" => listed("pieces")
            .flat_map(|piece| range(&piece["maps"]).map(|map| (piece["partition"].as_u64().unwrap(), map)))
            .collect(),
        "operator" => blocks_read(&fields["inputs"][0]),
        "join" => blocks_read(&fields["left"]),
        _ => blocks_read(&fields["rows"]),
    }
}

/// A cure that reads a block twice, or never, gives a wrong result.
#[test]
fn every_block_is_read_once_and_a_sorts_in_order() {
    let mut random = StdRng::seed_from_u64(13);
    for _ in 0..100 {
        let size = |_| if random.random_bool(0.2) { 0 } else { MAP_TASKS * random.random_range(1..MIB) };
        let mut sizes = (0..40).map(size).collect_vec();
        let hot = (0..3).map(|_| random.random_range(0..sizes.len())).unique().collect_vec();
        hot.iter().for_each(|at| sizes[*at] = MAP_TASKS * random.random_range(20 * MIB..200 * MIB));
        let keys = hot.iter().zip(NAMES).map(|(at, text)| (text, *at, 20_000_000)).collect_vec();
        let skewed = shuffle(&sizes, 70_000_000, &keys);

        let is_filled = |(partition, _): &(u64, u64)| sizes[*partition as usize] > 0;
        let all = (0..sizes.len() as u64).cartesian_product(0..MAP_TASKS).filter(is_filled).collect_vec();
        let read = |mut case: TestCase| {
            case.session["cores"] = json!(2);
            case.branches().iter().flat_map(blocks_read).filter(is_filled).collect_vec()
        };
        assert_eq!(read(TestCase::sort(skewed.clone())), all, "{sizes:?}");
        let join = TestCase::join("left", skewed, shuffle(&[1000; 40], 1000, &[]));
        assert_eq!(read(join).into_iter().sorted().collect_vec(), all, "{sizes:?}");
    }
}
