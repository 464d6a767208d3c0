"""Credentials stay out of a report, and users' text stays text in terminals, Markdown and spreadsheets."""

import html
import json
import os
import pty
import re
import subprocess
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from inputs import (
    BINARY,
    FORMATS,
    REPORTS,
    SEED,
    SEED_NAME,
    commands_with_hot_key,
    recorded,
    write_run,
)
from mock_history import MockHistory
from support import unskew

SKEWED, HEALTHY = recorded("cities_join"), recorded("healthy_uniform_join")
SECRETS = [
    "jdbc:postgresql://127.0.0.1/shop?user=ann&password=hunter2a&ssl=true",
    "jdbc:sqlserver://127.0.0.1;user=ann;Password=hunter2b;",
    "jdbc:sqlserver://127.0.0.1;user=ann;password={a; hunter2c};",
    "jdbc:mysql://ann:hunter2d@127.0.0.1/shop",
    "jdbc:oracle:thin:ann/hunter2e@127.0.0.1:1521/shop",
    "https://127.0.0.1/c?sv=2024&sig=hunter2f%3D",
    "https://127.0.0.1/c?X-Amz-Signature=hunter2g&X-Amz-Security-Token=hunter2h",
    "spark.hadoop.fs.s3a.secret.key=hunter2i",
    "s3a://dummy:a/b+hunter2j@lake",
]


@pytest.fixture
def store(monkeypatch):
    """Points the S3 client at a mock, and asserts afterwards that the mock got no request."""
    with MockHistory() as server:
        for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        for name, value in {"ENDPOINT": server.url, "ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy"}.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        yield
        assert server.requests == []


@pytest.mark.parametrize("form", FORMATS)
def test_no_credential_in_a_log_reaches_a_report(tmp_path, store, form):
    secrets = " ".join(SECRETS)
    text = write_run(tmp_path / "log", name=f"{SEED_NAME} {secrets}").read_text(encoding="utf-8")
    for old, new in {
        "file:/warehouse/tickets": "s3a://dummy:hunter2k@lake/tickets",
        "FileScan parquet [account#95": f"Scan JDBCRelation({secrets}) [account#95",
        "save at NativeMethodAccessorImpl": f"save {secrets} at NativeMethodAccessorImpl",
        '"Spark Properties":{': '"Spark Properties":{"spark.hadoop.fs.s3a.secret.key":"hunter2l",',
    }.items():
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "log").write_text(text, encoding="utf-8")
    for arguments in ([], [SKEWED, "--no-keys"], ["--baseline", tmp_path / "log"]):
        done = unskew("diagnose", tmp_path / "log", *arguments, "--format", form)
        assert SEED_NAME in done.stdout and "lake/tickets" in done.stdout
        assert set(re.findall(r"hunter2\w", done.stdout + done.stderr)) == set()


def test_no_credential_reaches_an_error(tmp_path):
    done = unskew("diagnose", tmp_path / "missing?token=hunter2", check=False)
    assert done.returncode == 2 and "missing" in done.stderr and "hunter2" not in done.stderr


def report_on(tmp_path, command, text, form):
    """Runs a report with `text` as its hot key. For `diagnose`, `text` is also the name of one of two jobs."""
    arguments = commands_with_hot_key(tmp_path, text, write_run(tmp_path / "log", name=text))[command]
    return unskew(*arguments, *([HEALTHY] if command == "diagnose" else []), "--format", form)


@pytest.mark.parametrize("form", ["text", "markdown"])
@pytest.mark.parametrize("command", REPORTS)
def test_a_key_cannot_steer_a_terminal(tmp_path, command, form):
    done = report_on(tmp_path, command, "quokka\x1b[2J\x07\x9b\u202e\r\nforged", form)
    assert "quokka" in done.stdout
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|^forged", done.stdout + done.stderr, re.MULTILINE)


@pytest.mark.parametrize("command", REPORTS)
def test_a_key_stays_text_in_markdown(tmp_path, command):
    key = "<b>|![x](y)*z*```"
    markdown = report_on(tmp_path, command, key, "markdown").stdout
    prose = re.sub(r"^(`{3,})\w*\n.*?^\1$", "", markdown, flags=re.DOTALL | re.MULTILINE)
    assert key in html.unescape(re.sub(r"\\(.)", r"\1", prose))
    assert not re.search(r"<b>|\[x\]\(|\*z\*|``|;\|", prose)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("statement", ["ALTER USER ann SET PASSWORD = hunter2", r"OPTIONS (password 'it\'s hunter2')"])
