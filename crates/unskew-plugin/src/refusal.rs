//! The reasons why a skewed region is left as Spark planned it. No message here may hold a value from the user's data.

use itertools::Itertools;
use unskew_remedy::Decline;
use unskew_sql::nondeterminism::Nondeterminism;

use crate::plan::Probe;
use crate::region::Region;
use crate::value::function_name;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Declined(#[from] Decline),
    #[error("we have no remedy for {0}, which runs in the same tasks")]
    NoRemedy(String),
    #[error(
        "the same tasks also read an input that is not shuffled by the key, such as a bucketed table or a total, and \
        so cannot be read in parts"
    )]
    Unshuffled,
    #[error(
        "a repartition stays as it was written, unless it feeds a partitioned write of Parquet or ORC; if it is the \
        job's own, and not a table's, a REBALANCE hint in its place would let AQE cut it"
    )]
    UserRepartition,
    #[error("{reader} may count on a key's rows lying together and in order; if it does not, {advice}")]
    Reader { reader: String, advice: &'static str },
    #[error("{0} would give other values if the rows were in other tasks; compute it before the shuffle")]
    Placement(String),
    #[error("{0} may count on the order that the rows are left in; give it an order of its own, as max_by has")]
    Order(String),
    #[error("a limit follows, so Spark may never read the skewed partition")]
    Limit,
    #[error("a coalesce follows, which would put the pieces back together; use repartition in its place")]
    Coalesce,
    #[error("another input of the same tasks is about as large in that partition, and only one can be cut")]
    LargePartners,
    #[error(
        "each piece would compute the other side again, {0} may give other values each time, and it cannot be \
        broadcast; store that side first, or raise spark.unskew.maxBroadcast if it is large"
    )]
    UnrepeatablePartners(Nondeterminism),
    #[error("pieces would test its condition on pairs that Spark passes over, and {0}() may raise an error there")]
    ConditionMayRaise(String),
    #[error(
        "a join may never ask for some rows, and {0} could raise an error on them in a cure; compute it after that \
        join, or in a form that cannot fail, as try_cast is"
    )]
    SkippedRows(String),
    #[error(
        "Spark computes a sort's later keys only for rows that tie, and {0} could raise an error on the others in a \
        cure; use a form that cannot fail, as try_cast is"
    )]
    LaterSortKey(String),
    #[error("ranges would lose the order of the ORDER BY before the window; sort after the window")]
    EarlierSort,
    #[error("a later step needs the hot rows in one task again, as the rest of its key hardly differs among them")]
    TogetherAgain,
    #[error(
        "the job may count on the ranges of a repartitionByRange, or of an orderBy before a sortWithinPartitions; one \
        orderBy in their place can be cured"
    )]
    UserRanges,
    #[error("most hot rows come from one map task, and no hash would spread them; read the input in more tasks")]
    OneMapTask,
    #[error("the hot rows hardly differ, so no hash can spread them; keep a column that tells them apart")]
    NothingToSpreadBy,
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
    #[error("a cure depends on a short job over the hot rows, which only spark.unskew.mode=fix runs")]
    Unprobed(Box<Probe>),
    #[error("ranges would add up the floats of {0}() in another order, and so change its results; use decimals")]
    FloatOrder(String),
    #[error("the sum of one piece could overflow where Spark's does not; cast what is summed to DECIMAL(20)")]
    SumOverflow,
    #[error("a mean of decimals in ranges would round differently, as allowPrecisionLoss is false")]
    DecimalMean,
    #[error("without ORDER BY, {0}() takes the rows as they arrive, and the job may count on that order")]
    Arrival(String),
    #[error("the hot key is not valid UTF-8, so a recipe cannot pick its rows")]
    InvalidText,
    #[error(
        "we have no sample of the window's order: its values are too long for one, or a user's function makes them"
    )]
    NoOrderSample,
    #[error("its rows compress so well that the sizes do not show which of the sort's ranges holds them")]
    UnknownRange,
    #[error("so many operators share this key that a cure's plan would be too large")]
    TooLong,
}

impl Refusal {
    /// Adjusts the reason so that it does not contradict the rest of the log line. `names_keys` is whether the line
    /// names any hot key.
    pub fn given_keys(self, names_keys: bool) -> Self {
        match (self, names_keys) {
            (Self::NoHotKey, true) => Self::TooFewRows,
            (Self::Declined(Decline::NoTwoPhases(_)), false) => Self::NoHotKey,
            (other, _) => other,
        }
    }

    /// Returns the refusal's message, with the user's names for columns in place of the names that recipes use.
    pub fn in_words(&self, region: &Region) -> String {
        let columns = || region.nodes.iter().flat_map(|node| &node.columns);
        let expressions = region.expressions().map(function_name).collect_vec();
        let word = |text: String| match columns().find(|column| column.name() == text) {
            Some(column) => column.label.clone(),
            None if expressions.contains(&text) => "expression".into(),
            None => text,
        };
        let text = self.to_string();
        let runs = text.chars().chunk_by(|character| character.is_alphanumeric() || *character == '_');
        runs.into_iter().map(|(_, run)| word(run.collect())).collect()
    }
}
