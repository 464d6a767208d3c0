//! Renders a report as one HTML page that loads nothing else. The template escapes every piece of text.

use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use unskew_diagnose::PlanLine;
use unskew_model::units::counted;

use super::block::{Code, is_numeric};
use super::{Block, Cell, printable};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

pub fn page(blocks: &[Block]) -> String {
    let first_title = blocks.iter().position(|block| matches!(block, Block::Title { .. }));
    let words = blocks.iter().take(first_title.map_or(0, |at| at + 1)).filter_map(|block| match block {
        Block::Warning(label, _) => Some(label.to_uppercase()),
        Block::Title { text, .. } => Some(line(text)),
        _ => None,
    });
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                link rel="icon" href="data:,";
                title { "unskew: " (words.unique().join(", ")) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                main #top { @for (at, block) in blocks.iter().enumerate() { (element(block, Some(at) == first_title)) } }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    };
    page.into_string()
}

fn line(text: &str) -> String {
    printable(text, false)
}

fn badge(rating: &str) -> Markup {
    html! { span class={ "rating " (rating.replace(' ', "-")) } { (rating.to_uppercase()) } " " }
}

fn element(block: &Block, is_first_title: bool) -> Markup {
    match block {
        Block::Warning(label, text) => html! { p.warning { (badge(label)) (line(text)) } },
        Block::Title { text, anchor } if is_first_title => html! { h1 id=[anchor] { (line(text)) } },
        Block::Title { text, anchor } => html! { h2.title id=[anchor] { (line(text)) } },
        Block::Heading { rating, text } => {
            html! { h2 { @if let Some(rating) = rating { (badge(rating)) } (line(text)) } }
        }
        Block::Line(text) => html! { p { (line(text)) } },
        Block::Field(label, text) => html! { p.field { b { (label) } span { (line(text)) } } },
        Block::Table(rows) => table(rows),
        Block::Code(snippet) => code(snippet),
        Block::Folded { summary, blocks } => html! {
            details.part { summary { (line(summary)) } @for block in blocks { (element(block, false)) } }
        },
        Block::Link { text, anchor } => html! { p.link { a href={ "#" (anchor) } { (text) } } },
        Block::Chart(chart) => chart.figure(),
        Block::Plan(lines) => plan(lines),
    }
}

/// Renders a table. On a narrow screen each cell is shown after its column's name, so that no cell lies out of sight.
fn table(rows: &[Vec<Cell>]) -> Markup {
    let (header, rows) = (&rows[0], &rows[1..]);
    let shown = (0..header.len()).filter(|at| !header[*at].is_drawing);
    let columns = shown.map(|at| (at, is_numeric(rows.iter().map(|row| &*row[at].text)))).collect_vec();
    let content = |cell: &Cell| match &cell.anchor {
        Some(anchor) => html! { a href={ "#" (anchor) } { (line(&cell.text)) } },
        None => html! { (line(&cell.text)) },
    };
    html! {
        table {
            thead { tr { @for (at, is_number) in &columns { th.number[*is_number] { (content(&header[*at])) } } } }
            tbody { @for row in rows { tr {
                @for (at, is_number) in &columns {
                    td.number[*is_number] data-column=(line(&header[*at].text)) { (content(&row[*at])) }
                }
            } } }
        }
    }
}

fn code(code: &Code) -> Markup {
    let text = html! { div.code { button.copy hidden { "Copy" } pre { (printable(&code.text, true)) } } };
    let length = counted(code.text.lines().count() as u64, "line");
    html! {
        @if code.is_long_sql() {
            details.paste { summary { (code.caption) ": " (length) } (text) }
        } @else {
            div.paste { p { (code.caption) ":" } (text) }
        }
    }
}

fn plan(lines: &[PlanLine]) -> Markup {
    let top = lines.iter().map(|node| node.depth).min().unwrap_or(0);
    html! {
        figure { figcaption { "The plan" } div.plan {
            @for node in lines {
                div style={ "padding-left: min(" (node.depth - top) "em, 40%)" } {
                    @if node.is_skewed { mark { "▶ skewed: " (line(&node.text)) } } @else { (line(&node.text)) }
                }
            }
        } }
    }
}
