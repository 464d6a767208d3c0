//! A report as one page that loads nothing. The template escapes every piece of text.

use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::text::is_numeric;
use super::{Block, heading_text, printable};

/// The buttons are hidden until this runs, so the page reads the same without it.
const COPY: &str = r#"for (const button of document.querySelectorAll("button.copy")) {
  button.hidden = false;
  button.onclick = async () => {
    const code = button.nextElementSibling;
    try {
      await navigator.clipboard.writeText(code.textContent);
    } catch {
      getSelection().selectAllChildren(code);
      if (!document.execCommand("copy")) return;
    }
    button.textContent = "Copied";
  };
}"#;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

pub fn page(blocks: &[Block]) -> String {
    let is_heading = |block: &Block| matches!(block, Block::Heading { .. });
    let title = blocks.iter().find_map(|block| match block {
        Block::Heading { rating, title } => Some(heading_text(rating.as_deref(), title)),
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
                title { "unskew: " (printable(&title.unwrap_or_default(), false)) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                main {
                    @for (at, section) in blocks.chunk_by(|_, next| !is_heading(next)).enumerate() {
                        section { @for block in section { (element(block, at == 0)) } }
                    }
                }
                script { (PreEscaped(COPY)) }
            }
        }
    };
    page.into_string()
}

fn element(block: &Block, is_verdict: bool) -> Markup {
    let line = |text: &str| printable(text, false);
    match block {
        Block::Heading { rating, title } => {
            let words = html! {
                @if let Some(rating) = rating { span class={ "rating " (rating) } { (rating.to_uppercase()) } " " }
                (line(title))
            };
            html! { @if is_verdict { h1 { (words) } } @else { h2 { (words) } } }
        }
        Block::Line(text) => html! { p { (line(text)) } },
        Block::Field(label, text) => html! { p.field { b { (label) } span { (line(text)) } } },
        Block::Table(rows) => {
            let numeric = (0..rows[0].len()).map(|column| is_numeric(rows, column)).collect_vec();
            // The charts take the place of bars drawn in characters.
            let cell = |text: &str| line(text.trim_start_matches('█'));
            html! {
                div.wide { table {
                    tr { @for (text, is_number) in rows[0].iter().zip(&numeric) { th.number[*is_number] { (cell(text)) } } }
                    @for row in &rows[1..] {
                        tr { @for (text, is_number) in row.iter().zip(&numeric) { td.number[*is_number] { (cell(text)) } } }
                    }
                } }
            }
        }
        Block::Code(_, code) | Block::LongCode(code) => {
            html! { div.code { button.copy hidden { "Copy" } pre { (printable(code, true)) } } }
        }
        Block::Chart(chart) => chart.figure(),
        Block::Plan(lines) => {
            let top = lines.iter().map(|node| node.depth).min().unwrap_or(0);
            html! {
                figure { figcaption { "The plan" } pre.plan {
                    @for node in lines {
                        ("  ".repeat(node.depth - top))
                        @if node.is_skewed { mark { "▶ skewed: " (line(&node.text)) } } @else { (line(&node.text)) }
                        "\n"
                    }
                } }
            }
        }
    }
}
