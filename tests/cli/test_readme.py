"""The manual's examples are real: `sh` blocks run, and `console` blocks show the command's output.

A command that a test cannot run, such as an install or one that needs a cluster, goes in a `bash` block.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from inputs import BINARY
from support import ROOT, unskew

OMITTED = "[...]"
DOCS = ROOT / "docs"
PAGES = [*(ROOT / name for name in ("README.md", "ARCHITECTURE.md", "CONTRIBUTING.md")), *sorted(DOCS.glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def with_blocks(language):
    """A mark that runs a test on each page with code blocks in `language`.

    The page of benchmarks is left out, as they take too long and their output varies.
    """
    pages = [page for page in PAGES if blocks(page, language) and page.name != "benchmarks.md"]
    assert pages, f"no page has a {language} block"
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@with_blocks("console")
def test_the_output_shown_is_real(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for block in blocks(page, "console"):
        command, *shown = block.splitlines()
        output = unskew(*shlex.split(re.sub(r"^\$ (cargo run --|unskew) ", "", command))).stdout
        pattern = "".join(r"(?:.*\n)+?" if line.strip() == OMITTED else re.escape(line) + "\n" for line in shown)
        assert re.fullmatch(pattern, output), f"{page.name} is out of date. The command now prints:\n{output}"


@with_blocks("sh")
def test_the_shell_examples_run(page, tmp_path):
    """A page's `sh` blocks run as one script, in a stand-in for the checkout that takes the files they write."""
    for folder in ("examples", "tests"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    (tmp_path / "unskew").symlink_to(Path(BINARY).resolve())
    done = subprocess.run(
        ["bash", "-exo", "pipefail", "-c", "".join(blocks(page, "sh"))],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert done.returncode == 0, done.stderr


@with_blocks("python")
def test_the_python_examples_are_those_that_run_on_spark(page):
    """tests/python/test_frames_reports.py runs the examples of docs/python.md."""
    tested = "".join(blocks(DOCS / "python.md", "python")).splitlines()
    assert [line for line in "".join(blocks(page, "python")).splitlines() if line and line not in tested] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), f"{path} is missing"
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
