//! Renders reports. Every format but JSON is made from a list of [`Block`]s, and text from the user's data is escaped
//! here.

mod advice;
mod block;
mod caveat;
pub mod chart;
mod html;
mod markdown;
pub mod mask;
pub mod secrets;
mod text;

use schemars::JsonSchema;
use serde::Serialize;
use unskew_data::{Error, Result};
use unskew_model::Severity;

use self::mask::Mask;
use crate::request::{Format, Reporting};

pub use unskew_model::text::printable;

pub use self::advice::remedies;
pub use self::block::{Block, Cell, fields, key, row, top_keys};
pub use self::caveat::{CAVEATS_AT_THE_TOP, Caveat, CaveatKind};
pub use self::text::aligned;

const SCHEMA_VERSION: u32 = 1;
const MASKED: &str = "Keys read key_1, key_2 and so on, and are not the real ones. Literals, paths and descriptions are \
    hidden, so the code does not run as it is.";

/// The result of a command. The type's serialised form is the command's JSON.
pub trait Report: Serialize + JsonSchema {
    /// Whether the report has text from an event log, which may hold credentials.
    const QUOTES_A_LOG: bool = false;

    fn blocks(&self) -> Vec<Block>;

    /// What the report could not see. Every format starts with these caveats.
    fn caveats(&self) -> Vec<Caveat>;

    /// The worst severity in the report, which `--fail-on` judges.
    fn worst(&self) -> Option<Severity>;

    fn mask(&mut self, mask: &mut Mask);
}

#[derive(Serialize, JsonSchema)]
struct Versioned<T> {
    #[schemars(extend("const" = SCHEMA_VERSION))]
    schema_version: u32,
    /// What the report could not see. Unless this list is empty, a lack of findings does not mean a lack of skew.
    caveats: Vec<Caveat>,
    /// Whether the report was masked with `--mask-keys`.
    is_masked: bool,
    #[serde(flatten)]
    report: T,
}

pub fn schema<T: Report>(command: &str) -> String {
    let generator = schemars::generate::SchemaSettings::draft2020_12().for_serialize().into_generator();
    let mut schema = generator.into_root_schema_for::<Versioned<T>>();
    schema.insert("title".into(), format!("unskew {command}").into());
    format!("{:#}", schema.as_value())
}

/// A report that has been masked, if `--mask-keys` was given. Only this type can be rendered, so masking cannot be
/// skipped.
pub struct Printable<'a, T> {
    pub report: T,
    reporting: &'a Reporting,
}

impl<'a, T: Report> Printable<'a, T> {
    pub fn new(mut report: T, reporting: &'a Reporting) -> Self {
        if reporting.mask_keys {
            report.mask(&mut Mask::default());
        }
        Self { report, reporting }
    }

    pub fn render(&self, format: Format) -> Result<String> {
        Ok(match format {
            Format::Json => self.json()?,
            Format::Text => text::page(&self.blocks(), self.reporting.show_sql),
            Format::Markdown => markdown::page(&self.blocks()),
            Format::Html => html::page(&self.blocks()),
        })
    }

    fn json(&self) -> Result<String> {
        let (report, is_masked) = (&self.report, self.reporting.mask_keys);
        let versioned = Versioned { schema_version: SCHEMA_VERSION, caveats: report.caveats(), is_masked, report };
        let json = serde_json::to_string_pretty(&versioned).map_err(|error| Error::Failed(error.to_string()))?;
        Ok(if T::QUOTES_A_LOG { secrets::redact_json(json) } else { json })
    }

    fn blocks(&self) -> Vec<Block> {
        let mut blocks = caveat::at_the_top(&self.report.caveats());
        blocks.extend(self.reporting.mask_keys.then(|| Block::Warning("masked", MASKED.into())));
        blocks.extend(self.report.blocks());
        if T::QUOTES_A_LOG {
            blocks.iter_mut().flat_map(Block::texts).for_each(secrets::redact);
        }
        blocks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_cannot_steer_a_terminal_or_a_page() {
        let blocks = [Block::Table(vec![row(["key"]), row(["\x1b[2J<b>|[x](y)"])]), Block::sql("SQL", "```")];
        let markdown = markdown::page(&blocks);
        assert!(!text::page(&blocks, false).contains('\x1b'));
        assert!(markdown.contains(r"&lt;b&gt;\|\[x\](y)") && markdown.contains("``````sql"));
        assert!(html::page(&blocks).contains("&lt;b&gt;|[x](y)"));
    }
}