def test_no_credential_in_a_description_reaches_a_report(tmp_path, statement, form):
    described = '"Properties":{"spark.job.description":' + json.dumps(statement) + ","
    (tmp_path / "log").write_text(
        SEED.read_text(encoding="utf-8").replace('"Properties":{', described), encoding="utf-8"
    )
    report = unskew("diagnose", tmp_path / "log", "--no-keys", "--format", form).stdout
    assert "REDACTED" in report and "hunter2" not in report


def test_sparks_own_markup_and_names_are_not_shown(tmp_path):
    text = SEED.read_text(encoding="utf-8")
    text = text.replace('"Properties":{', '"Properties":{"spark.job.description":"id = 7<br/>batch = 3",')
    text = text.replace("OverwriteByExpression noop-table", "MapElements app.Job$$$Lambda$2210/0x0801@5f2a")
    (tmp_path / "log").write_text(text, encoding="utf-8")
    page = unskew("diagnose", tmp_path / "log", "--no-keys", "--format=html").stdout
    assert "id = 7 batch = 3" in page and "MapElements &lt;function&gt;" in page and "Lambda" not in page


@pytest.mark.parametrize("command", REPORTS)
def test_markdown_keeps_a_keys_spaces(tmp_path, command):
    markdown = report_on(tmp_path, command, "two  words", "markdown").stdout
    assert "'two&nbsp;&nbsp;words'" in markdown


def in_a_terminal(*arguments):
    reading_end, writing_end = pty.openpty()
    process = subprocess.Popen([BINARY, *map(str, arguments)], stdout=writing_end, stderr=subprocess.DEVNULL)
    os.close(writing_end)
    shown = b""
    # Linux reports the end of a terminal's output as an error.
    with open(reading_end, "rb", buffering=0) as terminal, suppress(OSError):
        while piece := terminal.read(4096):
            shown += piece
    assert process.wait() == 0
    return shown.decode()


@pytest.mark.parametrize("command", [["fix"], ["run", "--format=csv"]], ids=" ".join)
def test_a_querys_own_control_characters_reach_a_file_but_no_terminal(command):
    query = "SELECT 1 AS `a\x1b[2Jb`"
    assert "a\x1b[2Jb" in unskew(*command, query).stdout
    shown = in_a_terminal(*command, query)
    assert "\x1b" not in shown and "[2Jb" in shown


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM tickets FULL JOIN accounts USING (account)",
        "SELECT t.ticket_id, owner FROM tickets t FULL JOIN accounts USING (account)",
        "SELECT *, row_number() OVER (PARTITION BY account ORDER BY ticket_id) AS n FROM tickets",
    ],
)
def test_fix_writes_no_control_character_from_a_tables_names(tmp_path, query):
    _, _, *options = commands_with_hot_key(tmp_path, "hot\x1b[2J")["plan"]
    file = tmp_path / "tickets" / "part-0.parquet"
    tickets = pq.read_table(file)
    pq.write_table(tickets.append_column("note\x1b]0;title\x07", pa.array(range(len(tickets)))), file)
    done = unskew("fix", query, *options)
    assert "rewr" in done.stderr and not re.search("[\x07\x1b]", done.stdout + done.stderr)


FORMULAS = "SELECT * FROM VALUES ('=1+1', -1), ('@x', 2), ('-a', 3), ('a=b', NULL) AS t(`=name`, n)"


def test_csv_is_exact_and_says_so():
    done = unskew("run", FORMULAS, "--format=csv")
    assert done.stdout.splitlines() == ["=name,n", "=1+1,-1", "@x,2", "-a,3", "a=b,"]
    assert "4 cells" in done.stderr and "--spreadsheet-safe" in done.stderr


def test_csv_can_be_made_safe_for_a_spreadsheet(tmp_path):
    assert unskew("run", FORMULAS, "--spreadsheet-safe", "-o", tmp_path / "out.csv").stderr == ""
    assert (tmp_path / "out.csv").read_text().splitlines() == ["'=name,n", "'=1+1,-1", "'@x,2", "'-a,3", "a=b,"]
    assert unskew("run", FORMULAS, "--spreadsheet-safe", "--format=json", check=False).returncode == 2
