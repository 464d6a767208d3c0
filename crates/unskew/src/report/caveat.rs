//! Caveats, which say what a report could not see.

use schemars::JsonSchema;
use serde::Serialize;

use super::Block;

/// The most caveats that are listed at the top of a report. Any others are listed further down.
pub const CAVEATS_AT_THE_TOP: usize = 5;

#[derive(Clone, Serialize, JsonSchema)]
pub struct Caveat {
    pub kind: CaveatKind,
    pub message: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CaveatKind {
    /// A Spark job failed or was cancelled, so the work after that job never ran.
    Failed,
    /// A log is cut short, damaged or still being written.
    Incomplete,
    Unreadable,
    /// A part of the query was not analysed.
    NotAnalysed,
    /// The run, or one of its operators, cannot be compared with the baseline.
    NotCompared,
    /// There is no task, row or operator to judge. A report with this caveat never passes `--fail-on`.
    NothingToJudge,
    /// The baseline failed or is incomplete. This caveat does not trip `--fail-on`, since any skew that the baseline
    /// lacks counts as new.
    PartialBaseline,
}

impl CaveatKind {
    pub fn with(self, message: impl Into<String>) -> Caveat {
        Caveat { kind: self, message: message.into() }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Incomplete => "incomplete",
            Self::Unreadable => "unreadable",
            Self::NotAnalysed => "not analysed",
            Self::NotCompared => "not compared",
            Self::NothingToJudge => "nothing to judge",
            Self::PartialBaseline => "partial baseline",
        }
    }
}

impl Caveat {
    pub fn block(&self) -> Block {
        Block::Warning(self.kind.label(), self.message.clone())
    }
}

pub(super) fn at_the_top(caveats: &[Caveat]) -> Vec<Block> {
    let others = Some(caveats.len().saturating_sub(CAVEATS_AT_THE_TOP)).filter(|others| *others > 0);
    let more = others.map(|others| Block::Warning("and more", format!("{others} more, which are further down")));
    caveats.iter().take(CAVEATS_AT_THE_TOP).map(Caveat::block).chain(more).collect()
}
