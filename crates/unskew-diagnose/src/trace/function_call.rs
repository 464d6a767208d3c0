//! Translates a logged call of a function to SQL. Spark prints internal options among the arguments, and internal names
//! for some functions.

use itertools::Itertools;
use unskew_model::{Column, DataType};
use unskew_sql::functions::{self, Determinism, Kind, Returns};
use unskew_sql::quote;

use super::expression::{Translator, as_results, is_literal, parts_of, shifted_moment, unreadable};
use super::literal::{atomic_type, interval, is_surely_text, scala_struct, scala_type, type_doubt};
use super::sql_value::SqlValue;
use super::{Doubt, Traced};
use crate::plan_text::{enclosed, split};

/// The types of literals among a function's arguments: `s`tring, `d`ate, `t`imestamp or `n`umber.
#[rustfmt::skip]
const SIGNATURES: &[(&str, &str)] = &[
    ("startswith endswith contains rlike instr get_json_object find_in_set levenshtein unix_timestamp to_unix_timestamp", "ss"),
    ("replace translate parse_url", "sss"),
    ("split regexp_extract regexp_extract_all substring_index locate", "ssn"),
    ("regexp_replace", "sssn"),
    ("lpad rpad", "sns"),
    ("date_format from_utc_timestamp to_utc_timestamp", "ts"),
    ("date_trunc", "st"),
    ("trunc next_day", "ds"),
    ("datediff", "dd"),
    ("date_add date_sub add_months", "dn"),
    ("from_unixtime", "ns"),
];

/// The functions whose integer results are far from their type's limits.
const SMALL_RESULTS: &str = "count length datediff unix_timestamp to_unix_timestamp year quarter month dayofmonth \
    dayofweek dayofyear weekofyear hour minute second instr locate";

fn is_listed(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed_name| listed_name == name)
}

fn call_sql(name: &str, values: &[SqlValue]) -> String {
    format!("{name}({})", values.iter().map(|value| &value.sql).join(", "))
}

/// Whether calling a function again gives what the job got, but for the last bits of a sum, or the row that a dedup
/// happens to keep.
fn is_repeatable(name: &str) -> bool {
    functions::find(name).is_some_and(|function| {
        let is_stable = matches!(function.determinism, Determinism::Deterministic | Determinism::FloatSum);
        (is_stable && matches!(function.kind, Kind::Scalar | Kind::Aggregate)) || is_listed("max_by min_by", name)
    })
}

/// Restores each literal `', '` among the arguments, which a split at commas turns into two empty arguments.
fn with_commas(arguments: Vec<&str>) -> Vec<&str> {
    let merged = |a: &'_ str, b: &'_ str| a.is_empty() && b.is_empty();
    arguments.into_iter().coalesce(|a, b| if merged(a, b) { Ok(", ") } else { Err((a, b)) }).collect()
}

