"""Fixtures for an S3 server on loopback."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import lacking


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


CREDENTIALS = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy-secret", "AWS_REGION": "us-east-1"}


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    """Starts an S3 server on loopback. Yields the server's endpoint, and a function that uploads a file or a folder."""
    tools = os.environ.get("UNSKEW_TEST_TOOLS")
    weed = (tools and shutil.which("weed", path=Path(tools) / "bin")) or shutil.which("weed")
    if not weed:
        lacking("seaweedfs's weed, in $UNSKEW_TEST_TOOLS/bin or on PATH")
    folder = tmp_path_factory.mktemp("seaweedfs")
    names = [f"{server}.port{kind}" for server in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed, "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    # SeaweedFS's master waits 15 s before it makes a volume, so the files are kept in the filer's own store.
    command += ["-filer.saveToFilerLimit=4000000", "-master.peers=none", "-volume.max=32", "-volume.minFreeSpace=0"]
    command += ["-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def put(key, data):
        url = f"http://127.0.0.1:{ports['filer.port']}/buckets/lake/{urllib.request.pathname2url(key)}"
        headers = {"Content-Type": "application/octet-stream"}
        direct.open(urllib.request.Request(url, data, headers, method="PUT"), timeout=30).close()

    def upload(path, key):
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            put((key / file.relative_to(path)).as_posix(), file.read_bytes())
        return f"s3://lake/{key}"

    def is_ready():
        try:
            socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
            put("ready", b"ready")
        except OSError:
            return False
        return True

    with (folder / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=folder, env=CREDENTIALS, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 90
        while not is_ready():
            assert server.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
            time.sleep(0.1)
        yield f"http://127.0.0.1:{ports['s3.port']}", upload
    finally:
        server.kill()
        server.wait()
        for name, port in ports.items():
            Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)


@pytest.fixture
def upload(seaweedfs, monkeypatch):
    """Points the command at the loopback S3 server and at no other, and returns the function that uploads there."""
    endpoint, upload = seaweedfs
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in (CREDENTIALS | {"AWS_ENDPOINT": endpoint}).items():
        monkeypatch.setenv(name, value)
    return upload
