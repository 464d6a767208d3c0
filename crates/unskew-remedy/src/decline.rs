//! The reasons for which a remedy declines, and leaves an operator as written even though it may be skewed.

use itertools::Itertools;
use unskew_model::units::bytes;
use unskew_model::{DataType, JoinType, Remark};
use unskew_sql::Unsupported;
use unskew_sql::block::Obstacle;
use unskew_sql::nondeterminism::Nondeterminism;

use crate::Remedy;

pub type Result<T> = std::result::Result<T, Decline>;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Decline {
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    #[error(transparent)]
    Obstacle(#[from] Obstacle),
    /// The error message of the engine that was asked about the data.
    #[error("{0}")]
    Engine(String),
    #[error("{}", .0.iter().map(|(remedy, reason)| format!("{remedy} declines: {reason}")).join("; "))]
    Each(Vec<(Remedy, Decline)>),

    #[error("the join has no equality between its sides, so it shuffles by no key")]
    NoEquality,
    #[error("only salt applies to a subquery")]
    OnlySalt,
    #[error("{0}; write it as a join")]
    SubqueryJoin(&'static str),
    #[error("its SELECT has another rewrite, of a join or a subquery; run fix again on the result")]
    OneAtATime,
    #[error("it would only move the slow task to the {0}, which has the same key and no remedy")]
    MovesStraggler(String),
    #[error("we have not checked how Spark compares {0} with {1}")]
    Comparison(DataType, DataType),
    #[error("the key {key} has the type {data_type}, which we cannot match")]
    KeyType { key: String, data_type: DataType },
    #[error("Spark may not group {value}, of the type {data_type}, as it compares it")]
    Ungroupable { value: String, data_type: DataType },
    #[error("{0} has no column beside its key that can be hashed, so a hot key's rows would stay together")]
    NothingToHash(String),
    #[error("the hot rows of {0} hardly differ, so a hash would not spread them")]
    AlikeRows(String),

    #[error(
        "it would read {input} twice, and {cause} may give other rows each time; store those rows first, as \
        localCheckpoint() does"
    )]
    ReadTwice { input: String, cause: Nondeterminism },
    #[error(
        "{0} may give other values when a task is retried, and a row that was placed by them would be lost or \
        repeated; store those rows first, as localCheckpoint() does"
    )]
    Unrepeatable(Nondeterminism),
    #[error("it would compute the key twice, and {0} may give another value each time")]
    ComputedTwice(Nondeterminism),
    #[error("its condition has {0}, so rows that are alike may not match alike")]
    VolatileCondition(Nondeterminism),
    #[error(
        "it would compute the key {0} for rows that a filter now drops first, where ANSI mode may raise an error; \
        use try_cast or the like, or move the filter into the subquery"
    )]
    KeyMayRaise(String),
    #[error(
        "it would keep a later filter from dropping rows before {0} is computed, where ANSI mode may raise an error; \
        use try_cast or the like, or move the filter into the subquery"
    )]
    GuardHeldBack(String),
    #[error(
        "a rewrite would compute {input} for rows or columns that a later filter or select may drop, and there {error}"
    )]
    RaisesWhenReadWhole { input: String, error: String },
    #[error(
        "{0} has malformed records, and which of them Spark drops or flags depends on the columns that a query reads; \
        cache or store its rows first"
    )]
    Malformed(String),
    #[error(
        "{0} is parsed from text, and which records are malformed depends on the columns that the view's readers select; \
        fix the query that reads the view, or make it a table"
    )]
    ViewOverText(String),
    #[error("{0} is CHAR(n), which Spark would no longer pad when it compares it; cast it to STRING")]
    Padded(String),
    #[error("the query would then scan its tables more than the limit of {0} times")]
    TooManyScans(u64),
    #[error(
        "after the rewrites below it, Spark's analyser might run out of its {0} passes; raise \
        spark.sql.analyzer.maxIterations, here and in the job, or split the query"
    )]
    TooDeep(u64),
    #[error("a later {0}() would no longer find the row's file")]
    Placement(String),

    #[error("Spark broadcasts neither side of a {0} join")]
    NoSideToBroadcast(JoinType),
    #[error("a {join_type} join may broadcast only {label}, the large side with the hot key")]
    OnlyHotSide { join_type: JoinType, label: String },
    #[error("{label} holds about {}, over the size guard of {}", bytes(*size), bytes(*guard))]
    SideTooLarge { label: String, size: u64, guard: u64 },
    #[error("the hot keys have about {} in {label}, over the size guard of {}", bytes(*size), bytes(*guard))]
    PartnersTooLarge { label: String, size: u64, guard: u64 },
    #[error("we do not know how large {0} is")]
    UnknownSize(String),

    #[error(
        "collect_list returns every row of the hot key in one value, so no rewrite can spread it. \
        Cap the list (filter on row_number first), or group by the key and a chunk, such as the day"
    )]
    List,
    #[error("Spark already aggregates these in two phases, so a hot key is harmless")]
    AlreadyPartial,
    #[error("we have no two-phase form of {0}")]
    NoTwoPhases(String),
    #[error(
        "the hot key's values hardly repeat, so a first phase would not shrink them; \
        consider approx_percentile, or a cap on the set"
    )]
    FewRepeats,

    #[error("we have no form in ranges of {0}")]
    NoRanges(String),
    #[error("the offset of {0} must be a number of at most 10,000")]
    Offset(String),
    #[error("a sum of decimals with so many digits could overflow within a range; cast them to fewer digits")]
    LongDecimals,
    #[error("the first ORDER BY value has a type that we cannot cut into ranges")]
    OrderType,
    #[error("the hot rows all tie in ORDER BY, and ties cannot be cut apart; add a column that tells them apart")]
    AllTie,
    #[error("most of the hot rows tie in ORDER BY, and ties cannot be cut apart; add a column that tells them apart")]
    MostTie,
    #[error(
        "the frame or the offset spans so much of the hot rows that ranges would only repeat its work; narrow it, or aggregate by a coarser time first"
    )]
    WideFrame,

    #[error("rewriting would change the name that Spark gives to {0}; give it an alias")]
    Unnamed(String),
    #[error("two columns are called {0}, and the rewrite would have to tell them apart; give one an alias")]
    SameName(String),
    #[error("Spark gives the query the columns ({before}), but would give the rewrite ({after})")]
    OtherColumns { before: String, after: String },
    /// The operator's place in the query rules out a rewrite. The text names the place, such as "inside a correlated
    /// subquery".
    #[error("it is {0}")]
    Position(&'static str),
}

impl Decline {
    /// The reason as a remark for a report. A reason is assumed to quote the query or its data, and so to need masking,
    /// unless it is listed here.
    pub fn remark(&self) -> Remark {
        use Decline::*;
        match self {
            NoEquality
            | OnlySalt
            | SubqueryJoin(_)
            | OneAtATime
            | MovesStraggler(_)
            | Comparison(..)
            | NothingToHash(_)
            | AlikeRows(_)
            | LongDecimals
            | TooManyScans(_)
            | TooDeep(_)
            | Placement(_)
            | NoSideToBroadcast(_)
            | OnlyHotSide { .. }
            | SideTooLarge { .. }
            | PartnersTooLarge { .. }
            | UnknownSize(_)
            | List
            | AlreadyPartial
            | FewRepeats
            | OrderType
            | AllTie
            | MostTie
            | WideFrame
            | Position(_) => Remark::plain(self.to_string()),
            _ => Remark::reason(self),
        }
    }
}