impl Translator<'_> {
    pub fn call(self, name: &str, inner: &str) -> Traced<SqlValue> {
        let arguments = split(inner, ", ");
        let expression = |text: &str| self.expression(text, None);
        let text = |argument: &str| self.operand(argument, Some(&DataType::String));
        Ok(match (name, &arguments[..]) {
            ("cast" | "ansi_cast" | "try_cast", _) if let [operand, to] = split(inner, " as ")[..] => {
                let (value, to) = (expression(operand)?, atomic_type(to)?);
                // Spark adds a cast around a date or timestamp plus an interval, and would add the cast again, so the
                // SQL leaves that cast out.
                let is_sparks = shifted_moment(operand).is_some() && value.data_type.as_ref() == Some(&to);
                if is_sparks { value } else { cast(name, value, to) }
            }
            ("date_add", [day, days]) if let Some((sign, span)) = whole_days(days) => {
                SqlValue::new(format!("({} {sign} {span})", expression(day)?.sql), DataType::Date)
            }
            ("between", [_, _, _]) => {
                let values = self.operands(&arguments, None)?;
                let sql = format!("({} BETWEEN {} AND {})", values[0].sql, values[1].sql, values[2].sql);
                SqlValue::new(sql, DataType::Boolean)
            }
            ("knownfloatingpointnormalized" | "normalizenanandzero" | "knownnotnull" | "promote_precision", _) => {
                expression(inner)?
            }
            ("isnull", _) => SqlValue::new(format!("({} IS NULL)", expression(inner)?.sql), DataType::Boolean),
            ("isnotnull", _) => SqlValue::new(format!("({} IS NOT NULL)", expression(inner)?.sql), DataType::Boolean),
            ("concat" | "concat_ws", _) => {
                let arguments = with_commas(arguments);
                let mut pairs = arguments.iter().skip(usize::from(name == "concat_ws")).tuple_windows();
                // Two literals in a row may really be one string with a comma in it.
                if pairs.any(|(a, b)| is_literal(a) && is_literal(b)) {
                    return Err(unreadable(inner));
                }
                let values: Vec<SqlValue> = arguments.into_iter().map(text).try_collect()?;
                let data_type = if name == "concat" { values[0].data_type.clone() } else { Some(DataType::String) };
                SqlValue::new(call_sql(name, &values), data_type)
            }
            ("trim" | "ltrim" | "rtrim", [value, characters @ ..])
                if let Some(characters) =
                    characters.join(", ").strip_prefix("Some(").and_then(|rest| rest.strip_suffix(')')) =>
            {
                let end =
                    [("ltrim", "LEADING"), ("rtrim", "TRAILING")].into_iter().find(|(function, _)| *function == name);
                let (characters, value) = (text(characters)?.sql, expression(value)?.sql);
                let sql = end.map_or(format!("btrim({value}, {characters})"), |(_, end)| {
                    format!("trim({end} {characters} FROM {value})")
                });
                SqlValue::new(sql, DataType::String)
            }
            ("element_at", [parts, at, "Some()", _]) if let Some(parts) = parts.strip_prefix("stringsplitsql(") => {
                let parts = with_commas(split(parts.strip_suffix(')').unwrap_or(parts), ", "));
                let [value, separator] = parts[..] else { return Err(unreadable(inner)) };
                SqlValue::new(
                    call_sql("split_part", &[expression(value)?, text(separator)?, expression(at)?]),
                    DataType::String,
                )
            }
            ("element_at", [collection, key, options @ ..])
                if options.iter().all(|option| is_listed("None true false", option)) =>
            {
                let collection = expression(collection)?;
                let (key_type, element) = parts_of(&collection);
                let name = if options == ["None", "false"] { "try_element_at" } else { name };
                SqlValue::new(call_sql(name, &[collection, self.expression(key, key_type.as_ref())?]), element)
            }
            ("array_contains", [list, wanted]) => {
                let list = expression(list)?;
                let wanted = self.expression(wanted, parts_of(&list).1.as_ref())?;
                SqlValue::new(call_sql(name, &[list, wanted]), DataType::Boolean)
            }
            ("size", [collection, options @ ..]) => {
                SqlValue::new(call_sql(name, &[expression(collection)?]), DataType::Int)
                    .small_if(true)
                    .with_doubt((options == ["false"]).then_some(Doubt::SizeOfNull))
            }
            ("hash" | "xxhash64", [values @ .., "42"]) if !values.iter().any(|argument| is_literal(argument)) => {
                let values: Vec<SqlValue> = values.iter().map(|argument| expression(argument)).try_collect()?;
                SqlValue::new(call_sql(name, &values), if name == "hash" { DataType::Int } else { DataType::BigInt })
            }
            ("hash" | "xxhash64", _) => return Err("a hash of a literal, whose type the log does not show".into()),
            ("struct" | "named_struct", _) => self.structure(&arguments, inner)?,
            ("array", _) => {
                let values = self.alike(&arguments, None)?;
                SqlValue::new(
                    call_sql(name, &values),
                    values[0].data_type.clone().map(|element_type| DataType::Array(element_type.into())),
                )
            }
            ("from_json", _) => self.parsed_json(&arguments)?,
            ("gettimestamp", [value, rest @ ..])
                if let Some(end) = rest.iter().position(|argument| *argument == "TimestampType") =>
            {
                let is_lenient = rest.get(end + 1).is_some_and(|function| function.starts_with("try_"));
                let name = if is_lenient { "try_to_timestamp" } else { "to_timestamp" };
                SqlValue::new(
                    call_sql(name, &[expression(value)?, text(&rest[..end].join(", "))?]),
                    DataType::Timestamp,
                )
            }
            ("coalesce" | "greatest" | "least" | "pmod" | "abs" | "min" | "max", _) => {
                let is_kept =
                    |argument: &&str| name == "coalesce" || !is_listed("true false LEGACY ANSI TRY", argument);
                let kept = arguments.into_iter().filter(is_kept).collect_vec();
                let is_text = |argument: &&str| is_literal(argument) && is_surely_text(argument);
                let fallback = kept.iter().any(is_text).then_some(DataType::String);
                let values = as_results(self.operands(&kept, fallback.as_ref())?, &kept);
                SqlValue::new(call_sql(name, &values), values.first().and_then(|value| value.data_type.clone()))
                    .small_if(values.iter().all(|value| value.is_small))
            }
            // Spark sums a short decimal as a long, and then makes a decimal of that.
            ("sum", [long])
                if let Some(decimal) = long.strip_prefix("UnscaledValue(").and_then(|rest| rest.strip_suffix(')')) =>
            {
                SqlValue::new(call_sql(name, &[expression(decimal)?]), None)
            }
            ("makedecimal", _)
                if let [sum, precision, scale] = split(inner, ",")[..]
                    && sum.starts_with("sum(UnscaledValue(") =>
            {
                SqlValue::new(expression(sum)?.sql, atomic_type(&format!("decimal({precision},{scale})"))?)
            }
            ("count", _) if let Some(counted) = inner.strip_prefix("distinct ") => {
                let values: Vec<SqlValue> = split(counted, ", ").into_iter().map(expression).try_collect()?;
                SqlValue::new(call_sql(name, &values).replacen('(', "(DISTINCT ", 1), DataType::BigInt)
            }
            ("array_join", [list, separator @ .., for_nulls])
                if let [separator] = with_commas(separator.to_vec())[..] =>
            {
                let for_nulls = for_nulls.strip_prefix("Some(").and_then(|rest| rest.strip_suffix(')')).map(text);
                let values: Vec<SqlValue> =
                    [expression(list), text(separator)].into_iter().chain(for_nulls).try_collect()?;
                SqlValue::new(call_sql(name, &values), DataType::String)
            }
            // After the percentage, Spark prints a frequency, two offsets, and whether the order is reversed.
            ("percentile", [value, share, "1", "0", "0"] | [value, share, "1", "0", "0", "false"]) => {
                SqlValue::new(call_sql(name, &[expression(value)?, expression(share)?]), None)
            }
            ("percentile", _) => return Err("percentile() with a frequency or in reverse".into()),
            ("static_invoke" | "staticinvoke", _) if let Some([value, length]) = padded(inner) => SqlValue::new(
                format!("rpad({}, {}, ' ')", expression(value)?.sql, expression(length)?.sql),
                DataType::String,
            ),
            ("collect_set" | "collect_list", [.., "false"]) => return Err(format!("{name}() that keeps NULLs")),
            ("collect_set" | "collect_list", [value, ..]) => SqlValue::new(call_sql(name, &[expression(value)?]), None),
            ("first" | "last", [value, ignores_nulls @ ("true" | "false")]) => {
                let value = expression(value)?;
                let option = if *ignores_nulls == "true" { ", true" } else { "" };
                SqlValue::new(format!("{name}({}{option})", value.sql), value.data_type)
            }
            _ if is_repeatable(name) => self.plain_call(name, arguments, inner)?,
            _ => return Err(format!("the function {name}()")),
        })
    }

    fn plain_call(self, name: &str, mut arguments: Vec<&str>, inner: &str) -> Traced<SqlValue> {
        let signature = SIGNATURES.iter().find(|(names, _)| is_listed(names, name)).map(|(_, types)| types.as_bytes());
        // Some functions end in a flag for whether to fail on a bad value, which the session's settings decide.
        let has_flag =
            is_listed("unix_timestamp to_unix_timestamp parse_url next_day make_date conv round bround", name);
        let flag = arguments.pop_if(|last| has_flag && is_listed("true false", last));
        let is_lenient = flag == Some("false") || arguments.contains(&"TRY");
        while arguments.len() > signature.map_or(1, <[u8]>::len) && arguments.pop_if(|last| is_option(last)).is_some() {
        }
        // Some aggregates end in two offsets into their buffers.
        if arguments.len() > 2
            && arguments.ends_with(&["0", "0"])
            && functions::find(name).is_some_and(|function| function.kind == Kind::Aggregate)
        {
            arguments.truncate(arguments.len() - 2);
        }
        // Without a signature to count by, two strings in a row may be one string with a comma in it.
        let is_text = |argument: &str| is_literal(argument) && argument.parse::<f64>().is_err();
        let has_pair = arguments.iter().tuple_windows().any(|(a, b)| is_text(a) && is_text(b));
        if signature.is_none() && (has_pair || arguments.iter().any(|argument| argument.starts_with("Some("))) {
            return Err(unreadable(inner));
        }
        // Among three empty arguments in a row, either pair may be the literal comma.
        let is_ambiguous = arguments.windows(3).any(|three| three == ["", "", ""]);
        if signature.is_some_and(|types| arguments.len() > types.len()) && !is_ambiguous {
            arguments = with_commas(arguments);
        }
        if signature.is_some_and(|types| arguments.len() > types.len()) {
            return Err(unreadable(inner));
        }
        match (name, &arguments[..]) {
            ("regexp_replace", [_, _, _, "1"]) | ("split", [_, _, "-1"]) => arguments.truncate(arguments.len() - 1),
            _ => {}
        }
        let argument = |(at, text): (usize, &&str)| {
            let expected = match signature.and_then(|types| types.get(at)) {
                Some(b's') => Some(DataType::String),
                Some(b'd') => Some(DataType::Date),
                Some(b't') => Some(DataType::Timestamp),
                _ => None,
            };
            // A function takes its result's type from its first argument, or from all that it collects.
            let decides_type = (at == 0 && !is_listed("count sum sequence", name)) || name == "map";
            let is_guessed = decides_type && signature.is_none() && is_literal(text) && type_doubt(text).is_some();
            self.operand(text, expected.as_ref())
                .map(|value| value.with_doubt(is_guessed.then_some(Doubt::LiteralType)))
        };
        let values: Vec<SqlValue> = arguments.iter().enumerate().map(argument).try_collect()?;
        let data_type = match functions::find(name).map(|function| function.returns) {
            Some(Returns::Type(ddl)) => Some(DataType::parse(ddl)),
            Some(Returns::TextOrFirst | Returns::First) => values.first().and_then(|first| first.data_type.clone()),
            _ => None,
        };
        let mut sql = call_sql(name, &values);
        if is_listed("sum avg count", name) {
            sql = sql.replace(Doubt::IntegerType.mark(), "");
        }
        Ok(SqlValue::new(sql, data_type)
            .small_if(is_listed(SMALL_RESULTS, name))
            .with_doubt(is_lenient.then_some(Doubt::Lenient)))
    }

    /// Translates a struct, whose arguments alternate between a field's name and its value.
    fn structure(self, arguments: &[&str], inner: &str) -> Traced<SqlValue> {
        let (mut values, mut fields) = (Vec::new(), Vec::new());
        for pair in arguments.chunks(2) {
            let [name, value] = pair else { return Err(unreadable(inner)) };
            let value = as_results(vec![self.expression(value, None)?], &[value]).swap_remove(0);
            fields.push(value.data_type.clone().map(|field_type| Column::new(*name, field_type)));
            values.extend([SqlValue::new(quote::string(name), None), value]);
        }
        Ok(SqlValue::new(
            call_sql("named_struct", &values),
            fields.into_iter().collect::<Option<_>>().map(DataType::Struct),
        ))
    }

    /// Translates `from_json`, whose logged arguments are the schema, then any options, then the JSON text.
    fn parsed_json(self, arguments: &[&str]) -> Traced<SqlValue> {
        let unknown = "from_json() with options, or with a schema that the log cuts short";
        let (schema, rest) =
            arguments.split_at(arguments.iter().position(|argument| !is_literal(argument)).ok_or(unknown)?);
        let data_type = match schema {
            [whole] if !whole.starts_with("StructField") => scala_type(whole, 0),
            fields => scala_struct(fields, 0),
        };
        let data_type = data_type.ok_or(unknown)?;
        let sql = format!("from_json({}, {})", self.expression(rest[0], None)?.sql, quote::string(&ddl(&data_type)));
        Ok(SqlValue::new(sql, data_type))
    }
}

