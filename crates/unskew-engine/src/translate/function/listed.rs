//! Translates the functions that DataFusion has with the same meaning. They need at most another name, and Spark's
//! casts of their arguments.

use datafusion::logical_expr as df;
use itertools::Itertools;
use unskew_data::Result;
use unskew_model::DataType::{self, Array as List, BigInt, Binary, Date, Double, Int, String as Text, Timestamp};
use unskew_sql::Expr;

use super::Translator;

/// For each function: its names in Spark, its name in DataFusion or `datafusion-spark`, and the types to which Spark
/// casts its arguments.
#[rustfmt::skip]
const EQUIVALENT_FUNCTIONS: &[(&str, &str, &[DataType])] = &[
    ("lower lcase", "lower", &[Text]),
    ("upper ucase", "upper", &[Text]),
    ("length len char_length character_length", "length", &[Text]),
    ("octet_length", "octet_length", &[Text]),
    ("trim btrim", "btrim", &[Text]),
    ("btrim", "btrim", &[Text, Text]),
    ("ltrim", "ltrim", &[Text]),
    ("rtrim", "rtrim", &[Text]),
    ("substr substring", "substring", &[Text, Int]),
    ("substr substring", "substring", &[Text, Int, Int]),
    ("substring_index", "substr_index", &[Text, Text, Int]),
    ("contains", "contains", &[Text, Text]),
    ("startswith", "starts_with", &[Text, Text]),
    ("endswith", "ends_with", &[Text, Text]),
    ("instr", "strpos", &[Text, Text]),
    ("reverse", "reverse", &[Text]),
    ("repeat", "repeat", &[Text, Int]),
    ("lpad", "lpad", &[Text, Int]),
    ("lpad", "lpad", &[Text, Int, Text]),
    ("rpad", "rpad", &[Text, Int]),
    ("rpad", "rpad", &[Text, Int, Text]),
    ("translate", "translate", &[Text, Text, Text]),
    ("levenshtein", "levenshtein", &[Text, Text]),
    ("bit_length", "bit_length", &[Text]),
    ("find_in_set", "find_in_set", &[Text, Text]),
    ("luhn_check", "luhn_check", &[Text]),
    ("parse_url", "parse_url", &[Text, Text]),
    ("parse_url", "parse_url", &[Text, Text, Text]),
    ("try_parse_url", "try_parse_url", &[Text, Text]),
    ("try_parse_url", "try_parse_url", &[Text, Text, Text]),
    ("try_url_decode", "try_url_decode", &[Text]),
    ("is_valid_utf8", "is_valid_utf8", &[Binary]),
    ("ascii", "ascii", &[Text]),
    ("char chr", "char", &[BigInt]),
    ("space", "space", &[Int]),
    ("soundex", "soundex", &[Text]),
    ("url_encode", "url_encode", &[Text]),
    ("url_decode", "url_decode", &[Text]),
    ("crc32", "crc32", &[Binary]),
    ("sha sha1", "sha1", &[Binary]),
    ("sha2", "sha2", &[Binary, Int]),
    ("bin", "bin", &[BigInt]),
    ("factorial", "factorial", &[Int]),
    ("hypot", "hypot", &[Double, Double]),
    ("pi", "pi", &[]),
    ("rand random", "random", &[]),
    ("add_months", "add_months", &[Date, Int]),
    ("last_day", "last_day", &[Date]),
    ("datediff date_diff", "date_diff", &[Date, Date]),
    ("trunc", "trunc", &[Date, Text]),
    ("date_trunc", "date_trunc", &[Text, Timestamp]),
    ("unix_date", "unix_date", &[Date]),
    ("weekday", "weekday", &[Date]),
    ("monthname", "monthname", &[Date]),
    ("next_day", "next_day", &[Date, Text]),
];

impl Translator<'_> {
    pub(super) fn listed(&self, name: &str, arguments: &[Expr], returns: &DataType) -> Result<Option<df::Expr>> {
        let is_match = |(names, _, types): &&(&str, &str, &[DataType])| {
            types.len() == arguments.len() && names.split(' ').contains(&name)
        };
        let Some((_, datafusion_name, types)) = EQUIVALENT_FUNCTIONS.iter().find(is_match) else { return Ok(None) };
        // Given binary values or arrays, many of Spark's string functions work on bytes or elements, so such a call is
        // not translated.
        if arguments
            .iter()
            .zip(*types)
            .any(|(argument, to)| *to == Text && matches!(argument.data_type, Binary | List(_)))
        {
            return Ok(None);
        }
        self.require_utc(*types)?;
        let arguments =
            arguments.iter().zip(*types).map(|(argument, to)| self.converted(argument, to)).try_collect()?;
        self.library(datafusion_name, arguments, returns).map(Some)
    }
}
