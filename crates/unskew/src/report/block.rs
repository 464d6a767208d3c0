//! The blocks from which the text, Markdown and HTML reports are made.

use itertools::Itertools;
use unskew_diagnose::PlanLine;
use unskew_model::KeyValues;
use unskew_model::key::describe;
use unskew_model::plugin::Measure;
use unskew_model::text::shortened;

use super::chart::Chart;

/// SQL with more lines than this, or with more bytes than [`SHORT_SQL_BYTES`], is folded away.
const SHORT_SQL_LINES: usize = 6;
const SHORT_SQL_BYTES: usize = 500;
/// The most characters that are shown of each column's value in a key. JSON and code have the whole value.
const KEY_CHARACTERS: usize = 120;

pub enum Block {
    /// A label of a word or two, and a warning that the reader must see before anything else.
    Warning(&'static str, String),
    /// The title of the report, or of one job in a report of many runs.
    Title {
        text: String,
        anchor: Option<String>,
    },
    /// A section's heading, with an optional rating of a word or two, such as a severity.
    Heading {
        rating: Option<String>,
        text: String,
    },
    Line(String),
    /// A label and its text. An empty label continues the previous field.
    Field(&'static str, String),
    /// A table whose first row is the header. Columns of numbers are aligned right.
    Table(Vec<Vec<Cell>>),
    Code(Code),
    /// A collapsible section. Text output shows all its blocks, while Markdown and HTML show only the summary until the
    /// reader opens the section.
    Folded {
        summary: String,
        blocks: Vec<Block>,
    },
    /// A link within the page. Only HTML shows links, charts and plans.
    Link {
        text: &'static str,
        anchor: &'static str,
    },
    Chart(Chart),
    Plan(Vec<PlanLine>),
}

#[derive(Default)]
pub struct Cell {
    pub text: String,
    /// The anchor of the title that the cell links to, in HTML.
    pub anchor: Option<String>,
    /// Whether the cell is a bar drawn in characters. HTML leaves such a column out, as it has a chart instead.
    pub is_drawing: bool,
}

/// Code or settings for the reader to paste.
pub struct Code {
    pub caption: &'static str,
    pub language: &'static str,
    pub text: String,
}

impl Code {
    pub fn is_long_sql(&self) -> bool {
        self.language == "sql" && (self.text.len() > SHORT_SQL_BYTES || self.text.lines().count() > SHORT_SQL_LINES)
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl Cell {
    pub fn drawing(text: String) -> Self {
        Self { text, anchor: None, is_drawing: true }
    }
}

impl Block {
    pub fn title(text: impl Into<String>) -> Self {
        Self::Title { text: text.into(), anchor: None }
    }

    pub fn heading(text: impl Into<String>) -> Self {
        Self::Heading { rating: None, text: text.into() }
    }

    pub fn rated(rating: impl ToString, text: String) -> Self {
        Self::Heading { rating: Some(rating.to_string()), text }
    }

    pub fn sql(caption: &'static str, text: impl Into<String>) -> Self {
        Self::Code(Code { caption, language: "sql", text: text.into() })
    }

    pub(super) fn texts(&mut self) -> Vec<&mut String> {
        match self {
            Self::Warning(_, text)
            | Self::Title { text, .. }
            | Self::Heading { text, .. }
            | Self::Line(text)
            | Self::Field(_, text)
            | Self::Code(Code { text, .. }) => vec![text],
            Self::Table(rows) => rows.iter_mut().flatten().map(|cell| &mut cell.text).collect(),
            Self::Folded { summary, blocks } => blocks.iter_mut().flat_map(Self::texts).chain([summary]).collect(),
            Self::Plan(lines) => lines.iter_mut().map(|line| &mut line.text).collect(),
            Self::Chart(Chart::Bars { bars, .. }) => bars.iter_mut().map(|(label, _)| label).collect(),
            Self::Chart(_) | Self::Link { .. } => Vec::new(),
        }
    }
}

pub(super) fn is_numeric<'a>(mut cells: impl Iterator<Item = &'a str>) -> bool {
    cells.all(|cell| {
        cell.is_empty() || cell == "NULL" || cell.starts_with(|c: char| c.is_ascii_digit() || "+-<>~".contains(c))
    })
}

pub fn row<const N: usize>(cells: [&str; N]) -> Vec<Cell> {
    cells.map(|text| Cell::from(text.to_owned())).into()
}

/// One field for each line, of which only the first shows the label.
pub fn fields(label: &'static str, lines: impl IntoIterator<Item = String>) -> impl Iterator<Item = Block> {
    lines.into_iter().enumerate().map(move |(at, line)| Block::Field(if at == 0 { label } else { "" }, line))
}

/// A key's values as text for a report, with long values shortened.
pub fn key(values: &[Option<String>]) -> String {
    describe(&values.iter().map(|value| Some(shortened(value.as_ref()?, KEY_CHARACTERS))).collect_vec())
}

/// A bar chart of the largest keys' shares, or `None` if there are no keys.
pub fn top_keys<'a>(measure: Measure, keys: impl Iterator<Item = (&'a KeyValues, f64)>) -> Option<Block> {
    let bars = keys.take(10).map(|(values, share)| (key(values), share)).collect_vec();
    let title = format!("The largest keys' share of {}", measure.whole());
    (!bars.is_empty()).then_some(Block::Chart(Chart::Bars { title, bars }))
}