/// Returns the sign and the interval, if the argument is what Spark makes of an interval that is added to a date.
fn whole_days(argument: &str) -> Option<(char, &str)> {
    let (sign, call) = argument.strip_prefix('-').map_or(('+', argument), |rest| ('-', rest));
    let span = call.strip_prefix("extractansiintervaldays(")?.strip_suffix(')')?;
    interval(span).map(|_| (sign, span))
}

/// Returns the value and the length, if the call is Spark's padding of a `CHAR` column.
fn padded(call: &str) -> Option<[&str; 2]> {
    let rest = call.split_once("readSidePadding")?.1;
    let arguments = rest.strip_prefix(", ").or_else(|| enclosed(rest, '('))?;
    split(arguments, ", ").into_iter().next_array()
}

/// Whether Spark added this argument to a call: a time zone, an evaluation mode, or `None` for an optional argument.
fn is_option(argument: &str) -> bool {
    let is_zone = |zone: &str| {
        is_listed("UTC GMT Z", zone) || zone.contains('/') || zone.starts_with(['+', '-']) || zone.starts_with("GMT")
    };
    is_listed("None LEGACY ANSI TRY", argument)
        || argument.strip_prefix("Some(").and_then(|rest| rest.strip_suffix(')')).is_some_and(is_zone)
}

