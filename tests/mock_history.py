"""A stand-in for Spark's History Server on loopback, for the faults that a real server will not give on demand."""

import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class MockHistory(ThreadingHTTPServer):
    """An HTTP server with scripted replies.

    `routes` gives each path its replies, which are used in turn; the last reply repeats. Other paths get a 404.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.routes = {}
        self.requests = []
        self.stalled = threading.Event()
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def authorizations(self):
        return [request.headers["Authorization"] for request in self.requests]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        replies = self.server.routes.get(urlsplit(self.path).path, [reply(404)])
        (replies.pop(0) if len(replies) > 1 else replies[0])(self)

    def log_message(self, *_):
        pass


def reply(status, body=b"", **headers):
    def send(request):
        request.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            if value is not None:
                request.send_header(name.replace("_", "-"), str(value))
        request.end_headers()
        request.wfile.write(body)

    return send


def stall(first=lambda request: None):
    def send(request):
        first(request)
        request.server.stalled.set()
        request.server.closing.wait()

    return send


def half_of(body, *, announce_length=True):
    return reply(200, body[: len(body) // 2], Content_Length=len(body) if announce_length else None)


def listing(*ids):
    attempt = {"startTime": "2026-01-31T00:00:00.000GMT", "startTimeEpoch": 1769817600000, "completed": True}
    body = json.dumps([{"id": app_id, "name": "job", "attempts": [attempt]} for app_id in ids])
    return reply(200, body.encode(), Content_Type="application/json")


def zipped(*logs):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        for log in logs:
            writer.write(log, log.name)
    return archive.getvalue()
