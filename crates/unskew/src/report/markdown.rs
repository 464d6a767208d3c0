//! Renders a report as Markdown, for a ticket or a pull request.

use itertools::Itertools;

use super::block::Code;
use super::{Block, printable};

pub fn page(blocks: &[Block]) -> String {
    let block = |block: &Block| {
        Some(match block {
            Block::Warning(label, text) => format!("> **{}:** {}", label.to_uppercase(), escaped(text)),
            Block::Title { text, .. } => format!("## {}", escaped(text)),
            Block::Heading { rating: None, text } => format!("### {}", escaped(text)),
            Block::Heading { rating: Some(rating), text } => {
                format!("### {}: {}", rating.to_uppercase(), escaped(text))
            }
            // The dot after a remedy's number is escaped, or Markdown would start a list.
            Block::Line(text) | Block::Field("", text) => match escaped(text).split_once(". ") {
                Some((number, rest)) if number.parse::<u32>().is_ok() => format!("{number}\\. {rest}"),
                _ => escaped(text),
            },
            Block::Field(label, text) => format!("**{label}:** {}", escaped(text)),
            Block::Table(rows) => {
                let line =
                    |row: &Vec<super::Cell>| format!("| {} |", row.iter().map(|cell| escaped(&cell.text)).join(" | "));
                let mut lines = rows.iter().map(line).collect_vec();
                lines.insert(1, format!("{}|", "|---".repeat(rows[0].len())));
                lines.join("\n")
            }
            Block::Code(code) if code.is_long_sql() => folded(code.caption, &fenced(code)),
            Block::Code(code) => format!("{}:\n\n{}", code.caption, fenced(code)),
            Block::Folded { summary, blocks } => folded(summary, &page(blocks)),
            Block::Link { .. } | Block::Chart(_) | Block::Plan(_) => return None,
        })
    };
    blocks.iter().filter_map(block).join("\n\n")
}

fn escaped(text: &str) -> String {
    let text = printable(text, false).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    // A browser would show a run of spaces as one space, which would make a key look like a different key.
    let text = text.replace("  ", "&nbsp;&nbsp;");
    text.chars().flat_map(|c| "\\`*_[]|~#$".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

fn fenced(code: &Code) -> String {
    let longest_run = code.text.split(|c| c != '`').map(str::len).filter(|run| *run >= 3).max();
    let fence = "`".repeat(3 + longest_run.unwrap_or(0));
    format!("{fence}{}\n{}\n{fence}", code.language, printable(&code.text, true))
}

/// A collapsible section. The blank lines make the summary and the body render as Markdown inside the HTML tags.
fn folded(summary: &str, body: &str) -> String {
    format!("<details><summary>\n\n{}\n\n</summary>\n\n{body}\n\n</details>", escaped(summary))
}