fn cast(name: &str, operand: SqlValue, to: DataType) -> SqlValue {
    let is_text = operand.data_type.as_ref().is_none_or(|from| *from == DataType::String);
    let is_long = matches!(operand.data_type, Some(DataType::BigInt | DataType::Decimal(..)));
    let may_merge = (is_text && to != DataType::String) || (is_long && to.is_floating());
    let sql = format!("{}{}", if name == "try_cast" { "TRY_" } else { "" }, quote::cast(&operand.sql, &to));
    let is_narrow = operand
        .data_type
        .as_ref()
        .is_some_and(|from| *from == DataType::Timestamp || (from.is_integer() && *from != DataType::BigInt));
    let is_small = to == DataType::BigInt && (is_narrow || operand.is_small);
    // Without a format, `try_to_timestamp` and `try_to_date` are logged like a plain cast.
    let parses_moment = is_text && name != "try_cast" && matches!(to, DataType::Date | DataType::Timestamp);
    let value = SqlValue {
        before_cast: operand.before_cast.or(may_merge.then_some(operand.sql)),
        is_small,
        ..SqlValue::new(sql, to)
    };
    value.with_doubt(parses_moment.then_some(Doubt::Lenient))
}

fn ddl(data_type: &DataType) -> String {
    match data_type {
        DataType::Struct(fields) => {
            let field = |field: &Column| format!("{}:{}", quote::name(&field.name), ddl(&field.data_type));
            format!("struct<{}>", fields.iter().map(field).join(","))
        }
        DataType::Array(element) => format!("array<{}>", ddl(element)),
        DataType::Map(key, value) => format!("map<{},{}>", ddl(key), ddl(value)),
        other => other.to_string(),
    }
}
