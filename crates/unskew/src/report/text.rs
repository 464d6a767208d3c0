//! Renders a report as plain text, for a terminal.

use itertools::Itertools;
use unicode_width::UnicodeWidthStr;
use unskew_model::units::counted;

use super::block::is_numeric;
use super::{Block, printable};

const LABEL_WIDTH: usize = 10;

/// Lays out rows as a table of aligned columns. The first row is the header.
pub fn aligned(rows: &[Vec<String>]) -> String {
    let rows = rows.iter().map(|row| row.iter().map(|cell| printable(cell, false)).collect_vec()).collect_vec();
    let column = |at: usize| {
        let width = rows.iter().map(|row| row[at].width()).max().unwrap_or(0);
        (width, is_numeric(rows.iter().skip(1).map(|row| &*row[at])))
    };
    let columns = (0..rows.first().map_or(0, Vec::len)).map(column).collect_vec();
    let cell = |(text, (width, is_numeric)): (&String, &(usize, bool))| {
        let padding = " ".repeat(width - text.width());
        if *is_numeric { padding + text } else { format!("{text}{padding}") }
    };
    rows.iter().map(|row| row.iter().zip(&columns).map(cell).join("  ").trim_end().to_owned()).join("\n")
}

pub fn page(blocks: &[Block], shows_sql: bool) -> String {
    lines(blocks, shows_sql).replace("\n\n\n", "\n\n").trim_matches('\n').to_owned()
}

fn lines(blocks: &[Block], shows_sql: bool) -> String {
    let line = |text: &str| printable(text, false);
    let indented = |text: &str, by: usize| text.lines().map(|line| format!("{:by$}{line}", "")).join("\n");
    let field = |label: &str, text: &str| format!("  {label:LABEL_WIDTH$}{}", line(text));
    let block = |block: &Block| {
        Some(match block {
            Block::Warning(label, text) => format!("{}  {}", label.to_uppercase(), line(text)),
            Block::Title { text, .. } | Block::Heading { rating: None, text } => format!("\n{}", line(text)),
            Block::Heading { rating: Some(rating), text } => format!("\n{}  {}", rating.to_uppercase(), line(text)),
            Block::Line(text) => format!("  {}", line(text)),
            Block::Field(label, text) => field(label, text),
            Block::Table(rows) => {
                let texts = rows.iter().map(|row| row.iter().map(|cell| cell.text.clone()).collect()).collect_vec();
                format!("\n{}\n", indented(&aligned(&texts), 2))
            }
            Block::Code(code) if code.is_long_sql() && !shows_sql => {
                let length = counted(code.text.lines().count() as u64, "line");
                field("", &format!("{}: {length}, which --show-sql prints", code.caption))
            }
            Block::Code(code) => {
                let caption = field("", &format!("{}:", code.caption));
                format!("{caption}\n{}", indented(&printable(&code.text, true), LABEL_WIDTH + 6))
            }
            Block::Folded { blocks, .. } => lines(blocks, shows_sql),
            Block::Link { .. } | Block::Chart(_) | Block::Plan(_) => return None,
        })
    };
    blocks.iter().filter_map(block).join("\n")
}
