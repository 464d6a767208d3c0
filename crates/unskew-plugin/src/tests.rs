//! The decisions, from requests as the Scala half writes them. `tests/plugin` has what needs a real Spark.

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value as Json, json};

const MIB: u64 = 1 << 20;
const MAP_TASKS: u64 = 20;

fn session(cores: usize) -> Json {
    json!({
        "spark_version": "4.3.0", "settings": {}, "cores": cores, "only_observes": false, "masks_keys": false,
        "driver_heap": 8 * 1024 * MIB, "max_result_size": 0, "page_size": MIB, "is_to_panic": false,
    })
}

/// Each key is its text, its partition and its rows. Rows are 40 bytes in memory.
fn shuffle(partition_bytes: &[u64], rows: u64, keys: &[(&str, usize, u64)]) -> Json {
    let rows_per_hit = rows as f64 / 32_768.0;
    let key = |(text, partition, rows): &(&str, usize, u64)| {
        json!({
            "values": [text], "shown": [text], "partition": partition, "hits": (*rows as f64 / rows_per_hit) as u64,
            "rows": rows, "bytes": 40 * rows, "has_large_rows": false, "has_invalid_text": false,
        })
    };
    let blocks = |(at, bytes): (usize, &u64)| (at.to_string(), json!(vec![bytes / MAP_TASKS; MAP_TASKS as usize]));
    json!({
        "id": 0, "rows_metric": 1, "origin": "required", "key_names": ["user"], "partition_bytes": partition_bytes,
        "rows": rows, "bytes": 40 * rows, "largest_row_bytes": 40, "rows_per_hit": rows_per_hit,
        "pairs": rows as f64 + keys.iter().map(|key| (key.2 as f64).powi(2)).sum::<f64>(),
        "keys": keys.iter().map(key).collect_vec(), "is_indeterminate": false, "is_by_range": false,
        "blocks": partition_bytes.iter().enumerate().map(blocks).collect::<serde_json::Map<_, _>>(),
    })
}

fn column(id: usize) -> Json {
    json!({"kind": "column", "id": id, "label": "user", "type": "string", "is_stable": true})
}

fn node(mut operator: Json, inputs: &[usize], columns: &[usize]) -> Json {
    operator["inputs"] = json!(inputs);
    operator["columns"] = columns.iter().copied().map(column).collect();
    operator
}

fn region(shuffles: Vec<Json>, nodes: Vec<Json>) -> Json {
    json!({
        "shuffles": shuffles, "nodes": nodes, "observers": [], "ends_in_spark": true, "may_use_aqe": true,
        "is_inside_cut": false,
    })
}

fn join(join_type: &str, left: Json, right: Json) -> Json {
    let join = json!({
        "kind": "join", "join_type": join_type, "keys": [[column(0), column(2)]], "is_on_key": true,
        "is_hash_join": false, "is_split_by_aqe": false,
    });
    let read = |shuffle: usize| node(json!({"kind": "read", "shuffle": shuffle}), &[], &[2 * shuffle, 2 * shuffle + 1]);
    region(vec![left, right], vec![read(0), read(1), node(join, &[0, 1], &[0, 1, 2, 3])])
}

fn sort(mut shuffle: Json) -> Json {
    shuffle["is_by_range"] = json!(true);
    let sort = json!({"kind": "sort", "keys": [{"value": column(0), "descending": false, "nulls_first": true}]});
    region(vec![shuffle], vec![node(json!({"kind": "read", "shuffle": 0}), &[], &[0, 1]), node(sort, &[0], &[0, 1])])
}

fn ask(call: &str, session: &Json, region: &Json) -> Json {
    crate::answer(&json!({"call": call, "session": session, "region": region}).to_string()).unwrap()
}

fn even(rows: u64) -> Json {
    shuffle(&[rows / 10; 200], rows, &[])
}

/// 50M of its 70M rows have one key, in partition 3.
fn with_hot_key(hot_bytes: u64) -> Json {
    let mut sizes = [2 * MIB; 200];
    sizes[3] = hot_bytes;
    shuffle(&sizes, 70_000_000, &[("guest", 3, 50_000_000)])
}

