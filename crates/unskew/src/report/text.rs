//! A report for a terminal.

use itertools::Itertools;
use unicode_width::UnicodeWidthStr;

use super::{Block, heading_text, printable};

const LABEL_WIDTH: usize = 10;

pub(super) fn is_numeric(rows: &[Vec<String>], column: usize) -> bool {
    let is_number = |cell: &str| {
        cell.is_empty() || cell == "NULL" || cell.starts_with(|c: char| c.is_ascii_digit() || "-<~".contains(c))
    };
    rows.iter().skip(1).all(|row| is_number(&row[column]))
}

pub fn table(rows: &[Vec<String>]) -> String {
    let rows = rows.iter().map(|row| row.iter().map(|cell| printable(cell, false)).collect_vec()).collect_vec();
    let column = |at: usize| (rows.iter().map(|row| row[at].width()).max().unwrap_or(0), is_numeric(&rows, at));
    let columns = (0..rows.first().map_or(0, Vec::len)).map(column).collect_vec();
    let cell = |(text, (width, is_numeric)): (&String, &(usize, bool))| {
        let padding = " ".repeat(width - text.width());
        if *is_numeric { padding + text } else { format!("{text}{padding}") }
    };
    rows.iter().map(|row| row.iter().zip(&columns).map(cell).join("  ").trim_end().to_owned()).join("\n")
}

pub fn page(blocks: &[Block]) -> String {
    let indented = |text: &str, by: usize| text.lines().map(|line| format!("{:by$}{line}", "")).join("\n");
    let block = |block: &Block| {
        Some(match block {
            Block::Heading { rating, title } => {
                format!("\n{}", printable(&heading_text(rating.as_deref(), title), false))
            }
            Block::Line(text) => format!("  {}", printable(text, false)),
            Block::Field(label, text) => format!("  {label:LABEL_WIDTH$}{}", printable(text, false)),
            Block::Table(rows) => format!("\n{}\n", indented(&table(rows), 2)),
            Block::Code(_, code) => indented(&printable(code, true), LABEL_WIDTH + 5),
            Block::LongCode(_) | Block::Chart(_) | Block::Plan(_) => return None,
        })
    };
    blocks.iter().filter_map(block).join("\n").replace("\n\n\n", "\n\n").trim_matches('\n').to_owned()
}
