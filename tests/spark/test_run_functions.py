"""The functions that `run` evaluates give Spark's values, with ANSI mode on and off."""

import datetime as dt
import itertools
import math
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from generated.comparing import Failure, difference, evaluate
from support import SMALL_DATA, spark_conf, unskew

MOMENTS = ["2024-02-29 23:59:59.999999", "1969-12-31 23:59:59.5", "2021-01-03", "2020-12-31 12:30:15"]
# These times lie around the two changes of Oslo's clocks in 2024.
MOMENTS += [f"{day} 0{hour}:30" for day in ["2024-03-31", "2024-10-27"] for hour in [1, 2, 3]]
TEXTS = ["", " a b  c ", "o'Neil-SMITH x_y", "Москва ёж", "a,b,,a", "🌆é", "xxaxx", "a", "79927398713", "ab " * 40]
DOCUMENTS = [
    '{"a": 1, "b": {"c": [10, null, {"d": "x y"}], "e": 1.50}, "f g": true}',
    '{"a": null, "a": "second", "b": [], "f g": -0}',
    '{"a": "ё\\n\\u00e9\\"", "b": {"e": 1e3, "c": "text"}} and more',
    '{"a": 123456789012345678901234567890, "b": {"c": [[1.0E-4], [], "\\t"]}, "b": {"e": 2}}',
    '{"a": 1, "b": ',
    '{"a": 01}',
    '[{"a": 1}, "x", 2.50]',
    ' {"A": 1, "b": "{}"}',
    "it's no JSON",
    "7",
    "",
    "{}",
]
SCHEMA = "struct<a:string,b:struct<c:array<int>,e:double>,n:bigint,ok:boolean>"
STANDARD_DOCUMENTS = [
    '{"a": "ё\\n", "b": {"c": [10, null], "e": 1.5}, "n": 9007199254740993, "ok": true}',
    '{"a": 7, "a": false, "A": "other", "b": null, "more": [1.0]}',
    '{"a": null, "b": {"e": 2}}',
    "{}",
    "no JSON",
    "",
]
# The lists' lengths are coprime or nearly so, so that cycling through them pairs most values with most others.
COLUMNS = {
    "i": ([0, 1, -1, 2, 7, -33, 64, 1000, 12], pa.int32()),
    "n": ([0, 1, -1, 3, 2**40, -(2**50) - 1, 30], pa.int64()),
    "small": ([0, 1, 2, 3, 5, 7], pa.int32()),
    "x": (
        [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -0.004, 1234.565, math.nan, math.inf, -7.25, 1.005, 0.285, 5e-324],
        pa.float64(),
    ),
    "y": ([1.0, 2.5, -3.0, 4.0], pa.float64()),
    "d": (list(map(Decimal, ["0.00", "2.50", "-2.50", "-0.04", "999.99"])), pa.decimal128(5, 2)),
    "s": (TEXTS, pa.string()),
    "t": (["a", "", "x", "b ", "ё", "a,b"], pa.string()),
    "b": ([b"", b"\xff\x00", b"abc"], pa.binary()),
    "json": (DOCUMENTS, pa.string()),
    "standard": (STANDARD_DOCUMENTS, pa.string()),
    "url": (["https://u@example.org:81/a%20b?q=1&r=2#top", "http://example.org"], pa.string()),
    "day": ([dt.datetime.fromisoformat(text).date() for text in MOMENTS], pa.date32()),
    "seen": ([dt.datetime.fromisoformat(text) for text in MOMENTS], pa.timestamp("us", "UTC")),
    "xs": ([[], [1], [2, 1, 2], [None], [7, None, 0, None]], pa.list_(pa.int32())),
    "ys": ([[], [2, 7], [None, 1], [3, 3]], pa.list_(pa.int32())),
    "words": ([[], ["b", None, "a", ""], [None]], pa.list_(pa.string())),
    "m": ([[], [("a", 1), ("b", None)]], pa.map_(pa.string(), pa.int32())),
}