#[test]
fn rows_make_a_partition_skewed_where_its_bytes_do_not() {
    assert_eq!(ask("survey", &session(64), &join("Inner", with_hot_key(9 * MIB), even(1_000_000))), json!([3]));
    assert_eq!(ask("survey", &session(64), &join("Inner", even(70_000_000), even(1_000_000))), json!([]));
}

#[test]
fn a_key_that_multiplies_is_hot_unless_all_keys_do() {
    let mut side = shuffle(&[MIB; 200], 10_000_000, &[("0", 7, 20_000)]);
    let verdict = ask("decide", &session(64), &join("Inner", side.clone(), side.clone()));
    assert_eq!([&verdict["report"]["share_of"], &verdict["report"]["outcome"]], ["pairs", "cured"]);
    // Keys of 4,000 rows each, which are too small to be listed.
    side["pairs"] = json!(4e10);
    assert_eq!(ask("survey", &session(64), &join("Inner", side.clone(), side)), json!([]));
}

#[test]
fn a_few_equal_keys_are_skew_only_where_cores_stand_idle() {
    let mut sizes = [0; 200];
    sizes[..3].fill(900 * MIB);
    let three = sort(shuffle(&sizes, 3_000_000, &[("a", 0, 1_000_000), ("b", 1, 1_000_000), ("c", 2, 1_000_000)]));
    assert_eq!(ask("survey", &session(4), &three), json!([]));
    assert_eq!(ask("survey", &session(64), &three), json!([0, 1, 2]));
}

#[test]
fn partners_that_the_sample_could_have_missed_count_against_a_broadcast() {
    let remedies = |partners: Json| {
        ask("decide", &session(64), &join("FullOuter", with_hot_key(900 * MIB), partners))["report"]["remedies"].take()
    };
    assert_eq!(remedies(even(1_000_000)), json!(["isolate"]));
    let mut with_a_large_row = even(10_000_000);
    with_a_large_row["largest_row_bytes"] = json!(MIB);
    assert_eq!(remedies(with_a_large_row), json!(["salt"]));
}

#[test]
fn a_later_join_without_a_hot_key_does_not_stop_the_cure() {
    let mut chain = join("FullOuter", with_hot_key(900 * MIB), even(1_000_000));
    let mut later = chain["nodes"][2].clone();
    later["keys"] = json!([[column(0), column(4)]]);
    chain["shuffles"].as_array_mut().unwrap().push(even(1_000_000));
    chain["nodes"].as_array_mut().unwrap().extend([
        node(json!({"kind": "aggregate", "functions": ["max"], "is_on_key": true}), &[2], &[0, 1]),
        node(json!({"kind": "read", "shuffle": 2}), &[], &[4, 5]),
        node(later, &[3, 4], &[0, 1, 4, 5]),
    ]);
    let mut lowered = session(64);
    lowered["settings"]["spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes"] = json!("1m");
    let verdict = ask("decide", &lowered, &chain);
    assert_eq!(verdict["report"]["remedies"], json!(["isolate"]), "{}", verdict["line"]);
    assert!(verdict["action"]["recipes"][5].is_null());
}

#[test]
fn a_total_without_a_hot_key_is_told_to_use_more_partitions() {
    let mut sizes = [2 * MIB; 200];
    sizes[3] = 900 * MIB;
    let partials = json!({
        "kind": "partials", "shuffle": 0, "role": "aggregate", "keys": [column(0)], "calls": [], "can_unpack": false,
    });
    let total = region(vec![shuffle(&sizes, 70_000_000, &[])], vec![node(partials, &[], &[0])]);
    let line = ask("decide", &session(64), &total)["line"].take();
    assert!(line.as_str().unwrap().ends_with("more shuffle partitions would spread its keys"), "{line}");
}

