"""What `--mask-keys` hides, and what it keeps."""

import json
import random
import re
import string

import pyarrow as pa
import pytest

from inputs import (
    FORMATS,
    REPORTS,
    SEED,
    commands_with_hot_key,
    diagnosis,
    line,
    recorded,
    write_run,
)
from support import CORPUS, ROOT, unskew


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("command", REPORTS)
def test_masking_hides_the_keys_and_keeps_the_counts(tmp_path, command, form):
    # SQL escapes the quote and the backslash, so a plain replacement of the key's text would miss the key there.
    arguments = commands_with_hot_key(tmp_path, "zelda's\\quokka")[command]
    done = unskew(*arguments, "--mask-keys", "--format", form)
    assert not re.search(r"zelda|quokka|account-\d", done.stdout + done.stderr)
    assert ("3000" if form == "json" else "3,000") in done.stdout


@pytest.mark.parametrize("command", ["diagnose", "plan"])
@pytest.mark.parametrize("key", ["quokka", 987654321])
def test_masking_reaches_generated_code(tmp_path, command, key):
    log = tmp_path / "log"
    kind = "string" if isinstance(key, str) else "bigint"
    log.write_text(SEED.read_text(encoding="utf-8").replace("account:string", f"account:{kind}"), encoding="utf-8")
    arguments = [*commands_with_hot_key(tmp_path, key, log)[command], "--format=json"]
    plain, masked = unskew(*arguments).stdout, unskew(*arguments, "--mask-keys").stdout
    assert re.search(f'"code": ".*{key}', plain)
    assert str(key) not in masked and masked.count('"code": "') == plain.count('"code": "')


def test_masking_hides_a_key_that_a_filter_names(tmp_path):
    commands = commands_with_hot_key(tmp_path, "quokka")
    _, query, *options = commands["plan"]
    condition = "account IN ('quokka', 'account-1')"
    for arguments in (["plan", f"{query} WHERE {condition}", *options], [*commands["profile"], "--where", condition]):
        assert "quokka" not in unskew(*arguments, "--mask-keys", "--format=json").stdout


def test_masked_keys_stay_apart():
    done = unskew("profile", CORPUS / "warehouse" / "tickets", "--key=account", "--mask-keys", "--format=json")
    assert len({str(key["values"]) for key in json.loads(done.stdout)["top_keys"]}) == 10


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("command", REPORTS)
def test_a_masked_report_says_so(tmp_path, command, form):
    arguments = [*commands_with_hot_key(tmp_path, "hot")[command], "--format", form]
    mark = '"is_masked": true' if form == "json" else "MASKED"
    assert mark in unskew(*arguments, "--mask-keys").stdout.split("<body")[-1][:150]
    assert mark not in unskew(*arguments).stdout


class Secrets:
    """Makes secret values. Each holds a unique word, so a leak is found however a report has spelled the rest."""

    SHAPES = ["{}", "{} (EU)", "{}(EU)", "O'{}", "a, {}", "{}\\b", '"{}"', "{} AND 1", "[{}", "a`{}", "é {}", "{}_x.y"]

    def __init__(self, seed):
        self.random, self.words = random.Random(seed), []

    def word(self):
        letters = self.random.choice([string.ascii_lowercase, string.ascii_uppercase, "123456789"])
        self.words.append("".join(self.random.choices(letters, k=12)))
        return self.words[-1]

    def value(self):
        return self.random.choice(self.SHAPES).format(self.word())

    def literal(self):
        return "'" + self.value().replace("\\", "\\\\").replace("'", "\\'") + "'"

    def path(self):
        """A relative path with a secret in any of its parts, the last part included."""
        return self.random.choice(["{}/t", "t/{}", "t/client={}", "{}/t_{}.parquet"]).replace("{}", self.word())

    def shown_by(self, *arguments, form):
        done = unskew(*arguments, "--format", form, "--show-sql", check=False)
        assert done.stdout, done.stderr
        return [word for word in self.words if word.lower() in (done.stdout + done.stderr).lower()]

    def assert_masked(self, *arguments):
        assert self.shown_by(*arguments, form="json"), "nothing was there to hide"
        for form in FORMATS:
            assert self.shown_by(*arguments, "--mask-keys", form=form) == [], form


def tables_at_secret_paths(folder, secrets, key):
    """Writes the tables of the log `SEED` at paths with secrets. Returns each table's path, relative to `folder`."""
    commands_with_hot_key(folder, key)
    paths = {name: f"{name[0]}/{secrets.path()}" for name in ("tickets", "accounts")}
    for name, path in paths.items():
        (folder / path).parent.mkdir(parents=True)
        (folder / name).rename(folder / path)
    return paths


def replaced(text, changes):
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, json.dumps(new)[1:-1])
    return text


def with_secret_labels(text, secrets):
    labels = ["spark.job.description", "spark.jobGroup.id", "spark.job.tags", "spark.databricks.notebook.path"]
    events = [json.loads(event) for event in text.splitlines()]
    call_site = secrets.random.choice([f"save at /jobs/{secrets.word()}.py:7", secrets.word(), secrets.value()])
    for event in events:
        if event["Event"] == "SparkListenerJobStart":
            event["Properties"] |= {label: secrets.value() for label in labels} | {"callSite.short": call_site}
        if "description" in event:
            event["description"] = f"SELECT * FROM t WHERE a = {secrets.value()}"
        for stage in [*event.get("Stage Infos", []), event.get("Stage Info", {})]:
            stage["Stage Name"] = call_site
    return "".join(map(line, events))


