//! A report as a few kinds of block, from which every format but JSON is made. Users' text is made harmless here.

pub mod chart;
mod html;
mod markdown;
pub mod secrets;
mod text;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use unskew_data::{Error, Result};
use unskew_diagnose::{Advice, PlanLine, Quote};
use unskew_model::key::describe;
use unskew_model::{KeyValues, Severity};

use self::chart::Chart;
use self::secrets::Mask;
pub use self::text::table;
use crate::cli::Format;
pub use unskew_model::text::printable;

const SCHEMA_VERSION: u32 = 1;

pub enum Block {
    /// A rating is one word, such as a severity.
    Heading {
        rating: Option<String>,
        title: String,
    },
    Line(String),
    /// A label, which may be empty to continue the one before, and its text.
    Field(&'static str, String),
    /// The first row is the header. Columns of numbers are aligned right.
    Table(Vec<Vec<String>>),
    /// A language, and something to paste.
    Code(&'static str, String),
    /// Only HTML shows it.
    LongCode(String),
    /// Only HTML shows it.
    Chart(Chart),
    /// Only HTML shows it.
    Plan(Vec<PlanLine>),
}

/// The result of a command. Its JSON is the type itself.
pub trait Report: Serialize + JsonSchema {
    /// Whether its text comes from a log, which may hold credentials.
    const QUOTES_A_LOG: bool = false;

    fn blocks(&self) -> Vec<Block>;

    /// What `--fail-on` judges.
    fn worst(&self) -> Option<Severity>;

    fn mask(&mut self, mask: &mut Mask);
}

#[derive(Serialize, JsonSchema)]
struct Versioned<T> {
    #[schemars(extend("const" = SCHEMA_VERSION))]
    schema_version: u32,
    #[serde(flatten)]
    report: T,
}

pub fn schema<T: Report>(command: &str) -> String {
    let generator = schemars::generate::SchemaSettings::draft2020_12().for_serialize().into_generator();
    let mut schema = generator.into_root_schema_for::<Versioned<T>>();
    schema.insert("title".into(), format!("unskew {command}").into());
    format!("{:#}", schema.as_value())
}

pub fn render<T: Report>(report: &T, format: Format) -> Result<String> {
    let blocks = || {
        let mut blocks = report.blocks();
        if T::QUOTES_A_LOG {
            blocks.iter_mut().flat_map(Block::texts).for_each(secrets::redact);
        }
        blocks
    };
    Ok(match format {
        Format::Json => {
            let failed = |error: serde_json::Error| Error::Failed(error.to_string());
            let json =
                serde_json::to_string_pretty(&Versioned { schema_version: SCHEMA_VERSION, report }).map_err(failed)?;
            if T::QUOTES_A_LOG { secrets::redact_json(json) } else { json }
        }
        Format::Text => text::page(&blocks()),
        Format::Markdown => markdown::page(&blocks()),
        Format::Html => html::page(&blocks()),
    })
}

impl Block {
    pub fn heading(title: impl Into<String>) -> Self {
        Self::Heading { rating: None, title: title.into() }
    }

    pub fn rated(rating: impl ToString, title: String) -> Self {
        Self::Heading { rating: Some(rating.to_string()), title }
    }

    fn texts(&mut self) -> Vec<&mut String> {
        match self {
            Self::Heading { title: text, .. }
            | Self::Line(text)
            | Self::Field(_, text)
            | Self::Code(_, text)
            | Self::LongCode(text) => vec![text],
            Self::Table(rows) => rows.iter_mut().flatten().collect(),
            Self::Plan(lines) => lines.iter_mut().map(|line| &mut line.text).collect(),
            Self::Chart(Chart::Bars { bars, .. }) => bars.iter_mut().map(|(label, _)| label).collect(),
            Self::Chart(_) => Vec::new(),
        }
    }
}

/// For the formats that have no style to set a rating apart.
fn heading_text(rating: Option<&str>, title: &str) -> String {
    rating.map_or_else(|| title.to_owned(), |rating| format!("{}  {title}", rating.to_uppercase()))
}

pub fn bar(share: f64) -> String {
    "█".repeat((share.clamp(0.0, 1.0) * 24.0).round() as usize)
}

pub fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(String::from).into()
}

/// Lines under one label.
pub fn fields(label: &'static str, lines: impl IntoIterator<Item = String>) -> impl Iterator<Item = Block> {
    lines.into_iter().enumerate().map(move |(at, line)| Block::Field(if at == 0 { label } else { "" }, line))
}

/// A chart of keys, each with its share of the rows.
pub fn top_keys<'a>(keys: impl Iterator<Item = (&'a KeyValues, f64)>) -> Option<Block> {
    let bars = keys.take(10).map(|(values, share)| (describe(values), share)).collect_vec();
    (!bars.is_empty()).then_some(Block::Chart(Chart::Bars { title: "The largest keys' share of the rows", bars }))
}

/// Numbered remedies with their settings, and the code of the first that has any.
pub fn remedies<'a>(advice: impl IntoIterator<Item = &'a Advice>) -> Vec<Block> {
    let (mut blocks, mut has_code) = (Vec::new(), false);
    for (at, advice) in advice.into_iter().enumerate() {
        let title = format!("{}. {}: {}", at + 1, advice.name, advice.description);
        blocks.push(Block::Field(if at == 0 { "Fix" } else { "" }, title));
        let priced =
            |price: &Quote| Block::Field("", format!("   It {} (estimated): {}.", price.verdict(), price.figures()));
        blocks.extend(advice.price.as_ref().map(priced));
        let setting = |(name, value): (&String, &String)| {
            if name.starts_with("spark.sql.") {
                format!("SET {name}={value};")
            } else {
                format!("--conf {name}={value}")
            }
        };
        blocks
            .extend((!advice.conf.is_empty()).then(|| Block::Code("sql", advice.conf.iter().map(setting).join("\n"))));
        if !has_code {
            blocks.extend(advice.python.clone().map(|line| Block::Code("python", line)));
            blocks.extend(advice.code.clone().map(|code| Block::Code("sql", code)));
            has_code = advice.python.is_some() || advice.code.is_some();
        }
    }
    blocks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_cannot_steer_a_terminal_or_a_page() {
        let blocks = [Block::Table(vec![row(["key"]), row(["\x1b[2J<b>|[x](y)"])]), Block::Code("sql", "```".into())];
        let markdown = markdown::page(&blocks);
        assert!(!text::page(&blocks).contains('\x1b'));
        assert!(markdown.contains(r"&lt;b&gt;\|\[x\](y)") && markdown.contains("``````sql"));
        assert!(html::page(&blocks).contains("&lt;b&gt;|[x](y)"));
    }
}
