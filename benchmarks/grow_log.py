"""Grows a real event log, by repeating its one query many times, and each task many times within its stage."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from harness import ROOT, creating

SEED = ROOT / "tests/data/corpus/aqe_handled"
SKEWED_SEED = ROOT / "tests/data/corpus/null_keys_left_join"
COPIES_OF_A_TASK = 25
TASKS_IN_A_QUERY = 24 * COPIES_OF_A_TASK

# The amount added to each kind of id or time from one query to the next. It is more than one query uses up.
STEP_BY_FIELD = {
    **dict.fromkeys(["executionId", "rootExecutionId", "spark.sql.execution.id", "spark.sql.execution.root.id"], 10),
    **dict.fromkeys(["Job ID", "Stage ID", "Stage IDs", "RDD ID", "Parent IDs"], 100),
    **dict.fromkeys(["ID", "accumulatorId"], 10_000),
    **dict.fromkeys(["time", "Submission Time", "Completion Time", "Launch Time", "Finish Time"], 15_000),
    "Task ID": 100,
}
NUMBERS = re.compile(rf'"({"|".join(map(re.escape, STEP_BY_FIELD))})":("?\d+|\[[\d,]*\])')
TASK_NUMBERS = re.compile(r'("(?:Task ID|Index|Partition ID)":)(\d+)')


def provide(path: Path, tasks: int) -> Path:
    """Returns `path`, after writing a log with about `tasks` tasks there if it is missing."""
    return write(path, lines_of(SEED), tasks // TASKS_IN_A_QUERY, multiply)


def loop(path: Path, queries: int) -> Path:
    """Writes a log of a skewed query run `queries` times, with only its last stage's straggler and a few peers."""
    lines = lines_of(SKEWED_SEED)
    starts = [number for number, line in enumerate(lines) if "SQLExecutionStart" in line]
    del lines[starts[0] : starts[-1]]
    ends = [(json.loads(line), line) for line in lines if line.startswith('{"Event":"SparkListenerTaskEnd"')]
    ends.sort(key=lambda end: (end[0]["Stage ID"], end[0]["Task Metrics"]["Executor Run Time"]))
    kept = {line for _, line in ends[-4:]}
    dropped = ('{"Event":"SparkListenerTask', '{"Event":"SparkListenerStage')
    return write(
        path, [line for line in lines if line in kept or not line.startswith(dropped)], queries, lambda event: [event]
    )


def lines_of(case: Path) -> list[str]:
    log = case / json.loads((case / "truth.json").read_text(encoding="utf-8"))["log"]
    return str(log.read_text(encoding="utf-8")).splitlines(keepends=True)


def write(path: Path, seed: list[str], queries: int, copies: Callable[[str], Iterable[str]]) -> Path:
    if path.exists():
        return path
    *lines, application_end = seed
    start = next(number for number, line in enumerate(lines) if "SQLExecutionStart" in line)
    with creating(path) as partial, partial.open("w", encoding="utf-8") as log:
        log.writelines(lines[:start])
        for query in range(queries):
            for line in lines[start:]:
                log.writelines(copies(shift(line, query)))
        end = json.loads(application_end)
        end["Timestamp"] += (queries - 1) * STEP_BY_FIELD["time"]
        log.write(json.dumps(end, separators=(",", ":")) + "\n")
    return path


def shift(line: str, query: int) -> str:
    """Returns an event as repetition number `query` would log it, with new identifiers and times."""

    def move(field: re.Match[str]) -> str:
        offset = query * STEP_BY_FIELD[field[1]]
        return f'"{field[1]}":' + re.sub(r"\d+", lambda number: str(int(number[0]) + offset), field[2])

    if "DriverAccumUpdates" in line:
        line = re.sub(r"\[(\d+),", lambda pair: f"[{int(pair[1]) + query * STEP_BY_FIELD['ID']},", line)
    return NUMBERS.sub(move, line)


def multiply(line: str) -> Iterator[str]:
    """Yields a task's event once for each copy of the task, and any other event once with its task counts scaled."""
    if not line.startswith('{"Event":"SparkListenerTask'):
        yield re.sub(r'("Number of Tasks":)(\d+)', lambda count: f"{count[1]}{int(count[2]) * COPIES_OF_A_TASK}", line)
        return
    pieces = TASK_NUMBERS.split(line)
    originals = [int(number) for number in pieces[2::3]]
    for copy in range(COPIES_OF_A_TASK):
        pieces[2::3] = [str(number * COPIES_OF_A_TASK + copy) for number in originals]
        yield "".join(pieces)