#[test]
fn the_target_of_a_merge_is_never_copied() {
    let mut merge = join("FullOuter", even(1_000_000), with_hot_key(900 * MIB));
    merge["nodes"][2]["pinned"] = json!("left");
    assert!(ask("decide", &session(64), &merge)["report"]["summary"].as_str().unwrap().starts_with("a MERGE needs"));
    merge["nodes"][2]["pinned"] = json!("right");
    assert_eq!(ask("decide", &session(64), &merge)["report"]["outcome"], "cured");
}

#[test]
fn a_sort_is_not_cut_by_a_guess() {
    let verdict = ask("decide", &session(64), &sort(with_hot_key(2 * MIB)));
    assert_eq!(verdict["action"]["kind"], "leave");
    assert!(verdict["report"]["summary"].as_str().unwrap().contains("which of the sort's ranges"));
}

#[test]
fn a_sorts_hot_values_are_matched_with_its_largest_ranges() {
    let mut sizes = [2 * MIB; 200];
    (sizes[40], sizes[9]) = (900 * MIB, 400 * MIB);
    let keys = [("a", 0, 40_000_000), ("b", 0, 20_000_000), ("c", 0, 100_000)];
    let verdict = ask("decide", &session(64), &sort(shuffle(&sizes, 70_000_000, &keys)));
    let places = verdict["report"]["keys"].as_array().unwrap().iter().map(|key| [&key["values"][0], &key["partition"]]);
    assert_eq!(json!(places.collect_vec()), json!([["a", 40], ["b", 9]]));
}

#[test]
fn a_key_cannot_break_or_turn_the_line() {
    let mut hot = with_hot_key(900 * MIB);
    hot["keys"][0]["shown"] = json!(["a\nb\u{202e}c"]);
    let verdict = ask("decide", &session(64), &join("FullOuter", hot, even(1_000_000)));
    assert!(verdict["line"].as_str().unwrap().contains(r"a\nb\u{202e}c"), "{}", verdict["line"]);
}

#[test]
fn a_masked_key_is_only_in_the_recipe() {
    let mut masking = session(64);
    masking["masks_keys"] = json!(true);
    let mut verdict = ask("decide", &masking, &join("FullOuter", with_hot_key(900 * MIB), even(1_000_000)));
    assert!(verdict["action"].take().to_string().contains("guest"));
    assert!(!verdict.to_string().contains("guest") && verdict["line"].as_str().unwrap().contains("'key_1' has about"));
}

/// A block that is read twice, or never, is a wrong result.
#[test]
fn every_block_is_read_once_and_a_sorts_in_order() {
    let mut random = StdRng::seed_from_u64(13);
    for _ in 0..200 {
        let size = |_| if random.random_bool(0.2) { 0 } else { MAP_TASKS * random.random_range(1..MIB) };
        let mut sizes = (0..40).map(size).collect_vec();
        let hot = (0..3).map(|_| random.random_range(0..sizes.len())).unique().collect_vec();
        hot.iter().for_each(|at| sizes[*at] = MAP_TASKS * random.random_range(20 * MIB..200 * MIB));
        let keys = hot.iter().zip(["a", "b", "c"]).map(|(at, text)| (text, *at, 20_000_000)).collect_vec();
        let verdict = ask("decide", &session(2), &sort(shuffle(&sizes, 70_000_000, &keys)));

        let range = |own: &Json| own["start"].as_u64().unwrap()..own["end"].as_u64().unwrap();
        let mut read = Vec::new();
        for branch in verdict["action"]["branches"].as_array().unwrap() {
            let whole = branch["tasks"].as_array().into_iter().flatten().flat_map(range);
            read.extend(whole.cartesian_product(0..MAP_TASKS));
            for piece in branch["pieces"][0].as_array().into_iter().flatten() {
                read.extend(range(&piece["maps"]).map(|map| (piece["partition"].as_u64().unwrap(), map)));
            }
        }
        let is_filled = |(partition, _): &(u64, u64)| sizes[*partition as usize] > 0;
        let all = (0..sizes.len() as u64).cartesian_product(0..MAP_TASKS).filter(is_filled).collect_vec();
        assert_eq!(read.into_iter().filter(is_filled).collect_vec(), all, "{sizes:?}");
    }
}
