//! Why a skewed region is left as Spark planned it. None of these words may hold a value of the data.

use itertools::Itertools;
use unskew_remedy::Decline;

use crate::region::Region;

/// A longer chain of operators on one key would make a plan that is slow to analyse.
pub const MAX_NODES: usize = 200;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Declined(#[from] Decline),
    #[error("we have no remedy for {0}, which runs in the same tasks")]
    NoRemedy(String),
    #[error(
        "a side is partitioned on the key without a shuffle, as a bucketed table is, so it cannot be read in parts"
    )]
    Unshuffled,
    #[error("a repartition stays as it was written, unless it feeds a partitioned write of files")]
    OwnRepartition,
    #[error("the job repartitions by this key and then reads the rows itself, so it may count on their places")]
    PlacedByUser,
    #[error("{0} would give other values if the rows were in other tasks")]
    Placement(String),
    #[error("{0} may count on the order that a window or a sort has left the rows in")]
    Order(String),
    #[error("a limit follows, so Spark may never read the skewed partition")]
    Limit,
    #[error("a coalesce follows, which would put the pieces back together")]
    Coalesce,
    #[error("a later step relies on the partitioning, and would need a new shuffle that is just as skewed")]
    ExtraShuffle,
    #[error("Spark calls the stage indeterminate: if it were lost between two readings, they might differ")]
    Indeterminate,
    #[error("no one key fills the partition; more shuffle partitions would spread its keys")]
    NoHotKey,
    #[error("too few of that key's rows reach an operator that we could cure")]
    TooFewRows,
    #[error("its few rows are large, and a row cannot be cut")]
    LargeRows,
    #[error("a MERGE needs all matches of a target's row in one task, and the hot key is in its source")]
    Pinned,
    #[error("a cure depends on how often the values repeat, which only spark.unskew.mode=fix counts")]
    UncountedRepeats,
    #[error("ranges would add up the floats of {0}() in another order, and so change its results")]
    FloatOrder(String),
    #[error("a sum of decimals with so many digits could overflow within a range; cast them to fewer digits")]
    DecimalOverflow,
    #[error("without ORDER BY, {0}() takes the rows as they arrive, and the job may count on that order")]
    Arrival(String),
    #[error("the hot key is not valid UTF-8, so a recipe cannot pick its rows")]
    InvalidText,
    #[error("the cure needs a broadcast, and spark.sql.maxBroadcastTableSize has no room for even a page of memory")]
    NoBroadcast,
    #[error("the map tasks took no sample of the window's order, or its values are too long for one")]
    NoOrderSample,
    #[error("its rows compress so well that the sizes do not show which of the sort's ranges holds them")]
    UnknownRange,
    #[error("over {MAX_NODES} operators share this key")]
    TooLong,
}

impl Refusal {
    /// So that the reason agrees with the keys that the same line names.
    pub fn given_keys(self, names_keys: bool) -> Self {
        match (self, names_keys) {
            (Self::NoHotKey, true) => Self::TooFewRows,
            (Self::Declined(Decline::NoTwoPhases(_)), false) => Self::NoHotKey,
            (other, _) => other,
        }
    }

    /// With the user's names for the columns, in place of those that recipes use.
    pub fn in_words(&self, region: &Region) -> String {
        let columns = || region.nodes.iter().flat_map(|node| &node.columns);
        let word = |text: String| match columns().find(|column| column.name() == text) {
            Some(column) => column.label.clone(),
            None if text.starts_with("opaque_") => "expression".into(),
            None => text,
        };
        let text = self.to_string();
        let runs = text.chars().chunk_by(|own| own.is_alphanumeric() || *own == '_');
        runs.into_iter().map(|(_, run)| word(run.collect())).collect()
    }
}