def calls_of(names, arguments):
    return [f"{name}({arguments})" for name in names.split()]


# Arguments to hash, of every atomic type. A decimal's hash changes past 18 digits, and arithmetic can set a NaN's sign.
HASHED = ["i", "n", "s", "b", "day", "seen", "i > 0", "tinyint(small)", "smallint(i)", "NULL", "i, x, d, s, seen"]
HASHED += ["x", "-x", "sqrt(x)", "float(x)", "-float(x)", "CAST(seen AS TIMESTAMP_NTZ)", "d"]
HASHED += [f"CAST({column} AS DECIMAL({size}))" for column in "din" for size in ["18, 2", "19, 2", "38, 20"]]

FAMILIES = {
    "doubles": calls_of("acos acosh asin atan atanh cbrt cos cosh cot csc degrees exp expm1 radians rint sec", "x")
    + calls_of("sin sinh tan tanh sqrt ln log10 log2 abs negative isnan round", "x")
    + calls_of("pow atan2 hypot nanvl greatest least log", "x, y")
    + [
        "round(x, 2)",
        "round(float(x), 2)",
        "round(x * 1e20, -19)",
        "round(x, -1)",
        "width_bucket(x, 0, 3, 4)",
        "width_bucket(y, 3, -1, small)",
    ],
    "exact_numbers": calls_of("abs negative sign ceil floor round", "d")
    + calls_of("abs sign bin hex bit_count factorial", "i")
    + calls_of("shiftleft shiftright shiftrightunsigned", "i, small")
    + calls_of("shiftleft shiftright shiftrightunsigned", "n, i")
    + ["round(d, 1)", "round(i, -1)", "pmod(i, 7)", "mod(n, -4)", "bit_count(n)", "bit_get(i, small)", "i & n", "i ^ 5"]
    + ["ceil(y)", "floor(y)", f"n NOT IN {tuple(range(-1, 99, 2))}", "i <=> small", "i IS DISTINCT FROM n"],
    "text": calls_of("lower upper length octet_length bit_length trim ltrim rtrim reverse ascii initcap hex", "s")
    + calls_of("contains startswith endswith instr levenshtein concat btrim", "s, t")
    + calls_of("position locate find_in_set trim ltrim rtrim", "t, s")
    + calls_of("substr repeat lpad rpad", "s, small")
    + ["substr(s, i, small)", "lpad(s, small, t)", "rpad(s, small, t)", "substring_index(s, t, i)", "left(s, 2)"]
    + ["right(s, 2)", "translate(s, 'abё', 'x')", "replace(s, 'a', t)", "replace(s, 'a')", "concat_ws(t, s, i, d)"]
    + ["split_part(s, ',', 2)", "split_part(s, ' ', -1)", "trim(LEADING 'x' FROM s)", "position('a' IN s)", "chr(i)"]
    + ["overlay(s PLACING t FROM 2)", "overlay(s PLACING t FROM 3 FOR 0)", "format_string('%s: %03d%%', s, i)"]
    + ["space(small)", "soundex(s)", "luhn_check(s)", "s LIKE '%a_'", "s ILIKE 'O%'", "s RLIKE '^\\\\w+$'"],
    "patterns": [f"regexp_extract(s, r'{pattern}')" for pattern in [r"(\w+)", r"(x)?a", r"^(.*?)\s", r"(\D\S)$"]]
    + [f"regexp_extract(url, r'(?:https?)://([^/:]+)(:\\d+)?', {group})" for group in range(3)]
    + [f"regexp_replace(s, r'{pattern}', '-')" for pattern in [r"\s+", r"[^a-z0-9]", "^.", "a|ab", "a$", r"\W"]]
    + [f"split(s, r'{pattern}')" for pattern in [",", r"\s+", "[a,]", "xx|ё"]]
    + ["element_at(split(s, ' '), 1)", "element_at(m, 'a')"]
    + ["regexp_replace(t, 'a*', '-')", r"regexp_replace(s, '(a)(b)?', r'$2$10\$')", "regexp_replace(t, '', 'x')"],
    "json": [f'get_json_object(json, "${path}")' for path in [".a", ".b", ".b.c", ".b.c[0]", ".b.c[1]", ".b.c[2].d"]]
    + [f'get_json_object(json, "${path}")' for path in [".b.e", "['f g']", "[0].a", "[1]", "[2]", "[9]", ".b.c[0][0]"]],
    "parsed_json": [f"from_json(standard, '{SCHEMA}').{field}" for field in ["a", "b.c", "b.e", "n", "ok"]]
    + [f"from_json(standard, '{SCHEMA}') IS NULL"],
    "formats": [f'date_format(seen, "{pattern}")' for pattern in ["yyyy-MM-dd'T'HH:mm:ss.SSS", "yy M d H m s", "Q%"]]
    + [f'date_format(seen, "{pattern}")' for pattern in ["E EEEE MMM MMMM", "hh h a", "D/DDD", "SSSSSS", "yyyyMMdd"]]
    + ["date_format(day, 'yyyy-MM')", "date_format(string(day), 'd.M.y')"],
    "windows": [
        f"{function}({value}{offset}) IGNORE NULLS OVER (PARTITION BY small % 2 ORDER BY id)"
        for function, offset in [("lag", ""), ("lead", ""), ("lag", ", 3, -5"), ("lead", ", 2, -5"), ("lag", ", -2")]
        for value in ["i", "if(id % 23 < 2, id, NULL)"]
    ]
    + [f"{function}(if(i > 9, id, NULL), 0) IGNORE NULLS OVER (ORDER BY id)" for function in ["lag", "lead"]]
    + [
        f"nth_value(if(i > 9, id, NULL), 2) IGNORE NULLS OVER (ORDER BY id {frame})"
        for frame in ["", "ROWS BETWEEN 12 PRECEDING AND 3 FOLLOWING"]
    ]
    + [
        f"sum(i) OVER (ORDER BY {key} RANGE BETWEEN {distance} PRECEDING AND {distance} FOLLOWING)"
        for key, distance in [("seen", "INTERVAL 1 HOUR"), ("seen DESC", "INTERVAL 3 DAYS"), ("day", "3")]
    ],
    "hashes": [call for value in HASHED for call in calls_of("hash xxhash64", value)]
    + ["hash(i, xs, struct(d, s))", "hash(i, n, x, d, day, seen, xs)", "xxhash64(i, n, y, d, day, seen)"],
    "encodings": calls_of("crc32 sha1 base64 url_encode", "s")
    + calls_of("length octet_length hex base64 crc32", "b")
    + ["sha2(s, 256)", "url_decode(url)", "parse_url(url, 'HOST')", "parse_url(url, 'PATH')"]
    + ["parse_url(url, 'QUERY', 'r')"],
    "dates": calls_of("year quarter month day dayofyear dayofweek weekofyear weekday last_day unix_date", "day")
    + calls_of("hour minute second unix_micros unix_millis unix_seconds to_date", "seen")
    + calls_of("date_add date_sub add_months", "day, i")
    + [f"extract({field} FROM seen)" for field in ["year", "week", "doy", "dow", "dayofweek", "hour"]]
    + ["datediff(day, DATE '2020-02-29')", "trunc(day, 'MM')", "date_trunc('WEEK', seen)", "next_day(day, 'TU')"]
    + calls_of("from_utc_timestamp to_utc_timestamp", "seen, 'Europe/Oslo'")
    + ["make_date(2024, small + 1, 29)", "timestamp_seconds(i)", "seen + INTERVAL 1 MONTH"],
    "collections": calls_of(
        "size array_size sort_array array_sort array_max array_min array_distinct array_compact", "xs"
    )
    + calls_of("array_union array_intersect array_except", "xs, ys")
    + calls_of("size map_keys map_values", "m")
    + ["array_contains(xs, i)", "array_append(xs, i)", "array_repeat(s, 2)", "array_join(words, '-')", "m['a']"]
    + ["array_join(words, '-', '?')", "array_distinct(words)", "sequence(small, 3)", "slice(xs, 2, 2)"],
}
AGGREGATES = (
    calls_of("sum avg min max stddev var_pop median count", "y")
    + calls_of("sum avg", "d")
    # Either `sqrt(y)` or `-sqrt(y)` gives a NaN whose sign bit is set.
    + calls_of("min max median", "sqrt(y)")
    + calls_of("min max median", "-sqrt(y)")
    + calls_of("bit_and bit_or bit_xor", "i")
    + calls_of(
        "covar_pop covar_samp regr_avgx regr_avgy regr_count regr_intercept regr_slope regr_sxx regr_sxy", "y, i"
    )
    + ["regr_syy(y, i)", "count_if(i > 0)", "bool_and(i > -9)", "percentile(n, 0.3)", "count(DISTINCT x, t)"]
)
QUERIES = {name: "SELECT id, {} FROM awkward" for name in FAMILIES}
QUERIES["aggregates"] = "SELECT if(id < 4, id, id % 3 + 4) AS id, {} FROM awkward GROUP BY 1"


