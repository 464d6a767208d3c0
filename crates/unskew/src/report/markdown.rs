//! A report for a ticket or a pull request.

use itertools::Itertools;

use super::{Block, heading_text, printable};

pub fn page(blocks: &[Block]) -> String {
    let escaped = |text: &str| {
        let text = printable(text, false).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        text.chars().flat_map(|c| "\\`*_[]|~#$".contains(c).then_some('\\').into_iter().chain([c])).collect::<String>()
    };
    let block = |block: &Block| {
        Some(match block {
            Block::Heading { rating, title } => format!("## {}", escaped(&heading_text(rating.as_deref(), title))),
            Block::Line(text) | Block::Field("", text) => escaped(text),
            Block::Field(label, text) => format!("**{label}:** {}", escaped(text)),
            Block::Table(rows) => {
                let mut lines = rows
                    .iter()
                    .map(|row| format!("| {} |", row.iter().map(|cell| escaped(cell)).join(" | ")))
                    .collect_vec();
                lines.insert(1, format!("{}|", "|---".repeat(rows[0].len())));
                lines.join("\n")
            }
            Block::Code(language, code) => {
                let fence =
                    "`".repeat(3 + code.split(|c| c != '`').map(str::len).filter(|run| *run >= 3).max().unwrap_or(0));
                format!("{fence}{language}\n{}\n{fence}", printable(code, true))
            }
            Block::LongCode(_) | Block::Chart(_) | Block::Plan(_) => return None,
        })
    };
    blocks.iter().filter_map(block).join("\n\n")
}
