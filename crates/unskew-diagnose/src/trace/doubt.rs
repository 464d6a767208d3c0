//! Tracks doubts: the details of a job's code that a log cannot show. Generated code that depends on a doubt starts
//! with a blank for the user to fill in, and does not run as it is.
//!
//! A doubt is a mark in the SQL of a value, so the doubt goes wherever that value is used, and nowhere else. The marks
//! are characters that Unicode keeps for a program's own use. They are taken out before any SQL leaves the trace.

use std::collections::BTreeSet;

use itertools::Itertools;
use unskew_model::{SparkConf, conf};

use self::Doubt::*;

/// The code point of the first doubt's mark, where Unicode's range of noncharacters starts.
const FIRST_MARK: u32 = 0xFDD0;

/// A detail of the job's code that the log does not show.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// Whether a `lag` or `lead` has `IGNORE NULLS`.
    IgnoreNulls,
    /// The type of an integer literal. Unlike [`Self::LiteralType`], this doubt does not affect a sum, which is the
    /// same for every type of integer.
    IntegerType,
    /// The type of a literal that nothing beside it gives a type.
    LiteralType,
    /// Whether a logged `null` is NULL or the string.
    NullOrWord,
    /// Whether the strings of an `IN` list have commas in them.
    Commas,
    /// Whether arithmetic is `try_add`, `try_subtract` or `try_multiply`, which differ on overflow.
    Overflow,
    /// Whether a function is in its `try_` form. Both forms are logged alike, and differ only in ANSI mode.
    Lenient,
    /// Whether `size` is really `array_size`. Both are logged alike, and differ only outside ANSI mode.
    SizeOfNull,
    /// The types of the partition columns of a table that is read by its path.
    PartitionType,
    /// The options of a reader, the version of a table, or the quotes in a scan's filter.
    Reader,
}

const ALL: [Doubt; 10] =
    [IgnoreNulls, IntegerType, LiteralType, NullOrWord, Commas, Overflow, Lenient, SizeOfNull, PartitionType, Reader];

impl Doubt {
    pub fn mark(self) -> char {
        char::from_u32(FIRST_MARK + self as u32).unwrap_or_default()
    }

    fn of(character: char) -> Option<Self> {
        ALL.get((character as u32).checked_sub(FIRST_MARK)? as usize).copied()
    }

    fn matters(self, settings: &SparkConf) -> bool {
        match self {
            Lenient => settings.flag(conf::ANSI),
            SizeOfNull => !settings.flag(conf::ANSI) && settings.flag(conf::SIZE_OF_NULL),
            _ => true,
        }
    }

    /// The text of the doubt's blank. The text has no quotes or digits, which a masked report would take for data.
    pub(crate) fn question(self) -> &'static str {
        match self {
            IgnoreNulls => {
                "whether lag or lead has IGNORE NULLS. If yours has, add it, or in SQL give your query to unskew fix"
            }
            IntegerType | LiteralType => {
                "the type of a constant, as among the results of IF or CASE. Give each the type that it has in your job"
            }
            NullOrWord => {
                "whether a result of IF, CASE or nullif is NULL, or the word null. Make each as it is in your job"
            }
            Commas => "whether the texts of an IN list have commas in them. Make each list as it is in your job",
            Overflow => "whether the arithmetic is try_add, try_subtract or try_multiply. Put back any that you have",
            Lenient => {
                "whether your job has try_divide, get, try_to_date or another form that gives NULL for an error. Put it back"
            }
            SizeOfNull => "whether size is array_size, which gives NULL for NULL. Put it back if so",
            PartitionType => "the types of the partition columns. If your job reads with a schema, cast them to it",
            Reader => {
                "the options of a reader, the version of a table, or the quotes in its filter, and no count has confirmed them. Read each table as your job does"
            }
        }
    }
}

pub fn has_marks(text: &str) -> bool {
    text.chars().any(|character| Doubt::of(character).is_some())
}

pub fn marks_of(sql: &str) -> String {
    sql.chars().filter(|character| Doubt::of(*character).is_some()).unique().collect()
}

pub fn unmarked(sql: &str) -> String {
    sql.replace(|character| Doubt::of(character).is_some(), "")
}

/// Takes the marks out of some code. Returns the doubts that matter under these settings.
pub fn take(code: &mut String, settings: &SparkConf) -> BTreeSet<Doubt> {
    let doubts = code.chars().filter_map(Doubt::of).filter(|doubt| doubt.matters(settings)).collect();
    *code = unmarked(code);
    doubts
}

/// The doubts about a finding's SQL and about its Python. The Python has only the operator, while the SQL also has the
/// steps before the operator.
#[derive(Debug, Clone, Default)]
pub struct Doubts {
    pub of_sql: BTreeSet<Doubt>,
    pub of_python: BTreeSet<Doubt>,
}
