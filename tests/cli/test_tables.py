"""Tables in many formats and layouts. Each gives the counts of a clean file, or an error that names the cause."""

import bz2
import gzip
import json
import shutil
import struct
import uuid
import zlib
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from profiling import counts, profile, refusal
from support import CORPUS, unskew

CITIES = ["Москва"] * 5 + ["St. Louis"] * 3 + ["Oslo", None]
COUNTS = Counter(CITIES)
TABLE = pa.table({"id": range(10), "city": CITIES, "amount": [1.5] * 10})
CSV = "id,city,amount\n" + "".join(f"{at},{city or ''},1.5\n" for at, city in enumerate(CITIES))
JSON_LINES = "".join(json.dumps(row) + "\n" for row in TABLE.to_pylist())


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pa.Table):
        pq.write_table(content, path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def parquet_bytes(table):
    output = pa.BufferOutputStream()
    pq.write_table(table, output)
    return output.getvalue().to_pybytes()


SAME_TABLE = {
    "clean.csv": CSV,
    "semicolons.csv": CSV.replace(",", ";"),
    "decimal_commas.csv": CSV.replace(",", ";").replace("1.5", "1,5"),
    "tabs.tsv": CSV.replace(",", "\t"),
    "tabs.csv": CSV.replace(",", "\t"),
    "pipes.csv": CSV.replace(",", "|"),
    "bom.csv": "\ufeff" + "".join(",".join(line.split(",")[1:]) + "\n" for line in CSV.splitlines()),
    "utf16.txt": CSV.replace(",", "\t").encode("utf-16"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "no_final_break.csv": CSV.rstrip(),
    "quoted_breaks.csv": CSV.replace("1.5", '"one\n""and a half"", or; so"'),
    "all_quoted.csv": "".join('"' + line.replace(",", '","') + '"\n' for line in CSV.splitlines()),
    "empty_rows.csv": "\n" + CSV.replace("\n4,", "\n\n,,\n4,") + ",,\n\n",
    "UPPER.CSV": CSV.replace("city", "CITY"),
    "table.csv.gz": gzip.compress(CSV.encode()),
    "two_members.csv.gz": gzip.compress(CSV.encode()[:50]) + gzip.compress(CSV.encode()[50:]),
    "table.csv.bz2": bz2.compress(CSV.encode()),
    "table.csv.zst": pa.compress(CSV.encode(), "zstd", asbytes=True),
    "table.jsonl": JSON_LINES,
    "absent_field.json": JSON_LINES.replace('"city": null, ', ""),
    "windows.jsonl": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "table.jsonl.gz": gzip.compress(JSON_LINES.encode()),
    "table.parquet": TABLE,
    "parquet_without_extension": TABLE,
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_each_form_gives_the_clean_result(tmp_path, name):
    assert counts(write(tmp_path / name, SAME_TABLE[name])) == COUNTS


@pytest.mark.parametrize("title", ["Orders by city\n", "Orders by city,,\n,,\n", "Orders, March\n\n"])
def test_a_title_above_the_header_is_named(tmp_path, title):
    assert "title" in refusal(write(tmp_path / "orders.csv", title + CSV)).replace(str(tmp_path), "")


def test_text_keys_stay_as_written(tmp_path):
    path = write(tmp_path / "agents.csv", 'agent,n\n007,1\n007,2\n7,3\n7.0,4\n"a\nb",5\n')
    assert counts(path, key="agent") == {"007": 2, "7": 1, "7.0": 1, "a\nb": 1}
    assert "string" in unskew("profile", path, "--key", "agent").stdout


@pytest.mark.parametrize(("name", "data_type"), [("int", pa.int32()), ("bigint", pa.int64())])
def test_key_type_hashes_text_as_that_type(tmp_path, name, data_type):
    text = profile(write(tmp_path / "t.csv", "agent\n007\n7\n7\n42\n42\n-1\n"), "--key-type", name, key="agent")
    typed = pa.table({"agent": pa.array([7, 7, 7, 42, 42, -1], data_type)})
    assert (
        text["partitions"]["rows"] == profile(write(tmp_path / "t.parquet", typed), key="agent")["partitions"]["rows"]
    )
    assert (text["top_keys"][0]["values"], text["top_keys"][0]["rows"]) == (["7"], 3)


def test_a_nested_json_field_is_a_key(tmp_path):
    lines = "".join(json.dumps({"address": {"city": city}}) + "\n" for city in CITIES)
    assert counts(write(tmp_path / "t.jsonl", lines), key="address.city") == COUNTS


def test_csv_files_are_matched_by_header(tmp_path):
    write(tmp_path / "a.csv", "id,city\n1,Oslo\n")
    write(tmp_path / "b.csv", "city,id\nOslo,2\nRome,3\n")
    assert counts(tmp_path) == {"Oslo": 2, "Rome": 1}


@pytest.fixture
def folder(tmp_path):
    for name in ("year=2023/a.parquet", "year=2024/a.parquet", "year=2024/b.parquet", "_temporary/0/a.parquet"):
        write(tmp_path / name, TABLE)
    write(tmp_path / "_SUCCESS", "")
    write(tmp_path / "year=2024" / ".a.parquet.crc", "crc")
    return tmp_path


@pytest.mark.parametrize(
    ("pattern", "files"), [("", 3), ("*/a.parquet", 2), ("year=202[4]", 2), ("**/b.parquet", 1), ("year=2024/?.*", 2)]
)
def test_folders_and_globs(folder, pattern, files):
    assert counts(folder / pattern) == Counter(CITIES * files)


@pytest.mark.parametrize("mode", [[], ["--approx"], ["--sample", "0.5"], ["--where", "b > 0"]], ids=str)
def test_a_footer_that_makes_the_parquet_library_panic_is_damage(mode):
    assert "corrupt" in refusal(CORPUS.parent / "negative_column_length.parquet", *mode, key="a")


def test_a_folder_name_is_a_column(folder):
    assert counts(folder, key="year") == {"2024": 20, "2023": 10}
    assert counts(folder, "--where", "year = 2023") == COUNTS


@pytest.mark.parametrize("name", ["missing.parquet", "*.missing"])
def test_a_path_with_no_file_is_named(folder, name):
    assert name in refusal(folder / name)


def test_a_wrong_column_lists_the_nearest(tmp_path):
    wide = pa.table({name: [1] for name in [*(f"measure_{at}" for at in range(30)), "customer_id"]})
    message = refusal(write(tmp_path / "t.parquet", wide), key="custmer_id")
    assert "custmer_id" in message
    assert message.index("customer_id") < message.index("measure_")
    assert message.count("measure_") < 10


PARQUET = parquet_bytes(TABLE)
CITY_PAGES = pq.read_metadata(pa.BufferReader(PARQUET)).row_group(0).column(1).dictionary_page_offset
BROKEN = {
    "truncated.parquet": PARQUET[:-20],
    "zero_bytes.parquet": b"",
    "text.parquet": CSV,
    "bad_footer.parquet": PARQUET[:-8] + b"\xff\xff\xff\x7fPAR1",
    "bad_page.parquet": PARQUET[:CITY_PAGES] + b"\xff" * 40 + PARQUET[CITY_PAGES + 40 :],
    "truncated.csv.gz": gzip.compress(CSV.encode())[:-15],
    "short_line.csv": CSV + "10",
    "long_line.csv": CSV + "10,Washington,DC,1.5\n",
    "unclosed_quote.csv": CSV.replace("1.5", '"1.5', 1),
    "windows_1251.csv": CSV.encode("cp1251"),
    "truncated.jsonl": JSON_LINES[:-12],
    "sheet.xlsx": b"PK\x03\x04" + bytes(40),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_named(tmp_path, name):
    assert name in refusal(write(tmp_path / name, BROKEN[name]))


@pytest.mark.parametrize("name", ["truncated.parquet", "bad_page.parquet"])
def test_one_broken_file_in_a_folder_is_named(folder, name):
    write(folder / "year=2024" / name, BROKEN[name])
    assert name in refusal(folder)


EMPTY = {
    "no_rows.parquet": TABLE[:0],
    "header.csv": "id,city\n",
    "nothing.csv": "",
    "nothing.jsonl": "",
    "_SUCCESS": "",
}


@pytest.mark.parametrize("name", EMPTY)
@pytest.mark.parametrize("mode", [[], ["--approx"], ["--sample", "0.5"]], ids=["exact", "approx", "sample"])
def test_an_empty_table_is_an_answer(tmp_path, name, mode):
    write(tmp_path / name, EMPTY[name])
    result = profile(tmp_path, *mode)
    assert (result["rows"], result["top_keys"]) == (0, [])


@pytest.mark.parametrize(
    ("name", "start", "format_name"),
    [
        ("a.orc", b"ORC", "ORC"),
        ("000000_0", b"ORC\n", "ORC"),
        ("a.avro", b"Obj\x01", "Avro"),
        ("a", b"Obj\x01", "Avro"),
    ],
)
def test_orc_and_avro_are_named(tmp_path, name, start, format_name):
    write(tmp_path / name, start + bytes(40))
    assert f"{format_name} is not supported" in refusal(tmp_path)


@pytest.mark.parametrize("part", ["", "data", "data/*.parquet"])
def test_an_iceberg_tables_files_are_never_counted(tmp_path, part):
    write(tmp_path / "data" / "a.parquet", TABLE)
    write(tmp_path / "metadata" / "v1.metadata.json", '{"format-version": 2}')
    assert "Iceberg" in refusal(tmp_path / part)


def z85(data):
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = struct.unpack(f">{len(data) // 4}I", data)
    return "".join(digits[word // 85**power % 85] for word in words for power in range(4, -1, -1))


def deletion_vector(folder, rows):
    """Writes a Delta deletion vector file, and returns its descriptor for the Delta log.

    The file holds a 64-bit Roaring bitmap, here with one array container.
    """
    bitmap = struct.pack(f"<IIHHI{len(rows)}H", 12346, 1, 0, len(rows) - 1, 16, *rows)
    data = struct.pack("<IQI", 1681511377, 1, 0) + bitmap
    name = uuid.UUID(int=len(rows))
    framed = struct.pack(">BI", 1, len(data)) + data + struct.pack(">I", zlib.crc32(data))
    write(folder / f"deletion_vector_{name}.bin", framed)
    place = {"storageType": "u", "pathOrInlineDv": z85(name.bytes), "offset": 1}
    return place | {"sizeInBytes": len(data), "cardinality": len(rows)}


def create(columns, partitioned_by=()):
    fields = [{"name": name, "type": kind, "nullable": True, "metadata": {}} for name, kind in columns.items()]
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    metadata = {
        "id": str(uuid.UUID(int=0)),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": list(partitioned_by),
        "configuration": {"delta.enableDeletionVectors": "true"},
    }
    return [{"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}, {"metaData": metadata}]


def add(folder, name, **more):
    file = {"path": name.replace(" ", "%20"), "size": (folder / name).stat().st_size, "partitionValues": {}}
    return {"add": file | {"modificationTime": 0, "dataChange": True} | more}


def remove(name):
    return {"remove": {"path": name.replace(" ", "%20"), "deletionTimestamp": 0, "dataChange": True}}


def commit(folder, version, actions):
    write(folder / "_delta_log" / f"{version:020}.json", "".join(json.dumps(action) + "\n" for action in actions))


DELTA_COUNTS = COUNTS + Counter({"Москва": 3, "St. Louis": 2, "Oslo": 1})


@pytest.fixture(scope="module")
def delta(tmp_path_factory):
    """A Delta table with three copies of `TABLE`: whole, removed, and with rows deleted in three row groups."""
    folder = tmp_path_factory.mktemp("delta")
    days = {"whole.parquet": "2024-01-01", "removed.parquet": "2024-01-01", "some rows.parquet": "2024-01-02"}
    for name in days:
        pq.write_table(TABLE, folder / name, row_group_size=3)
    columns = {"id": "long", "city": "string", "amount": "double", "day": "date"}
    files = [add(folder, name, partitionValues={"day": day}) for name, day in days.items()]
    commit(folder, 0, create(columns, ["day"]) + files)
    vector = {"deletionVector": deletion_vector(folder, [0, 1, 7, 9]), "stats": '{"numRecords": 10}'}
    thinned = add(folder, "some rows.parquet", partitionValues={"day": "2024-01-02"}, **vector)
    commit(folder, 1, [remove("removed.parquet"), remove("some rows.parquet"), thinned])
    return folder


@pytest.mark.parametrize("mode", [[], ["--approx"], ["--where", "amount > 0"]], ids=["exact", "approx", "where"])
def test_delta_leaves_out_deleted_rows(delta, mode):
    assert counts(delta, *mode) == DELTA_COUNTS


def test_a_delta_partition_column_leaves_out_deleted_rows(delta):
    assert counts(delta, key="day") == {"2024-01-01": 10, "2024-01-02": 6}


def test_delta_columns_mapped_by_id_are_refused(tmp_path):
    pq.write_table(TABLE, tmp_path / "a.parquet")
    protocol, table = create({})
    mapping = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "town"}
    field = {"name": "city", "type": "string", "nullable": True, "metadata": mapping}
    protocol["protocol"] = {"minReaderVersion": 2, "minWriterVersion": 5}
    table["metaData"]["schemaString"] = json.dumps({"type": "struct", "fields": [field]})
    table["metaData"]["configuration"] = {"delta.columnMapping.mode": "id", "delta.columnMapping.maxColumnId": "1"}
    commit(tmp_path, 0, [protocol, table, add(tmp_path, "a.parquet")])
    assert "by id" in refusal(tmp_path)


def test_a_delta_tables_files_are_never_counted(delta):
    assert "Delta" in refusal(delta / "*.parquet")


@pytest.mark.parametrize("lost", ["deletion_vector_*", "whole.parquet"])
def test_a_delta_table_that_lost_a_file_is_refused(delta, tmp_path, lost):
    copy = shutil.copytree(delta, tmp_path / "copy", ignore=shutil.ignore_patterns(lost))
    assert lost.rstrip("*") in refusal(copy)


@pytest.mark.parametrize("name", ["table.parquet", "semicolons.csv", "table.jsonl.gz"])
def test_s3_files(upload, tmp_path, name):
    assert counts(upload(write(tmp_path / name, SAME_TABLE[name]), f"files/{name}")) == COUNTS


def test_s3_folders_and_globs(upload, folder):
    url = upload(folder, "folder")
    upload(folder, "folder_with_a_longer_name")
    assert counts(url, key="year") == {"2024": 20, "2023": 10}
    assert counts(url.replace("s3:", "s3a:") + "/") == Counter(CITIES * 3)
    assert counts(url + "/*/a.parquet") == Counter(CITIES * 2)


def test_s3_delta(upload, delta):
    assert counts(upload(delta, "delta #1")) == DELTA_COUNTS


def test_s3_errors_name_the_path(upload, tmp_path, monkeypatch):
    assert "s3://lake/missing" in refusal("s3://lake/missing")
    url = upload(write(tmp_path / "t.parquet", TABLE), "private/t.parquet")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-dummy")
    message = refusal(url)
    assert url in message and "credentials" in message and "another-dummy" not in message


TRUTH = json.loads((CORPUS / "cities_join" / "truth.json").read_text(encoding="utf-8"))
LOG = CORPUS / "cities_join" / TRUTH["log"]
HOT_KEYS = TRUTH["findings"][0]["hot_keys"]
ORDERS = CORPUS / "warehouse" / "orders"


def hot_keys(orders, *options, log=LOG):
    paths = [f"file:/warehouse/orders={orders}", f"file:/warehouse/city_info={CORPUS / 'warehouse' / 'city_info'}"]
    done = unskew("diagnose", log, *(f"--map-path={path}" for path in paths), *options, "--format", "json")
    (finding,) = json.loads(done.stdout)["applications"][0]["findings"]
    return [{"values": key["values"], "rows": key["rows"]} for key in finding["hot_keys"]]


@pytest.mark.parametrize("name", ["orders.csv", "orders.jsonl"])
def test_diagnose_names_the_key_in_text_files(tmp_path, name):
    # A debug build parses text slowly, so the text file gets only one in twenty of each city's orders.
    cities = Counter(pq.read_table(ORDERS)["city"].to_pylist())
    header, line = ("order_id,city,amount\n", "1,%s,5\n")
    if name.endswith(".jsonl"):
        header, line = ("", '{"order_id":1,"city":"%s","amount":5}\n')
    path = write(tmp_path / name, header + "".join(line % city * (rows // 20) for city, rows in cities.items()))
    assert hot_keys(path) == [key | {"rows": key["rows"] // 20} for key in HOT_KEYS]


def test_diagnose_names_the_key_in_delta(tmp_path):
    names = [Path(shutil.copy(file, tmp_path)).name for file in ORDERS.glob("*.parquet")]
    shutil.copy(tmp_path / names[0], tmp_path / "removed.parquet")
    columns = {"order_id": "long", "city": "string", "amount": "integer"}
    commit(tmp_path, 0, create(columns) + [add(tmp_path, name) for name in [*names, "removed.parquet"]])
    commit(tmp_path, 1, [remove("removed.parquet")])
    assert hot_keys(tmp_path) == HOT_KEYS


def test_diagnose_names_the_key_in_s3(upload):
    assert hot_keys(upload(ORDERS, "orders"), "--remote-data") == HOT_KEYS


def test_diagnose_reads_a_log_from_s3(upload):
    assert hot_keys(ORDERS, log=upload(LOG, f"logs/{LOG.name}")) == HOT_KEYS


def test_diagnose_reads_a_rolling_log_from_s3(upload):
    (log,) = (CORPUS / "clickstream_left_join").glob("eventlog_v2_*")
    local, remote = (
        json.loads(unskew("diagnose", place, "--no-keys", "--format", "json").stdout)["applications"]
        for place in (log, upload(log, f"rolling/{log.name}"))
    )
    assert [application["stages"] for application in remote] == [local[0]["stages"]]
