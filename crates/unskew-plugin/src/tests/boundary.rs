//! Tests that a request with a misspelt or missing field is refused, so that the mistake never reads as a safe fact.

use serde_json::{Value as Json, json};

use super::requests::{TestCase, defining, even, hot, uses};

/// Returns the JSON pointer of each object in a request. Only the first three elements of each list are searched.
fn objects(json: &Json, path: String) -> Vec<String> {
    match json {
        Json::Object(fields) => {
            let inner = fields.iter().flat_map(|(name, field)| objects(field, format!("{path}/{name}")));
            inner.chain([path.clone()]).collect()
        }
        Json::Array(items) => {
            items.iter().enumerate().take(3).flat_map(|(at, item)| objects(item, format!("{path}/{at}"))).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn every_field_is_required_and_no_other_is_taken() {
    let mut window = TestCase::window(hot());
    let project = json!({"name": "Project", "runs_rdd": false, "expressions": defining(1, uses(&[], &["md5"]))});
    window.evidence["shuffles"][0]["lineage"] = json!([project]);
    let is_refused = |request: &Json| serde_json::from_str::<crate::Request>(&request.to_string()).is_err();
    for request in [TestCase::join("full", hot(), even(1_000_000)).request(), window.request()] {
        assert!(!is_refused(&request));
        for path in objects(&request, String::new()) {
            let mut with_more = request.clone();
            with_more.pointer_mut(&path).unwrap()["misspelt"] = json!(true);
            assert!(is_refused(&with_more), "{path} takes an unknown field");
            for name in request.pointer(&path).unwrap().as_object().unwrap().keys() {
                let mut with_less = request.clone();
                with_less.pointer_mut(&path).unwrap().as_object_mut().unwrap().remove(name);
                assert!(is_refused(&with_less), "{path} can do without {name}");
            }
        }
    }
}
