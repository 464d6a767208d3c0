//! Users' text, on its way to a terminal or a log.

/// Shows control characters instead of letting a terminal obey them.
pub fn printable(text: &str, keep_lines: bool) -> String {
    let is_safe = |c: char| {
        (keep_lines && c == '\n') || !(c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'))
    };
    text.chars().map(|c| if is_safe(c) { c.to_string() } else { c.escape_default().to_string() }).collect()
}
