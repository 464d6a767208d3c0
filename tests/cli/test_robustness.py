"""The command under closed pipes, Ctrl-C, full disks, odd paths, and input past each limit."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from inputs import BINARY, REPORTS, SEED, SEED_ID, applications, commands_with_hot_key, recorded
from mock_history import MockHistory, half_of, stall, zipped
from support import unskew

MIB = 1 << 20
WRITERS = [*REPORTS, "run"]
# Limits the command to 2 GiB of memory and 60 s of CPU time. The memory is writable address space, so the whole of each
# thread's stack counts towards it.
CAPS = "ulimit -d 2097152 -t 60"


@pytest.fixture
def commands(tmp_path):
    """Each command's arguments, over inputs in `tmp_path / "in"`."""
    log = tmp_path / "in" / "log"
    commands = commands_with_hot_key(tmp_path / "in", "hot", log)
    shutil.copy(SEED, log)
    _, query, *options = commands["plan"]
    return commands | {"fix": ["fix", query, *options], "run": ["run", query, *options[:2]]}


def under(limits, *arguments, stdout=subprocess.PIPE, through=()):
    """Runs the command in a shell that first runs `limits`, a line such as a `ulimit`."""
    command = [*through, "bash", "-ec", f'{limits}; exec "$@"', "-", BINARY, *map(str, arguments)]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, encoding="utf-8", timeout=600)


def refused(done):
    assert done.returncode == 2 and not done.stdout and "panicked" not in done.stderr, done.stderr[-2000:]
    return done.stderr


@contextmanager
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        yield pipe


@pytest.mark.parametrize("command", [*WRITERS, "fix", "demo", "schema plan", "completions bash", "--help"])
def test_a_closed_pipe_ends_quietly(commands, command):
    with closed_pipe() as pipe:
        done = under("true", *commands.get(command, command.split()), stdout=pipe)
    assert done.returncode == 0 and not re.search("error|panicked|Broken pipe", done.stderr)


def test_a_closed_pipe_does_not_open_a_gate():
    with closed_pipe() as pipe:
        assert under("true", "diagnose", SEED, "--no-keys", "--fail-on=low", stdout=pipe).returncode == 1


@pytest.mark.parametrize("command", [*WRITERS, "fix", "schema plan", "completions bash"])
def test_a_full_stdout_is_an_error(commands, command):
    with open("/dev/full", "w") as full:
        assert "No space left" in refused(under("true", *commands.get(command, command.split()), stdout=full))


@pytest.mark.parametrize(
    ("command", "name"), [("diagnose", "a.html"), ("profile", "a.html"), ("run", "a.csv"), ("run", "a.parquet")]
)
def test_a_disk_that_fills_leaves_the_old_output_whole(commands, tmp_path, command, name):
    output = tmp_path / "out" / name
    output.parent.mkdir()
    output.write_text("yesterday's")
    form = [] if command == "run" else ["--format=html"]
    assert name in refused(under("trap '' XFSZ; ulimit -f 1", *commands[command], *form, "-o", output))
    assert list(output.parent.iterdir()) == [output] and output.read_text() == "yesterday's"


@pytest.mark.parametrize("command", WRITERS)
def test_an_output_in_a_missing_folder_is_named(commands, tmp_path, command):
    assert "nowhere/a.csv" in refused(unskew(*commands[command], "-o", tmp_path / "nowhere" / "a.csv", check=False))


