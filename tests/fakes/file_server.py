"""The base of the fake Hub and Common Crawl servers: range requests, byte counts and injected faults."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Fault:
    kind: int | str
    path_fragment: str
    remaining_count: float
    skip_count: int
    headers: dict


@dataclass
class RequestLog:
    """One request, and the size of its response body."""

    method: str
    path: str
    headers: dict
    sent_bytes: int = 0


class FileServer:
    """Subclasses respond in `route(request)`."""

    def __init__(self):
        self.url = None
        self.requests = []
        self.faults = []
        self.supports_ranges = True
        self.lock = threading.RLock()

    def inject_fault(self, kind, path_fragment="", *, times=1, after=0, headers=None):
        """Inject a fault into `times` requests whose path contains `path_fragment`, skipping the first `after`.

        `kind` is an HTTP status, "disconnect" (the connection closes after half the body), "short_body" (half the body,
        with a matching Content-Length), "error_page" (HTML with status 200), "no_response" (the connection closes
        without a response) or "hang" (it stays open without a response).
        """
        self.faults.append(Fault(kind, path_fragment, times, after, headers or {}))

    def count_sent_bytes(self, path_fragment=""):
        return sum(request.sent_bytes for request in self.requests if path_fragment in request.path)

    def consume_fault(self, path):
        with self.lock:
            for fault in self.faults:
                if fault.path_fragment in path and fault.remaining_count > 0:
                    fault.skip_count -= 1
                    if fault.skip_count < 0:
                        fault.remaining_count -= 1
                        return fault
        return None

    @contextmanager
    def serve(self, port=0):
        server = ThreadingHTTPServer(("127.0.0.1", port), _RequestHandler)
        server.file_server = self
        self.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield self
        finally:
            server.shutdown()
            server.server_close()
            # Connections that clients keep open outlive the listening socket.
            self.faults = [Fault("no_response", "", float("inf"), 0, {})]


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def handle_request(self):
        file_server = self.server.file_server
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.log_entry = RequestLog(
            self.command, self.path, {name.lower(): value for name, value in self.headers.items()}
        )
        file_server.requests.append(self.log_entry)
        fault = file_server.consume_fault(self.path)
        self.fault_kind = fault and fault.kind
        if self.fault_kind == "no_response":
            self.close_connection = True
        elif self.fault_kind == "hang":
            self.rfile.read()
        elif self.fault_kind == "error_page":
            self.reply(200, b"<html><body>Service Unavailable</body></html>\n")
        elif isinstance(self.fault_kind, int):
            self.reply(self.fault_kind, b'<?xml version="1.0"?><Error><Code>SlowDown</Code></Error>', fault.headers)
        else:
            file_server.route(self)

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def reply(self, status, body=b"", headers=None):
        body = memoryview(body if isinstance(body, bytes | memoryview) else json.dumps(body).encode())
        length = len(body) // 2 if self.fault_kind == "short_body" else len(body)
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": length}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.fault_kind == "disconnect":
            length, self.close_connection = length // 2, True
        if self.command != "HEAD":
            self.log_entry.sent_bytes = length
            self.wfile.write(body[:length])

    def reply_file(self, content, headers=None):
        match = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not match or not self.server.file_server.supports_ranges:
            return self.reply(200, content, headers)
        start, stop = int(match[1]), min(int(match[2] or len(content)) + 1, len(content))
        if start >= stop:
            return self.reply(416)
        content_range = {"Content-Range": f"bytes {start}-{stop - 1}/{len(content)}"}
        return self.reply(206, memoryview(content)[start:stop], {**(headers or {}), **content_range})
