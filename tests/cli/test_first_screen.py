"""A report in a terminal leads with its answer, and its figures agree with one another."""

import json
import re

import pytest

from inputs import commands_with_hot_key, diagnosis, recorded
from support import CORPUS, unskew


def first_screen(text, columns=120, rows=24):
    lines = [line[start : start + columns] for line in text.splitlines() for start in range(0, len(line) or 1, columns)]
    return "\n".join(lines[:rows])


def test_the_first_screen_has_the_application_the_stage_the_key_and_the_fix():
    shown = first_screen(unskew("demo").stdout)
    assert all(part in shown for part in ("city-reconciliation", "stage 6", "city = 'Москва'", "unskew.join(orders"))


def test_a_forecast_leads_with_the_operator_that_stalls(tmp_path):
    _, query, *options = commands_with_hot_key(tmp_path, "hot")["plan"]
    shown = first_screen(
        unskew("plan", f"SELECT * FROM tickets JOIN tickets b USING (ticket_id); {query}", *options).stdout
    )
    assert "'hot'" in shown and "Fix" in shown


def test_long_sql_is_behind_a_flag_and_is_an_alternative():
    code = json.loads(unskew("demo", "--format=json").stdout)["applications"][0]["findings"][0]["remedies"][0]["code"]
    short, whole = unskew("demo").stdout, unskew("demo", "--show-sql").stdout
    assert code.splitlines()[0] not in short and "--show-sql" in short
    assert all(line in whole for line in code.splitlines())
    assert short.index("Either in Python") < short.index("Or the same in SQL")


def test_a_small_cost_says_on_how_many_cores_and_what_more_would_lose():
    (finding,) = diagnosis(recorded("window_hot_key"))["applications"][0]["findings"]
    assert (finding["cores"], finding["on_more_cores"]["cores"]) == (2, 64)
    assert finding["time_lost_ms"] < 1_000 < 0.9 * finding["slowest_task_ms"] < finding["on_more_cores"]["time_lost_ms"]
    text = unskew("diagnose", recorded("window_hot_key"), "--no-keys").stdout
    assert re.search(r"On 2 cores it cost about \d+ ms .* on 64 it would cost 18\.\d s", text)


@pytest.mark.parametrize("case", ["cities_join", "null_keys_left_join", "hot_task_fails", "still_running"])
def test_the_sentence_the_table_and_the_chart_agree(case):
    text = unskew("diagnose", recorded(case), "--no-keys").stdout
    said = re.search(r"([\d,]+) records \((.*?)\).*median is ([\d,]+) \((.*?)\) in (.*? m?s)", text).groups()
    table = {cells[0]: cells for cells in (re.split(r" {2,}", line.strip()) for line in text.splitlines())}
    largest = [table[row][5].lstrip("~") for row in ("records read", "shuffle read")]
    assert said == (*largest, *(table[row][3] for row in ("records read", "shuffle read", "duration")))
    page = unskew("diagnose", recorded(case), "--no-keys", "--format=html").stdout
    assert re.search(rf">task \d+: [^<]* for (about )?{said[1]}<", page)


def test_a_projection_multiplies_out(tmp_path):
    text = unskew(*commands_with_hot_key(tmp_path, "hot")["plan"], "--scale=100").stdout
    assert "300,000 rows, each with 1 partner as in the sample, yield 300,000" in text


def test_sizes_say_whether_they_are_compressed(tmp_path):
    commands = commands_with_hot_key(tmp_path, "hot")
    assert "uncompressed (estimated)" in unskew(*commands["profile"]).stdout
    assert " compressed shuffle (estimated)" in unskew(*commands["plan"]).stdout


def test_a_sparkline_has_the_hot_task():
    warehouse = CORPUS / "warehouse"
    query = f"SELECT * FROM parquet.`{warehouse}/tickets` FULL JOIN parquet.`{warehouse}/accounts` USING (account)"
    for form in ("text", "html"):
        assert re.search("as written[^▁]*█", unskew("plan", query, "--format", form).stdout)
