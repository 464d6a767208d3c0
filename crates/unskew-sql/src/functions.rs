//! The one table of Spark's built-in functions. Any other name is taken for a UDF, of which nothing is known.
//!
//! `tests/spark/test_functions.py` checks the table against Spark's own examples.

use std::collections::HashMap;
use std::sync::LazyLock;

use Determinism::{Deterministic, FloatSum, Placement, Random, RowOrder, Ties};
use Returns::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Function {
    pub kind: Kind,
    pub determinism: Determinism,
    pub returns: Returns,
    /// Whether NULL in any argument gives NULL, which lets Spark's optimiser drop rows with a NULL argument early.
    pub propagates_null: bool,
    pub payload: Payload,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Scalar,
    Aggregate,
    /// A function that can only be called with `OVER`. An aggregate may be called with `OVER` too, but is not of this
    /// kind.
    Window,
    Generator,
}

/// What a function's result depends on, beside its arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Determinism {
    Deterministic,
    Random,
    /// The result depends on the task or the file that the row is in.
    Placement,
    /// The result depends on the order in which rows arrive.
    RowOrder,
    /// The result depends on the order of rows that tie in a window.
    Ties,
    /// The result's last bits depend on the order in which floating-point terms are added.
    FloatSum,
}

/// What an aggregate's shuffle carries for one key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Payload {
    /// One small partial result from each map task, which makes a hot key harmless.
    Partial,
    DistinctValues,
    AllValues,
}

/// The rule for a function's result type, which `typing.rs` applies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Returns {
    /// A fixed type, as Spark's DDL spells it.
    Type(&'static str),
    /// The first argument's type.
    First,
    /// The first argument's type, except that a string becomes a double.
    FirstAsNumber,
    /// The first argument's type if that is binary or an array, and otherwise a string.
    TextOrFirst,
    /// The common type of the arguments from the given index on.
    Widest(usize),
    ArrayOfWidest,
    /// A float if all arguments are floats, and a double if any argument is a double.
    Floating,
    /// A bigint if the first argument is a bigint, and otherwise an int.
    Shift,
    Element,
    Sum,
    Average,
    Round,
    /// The whole-number type that `ceil` and `floor` return.
    Whole,
    Remainder,
    Percentile,
    Unknown,
}

const fn scalar(returns: Returns) -> Function {
    Function {
        kind: Kind::Scalar,
        determinism: Deterministic,
        returns,
        propagates_null: false,
        payload: Payload::Partial,
    }
}

const fn strict(returns: Returns) -> Function {
    Function { propagates_null: true, ..scalar(returns) }
}

const fn volatile(determinism: Determinism, returns: Returns) -> Function {
    Function { determinism, ..scalar(returns) }
}

const fn aggregate(determinism: Determinism, returns: Returns) -> Function {
    Function { kind: Kind::Aggregate, ..volatile(determinism, returns) }
}

const fn collecting(payload: Payload, determinism: Determinism, returns: Returns) -> Function {
    Function { payload, ..aggregate(determinism, returns) }
}

const fn window(determinism: Determinism, returns: Returns) -> Function {
    Function { kind: Kind::Window, ..volatile(determinism, returns) }
}

