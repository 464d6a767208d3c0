//! Why a skewed region is left as Spark planned it. None of these words may hold a value of the data.

use unskew_remedy::Decline;

/// A longer chain of operators on one key would make a plan that is slow to analyse.
pub const MAX_NODES: usize = 200;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Declined(#[from] Decline),
    #[error("we have no remedy for {0}, which needs this key's rows together")]
    NoRemedy(String),
    #[error("{0} is partitioned on the key without a shuffle, so it cannot be read in parts")]
    Unshuffled(String),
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
    #[error("its few rows are large, and a row cannot be cut")]
    LargeRows,
    #[error("a MERGE needs all matches of a target's row in one task, and the hot key is in its source")]
    Pinned,
    #[error("a cure depends on how often the values repeat, which only spark.unskew.mode=fix counts")]
    UncountedRepeats,
    #[error("the map tasks took no sample of the window's order")]
    NoOrderSample,
    #[error("its rows compress so well that the sizes do not show which of the sort's ranges holds them")]
    UnknownRange,
    #[error("over {MAX_NODES} operators share this key")]
    TooLong,
}
