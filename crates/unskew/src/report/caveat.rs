//! What a report could not see.

use schemars::JsonSchema;
use serde::Serialize;

use super::Block;

/// A report lists any others further down.
pub const CAVEATS_AT_THE_TOP: usize = 5;

#[derive(Clone, Serialize, JsonSchema)]
pub struct Caveat {
    pub kind: CaveatKind,
    pub message: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CaveatKind {
    /// A job failed or was cancelled, so what came after it never ran.
    Failed,
    /// A log is cut short, damaged or still being written.
    Incomplete,
    Unreadable,
    /// A part of the query.
    NotAnalysed,
    /// The run, or an operator of it, cannot be held against the baseline.
    NotCompared,
    /// There is no task, no row or no operator to go by. No gate passes this.
    NothingToJudge,
    /// The baseline failed or is incomplete. This stops no gate, since whatever it lacks counts as new.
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