@pytest.fixture(scope="module")
def table(spark, tmp_path_factory):
    path, rows = tmp_path_factory.mktemp("awkward") / "awkward.parquet", 150
    columns = {
        name: pa.array(itertools.islice(itertools.cycle([*values, None]), rows), type)
        for name, (values, type) in COLUMNS.items()
    }
    pq.write_table(pa.table({"id": range(rows), **columns}), path)
    spark.read.parquet(str(path)).createOrReplaceTempView("awkward")
    yield path
    spark.catalog.dropTempView("awkward")


@pytest.mark.parametrize("ansi", ["true", "false"])
@pytest.mark.parametrize("family", QUERIES)
def test_run_gives_sparks_values(spark, table, tmp_path, family, ansi):
    calls, output = FAMILIES.get(family, AGGREGATES), tmp_path / "rows.parquet"
    query = QUERIES[family].format(", ".join(f"{call} AS c{at}" for at, call in enumerate(calls)))
    flags = [f"--table=awkward={table}", f"--spark-version={spark.version}", f"--conf=spark.sql.ansi.enabled={ansi}"]
    unskew("run", query, *flags, "-o", output)
    with spark_conf(spark, SMALL_DATA | {"spark.sql.ansi.enabled": ansi}):
        expected, actual = evaluate(lambda: spark.sql(query)), evaluate(lambda: spark.read.parquet(str(output)))
    assert not isinstance(expected, Failure), expected

    def only(result, at):
        return type(result)([result.columns[0], result.columns[at]], [(row[0], row[at]) for row in result.rows])

    verdicts = {call: difference(only(expected, at), only(actual, at), False) for at, call in enumerate(calls, 1)}
    differences = [f"{call}: {verdict.detail[:600]}" for call, verdict in verdicts.items() if verdict]
    assert not differences, "\n".join(differences)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(n * 0 + 4000000000000000000) FROM awkward",
        "SELECT sum(id * 0 - 4000000000000000000) FROM awkward",
        "SELECT sum(id * 0 + 4000000000000000000) FROM awkward GROUP BY small",
        "SELECT (id + 4611686018427387904) + 4611686018427387904 FROM awkward",
        "SELECT (id * 0 - 4611686018427387904) - (id + 4611686018427387904) FROM awkward",
    ],
)
def test_an_overflow_is_an_error_in_ansi_mode(spark, table, query):
    with spark_conf(spark, SMALL_DATA | {"spark.sql.ansi.enabled": "true"}):
        assert "OVERFLOW" in evaluate(lambda: spark.sql(query)).message
    done = unskew("run", query, f"--table=awkward={table}", check=False)
    assert done.returncode == 2 and "verflow" in done.stderr
