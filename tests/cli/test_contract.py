"""Pins what other programs build on: the JSON Schemas, the flags, and the commands that need no input."""

import json
import re
import shlex
import subprocess
from functools import cache
from pathlib import Path

import jsonschema
import pytest

from inputs import BINARY, REPORTS, commands_with_hot_key, diagnosis, recorded
from support import CORPUS, ROOT, unskew

COMMANDS = ["diagnose", "profile", "plan", "fix", "run", "demo", "schema", "completions"]
FLAGS = Path(__file__).with_name("flags.txt")


@cache
def schema(command):
    return json.loads(unskew("schema", command).stdout)


def undeclared_forbidden(node):
    """A copy of a JSON Schema that rejects undeclared fields. The published schema leaves room for new fields."""
    if isinstance(node, list):
        return [undeclared_forbidden(item) for item in node]
    if not isinstance(node, dict):
        return node
    closed = {"unevaluatedProperties": False} if node.get("type") == "object" and "properties" in node else {}
    return {name: undeclared_forbidden(value) for name, value in node.items()} | closed


def problems(command, document):
    validator = jsonschema.Draft202012Validator(undeclared_forbidden(schema(command)))
    return [f"{error.json_path}: {error.message[:200]}" for error in validator.iter_errors(document)]


def output(*arguments):
    return json.loads(unskew(*arguments, "--format=json", check=False).stdout)


@pytest.mark.parametrize("command", REPORTS)
def test_the_published_schema_is_the_commands(command):
    published = json.loads((ROOT / "docs" / "schema" / f"{command}.json").read_bytes())
    assert published == schema(command), f"if the change is meant: unskew schema {command} > docs/schema/{command}.json"
    jsonschema.Draft202012Validator.check_schema(published)


@pytest.mark.parametrize("command", REPORTS)
def test_a_report_fits_its_schema_and_a_broken_one_does_not(tmp_path, command):
    arguments = commands_with_hot_key(tmp_path, "hot")[command]
    document = output(*arguments)
    assert document["schema_version"] == 1
    assert problems(command, document) == problems(command, output(*arguments, "--mask-keys")) == []
    main = {"diagnose": "applications", "profile": "top_keys", "plan": "operators"}[command]
    assert problems(command, document | {main: [{}]})
    for required in (main, "schema_version"):
        assert problems(command, {name: value for name, value in document.items() if name != required})


def test_every_recorded_log_fits_the_schema(tmp_path):
    logs = [recorded(truth.parent.name) for truth in sorted(CORPUS.parent.glob("*/*/truth.json"))]
    document = output("diagnose", *logs, tmp_path / "missing", "--no-keys")
    assert (len(document["applications"]), len(document["unreadable"])) == (len(logs), 1)
    assert problems("diagnose", document) == []


@pytest.mark.parametrize("case", ["aqe_handled", "window_hot_key"])
def test_a_comparison_fits_the_schema(case):
    document = diagnosis(recorded(case), "--baseline", recorded("cities_join"))
    assert document["comparison"]["changes"] and problems("diagnose", document) == []


@pytest.mark.parametrize("mode", ["--approx", "--sample=0.5", "--where=false"])
def test_each_mode_of_profile_fits_the_schema(tmp_path, mode):
    assert problems("profile", output(*commands_with_hot_key(tmp_path, "hot")["profile"], mode)) == []


def test_each_operator_of_plan_fits_the_schema(tmp_path):
    _, _, *options = commands_with_hot_key(tmp_path, "hot")["plan"]
    query = """SELECT owner, collect_set(n) FROM accounts
        JOIN (SELECT account, row_number() OVER (PARTITION BY account ORDER BY ticket_id) n FROM tickets)
        USING (account) GROUP BY owner"""
    document = output("plan", query, *options)
    assert {operator["operator"] for operator in document["operators"]} == {"window", "join", "aggregate"}
    assert problems("plan", document) == []


@cache
def help_of(*command):
    return unskew(*command, "--help").stdout


def flags_of(command):
    """A command's usage line, then each of its flags with the name of its value, its choices and its default."""
    text = " ".join(
        help_of(command).split("\nExample")[0].replace("\n  -", " \0-").replace("\n      --", " \0--").split()
    )
    usage, *options = text.split("\0")
    lines = [re.search(r"Usage: (.*?) (Arguments|Options):", usage)[1]]
    for option in options:
        flag = re.match(r"(-\w, )?--[\w-]+( <\S+>)?", option)[0]
        lines.append("  " + " ".join([flag, *re.findall(r"\[(?:default|possible values): [^]]*\]", option)]))
    return lines


def test_the_commands_are_pinned():
    listed = help_of().split("Commands:")[1].split("Options:")[0]
    assert sorted(re.findall(r"^  (\w+)", listed, re.MULTILINE)) == sorted([*COMMANDS, "help"])


def test_the_flags_are_pinned():
    current = "".join(f"{line}\n" for command in COMMANDS for line in flags_of(command))
    assert current == FLAGS.read_text(encoding="utf-8"), f"Add flags, but rename none. {FLAGS.name} is now:\n{current}"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_with_real_flags(command):
    described, examples = re.split(r"\nExamples?:\n", help_of(command))
    assert f"unskew {command}" in examples
    assert set(re.findall(r" (--[\w-]+)", examples)) <= set(re.findall(r"--[\w-]+", described))


def test_the_demo_needs_no_file_and_no_java(tmp_path):
    work, temporary = tmp_path / "work", tmp_path / "temporary"
    work.mkdir()
    temporary.mkdir()
    environment = {"PATH": "", "TMPDIR": str(temporary)}
    done = subprocess.run([BINARY, "demo"], cwd=work, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert all(part in done.stdout for part in ("Hot key", "Москва", "confirmed", "AQE", "Fix"))
    assert [*work.iterdir(), *temporary.iterdir()] == []


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions_know_every_command(shell):
    script = unskew("completions", shell).stdout
    assert all(word in script for word in [*COMMANDS, "mask-keys"])


def test_bash_completes_a_flag():
    script = f"""source <({shlex.quote(BINARY)} completions bash)
        COMP_WORDS=(unskew diagnose --bas) COMP_CWORD=2
        _unskew unskew --bas diagnose
        echo "${{COMPREPLY[@]}}" """
    assert subprocess.run(["bash", "-c", script], capture_output=True, encoding="utf-8").stdout == "--baseline\n"
