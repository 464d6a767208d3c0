"""Reading, scrubbing and compressing event logs."""

import getpass
import json
import re
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

Event = dict[str, Any]
SCRIPTS = Path(__file__).resolve().parent.parent


class BadRecording(Exception):
    """The run does not show what was planted, or its log is not fit to publish."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise BadRecording(problem)


def read(path: Path) -> str:
    if ".zstd" not in path.suffixes:
        return path.read_text(encoding="utf-8")
    # An unfinished log may end inside a frame, at which zstd fails after printing all that came before.
    unfinished = path.suffix == ".inprogress"
    result = subprocess.run(["zstd", "-dc"], input=path.read_bytes(), capture_output=True, check=not unfinished)
    return result.stdout.decode()


def compress(log: str) -> bytes:
    return subprocess.run(["zstd", "-12", "-c"], input=log.encode(), capture_output=True, check=True).stdout


def events(log: str, kind: str = "") -> list[Event]:
    """Returns the log's complete events whose type ends in `kind`."""
    parsed = (json.loads(line) for line in log.split("\n")[:-1])
    return [event for event in parsed if event["Event"].endswith(kind)]


def scrub(log: str, temp: Path) -> str:
    """Removes what describes the machine from a log. It edits the text, so that all else stays as Spark wrote it."""
    lines = log.split("\n")
    for number, line in enumerate(lines):
        if line.startswith('{"Event":"SparkListenerEnvironmentUpdate"'):
            event = json.loads(line)
            event["JVM Information"].pop("Java Home", None)
            event["System Properties"] = event["Classpath Entries"] = {}
            lines[number] = json.dumps(event, separators=(",", ":"), ensure_ascii=False)
    log = "\n".join(lines).replace(str(temp), "").replace(str(SCRIPTS), "/app").replace(sys.prefix, "/python")
    # Spark cuts long lists of paths anywhere, even inside the temporary folder's random name.
    for length in range(len(str(temp.parent)) + 1, len(str(temp))):
        log = log.replace(f"{str(temp)[:length]}...", "...")
    check_anonymous(log, temp)
    return log


def check_anonymous(text: str, temp: Path) -> None:
    for path in (temp.name, f"{SCRIPTS.parent}/", f"{Path.home()}/", "/usr/lib/jvm"):
        require(path not in text, f"the log still holds {path}")
    # A user or host name counts only as a whole value or part of an address, because a short name also occurs inside
    # Spark's own settings.
    for name in {getpass.getuser(), socket.gethostname()} - {"spark", "localhost"}:
        require(not re.search(rf'["/@]{re.escape(name)}["/:]', text), f"the log still holds the name {name}")
