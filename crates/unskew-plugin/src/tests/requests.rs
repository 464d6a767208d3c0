//! Builds the requests that the tests start from. Shuffle `n` has two columns: its key `2n`, and `2n + 1`.

use itertools::Itertools;
use serde_json::{Value as Json, json};

pub const MIB: u64 = 1 << 20;
pub const MAP_TASKS: u64 = 20;
/// The keys that the tests use. A key's id is its index in this array.
const KEYS: [Option<&str>; 6] = [Some("ann"), Some("bob"), Some("eve"), Some("guest"), Some("a\nb\u{202e}c"), None];

pub struct TestCase {
    pub session: Json,
    pub region: Json,
    pub evidence: Json,
}

/// Returns a shuffle whose rows take 40 bytes each in memory. Each of `keys` is a key's text, partition and row count.
pub fn shuffle(partition_bytes: &[u64], rows: u64, keys: &[(Option<&str>, usize, u64)]) -> Json {
    let rows_per_hit = rows as f64 / 32_768.0;
    let key = |(text, partition, rows): &(Option<&str>, usize, u64)| {
        json!({
            "id": KEYS.iter().position(|key| key == text), "has_null": text.is_none(), "partition": partition,
            "hits": (*rows as f64 / rows_per_hit) as u64, "rows": rows, "bytes": 40 * rows,
            "largest_map_share": 1.0 / MAP_TASKS as f64, "has_large_rows": false,
        })
    };
    json!({
        "origin": "required", "map_tasks": MAP_TASKS, "partition_bytes": partition_bytes, "is_by_range": false,
        "has_sampled_keys": true,
        "compressed_bytes": partition_bytes.iter().sum::<u64>(), "rows": rows, "bytes": 40 * rows,
        "largest_row_bytes": 40, "rows_per_hit": rows_per_hit, "keys": keys.iter().map(key).collect_vec(),
        "pairs": rows as f64 + keys.iter().map(|key| (key.2 as f64).powi(2)).sum::<f64>(),
    })
}

pub fn even(rows: u64) -> Json {
    shuffle(&[rows / 10; 200], rows, &[])
}

/// Returns a shuffle of 70M rows, of which 50M have `key` and lie in partition 3.
pub fn hot_on(key: Option<&str>, hot_bytes: u64) -> Json {
    let mut sizes = [2 * MIB; 200];
    sizes[3] = hot_bytes;
    shuffle(&sizes, 70_000_000, &[(key, 3, 50_000_000)])
}

pub fn hot() -> Json {
    hot_on(Some("ann"), 900 * MIB)
}

pub fn column(id: usize) -> Json {
    json!({"id": id, "label": "user", "data_type": "string"})
}

pub fn function(name: &str) -> Json {
    let is_aggregate = ["first", "max", "row_number", "collect_set"].contains(&name);
    json!({"name": name, "returns_float": false, "is_built_in": true, "is_aggregate": is_aggregate,
        "has_row_frame": false, "is_checked": false})
}

pub fn uses(columns: &[usize], functions: &[&str]) -> Json {
    json!({"columns": columns, "functions": functions.iter().map(|name| function(name)).collect_vec()})
}

/// Returns the expressions of a node that computes one column.
pub fn defining(column: usize, from: Json) -> Json {
    json!({"definitions": [{"columns": [column], "uses": from}], "conditions": uses(&[], &[]), "upper_bounds": []})
}

pub fn filtering(by: Json) -> Json {
    json!({"definitions": [], "conditions": by, "upper_bounds": []})
}

pub fn node(operator: Json, inputs: &[usize], columns: &[usize]) -> Json {
    let columns = columns.iter().copied().map(column).collect_vec();
    json!({"inputs": inputs, "columns": columns, "expressions": filtering(uses(&[], &[])), "operator": operator,
           "is_sorted_next": false})
}

fn read(shuffle: usize) -> Json {
    node(json!({"read": {"shuffle": shuffle}}), &[], &[2 * shuffle, 2 * shuffle + 1])
}

fn evidence_of(at: usize, shuffle: &Json) -> Json {
    let key = |key: &Json| {
        let text = KEYS[key["id"].as_u64().unwrap() as usize];
        json!({"id": key["id"], "values": [text], "shown": [text], "has_invalid_text": false, "variety": []})
    };
    let blocks = |(partition, bytes): (usize, &Json)| {
        let bytes = vec![bytes.as_u64().unwrap() / MAP_TASKS; MAP_TASKS as usize];
        json!({"partition": partition, "ends": (1..=MAP_TASKS).collect_vec(), "bytes": bytes})
    };
    json!({
        "id": at, "rows_metric": 1, "key_names": ["user"], "key_columns": [2 * at], "splits": [], "lineage": [],
        "keys": shuffle["keys"].as_array().unwrap().iter().map(key).collect_vec(),
        "blocks": shuffle["partition_bytes"].as_array().unwrap().iter().enumerate().map(blocks).collect_vec(),
        "has_checksums": false, "is_indeterminate": false, "follows_sort": false,
    })
}