#[rustfmt::skip]
const TABLE: &[(Function, &str)] = &[
    (strict(Type("string")), "base64 bin btrim char chr conv date_format dayname format_number from_unixtime"),
    (strict(Type("string")), "get_json_object hex initcap lcase lower ltrim md5 monthname regexp_extract"),
    (strict(Type("string")), "regexp_replace repeat replace right rtrim sha sha1 sha2 soundex space split_part string"),
    (strict(Type("string")), "substring_index to_char to_csv to_json to_varchar translate trim ucase upper url_decode"),
    (strict(Type("string")), "url_encode"),
    (scalar(Type("string")), "array_join concat_ws current_catalog current_database current_schema current_timezone"),
    (scalar(Type("string")), "current_user format_string mask parse_url printf regexp_substr session_user"),
    (scalar(Type("string")), "try_parse_url try_url_decode typeof user version xpath_string"),
    (strict(TextOrFirst), "concat left lpad overlay reverse rpad substr substring"),
    (strict(Type("binary")), "binary encode unbase64 unhex"),
    (strict(Type("boolean")), "array_contains arrays_overlap boolean contains endswith ilike like luhn_check"),
    (strict(Type("boolean")), "map_contains_key regexp regexp_like rlike startswith"),
    (scalar(Type("boolean")), "equal_null exists forall is_valid_utf8 isnan isnotnull isnull"),
    (strict(Type("int")), "ascii bit_count bit_length char_length character_length date_diff datediff day dayofmonth"),
    (strict(Type("int")), "dayofweek dayofyear find_in_set hour instr int len length minute month"),
    (strict(Type("int")), "octet_length quarter regexp_count regexp_instr second unix_date weekday weekofyear year"),
    (scalar(Type("int")), "array_size cardinality hash json_array_length levenshtein locate position size"),
    (strict(Type("bigint")), "array_position bigint crc32 factorial unix_micros unix_millis unix_seconds width_bucket"),
    (scalar(Type("bigint")), "timestampdiff to_unix_timestamp unix_timestamp xxhash64"),
    (strict(Type("smallint")), "smallint"),
    (strict(Type("tinyint")), "bit_get getbit tinyint"),
    (strict(Type("float")), "float"),
    (strict(Type("double")), "acos acosh asin asinh atan atan2 atanh cbrt cos cosh cot csc degrees double e exp expm1"),
    (strict(Type("double")), "hypot ln log log10 log1p log2 months_between pi pow power radians rint sec sign signum"),
    (strict(Type("double")), "sin sinh sqrt tan tanh"),
    (strict(Type("date")), "add_months curdate current_date date date_add date_from_unix_date date_sub dateadd"),
    (strict(Type("date")), "last_day make_date next_day to_date trunc"),
    (strict(Type("timestamp")), "current_timestamp date_trunc from_utc_timestamp now timestamp timestamp_micros"),
    (strict(Type("timestamp")), "timestamp_millis timestamp_seconds to_timestamp to_timestamp_ltz to_utc_timestamp"),
    (scalar(Type("timestamp")), "make_timestamp make_timestamp_ltz try_to_timestamp"),
    (scalar(Type("timestamp_ntz")), "convert_timezone localtimestamp make_timestamp_ntz to_timestamp_ntz"),
    (strict(Type("array<string>")), "json_object_keys regexp_extract_all split"),
    (strict(First), "~ array_compact array_distinct array_remove slice sort_array"),
    (strict(Shift), "shiftleft shiftright shiftrightunsigned"),
    (scalar(First), "array_sort filter nullif nullifzero"),
    (strict(FirstAsNumber), "abs negative positive"),
    (strict(Widest(0)), "& ^ |"),
    (scalar(Widest(0)), "array_except array_intersect array_union coalesce greatest ifnull least nvl"),
    (scalar(Floating), "nanvl"),
    (scalar(Widest(1)), "if nvl2"),
    (scalar(ArrayOfWidest), "array sequence"),
    (strict(Element), "array_max array_min element_at flatten get try_element_at"),
    (strict(Round), "bround round"),
    (strict(Whole), "ceil ceiling floor"),
    (strict(Remainder), "mod pmod"),
    (strict(Unknown), "date_part datepart decimal extract map_entries map_keys map_values"),
    (scalar(Unknown), "aes_decrypt aggregate array_append array_insert array_prepend array_repeat arrays_zip"),
    (scalar(Unknown), "assert_true collate collation decode elt from_csv from_json from_xml make_dt_interval"),
    (scalar(Unknown), "make_interval make_ym_interval map map_concat map_filter map_from_arrays map_from_entries"),
    (scalar(Unknown), "map_zip_with named_struct parse_json raise_error reduce schema_of_csv schema_of_json sentences"),
    (scalar(Unknown), "str_to_map timestampadd to_binary to_number to_xml transform transform_keys transform_values"),
    (scalar(Unknown), "try_add try_divide try_mod try_multiply try_parse_json try_subtract try_to_binary try_to_number"),
    (scalar(Unknown), "try_variant_get variant_get xpath xpath_boolean xpath_double xpath_int xpath_long zeroifnull"),
    (scalar(Unknown), "zip_with"),
    (volatile(Random, Type("double")), "rand randn random"),
    (volatile(Random, Type("string")), "java_method randstr reflect try_reflect uuid"),
    (volatile(Random, Type("bigint")), "monotonically_increasing_id"),
    (volatile(Random, Type("int")), "spark_partition_id"),
    (volatile(Random, Unknown), "aes_encrypt shuffle uniform"),
    (volatile(Placement, Type("string")), "input_file_name"),
    (volatile(Placement, Type("bigint")), "input_file_block_length input_file_block_start"),
    (aggregate(Deterministic, Type("bigint")), "approx_count_distinct count count_if grouping_id regr_count"),
    (aggregate(Deterministic, Type("tinyint")), "grouping"),
    (aggregate(Deterministic, Type("boolean")), "any bool_and bool_or every some"),
    (aggregate(Deterministic, Type("binary")), "bitmap_construct_agg bitmap_or_agg"),
    (aggregate(Deterministic, First), "bit_and bit_or bit_xor max min"),
    (aggregate(FloatSum, Sum), "sum try_sum"),
    (aggregate(FloatSum, Average), "avg mean try_avg"),
    (aggregate(FloatSum, Type("double")), "corr covar_pop covar_samp kurtosis regr_intercept regr_r2 regr_slope"),
    (aggregate(FloatSum, Type("double")), "regr_sxx regr_sxy regr_syy skewness std stddev stddev_pop stddev_samp"),
    (aggregate(FloatSum, Type("double")), "var_pop var_samp variance"),
    (aggregate(FloatSum, Unknown), "regr_avgx regr_avgy"),
    (aggregate(RowOrder, First), "any_value first first_value last last_value max_by min_by"),
    (aggregate(RowOrder, Unknown), "approx_percentile approx_top_k count_min_sketch histogram_numeric hll_sketch_agg"),
    (aggregate(RowOrder, Unknown), "hll_union_agg percentile_approx"),
    (collecting(Payload::DistinctValues, Deterministic, Percentile), "median percentile"),
    (collecting(Payload::DistinctValues, Deterministic, Unknown), "percentile_cont percentile_disc"),
    (collecting(Payload::DistinctValues, RowOrder, ArrayOfWidest), "collect_set"),
    (collecting(Payload::DistinctValues, RowOrder, First), "mode"),
    (collecting(Payload::AllValues, RowOrder, ArrayOfWidest), "array_agg collect_list"),
    (collecting(Payload::AllValues, RowOrder, TextOrFirst), "listagg string_agg"),
    (window(Deterministic, Type("int")), "dense_rank rank"),
    (window(Deterministic, Type("double")), "cume_dist percent_rank"),
    (window(Ties, Type("int")), "ntile row_number"),
    (window(Ties, First), "lag lead nth_value"),
    (Function { kind: Kind::Generator, ..scalar(Unknown) }, "explode explode_outer inline inline_outer json_tuple"),
    (Function { kind: Kind::Generator, ..scalar(Unknown) }, "posexplode posexplode_outer stack"),
];

