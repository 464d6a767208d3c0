"""Runs Spark's launchers, its History Server and its Connect server, each in a separate process and on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pyspark
import pytest

from support import QUICK_JVM, ROOT

HOME = Path(pyspark.__file__).parent
SETTINGS = {
    "spark.master": "local[2]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": QUICK_JVM,
    "spark.log.level": "ERROR",
    "spark.ui.enabled": "false",
    "spark.sql.session.timeZone": "UTC",
}


def environment(home=HOME):
    return os.environ | {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}


def flags(settings):
    return [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]


def run(program, folder, settings, *arguments):
    """Runs a program of Spark's `bin` folder to its end, and returns what the program printed."""
    command = [HOME / "bin" / program, *flags(settings), *arguments]
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, encoding="utf-8", timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr[-5000:]
    return done.stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def get_json(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as response:
        return json.load(response)


@contextmanager
def serving(command, folder, variables, is_ready):
    output = folder / "server.log"
    with output.open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 240
        while not is_ready():
            assert server.poll() is None and time.monotonic() < deadline, output.read_text()[-3000:]
            time.sleep(0.2)
        yield
    finally:
        server.kill()
        server.wait()


@contextmanager
def history_server(logs, attempts, folder):
    """Starts Spark's History Server on the folder `logs`, and yields its URL once it lists `attempts` attempts."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    options = (
        f"-Dspark.history.fs.logDirectory={logs.as_uri()} -Dspark.history.ui.port={port} -Dspark.port.maxRetries=0"
    )

    def lists_all():
        try:
            return (
                sum(len(application["attempts"]) for application in get_json(f"{url}/api/v1/applications")) >= attempts
            )
        except (OSError, ValueError):
            return False

    command = [HOME / "bin/spark-class", "org.apache.spark.deploy.history.HistoryServer"]
    with serving(command, folder, environment() | {"SPARK_HISTORY_OPTS": f"{options} {QUICK_JVM}"}, lists_all):
        yield url


@contextmanager
def connect_session(folder, settings):
    """Starts a Spark Connect server, and yields a session on it.

    PySpark 3.5 ships no server, so its client talks to the server of the Spark 4 environment.
    """
    from pyspark.sql.connect.session import SparkSession

    homes = [HOME, *ROOT.glob(".venv-spark4/lib/*/site-packages/pyspark")]
    home = next((candidate for candidate in homes if any(candidate.glob("jars/spark-connect_*.jar"))), None)
    assert home, "no Spark Connect server is installed: run scripts/test --install"
    port = free_port()
    address = {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.connect.grpc.binding.port": port}
    command = [home / "bin/spark-submit", "--class", "org.apache.spark.sql.connect.service.SparkConnectServer"]
    command += [*flags(settings | address), "spark-internal"]
    with serving(command, folder, environment(home), lambda: listens(port)), pytest.MonkeyPatch.context() as patch:
        # This variable makes `pyspark.sql.functions` build Connect's columns, even if a classic session is alive.
        patch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")
        session = SparkSession.builder.remote(f"sc://127.0.0.1:{port}").create()
        yield session
        session.stop()
