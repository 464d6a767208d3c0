"""The command reads a table as Spark does, also where a naive reading of the files would give other rows."""

import datetime as dt
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mock_history import MockHistory, reply
from profiling import counts, refusal
from s3_server import CREDENTIALS
from support import unskew

TEN = {"k": ["a"] * 10}


def write(path, columns, footer=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns)
    with pq.ParquetWriter(path, table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(footer or {})
    return path


def rows(query, table):
    done = unskew("run", query, f"--table=t={table}", "--format=json")
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def test_struct_fields_go_by_name(tmp_path):
    write(tmp_path / "a.parquet", {"u": [{"city": "Paris", "zip": "75001"}] * 5})
    write(tmp_path / "b.parquet", {"u": [{"email": "x", "CITY": "Rome"}] * 3})
    assert counts(tmp_path, key="u.zip") == {"75001": 5, None: 3}
    assert counts(tmp_path, key="u.city") == {"Paris": 5, "Rome": 3}


def test_so_do_those_in_arrays_and_maps(tmp_path):
    for name, place in [("a", {"city": "Paris", "zip": "75001"}), ("b", {"postcode": "00100", "city": "Rome"})]:
        by_use = pa.array([[("home", place)]], pa.map_(pa.string(), pa.array([place]).type))
        write(tmp_path / f"{name}.parquet", {"all": [[place]], "by_use": by_use})
    found, _ = rows("SELECT `all`[0].city AS one, by_use['home'].city AS other FROM t ORDER BY 1", tmp_path)
    assert found == [{"one": city, "other": city} for city in ["Paris", "Rome"]]


def test_delta_fields_go_by_their_stored_names(tmp_path):
    def field(number, name, stored, kind="string"):
        ids = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": stored}
        return {"name": name, "type": kind, "nullable": True, "metadata": ids}

    file = write(tmp_path / "a.parquet", {"col-1": [{"city": "Paris", "zip": "75001"}] * 5})
    # The struct's two stored fields have been reordered, and `zip` has been renamed to `city`, the other's stored name.
    inner = {"type": "struct", "fields": [field(3, "city", "zip"), field(2, "town", "city"), field(4, "new", "col-4")]}
    table = {
        "id": "1",
        "format": {"provider": "parquet", "options": {}},
        "partitionColumns": [],
        "schemaString": json.dumps({"type": "struct", "fields": [field(1, "u", "col-1", inner)]}),
        "configuration": {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "4"},
    }
    added = {"path": file.name, "partitionValues": {}, "size": file.stat().st_size, "modificationTime": 1}
    protocol = {"minReaderVersion": 2, "minWriterVersion": 5}
    actions = [{"protocol": protocol}, {"metaData": table}, {"add": added | {"dataChange": True}}]
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log" / f"{0:020}.json").write_text("\n".join(map(json.dumps, actions)))
    assert [counts(tmp_path, key=f"u.{name}") for name in ["town", "city", "new"]] == [
        {"Paris": 5},
        {"75001": 5},
        {None: 5},
    ]


@pytest.mark.parametrize(
    ("files", "pattern", "read"),
    [
        (["a", "backup/a"], "", 1),
        (["a", "day=1/a", "day=2/a"], "", 2),
        (["one/a", "one/backup/a", "two/a"], "*", 2),
        (["a", "backup/a"], "**/*.parquet", 2),
        (["2026/01/a", "2026/02/a"], "", 2),
    ],
)
def test_stray_files_are_no_part_of_a_table(tmp_path, files, pattern, read):
    for name in files:
        write(tmp_path / f"{name}.parquet", TEN)
    assert counts(tmp_path / pattern, key="k") == {"a": 10 * read}


def test_a_stream_has_only_the_files_that_it_committed(tmp_path):
    for name in ["old", "new", "orphan"]:
        write(tmp_path / "day=a b" / f"{name}.parquet", TEN)
    (tmp_path / "_spark_metadata").mkdir()
    for batch, name in [("8", "gone"), ("9.compact", "old"), ("10", "new")]:
        entry = {"path": f"s3a://elsewhere/table/day=a%20b/{name}.parquet", "action": "add"}
        (tmp_path / "_spark_metadata" / batch).write_text("v1\n" + json.dumps(entry))
    assert counts(tmp_path, key="k") == {"a": 20}
    (tmp_path / "day=a b" / "new.parquet").unlink()
    assert "new.parquet, which is missing" in refusal(tmp_path, key="k")


JULIAN_FIRST_DAY = -719_164
LEGACY = {"org.apache.spark.version": "3.5.1", "org.apache.spark.legacyDateTime": ""}


@pytest.mark.parametrize(
    ("footer", "day"),
    [(LEGACY, "0001-01-01"), ({"org.apache.spark.version": "2.4.8"}, "0001-01-01"), ({}, "0000-12-30")],
)
def test_the_legacy_calendar(tmp_path, footer, day):
    days = pa.array([JULIAN_FIRST_DAY] * 9 + [20_454], pa.date32())
    file = write(tmp_path / "a.parquet", {"d": days, "s": pa.StructArray.from_arrays([days], ["d"])}, footer)
    assert counts(file, key="d") == counts(file, key="s.d") == {day: 9, "2026-01-01": 1}


def test_an_old_moment_in_another_zone_is_declined(tmp_path):
    moments = {"at": pa.array([JULIAN_FIRST_DAY * 86_400_000_000], pa.timestamp("us", "UTC"))}
    in_zone = {zone: LEGACY | {"org.apache.spark.timeZone": zone} for zone in ["UTC", "Europe/Oslo"]}
    assert counts(write(tmp_path / "a.parquet", moments, in_zone["UTC"]), key="at") == {"0001-01-01 00:00:00": 1}
    assert "legacy calendar" in refusal(write(tmp_path / "b.parquet", moments, in_zone["Europe/Oslo"]), key="at")
    recent = {"at": pa.array([dt.datetime(2026, 1, 1)], pa.timestamp("us", "UTC"))}
    assert counts(write(tmp_path / "c.parquet", recent, in_zone["Europe/Oslo"]), key="at") == {"2026-01-01 00:00:00": 1}


def test_an_enum_is_text(tmp_path):
    file = write(tmp_path / "a.parquet", {"status": ["OK"] * 9})
    as_string, as_enum = b"status\x25\x00\x4c\x1c\x00\x00", b"status\x25\x08\x4c\x4c\x00\x00"
    file.write_bytes(file.read_bytes().replace(as_string, as_enum))
    assert pq.ParquetFile(file).schema.column(0).logical_type.type == "ENUM"
    assert counts(file, key="status") == {"OK": 9}


@pytest.mark.parametrize("other", ["12345678901234567891", "7", "0.5"])
def test_long_partition_values_stay_apart(tmp_path, other):
    for value in ["12345678901234567890", other]:
        write(tmp_path / f"card={value}" / "a.parquet", TEN)
    assert counts(tmp_path, key="card") == {"12345678901234567890": 10, other: 10}


def test_json_may_hold_numbers_that_are_not_finite(tmp_path):
    lines = [f'{{"k": "NaN \\" Infinity", "x": {x}}}\n' for x in ["NaN", "NaN", "-Infinity", "+INF", "1"]]
    (tmp_path / "a.json").write_text("".join(lines))
    assert counts(tmp_path, key="k") == {'NaN " Infinity': 5}
    assert counts(tmp_path, key="x") == {"NaN": 2, "-Infinity": 1, "Infinity": 1, "1.0": 1}


def test_decimal_commas_are_pointed_out(tmp_path):
    (tmp_path / "a.csv").write_text("k;amount;note\na;2;1,2 or so\na;1,5;3,4\n")
    found, warnings = rows("SELECT sum(double(replace(amount, ',', '.'))) AS total FROM t", tmp_path)
    assert found == [{"total": 3.5}]
    assert "the column amount has decimal commas" in warnings and "note" not in warnings


def test_a_pipe_is_no_table(tmp_path):
    os.mkfifo(tmp_path / "a.csv")
    assert "pipe" in refusal(tmp_path / "a.csv")


def listing(*objects):
    entries = "".join(
        f"<Contents><Key>{key}</Key><Size>{size}</Size><LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        for key, size in objects
    )
    return reply(200, f"<ListBucketResult>{entries}</ListBucketResult>".encode())


@pytest.fixture
def store(monkeypatch):
    """Points the S3 client at a mock, for the replies that S3 gives and SeaweedFS does not."""
    with MockHistory() as server:
        for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        for name, value in (CREDENTIALS | {"AWS_ENDPOINT": server.url}).items():
            monkeypatch.setenv(name, value)
        yield server


def test_the_markers_of_folders_are_no_files(store):
    text = b"k\na\na\n"
    store.routes["/lake"] = [listing(("t/", 0), ("t/day=1/", 0), ("t/day=1/a.csv", len(text)), ("t/day=2/", 0))]
    store.routes["/lake/t/day%3D1/a.csv"] = [reply(206, text, Content_Range=f"bytes 0-{len(text) - 1}/{len(text)}")]
    assert counts("s3://lake/t", key="day") == {"1": 2}


def test_a_listing_that_is_forbidden_says_so(store):
    store.routes["/lake"] = [reply(403, b"<Error><Code>AccessDenied</Code></Error>")]
    assert "403" in refusal("s3://lake/t")