/// The names that Spark's plans print as calls, though no query can call them. All are deterministic.
const INTERNAL: &str = "ansi_cast assertnotnull atleastnnonnulls bloom_filter_agg cachedrddbuilder cast checkoverflow \
    checkoverflowinsum collationkey currentrow$ dynamicpruningexpression empty2null existencejoin gettimestamp \
    hashedrelationbroadcastmode hashpartitioning increment_metric invoke knownfloatingpointnormalized \
    knownnotcontainsnull knownnotnull knownnullable lambdafunction list makedecimal might_contain normalizenanandzero \
    nullawarehashpartitioning precisetimestampconversion promote_precision rangepartitioning replicaterows some \
    specifiedwindowframe static_invoke staticinvoke struct timeadd toprettystring try_cast unboundedfollowing$ \
    unboundedpreceding$ unscaledvalue windowspecdefinition";

/// Spark's names for the operators and other syntax of a query. All are deterministic, and none raises an error.
const OPERATORS: &str = "and bitwiseand bitwisenot bitwiseor bitwisexor casewhen equalnullsafe equalto getstructfield \
    getarraystructfields greaterthan greaterthanorequal in inset lessthan lessthanorequal likeall likeany likeconstant not \
    notlikeall notlikeany or remainderofconstant upcast";
