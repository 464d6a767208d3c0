//! Tests of which key values a verdict shows.

use serde_json::json;

use super::requests::{MIB, TestCase, even, hot, hot_on};

#[test]
fn a_key_cannot_break_or_turn_the_line() {
    let line = TestCase::join("full", hot_on(Some("a\nb\u{202e}c"), 900 * MIB), even(100_000)).line();
    assert!(line.contains(r"a\nb\u{202e}c"), "{line}");
}

#[test]
fn a_masked_key_is_only_in_a_recipe() {
    let mut case = TestCase::window(hot());
    case.session["masks_keys"] = json!(true);
    let mut verdict = case.verdict();
    assert!(verdict["action"].take().to_string().contains("'ann'"));
    assert!(!verdict.to_string().contains("ann"));
    assert!(case.line().contains("'key_1' has about 71.4% of the rows (spark.unskew.maskKeys=false shows the values)"));
}

#[test]
fn null_and_placeholders_are_shown_though_keys_are_masked() {
    for (key, shown) in [(None, "NULL has"), (Some("guest"), "'guest' has")] {
        let mut case = TestCase::join("full", hot_on(key, 900 * MIB), even(100_000));
        case.session["masks_keys"] = json!(true);
        assert!(case.line().contains(shown) && !case.line().contains("maskKeys"), "{}", case.line());
        assert_eq!(case.report()["is_masked"], false);
    }
}