def interrupt(arguments, is_busy):
    """Runs the command, presses Ctrl-C as soon as `is_busy()` holds, and returns the exit status and stdout."""
    # The signal is reset because tests that run as a shell's background job would pass on an ignored SIGINT.
    command = ["env", "--default-signal=INT", BINARY, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            deadline = time.monotonic() + 120
            while not is_busy():
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            process.send_signal(signal.SIGINT)
            stdout, _ = process.communicate(timeout=60)
            return process.returncode, stdout
        finally:
            process.kill()


def test_ctrl_c_leaves_no_file(commands, tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    endless = "SELECT a.ticket_id FROM tickets a JOIN tickets b USING (account) JOIN tickets c USING (account)"
    arguments = ["run", endless, *commands["run"][2:], "-o", folder / "rows.csv"]
    assert interrupt(arguments, lambda: any(folder.iterdir())) == (130, b"")
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("answer", [stall(), stall(half_of(zipped(SEED)))], ids=["headers", "body"])
def test_ctrl_c_does_not_wait_for_a_stalled_server(tmp_path, monkeypatch, answer):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("UNSKEW_HISTORY") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with MockHistory() as server:
        server.routes[f"/api/v1/applications/{SEED_ID}/logs"] = [answer]
        arguments = ["diagnose", f"{server.url}/history/{SEED_ID}/jobs/", "--timeout=600", "-o", tmp_path / "report"]
        assert interrupt(arguments, server.stalled.is_set) == (130, b"")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", [*WRITERS, "fix"])
def test_an_unreadable_file_is_named(commands, tmp_path, command):
    file = tmp_path / "in" / ("log" if command == "diagnose" else "tickets/part-0.parquet")
    file.chmod(0)
    # Root can read any file, so as root the command runs without the capabilities that allow it.
    rights = "-dac_override,-dac_read_search"
    as_user = ["setpriv", f"--bounding-set={rights}", f"--inh-caps={rights}"] if os.geteuid() == 0 else []
    message = refused(under("true", *commands[command], through=as_user))
    assert str(file) in message and "denied" in message


@pytest.mark.parametrize("name", ["мои данные 数据", "100% a%20b #1", "it's (new) & more", "[2026] what?"])
def test_odd_paths(tmp_path, name):
    folder = tmp_path / name
    commands = commands_with_hot_key(folder, "quokka", folder / f"{name}.log")
    shutil.copy(SEED, folder / f"{name}.log")
    for command in REPORTS:
        unskew(*commands[command], "-o", folder / f"{name}.txt")
        assert "'quokka'" in (folder / f"{name}.txt").read_text(encoding="utf-8"), command


def test_a_log_whose_name_is_not_utf8_is_not_passed_over(tmp_path):
    shutil.copy(recorded("healthy_uniform_join"), tmp_path)
    shutil.copy(SEED, tmp_path / os.fsdecode(b"app-\xff"))
    done = unskew("diagnose", tmp_path, "--no-keys", "--fail-on=low", check=False)
    assert done.returncode in (1, 2) and "panicked" not in done.stderr


TABLE_FILE = "tickets/part-0.parquet"


@pytest.mark.parametrize("linked", [False, True], ids=["itself", "link"])
@pytest.mark.parametrize(
    ("command", "name"), [("diagnose", "log"), *((command, TABLE_FILE) for command in WRITERS)], ids=str
)
def test_an_output_never_replaces_an_input(commands, tmp_path, command, name, linked):
    file = output = tmp_path / "in" / name
    before = file.read_bytes()
    if linked:
        (tmp_path / "link").symlink_to(tmp_path / "in")
        output = tmp_path / "link" / name
    done = unskew(*commands[command], "-o", output, check=False)
    assert file.read_bytes() == before and "is an input" in refused(done)


def test_an_output_never_replaces_the_baseline_or_the_query(commands, tmp_path):
    baseline, query = tmp_path / "in" / "log", tmp_path / "query.csv"
    query.write_text(commands["plan"][1])
    for file, arguments in [
        (baseline, ["diagnose", SEED, "--baseline", baseline]),
        *((query, [command, f"@{query}", *commands[command][2:]]) for command in ("plan", "run")),
    ]:
        before = file.read_bytes()
        done = unskew(*arguments, "-o", file, check=False)
        assert file.read_bytes() == before and "is an input" in refused(done)


def write_zstd(path, *pieces):
    """Writes a zstd log of the first lines of `SEED`, then each `(bytes, times)` of `pieces`.

    Each piece is compressed once, and its frame is repeated.
    """
    start = b"".join(SEED.read_bytes().splitlines(keepends=True)[:6])
    path.write_bytes(b"".join(pa.compress(data, "zstd", asbytes=True) * times for data, times in [(start, 1), *pieces]))
    return path


def test_the_limit_on_a_line(tmp_path):
    log = write_zstd(tmp_path / "log", (b"x" * MIB, 4096))
    assert "limit of 256 MiB" in refused(under(CAPS, "diagnose", log))


def test_the_limit_on_unpacking(tmp_path):
    log = write_zstd(tmp_path / "log", (b'{"Event":"Other","Padding":"%s"}\n' % (b"x" * MIB), 1024))
    assert "1,000 times its size" in refused(under(CAPS, "diagnose", log))


def test_the_limit_on_broken_lines(tmp_path):
    log = write_zstd(tmp_path / "log", (b"x\n" * 1_000_000, 100))
    assert "over 1,000,000 of its lines" in refused(under(CAPS, "diagnose", log))


def with_plan_under(tmp_path, depth):
    """Writes the log `SEED` with `depth` more nodes above its last plan."""
    *before, text = SEED.read_text(encoding="utf-8").rpartition('"sparkPlanInfo":')
    _, end = json.JSONDecoder().raw_decode(text)
    node = '{"nodeName":"Project","simpleString":"Project","metadata":{},"metrics":[],"children":['
    (tmp_path / "log").write_text("".join([*before, node * depth, text[:end], "]}" * depth, text[end:]]), "utf-8")
    return tmp_path / "log"


def test_a_plan_within_the_limit_on_depth_is_drawn(tmp_path):
    done = under(CAPS, "diagnose", with_plan_under(tmp_path, 4900), "--no-keys", "--format=html")
    assert (done.returncode, done.stderr) == (0, "") and "SortMergeJoin" in done.stdout
    assert len(done.stdout) < 5_000_000


@pytest.mark.parametrize("depth", [5000, 200_000])
def test_the_limit_on_a_plans_depth_costs_only_the_plan(tmp_path, depth):
    done = under(CAPS, "diagnose", with_plan_under(tmp_path, depth), "--no-keys", "--format=json")
    assert done.returncode == 0 and "limit of 5,000 nodes" in done.stderr
    assert json.loads(done.stdout)["applications"][0]["stages"] == applications(SEED)[0]["stages"]


PAST_THE_SQL_LIMITS = {
    "tokens": ("SELECT " + "1, " * 100_000 + "1", "limit of 200,000 tokens"),
    "brackets": ("SELECT " + "(" * 20_000 + "1" + ")" * 20_000, "limit of 200 levels"),
    "subqueries": ("SELECT * FROM (" * 201 + "SELECT 1" + ")" * 201, "limit of 200 levels"),
}


@pytest.mark.parametrize("command", ["plan", "fix", "run"])
@pytest.mark.parametrize("limit", PAST_THE_SQL_LIMITS)
def test_the_limits_on_sql(tmp_path, limit, command):
    query, words = PAST_THE_SQL_LIMITS[limit]
    (tmp_path / "query.sql").write_text(query)
    assert words in refused(under(CAPS, command, f"@{tmp_path / 'query.sql'}"))


@pytest.mark.parametrize("flag", ["--partitions", "--top"])
def test_the_limits_on_profile(commands, flag):
    assert "1,000,000" in refused(under(CAPS, *commands["profile"], flag, 1_000_001))
    done = under(CAPS, *commands["profile"], flag, 1_000_000, "--format=html")
    assert done.returncode == 0 and len(done.stdout) < 5_000_000, done.stderr


def test_the_limit_on_a_rewritten_offset(commands):
    def fix(offset):
        query = f"SELECT lag(ticket_id, {offset}) OVER (PARTITION BY account ORDER BY ticket_id) AS n FROM tickets"
        done = under(CAPS, "fix", query, *commands["fix"][2:], "--remedy=window")
        return done.stdout.strip().rstrip(";") not in ("", query), done.stderr

    assert fix(10_000)[0]
    rewritten, reason = fix(10_001)
    assert not rewritten and "10,000" in reason


def write_tickets(tmp_path, keys):
    tickets = {"ticket_id": range(len(keys)), "account": keys, "status": ["open"] * len(keys)}
    tickets["priority"] = pa.array([2] * len(keys), pa.int32())
    pq.write_table(pa.table(tickets), tmp_path / "in" / TABLE_FILE)


def test_the_limit_on_a_findings_hot_keys(commands, tmp_path):
    write_tickets(tmp_path, [f"hot-{number}" for number in range(15) for _ in range(100 - number)])
    (finding,) = json.loads(under(CAPS, *commands["diagnose"], "--format=json").stdout)["applications"][0]["findings"]
    assert [key["values"] for key in finding["hot_keys"]] == [[f"hot-{number}"] for number in range(10)]


def test_the_limit_on_a_rewrites_hot_keys(commands, tmp_path):
    write_tickets(tmp_path, [f"hot-{number}" for number in range(80)] * 500 + [f"cold-{n}" for n in range(5000)])
    done = under(CAPS, *commands["fix"], "--remedy=salt", "--conf=spark.sql.shuffle.partitions=2000")
    assert len(set(re.findall(r"hot-\d+", done.stdout))) == 64, done.stderr


def test_the_limit_on_a_windows_ranges(commands):
    query = "SELECT rank() OVER (PARTITION BY account ORDER BY ticket_id) AS n FROM tickets"
    done = under(CAPS, "fix", query, *commands["fix"][2:], "--conf=spark.sql.shuffle.partitions=2000")
    assert "128 " in done.stderr