/// Spark's names for the deterministic operators that may raise an error, but only in ANSI mode.
const ARITHMETIC: &str =
    "add divide getarrayitem getmapvalue integraldivide multiply remainder subtract unaryminus unarypositive";
/// The functions that raise no error for any value, even in ANSI mode.
const NEVER_RAISING: &str = "any_value array array_contains coalesce collect_list collect_set concat concat_ws \
    contains count cume_dist datediff day dayofmonth dayofweek dense_rank endswith explode first greatest hash hour if \
    instr isnan isnotnull isnull knownfloatingpointnormalized lag last lead least length lower ltrim max max_by md5 \
    min min_by minute month named_struct normalizenanandzero nth_value ntile percent_rank posexplode rank replace \
    row_number rtrim sha1 sha2 size sort_array startswith struct substr substring trim try_add try_cast try_divide \
    try_multiply try_subtract unscaledvalue upper xxhash64 year";

fn is_listed(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

pub fn is_internal(name: &str) -> bool {
    is_listed(INTERNAL, name)
}

/// Whether `name` is Spark's name for an operator. Only pass names of built-in expressions, as a UDF may be called
/// `add`.
pub fn is_operator(name: &str) -> bool {
    is_listed(OPERATORS, name) || is_listed(ARITHMETIC, name)
}

/// Whether a function or operator of Spark's own could raise an error for some value.
pub fn may_raise(name: &str, ansi: bool) -> bool {
    let raises_only_in_ansi_mode =
        is_listed(ARITHMETIC, name) || is_listed("abs avg cast checkoverflow makedecimal mod pmod round sum", name);
    !(is_listed(OPERATORS, name) || is_listed(NEVER_RAISING, name) || (raises_only_in_ansi_mode && !ansi))
}

/// Whether jobs rely on an aggregate function seeing rows in their order of arrival. An unknown function may be used in
/// that way, so it counts.
pub fn takes_rows_in_order(aggregate: &str) -> bool {
    const IN_ORDER: &str = "any_value array_agg collect_list first first_value last last_value listagg string_agg";
    // A sketch gives another estimate for the same rows in another order.
    const SKETCHES: &str = "approx_percentile approx_top_k histogram_numeric percentile_approx";
    is_listed(IN_ORDER, aggregate)
        || is_listed(SKETCHES, aggregate)
        || (find(aggregate).is_none() && !is_internal(aggregate))
}

/// Whether an aggregate function collects an array, so that the order of the rows affects only the order of the
/// elements.
pub fn collects_array(aggregate: &str) -> bool {
    is_listed("array_agg collect_list collect_set", aggregate)
}

pub fn ignores_element_order(function: &str) -> bool {
    is_listed("array_contains array_max array_min array_size cardinality size sort_array", function)
}

/// Looks up a built-in function by its name, which must be in lower case.
pub fn find(name: &str) -> Option<&'static Function> {
    static BY_NAME: LazyLock<HashMap<&str, &Function>> = LazyLock::new(|| {
        TABLE.iter().flat_map(|(function, names)| names.split(' ').map(move |name| (name, function))).collect()
    });
    BY_NAME.get(name).copied()
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn no_function_is_listed_twice() {
        assert_eq!(TABLE.iter().flat_map(|(_, names)| names.split(' ')).duplicates().collect_vec(), [""; 0]);
    }
}
