//! `unskew diagnose` on real logs with known answers, and on damaged ones.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};

fn data() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data")
}

fn diagnose(log: &Path, flags: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_unskew"))
        .arg("diagnose")
        .arg(log)
        .args(["--format", "json"])
        .args(flags)
        .output()
        .unwrap()
}

fn application(output: &Output) -> Value {
    serde_json::from_slice::<Value>(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))["applications"][0].take()
}

fn check_cases(folder: &str, expected: usize) {
    let warehouse = data().join(folder).join("warehouse");
    let cases: Vec<_> = std::fs::read_dir(data().join(folder))
        .unwrap()
        .map(|case| case.unwrap().path())
        .filter(|case| case.join("truth.json").exists())
        .collect();
    assert_eq!(cases.len(), expected);
    for case in cases {
        let truth: Value = serde_json::from_slice(&std::fs::read(case.join("truth.json")).unwrap()).unwrap();
        // The log has the path of every table except the Iceberg ones, so only those need `--table`.
        let tables = truth["tables"].as_object().into_iter().flatten().filter(|(name, _)| name.starts_with("lake."));
        let tables =
            tables.map(|(name, path)| format!("--table={name}={}/{}", warehouse.display(), path.as_str().unwrap()));
        let flags: Vec<String> =
            tables.chain([format!("--map-path=file:/warehouse={}", warehouse.display())]).collect();
        let flags: Vec<&str> = flags.iter().map(String::as_str).collect();
        let mut report = application(&diagnose(&case.join(truth["log"].as_str().unwrap()), &flags));
        report["findings"].as_array_mut().unwrap().sort_by_key(|finding| finding["stage_id"].as_u64());
        let (planted, found) = (truth["findings"].as_array().unwrap(), report["findings"].as_array().unwrap());
        assert_eq!(found.len(), planted.len(), "{case:?}");
        for (planted, found) in planted.iter().zip(found) {
            for field in
                ["stage_id", "cause", "operator", "key_columns"].into_iter().chain(planted.get("aqe").map(|_| "aqe"))
            {
                assert_eq!(found[field], planted[field], "{field} of {case:?}");
            }
            for (at, key) in planted["hot_keys"].as_array().into_iter().flatten().enumerate() {
                let (named, unfiltered) = (&found["hot_keys"][at], key["rows_without_runtime_filter"].as_u64());
                let rows = key["rows"].as_u64().unwrap();
                assert_eq!(named["values"], key["values"], "{case:?}");
                assert!(
                    (rows..=unfiltered.unwrap_or(rows)).contains(&named["rows"].as_u64().unwrap()),
                    "{case:?}: {named}"
                );
                assert_eq!(
                    found["confirmation"],
                    if named["rows"] != rows { "upper_bound" } else { "confirmed" },
                    "{case:?}: {}",
                    found["key_remarks"]
                );
            }
            if let Some(udf) = planted["stops_at"].as_str() {
                assert!(found["key_remarks"][0].as_str().unwrap().contains(udf));
            }
        }
    }
}

#[test]
fn the_corpus_comes_out_right() {
    check_cases("corpus", 28);
}

#[test]
fn the_recorded_runs_come_out_right() {
    check_cases("recorded", 31);
}

fn plain_log() -> String {
    std::fs::read_to_string(data().join("corpus/null_keys_left_join/local-1798217899918")).unwrap()
}

fn diagnose_text(log: impl AsRef<[u8]>, flags: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("журнал 1"), log).unwrap();
    diagnose(&folder.path().join("журнал 1"), flags)
}

#[test]
fn without_data_null_is_only_a_suspicion() {
    let finding = &application(&diagnose_text(plain_log(), &[]))["findings"][0];
    assert_eq!((&finding["hot_keys"], &finding["confirmation"]), (&json!([]), &json!("not_counted")));
    assert!(finding["key_remarks"][0].as_str().unwrap().contains("suspicion only: NULL"));
}

#[test]
fn changed_data_is_not_confirmed() {
    let warehouse = data().join("corpus/warehouse");
    let mapping = format!("file:/warehouse/payments={}", warehouse.join("payments/part-00000.zstd.parquet").display());
    assert_eq!(
        application(&diagnose_text(plain_log(), &["--map-path", &mapping]))["findings"][0]["confirmation"],
        "mismatch"
    );
}

#[test]
fn a_log_cannot_send_us_to_a_host() {
    let output = diagnose_text(plain_log().replace("file:/warehouse", "s3a://key:secret@bucket"), &[]);
    assert!(application(&output)["findings"][0]["key_remarks"].to_string().contains("--remote-data"));
    assert!(!String::from_utf8_lossy(&output.stdout).contains("secret"));
}

#[test]
fn damage_gives_a_warning_and_the_rest() {
    let log = plain_log().replacen("\"Task Info\":{", "\"Task Info\":[", 1).replace('\n', "\r\n");
    let report = application(&diagnose_text(format!("\u{feff}{}", &log[..log.len() - 20]), &["--no-keys"]));
    assert_eq!(report["findings"][0]["cause"], "key_skew");
    assert!(["1 broken line", "middle of line"].iter().all(|warning| report["warnings"].to_string().contains(warning)));
}

#[test]
fn every_codec_survives_being_cut_short() {
    for log in [
        "aqe_extra_shuffle/local-1798217971971.lz4",
        "aqe_full_outer/local-1798217949646.lzf",
        "slow_task/local-1798218107666.snappy",
        "cities_join/local-1798217874335.zstd",
    ] {
        let bytes = std::fs::read(data().join("corpus").join(log)).unwrap();
        let report = application(&diagnose_text(&bytes[..bytes.len() * 3 / 4], &["--no-keys"]));
        assert!(report["warnings"].to_string().contains("cut short") && report["stages"][0].is_object(), "{log}");
    }
}

#[test]
fn a_long_line_and_a_deep_plan_are_ordinary() {
    let event = |depth: usize| {
        let plan =
            r#"{"nodeName":"Project","simpleString":"Project []","children":["#.repeat(depth) + &"]}".repeat(depth);
        format!(
            r#"{{"Event":"org.apache.spark.sql.execution.ui.SparkListenerSQLExecutionStart","executionId":99,"sparkPlanInfo":{plan}}}"#
        )
    };
    let long = format!(r#"{{"Event":"Other","text":"{}"}}"#, "x".repeat(25 << 20));
    assert_eq!(
        application(&diagnose_text(format!("{}{long}\n{}\n", plain_log(), event(1500)), &["--no-keys"]))["warnings"],
        json!([])
    );
    assert!(
        application(&diagnose_text(plain_log() + &event(6000) + "\n", &["--no-keys"]))["warnings"]
            .to_string()
            .contains("limit of 5,000")
    );
}

#[test]
fn exit_status_tells_a_gate_from_a_failure() {
    let not_a_log = diagnose_text("city,amount\nParis,3\n", &[]);
    assert_eq!(not_a_log.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&not_a_log.stderr).contains("spark.eventLog.enabled"));
    let status = |gate| diagnose_text(plain_log(), &["--no-keys", "--fail-on", gate]).status.code();
    assert_eq!((status("low"), status("critical")), (Some(1), Some(0)));

    let one_bad = diagnose_text(plain_log(), &["--no-keys", "no-such-log"]);
    assert_eq!((one_bad.status.code(), &application(&one_bad)["findings"][0]["cause"]), (Some(2), &json!("key_skew")));
}
