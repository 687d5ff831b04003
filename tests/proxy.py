"""An HTTP proxy on loopback that puts faults between a laptop and the real server.

    with Proxy(server.url) as proxy:
        proxy.on("lucky_push", lose_reply)           # the next push
        proxy.on("lucky_push", answer(503), times=None)    # every later one
        ...                                          # sync with SUPABASE_URL=proxy.url

A fault is a function from a Request to a Reply, or to None, which hangs up.
"""

import http.client
import json
import socket
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

_PER_CONNECTION = ("connection", "content-length", "host", "keep-alive", "transfer-encoding")


def _end_to_end(headers):
    return {name.lower(): value for name, value in headers if name.lower() not in _PER_CONNECTION}


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes


@dataclass
class Request:
    upstream: str
    method: str
    path: str
    headers: dict
    body: bytes
    reply: Reply | None = None
    arrived: float = field(default_factory=time.monotonic)

    @property
    def arguments(self):
        """What one of the schema's functions was asked."""
        return json.loads(json.loads(self.body)["request"])

    def forward(self):
        """Give it to the real server, and return that one's reply. It may be done again later."""
        with closing(http.client.HTTPConnection(self.upstream, timeout=120)) as connection:
            connection.request(self.method, self.path, self.body or None, self.headers)
            response = connection.getresponse()
            return Reply(response.status, _end_to_end(response.getheaders()), response.read())


def drop(request):
    """The server never sees it. `request.forward()` then makes it a late request."""


def lose_reply(request):
    """The server does the work, and the laptop never hears."""
    request.forward()


def answer(status, body=b"", headers=None):
    """A canned reply. A body that is not bytes goes as JSON."""
    kind = "text/html" if isinstance(body, bytes) else "application/json"
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return lambda request: Reply(status, {"content-type": kind, **(headers or {})}, content)


def redirect(url, status=307):
    return lambda request: Reply(status, {"location": url + request.path}, b"")


def during(hook):
    """Call `hook()` once the server has answered, and before the laptop hears."""

    def fault(request):
        reply = request.forward()
        hook()
        return reply

    return fault


@dataclass
class _Rule:
    path: str
    fault: object
    times: int | None
    after: int


class Proxy:
    def __init__(self, upstream_url):
        self.delay = 0.0
        """Seconds added to each round trip."""
        self.size_cap = None
        """A body of more bytes than this gets a 413."""
        self.record = True
        """Turn it off for long runs, since the record holds every body."""
        self.requests = []
        self._upstream = urlsplit(upstream_url).netloc
        self._rules = []
        self._connections = set()
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.proxy = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
        self.hang_up()

    def on(self, path, fault, *, times=1, after=0):
        """Let `after` requests whose path holds `path` pass, and give the next `times` the fault.

        With `times=None` it lasts until `heal()`. The earliest rule that applies wins.
        """
        with self._lock:
            self._rules.append(_Rule(path, fault, times, after))

    def heal(self):
        with self._lock:
            self._rules.clear()
        self.delay, self.size_cap = 0.0, None

    def hang_up(self):
        """Close every open connection, as a change of network does."""
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def calls(self, path):
        """The recorded requests whose path holds `path`."""
        return [request for request in self.requests if path in request.path]

    def _fault_for(self, request):
        with self._lock:
            if self.record:
                self.requests.append(request)
            for rule in self._rules:
                if rule.path not in request.path or rule.times == 0:
                    continue
                if rule.after:
                    rule.after -= 1
                    continue
                rule.times = rule.times and rule.times - 1
                return rule.fault
        if self.size_cap is not None and len(request.body) > self.size_cap:
            return answer(413, b"<h1>Request Entity Too Large</h1>")
        return Request.forward


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.proxy._connections.add(self.connection)
        try:
            with suppress(ConnectionError):  # a laptop that was killed
                super().handle()
        finally:
            self.server.proxy._connections.discard(self.connection)

    def do_POST(self):
        proxy, length = self.server.proxy, int(self.headers.get("content-length", 0))
        headers, body = _end_to_end(self.headers.items()), self.rfile.read(length)
        request = Request(proxy._upstream, self.command, self.path, headers, body)
        if len(body) == length:
            time.sleep(proxy.delay)
            request.reply = proxy._fault_for(request)(request)
        if request.reply is None:
            self.close_connection = True
            return
        self.send_response_only(request.reply.status)
        for name, value in request.reply.headers.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(request.reply.body)))
        self.end_headers()
        self.wfile.write(request.reply.body)

    do_GET = do_PATCH = do_PUT = do_DELETE = do_POST

    def log_message(self, *arguments):
        pass
