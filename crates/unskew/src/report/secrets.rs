//! Keeps credentials out of every report.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

const SECRET_NAME: &str = r"(?:password|passwd|pwd|secret|token|signature|credential|(?:secret|access|api)[._-]?key(?:[._-]?id)?|account[._-]?key[\w.]*)";
/// Matches a quoted string up to its closing quote, past any quote that is doubled or follows a backslash. In a text
/// that is cut short, it matches to the end.
const QUOTED: &str = r#"(?:'(?:[^'\\]|\\.?|'')*(?:'|$)|"(?:[^"\\]|\\.?|"")*(?:"|$))"#;
/// Patterns for credentials. In each pattern, the two capture groups are kept and the rest of the match is the secret.
const CREDENTIALS: [&str; 5] = [
    r"(://)[^\s/@:]*:[^\s@]*(?:@[^\s/@]*)*(@)",
    r"(jdbc:oracle:[a-z]+:)[^\s@]+(@)",
    r#"((?:NAME|[?&;]sig)=)(?:\{(?:[^}]|\}\})*\}|QUOTED|[^\s&;)\]'"`]+)()"#,
    // A name in quotes must have a separator after it, or its closing quote would be taken to open a secret.
    r#"(NAME(?:['"`]\s*(?:=>|[=,:]|\s)|\s*(?:=>|[=:]|\s))\s*)QUOTED()"#,
    r"(NAME -> |Bearer )[^\s,)]+()",
];
/// A cheap pattern that any text with a credential matches, so that most text skips the slower patterns.
const HINTS: &str = "(?i-u)://[^ /@:]*[:@]|jdbc:|pass[wp]|_pass|pwd|secret|token|sig=|signature|credential|\
    (?:access|account|api|private)[._-]?key|bearer|identified|authorization";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("our patterns are valid")
}

fn may_hold_credentials(text: &str) -> bool {
    static ANY: LazyLock<regex::bytes::Regex> =
        LazyLock::new(|| regex::bytes::Regex::new(HINTS).expect("the pattern is valid"));
    ANY.is_match(text.as_bytes())
}

fn replace(text: &mut String, pattern: &Regex, with: &str) {
    if let Cow::Owned(changed) = pattern.replace_all(text, with) {
        *text = changed;
    }
}

pub fn redact(text: &mut String) {
    static PATTERNS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
        CREDENTIALS
            .map(|text| pattern(&format!("(?is){}", text.replace("NAME", SECRET_NAME).replace("QUOTED", QUOTED))))
    });
    if may_hold_credentials(text) {
        PATTERNS.iter().for_each(|pattern| replace(text, pattern, "${1}REDACTED${2}"));
    }
}

/// Redacts credentials in text that users wrote, such as a job's description. It treats more as a secret than
/// [`redact`] can, since in generated SQL `token = other` compares two columns.
pub fn redact_free_text(text: &mut String) {
    static ASSIGNED: LazyLock<Regex> = LazyLock::new(|| {
        let name = format!(r#"(?:{SECRET_NAME}|passphrase|_pass|private[._-]?key)(?:_?\d+)?\\?['"`]?"#);
        let before = format!(
            r"(?:{name}\s*[=:]+>?|--(?:password|token|secret)\s|IDENTIFIED\s+BY\s|\b(?-i:PASSWORD)\s|Authorization:\s*\w+\s)"
        );
        pattern(&format!(r#"(?is)(\w\.)?(\w*{before}\s*)((?:{QUOTED}|`[^`]*`|\\".*?\\"|\{{[^}}]*\}}|\S)\S*)"#))
    });
    static COLUMN: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[[:alpha:]]\w*\.[[:alpha:]]\w*[),;]*$"));
    static USER_OF_URL: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)(https?://)[^\s/@]+@"));
    let redacted = |found: &Captures| match found.get(1).map(|qualifier| qualifier.as_str()) {
        Some(_) if COLUMN.is_match(&found[3]) => found[0].to_owned(),
        qualifier => format!("{}{}REDACTED", qualifier.unwrap_or_default(), &found[2]),
    };
    if may_hold_credentials(text) {
        *text = ASSIGNED.replace_all(text, redacted).into();
        replace(text, &USER_OF_URL, "${1}REDACTED@");
        redact(text);
    }
}

/// Redacts credentials in JSON text. Only the strings are touched, so every number keeps its digits.
pub fn redact_json(json: String) -> String {
    let redacted = |found: &Captures| {
        let Ok(mut text) = serde_json::from_str(&found[0]) else { return found[0].to_owned() };
        redact(&mut text);
        Value::String(text).to_string()
    };
    if may_hold_credentials(&json) { pattern(r#""(?:[^"\\]|\\.)*""#).replace_all(&json, redacted).into() } else { json }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_sql_stays() {
        let secret = [
            "s3a://AKIA:hunter/2@lake/x",
            "jdbc:postgresql://db/x?user=a&password=hunter2&ssl=true",
            "jdbc:sqlserver://db;Password={hunter;2}",
            "jdbc:oracle:thin:scott/hunter2@db",
            "abfss://box@lake/x?sv=1&sig=hunter2",
            "OPTIONS (password 'hunter 2')",
            "OPTIONS (sfPassword 'hunter2', token \"hunter3\")",
            "('fs.s3a.secret.key' = 'hunter2')",
            "fs.azure.account.key.lake.dfs.example=hunter2",
            "jdbc:mysql://ann:hunter@hunter2@db/x",
            "cut short: password 'hunter",
            r"OPTIONS (password 'it\'s hunter2')",
            "PASSWORD = 'it''s hunter2'",
            r#"{"password": "a \"hunter2"}"#,
        ];
        for mut text in secret.map(String::from) {
            redact(&mut text);
            assert!(!text.contains("hunter") && text.contains("REDACTED"), "{text}");
        }
        let mut join = String::from("abfss://box@lake a JOIN b ON a.token = b.token");
        redact(&mut join);
        assert!(!join.contains("REDACTED"));
    }

    #[test]
    fn free_text_loses_a_password_without_quotes_too() {
        let secret = [
            "CREATE USER ann WITH PASSWORD = hunter2",
            "CREATE USER ann PASSWORD hunter2",
            "CREATE USER ann IDENTIFIED BY 'a hunter2'",
            "password: hunter2",
            "api_key => hunter2)",
            "password == 'a hunter2'",
            "password_1 := `a hunter2`",
            "DB_PASS=a)b&hunter2",
            r#"{\"password\": \"a hunter2\"}"#,
            "load --password hunter2",
            "Authorization: Basic hunter2",
            "https://hunter2@git.example/x",
        ];
        for text in secret {
            let mut text = text.to_owned();
            redact_free_text(&mut text);
            assert!(!text.contains("hunter") && text.contains("REDACTED"), "{text}");
        }
        for mut text in ["a JOIN b ON a.token = b.token", "set UNSKEW_HISTORY_PASSWORD to it"].map(String::from) {
            redact_free_text(&mut text);
            assert!(!text.contains("REDACTED"), "{text}");
        }
    }
}
