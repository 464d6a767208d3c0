"""Reads logs from servers: Spark's real History Server, an S3 server, and a mock that misbehaves."""

import base64
import json
import os
import shutil
import socket
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

import servers
from inputs import DAY_MS, FORMATS, SEED, SEED_ID, applications, diagnosis, recorded, write_run
from mock_history import MockHistory, half_of, listing, reply, stall, zipped
from support import unskew

API = "/api/v1/applications"
LOGS = f"{API}/{SEED_ID}/logs"
PAGE = f"/history/{SEED_ID}/jobs/"
ZIP = zipped(SEED)
SECRET = "dummy-s3cret"
BEARER = {"UNSKEW_HISTORY_TOKEN": SECRET}, f"Bearer {SECRET}"
BASIC = (
    {"UNSKEW_HISTORY_USER": "ann", "UNSKEW_HISTORY_PASSWORD": SECRET},
    "Basic " + base64.b64encode(f"ann:{SECRET}".encode()).decode(),
)


@pytest.fixture(autouse=True)
def no_settings_of_the_user(monkeypatch):
    for name in [name for name in os.environ if name.startswith("UNSKEW_HISTORY") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def expected():
    return applications(SEED)


def failure(*arguments):
    done = unskew("diagnose", *arguments, "--no-keys", check=False)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert SECRET not in done.stderr and "panicked" not in done.stderr
    return done.stderr


@pytest.fixture(scope="module")
def served_logs(tmp_path_factory):
    """A folder of logs that are named as Spark names them, and the paths of those logs by application id."""
    folder = tmp_path_factory.mktemp("history")
    single, rolling = recorded("cities_join"), recorded("clickstream_left_join")
    logs = {
        single.stem: [Path(shutil.copy(single, folder))],
        rolling.name.removeprefix("eventlog_v2_"): [shutil.copytree(rolling, folder / rolling.name)],
    }
    now = time.time_ns() // 1_000_000
    for app_id, attempt, days_ago in [("app-old", None, 30), ("app-twice", "1", 3), ("app-twice", "2", 2)]:
        path = folder / "_".join(filter(None, [app_id, attempt]))
        run = write_run(path, app_id=app_id, attempt=attempt, start_ms=now - days_ago * DAY_MS, growth=days_ago)
        logs.setdefault(app_id, []).append(run)
    return folder, logs


@pytest.fixture(scope="module")
def history(served_logs, tmp_path_factory):
    """The URL of a real History Server that lists every log of `served_logs`."""
    folder, logs = served_logs
    with servers.history_server(folder, sum(map(len, logs.values())), tmp_path_factory.mktemp("history_server")) as url:
        yield url


def in_order(found):
    return sorted(found, key=lambda application: (application["id"], application["attempt"] or ""))


@pytest.mark.parametrize("page", ["/history/{}/jobs/", API + "/{}"])
def test_real_server_gives_the_diagnosis_of_the_file(history, served_logs, page):
    for app_id, logs in served_logs[1].items():
        assert in_order(applications(history + page.format(app_id))) == applications(*logs)


@pytest.mark.parametrize("attempt", [1, 2])
def test_real_server_gives_one_attempt(history, served_logs, attempt):
    log = served_logs[1]["app-twice"][attempt - 1]
    assert applications(f"{history}/history/app-twice/{attempt}/jobs/") == applications(log)


def test_real_server_gives_the_diagnosis_of_the_folder(history, served_logs):
    assert in_order(applications(history, "--since", "2020-01-31")) == in_order(applications(served_logs[0]))


def test_real_server_honours_since_and_limit(history):
    recent = {application["id"] for application in applications(history, "--since", "7d")}
    assert "app-twice" in recent and "app-old" not in recent
    assert len({application["id"] for application in applications(history, "--since=2020-01-31", "--limit=2")}) == 2


def test_real_server_lacks_an_application(history):
    assert "app-missing" in failure(f"{history}/history/app-missing/jobs/")


def test_s3_gives_the_diagnosis_of_the_folder(upload, served_logs):
    folder, _ = served_logs
    assert applications(upload(folder, "spark-events")) == applications(folder)


@pytest.fixture
def mock():
    with MockHistory() as server:
        yield server


@pytest.fixture
def other():
    with MockHistory() as server:
        yield server


@pytest.mark.parametrize(
    ("copied", "download"),
    [
        (PAGE, LOGS),
        (f"/history/{SEED_ID}", LOGS),
        (f"/history/{SEED_ID}/stages/stage/?id=4&attempt=0#tasks", LOGS),
        (f"/history/{SEED_ID}/SQL/execution/?id=2", LOGS),
        (f"/history/{SEED_ID}/2/jobs/", f"{API}/{SEED_ID}/2/logs"),
        (f"{API}/{SEED_ID}", LOGS),
        (f"{API}/{SEED_ID}/2", f"{API}/{SEED_ID}/2/logs"),
        (LOGS, LOGS),
        (f"/gateway/spark{PAGE}", f"/gateway/spark{LOGS}"),
        (f"/history{PAGE}", f"/history{LOGS}"),
    ],
)
def test_a_url_as_copied_from_the_browser(mock, expected, copied, download):
    mock.routes[download] = [reply(200, ZIP)]
    assert applications(mock.url + copied) == expected
    assert mock.authorizations == [None]


def test_a_listing_under_a_prefix(mock, expected):
    mock.routes = {f"/spark{API}": [listing(SEED_ID)], f"/spark{LOGS}": [reply(200, ZIP)]}
    assert applications(f"{mock.url}/spark/", "--since", "2026-01-31") == expected
    query = parse_qs(urlsplit(mock.requests[0].path).query)
    assert query["limit"] == ["20"] and query["minDate"][0].startswith("2026-01-31")


def test_since_counts_back_from_now(mock):
    mock.routes = {API: [listing(SEED_ID)], LOGS: [reply(200, ZIP)]}
    before = datetime.now(UTC)
    diagnosis(mock.url, "--since", "7d", "--limit", "5")
    query = parse_qs(urlsplit(mock.requests[0].path).query)
    assert query["limit"] == ["5"]
    assert query["minDate"][0][:10] in {f"{now - timedelta(days=7):%F}" for now in (before, datetime.now(UTC))}


def test_a_bad_since_asks_nothing_of_the_server(mock):
    assert "--since" in failure(mock.url, "--since", "last week")
    assert mock.requests == []


def test_an_empty_listing_passes_no_gate(mock):
    mock.routes[API] = [listing()]
    assert mock.url in failure(mock.url, "--since", "7d", "--fail-on", "low")


def test_one_lost_log_does_not_stop_the_rest(mock):
    mock.routes = {API: [listing("app-lost", SEED_ID)], LOGS: [reply(200, ZIP)]}
    done = unskew("diagnose", mock.url, "--since=7d", "--no-keys", "--format=json", check=False)
    report = json.loads(done.stdout)
    assert (done.returncode, [application["id"] for application in report["applications"]]) == (2, [SEED_ID])
    assert len(report["unreadable"]) == 1 and "app-lost" in str(report["unreadable"])


@pytest.fixture(params=[BEARER, BASIC], ids=["bearer", "basic"])
def authorization(request, monkeypatch):
    """Sets credentials in the environment, and returns the `Authorization` header that the command must send."""
    variables, header = request.param
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return header


def test_credentials_go_with_every_request(mock, authorization):
    mock.routes = {API: [listing(SEED_ID)], LOGS: [reply(200, ZIP)]}
    done = unskew("diagnose", mock.url, "--since=7d", "--no-keys", "--format=json")
    assert mock.authorizations == [authorization] * 2
    assert SECRET not in done.stdout + done.stderr


def test_credentials_follow_a_redirect_within_the_server(mock, authorization, expected):
    mock.routes = {LOGS: [reply(302, Location="/moved")], "/moved": [reply(200, ZIP)]}
    assert applications(mock.url + PAGE) == expected
    assert mock.authorizations == [authorization] * 2


@pytest.mark.parametrize("hops", [["/zip"], ["/again", "/zip"]], ids=["one", "two"])
def test_credentials_never_follow_a_redirect_to_another_server(mock, other, authorization, expected, hops):
    mock.routes[LOGS] = [reply(302, Location=other.url + hops[0])]
    other.routes = {"/again": [reply(307, Location="/zip")], "/zip": [reply(200, ZIP)]}
    assert applications(mock.url + PAGE) == expected
    assert (mock.authorizations, other.authorizations) == ([authorization], [None] * len(hops))
    assert not any(SECRET in str(request.headers) for request in other.requests)


def test_a_loop_of_redirects_ends(mock):
    mock.routes[LOGS] = [reply(302, Location=LOGS)]
    assert "redirect" in failure(mock.url + PAGE)


@pytest.mark.parametrize("form", FORMATS)
def test_credentials_in_the_url_reach_no_report(mock, form):
    mock.routes = {API: [listing(SEED_ID, "app-lost")], LOGS: [reply(200, ZIP)]}
    url = mock.url.replace("://", f"://ann:{SECRET}@") + f"/?token={SECRET}"
    done = unskew("diagnose", url, "--since=7d", "--no-keys", "--format", form, check=False)
    assert SEED_ID in done.stdout and "app-lost" in done.stderr
    assert SECRET not in done.stdout + done.stderr


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_names_the_variables_and_is_not_retried(mock, authorization, status):
    mock.routes[LOGS] = [reply(status, f"bad credentials: {authorization}".encode())]
    message = failure(mock.url + PAGE)
    assert str(status) in message and "UNSKEW_HISTORY_TOKEN" in message and authorization not in message
    assert len(mock.requests) == 1


def test_a_404_names_the_application_and_is_not_retried(mock):
    message = failure(mock.url + PAGE)
    assert "404" in message.replace(mock.url, "") and SEED_ID in message
    assert len(mock.requests) == 1


def test_a_login_page_is_no_log(mock):
    page = reply(200, b"<!doctype html><title>Sign in</title>", Content_Type="text/html")
    mock.routes = {API: [page], LOGS: [page]}
    assert mock.url in failure(mock.url + PAGE)
    assert mock.url in failure(mock.url, "--since", "7d")


FAULTS = {
    "5xx": (reply(503), "503"),
    "stall before the headers": (stall(), "--timeout"),
    "stall in the body": (stall(half_of(ZIP)), "--timeout"),
    "cut download": (half_of(ZIP), "cut short"),
    "cut download of unknown length": (half_of(ZIP, announce_length=False), "cut short"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_is_tried_three_times_and_named(mock, fault):
    answer, words = FAULTS[fault]
    mock.routes[LOGS] = [answer]
    message = failure(mock.url + PAGE, "--timeout", "1" if "stall" in fault else "60")
    assert mock.url in message and words in message.replace(mock.url, "")
    assert len(mock.requests) == 3


def test_passing_faults_leave_the_diagnosis_whole(mock, expected):
    mock.routes = {API: [reply(502), listing(SEED_ID)], LOGS: [half_of(ZIP), reply(500), reply(200, ZIP)]}
    assert applications(mock.url, "--since", "7d") == expected


def test_a_server_that_is_down_is_named():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        message = failure(url + PAGE)
    assert url in message and "connect" in message.lower()


YARN_ID = "application_1700000000000_0042"


@pytest.mark.parametrize("page", ["/proxy/{}/", "/proxy/{}/stages/", "/proxy/redirect/{}", "/cluster/app/{}"])
def test_yarns_pages_lead_to_the_history_server(expected, monkeypatch, page):
    monkeypatch.setenv("UNSKEW_HISTORY_TOKEN", SECRET)
    with MockHistory() as yarn, MockHistory() as history:
        yarn.routes[f"/proxy/{YARN_ID}/"] = [reply(302, Location=f"{history.url}/history/{YARN_ID}/1/")]
        history.routes[f"{API}/{YARN_ID}/logs"] = [reply(200, ZIP)]
        assert applications(yarn.url + page.format(YARN_ID)) == expected
        assert history.authorizations == [None]


def test_an_application_that_yarn_still_runs_has_no_download():
    with MockHistory() as yarn:
        yarn.routes[f"/proxy/{YARN_ID}/"] = [reply(200, b"<html>Spark Jobs</html>")]
        assert "the application is running" in failure(f"{yarn.url}/proxy/{YARN_ID}/jobs/")