@pytest.mark.parametrize("seed", range(12))
def test_no_secret_of_a_log_is_in_a_masked_diagnosis(tmp_path, seed):
    secrets = Secrets(seed)
    choose, key = secrets.random.choice, secrets.value()
    paths = tables_at_secret_paths(tmp_path, secrets, key)
    filters = ["NOT (status#93 = {})", "status#93 IN (open,{})", "my_udf(status#93, {})", "Contains({}, status#93)"]
    changes = {f"file:/warehouse/{name}": f"file:/warehouse/{path}" for name, path in paths.items()}
    changes["(status#93 = open)"] = choose(filters).format(secrets.value())
    computed = choose(["account#92", f"coalesce(account#92, {secrets.value()})"])
    changes |= {f"{start}account#92": f"{start}{computed}" for start in ("hashpartitioning(", "SortMergeJoin [")}
    text = with_secret_labels(replaced(SEED.read_text(encoding="utf-8"), changes), secrets)
    log = tmp_path / f"app-{secrets.word()}"
    log.write_text(choose([text, text[:-30]]), encoding="utf-8")
    where = choose([tmp_path, tmp_path, tmp_path / secrets.word()])
    others = choose([[], ["--baseline", log], [log, tmp_path / secrets.word()]])
    secrets.assert_masked("diagnose", log, *others, f"--map-path=file:/warehouse={where}")


@pytest.mark.parametrize("seed", range(4))
def test_no_secret_of_the_plugins_events_is_in_a_masked_diagnosis(tmp_path, seed):
    secrets = Secrets(seed)
    text = pa.input_stream(ROOT / "tests/data/plugin/version-1.zstd", compression="zstd").read().decode()
    events = [json.loads(event) for event in text.splitlines()]
    for report in (event["report"] for event in events if "report" in event):
        report |= {"summary": f"the key nvl(a, {secrets.value()})", "aqe_reason": secrets.value()}
        report["key_columns"] = [secrets.random.choice(["user", f"nvl(user, {secrets.literal()})"])]
        for key in report["keys"]:
            key["values"] = [secrets.value()]
    (tmp_path / "log").write_text(with_secret_labels("".join(map(line, events)), secrets), encoding="utf-8")
    secrets.assert_masked("diagnose", tmp_path / "log", "--no-keys")


@pytest.mark.parametrize("seed", range(8))
def test_no_secret_of_a_query_is_in_a_masked_forecast_or_profile(tmp_path, seed):
    secrets = Secrets(seed)
    choose, literal = secrets.random.choice, secrets.literal
    paths = tables_at_secret_paths(tmp_path, secrets, secrets.value())
    tickets, accounts = (f"parquet.`{tmp_path / path}`" for path in paths.values())
    key = choose(["t.account", f"nvl(t.account, {literal()})"])
    script = f"""SELECT t.ticket_id, concat(a.owner, {literal()}) -- {secrets.value()}
        FROM {tickets} t {choose(["FULL", "LEFT", "INNER"])} JOIN {accounts} a ON {key} = a.account
        WHERE t.status <> {literal()} /* {secrets.word()} */;
        SELECT * FROM {tickets} t JOIN {accounts} a ON my_udf(t.account, {literal()}) = a.account;
        SELECT *, row_number() OVER (PARTITION BY account ORDER BY ticket_id) AS n FROM {tickets};
        SELECT count(*) FROM {tickets} GROUP BY CAST(concat(account, {literal()}) AS INT);
        SELECT * FROM parquet.`/{secrets.word()}/missing`; SELECT {literal()} {literal()} FROM {literal()} ("""
    secrets.assert_masked("plan", script, "--conf=spark.sql.autoBroadcastJoinThreshold=-1", "--max-broadcast=1")
    secrets.assert_masked("profile", tmp_path / paths["tickets"], "--key=account", f"--where=status <> {literal()}")


@pytest.mark.parametrize("case", ["window_hot_key", "repartition_before_write", "aqe_full_outer", "join_explosion"])
def test_no_remedy_names_anything_after_a_path(tmp_path, case):
    secrets = Secrets(case)
    (finding, *_) = diagnosis(recorded(case))["applications"][0]["findings"]
    flags = []
    for path in {path for side in finding["origin"]["reads"] for path in side}:
        moved = tmp_path / secrets.word()
        moved.symlink_to(CORPUS / "warehouse" / path.rsplit("/")[-1])
        flags.append(f"--map-path={path}={moved}")
    secrets.assert_masked("diagnose", recorded(case), *flags)


def test_jobs_whose_names_are_hidden_stay_apart(tmp_path):
    arguments = commands_with_hot_key(tmp_path, "quokka", write_run(tmp_path / "a", name="load quokka"))["diagnose"]
    other = write_run(tmp_path / "b", name="export quokka", app_id="app-b")
    jobs = json.loads(unskew(*arguments, other, "--mask-keys", "--format=json").stdout)["jobs"]
    assert sorted((job["name"], job["logs"]) for job in jobs) == [("***", ["log_1"]), ("***", ["log_2"])]


@pytest.mark.parametrize(
    "arguments",
    [
        ["diagnose", "/quokka/missing"],
        ["profile", CORPUS / "warehouse" / "tickets", "--key=account", "--where", "quokka = 1"],
        ["profile", CORPUS / "warehouse" / "tickets", "--key=quokka"],
        ["profile", CORPUS / "warehouse" / "tickets", "--key=account", "--top=quokka"],
        ["plan", "SELECT * FROM quokka"],
    ],
)
def test_an_error_that_stops_the_command_is_masked(arguments):
    plain, masked = unskew(*arguments, check=False), unskew(*arguments, "--mask-keys", check=False)
    assert "quokka" in plain.stderr and "quokka" not in masked.stdout + masked.stderr
    assert masked.returncode == plain.returncode != 0 and "without masking" in masked.stderr
