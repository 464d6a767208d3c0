//! Checks the AQE model against the task lists that real Spark made from known block sizes.

use serde_json::{Value, from_value, json};
use unskew_model::SparkConf;
use unskew_model::aqe::{Blocks, Task, join_tasks};

#[test]
fn the_model_gives_sparks_exact_tasks() {
    let mut pieces = 0;
    for (number, line) in include_str!("../../../tests/data/task-lists.jsonl").lines().enumerate() {
        let run: Value = serde_json::from_str(line).unwrap();
        let mut conf = SparkConf::new(run["spark"].as_str().unwrap().parse().unwrap());
        run["conf"]
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(name, value)| conf.set(name, value.as_str().unwrap()).unwrap());
        let sides = [0, 1].map(|side| Blocks(from_value(run["sides"][side].clone()).unwrap()));
        let tasks = join_tasks(
            &sides,
            from_value(run["may_split"].clone()).unwrap(),
            &conf,
            from_value(run["parallelism"].clone()).unwrap(),
        );
        let as_json = |task: &Task| {
            let [left, right] = task.maps.clone().map(|maps| maps.map(|maps| [maps.start, maps.end]));
            json!([task.partitions.start, task.partitions.end, left, right])
        };
        assert_eq!(Value::from_iter(tasks.iter().map(as_json)), run["tasks"], "line {}", number + 1);
        pieces += tasks.iter().filter(|task| task.is_piece()).count();
    }
    assert!(pieces > 0);
}