impl TestCase {
    /// Returns a case on 64 cores, with keys unmasked, whose region feeds another shuffle. In the region's nodes,
    /// `operators` follow the reads of the shuffles.
    pub fn of(shuffles: Vec<Json>, operators: Vec<Json>) -> Self {
        let evidence = shuffles.iter().enumerate().map(|(at, shuffle)| evidence_of(at, shuffle)).collect_vec();
        let nodes = (0..shuffles.len()).map(read).chain(operators).collect_vec();
        Self {
            session: json!({
                "spark_version": "4.3.0", "settings": [], "cores": 64, "only_observes": false, "masks_keys": false,
                "driver_heap": 8 * 1024 * MIB, "max_broadcast": null, "max_result_size": 0,
                "max_broadcast_table_size": null, "page_size": MIB,
            }),
            region: json!({"shuffles": shuffles, "nodes": nodes, "has_dropped_repartition": false}),
            evidence: json!({
                "shuffles": evidence, "readers": [{"node": {"name": "Exchange", "functions": []}}],
                "order_samples": [], "repeats": [], "sums": [],
            }),
        }
    }

    pub fn join(join_type: &str, left: Json, right: Json) -> Self {
        let join = json!({"join": {
            "join_type": join_type, "is_single": false, "condition": null, "left_key": uses(&[0], &[]),
            "right_key": uses(&[2], &[]), "has_binary_key": true, "pinned": null, "is_hash_join": false,
            "is_split_by_aqe": false,
        }});
        Self::of(vec![left, right], vec![node(join, &[0, 1], &[0, 1, 2, 3])])
    }

    pub fn sort(mut shuffle: Json) -> Self {
        shuffle["is_by_range"] = json!(true);
        Self::of(vec![shuffle], vec![node(json!({"sort": {"is_sorted": false}}), &[0], &[0, 1])])
    }

    /// Returns a case with a window that numbers the rows of each key in the order of column 1, and writes the number
    /// to column 9.
    pub fn window(shuffle: Json) -> Self {
        let call = json!({
            "name": "row_number", "arguments": [], "ignores_nulls": false, "frame": null, "largest_argument": null,
            "output": {"id": 9, "label": "n", "data_type": "int"},
        });
        let window = json!({"window": {
            "partition_by": [{"column": column(0)}], "is_on_key": true, "calls": [call], "calls_ahead": null, "top": null,
            "order_by": [{"value": {"column": column(1)}, "descending": false, "nulls_first": true}],
        }});
        let mut case = Self::of(vec![shuffle], vec![node(window, &[0], &[0, 1, 9])]);
        let rows = (0..1000).map(|at| [format!("{at:04}")]).collect_vec();
        case.evidence["order_samples"] = json!([{"node": 1, "sort_keys": 1, "rows": rows}]);
        case
    }

    pub fn the_join(&mut self) -> &mut Json {
        &mut self.region["nodes"][2]["operator"]["join"]
    }

    pub fn request(&self) -> Json {
        json!({"decide": {"session": self.session, "region": self.region, "evidence": self.evidence}})
    }

    pub fn skewed(&self) -> Json {
        match ask(&json!({"survey": {"session": self.session, "region": self.region}})) {
            healthy if healthy == "healthy" => json!([]),
            wanted => wanted["skewed"]["skewed"].clone(),
        }
    }

    pub fn verdict(&self) -> Json {
        ask(&self.request())["decided"].take()
    }

    pub fn report(&self) -> Json {
        serde_json::from_str(self.verdict()["report"].as_str().unwrap()).unwrap()
    }

    pub fn line(&self) -> String {
        self.verdict()["line"].as_str().unwrap().into()
    }

    pub fn branches(&self) -> Vec<Json> {
        let verdict = self.verdict();
        verdict["action"]["cut"]["branches"].as_array().unwrap_or_else(|| panic!("{}", verdict["line"])).clone()
    }

    /// Returns the kinds of plan in the cure's first branch, with each plan ahead of its inputs.
    pub fn outline(&self) -> String {
        fn kinds(json: &Json) -> Vec<&str> {
            const INPUTS: [&str; 6] = ["inputs", "left", "right", "rows", "partners", "matches"];
            match json {
                Json::Array(plans) => plans.iter().flat_map(kinds).collect(),
                Json::Object(plan) if let Some((kind, fields)) = plan.iter().next() => {
                    [kind.as_str()].into_iter().chain(INPUTS.iter().flat_map(|input| kinds(&fields[input]))).collect()
                }
                _ => Vec::new(),
            }
        }
        kinds(&self.branches()[0]).join(" ")
    }

    #[track_caller]
    pub fn assert_declined(&self, reason: &str) {
        let line = self.line();
        assert!(line.contains("; not cured: ") && line.contains(reason), "{line}");
    }

    #[track_caller]
    pub fn assert_cured(&self) {
        assert!(self.line().contains("; cured: "), "{}", self.line());
    }
}

fn ask(request: &Json) -> Json {
    serde_json::from_str(&crate::answer_in_json(&request.to_string()).unwrap()).unwrap()
}
