//! Makes users' text safe and short enough to show in a terminal or a log.

/// Whether a terminal would obey a character, or a reader would not see it.
pub fn is_unprintable(character: char) -> bool {
    let turns_the_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let has_no_width = matches!(character, '\u{200b}' | '\u{2060}' | '\u{feff}');
    character.is_control() || turns_the_text || has_no_width
}

/// Replaces unprintable characters with escapes. With `keep_lines`, line feeds are kept.
pub fn printable(text: &str, keep_lines: bool) -> String {
    let is_safe = |c: char| (keep_lines && c == '\n') || !is_unprintable(c);
    text.chars().map(|c| if is_safe(c) { c.to_string() } else { c.escape_default().to_string() }).collect()
}

/// Cuts `text` to at most `characters` characters, and adds an ellipsis if anything was cut.
pub fn shortened(text: &str, characters: usize) -> String {
    text.char_indices().nth(characters).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}
