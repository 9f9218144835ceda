"""A loopback HTTP server that fails on demand. The tests and benchmarks/network.py share it."""

import re
import socket
import struct
import threading
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

PAGE = b"<!DOCTYPE html>\n<html><body>Down for maintenance.</body></html>\n"

# These faults can befall one request. A fault may also be any status, as a number.
FAULTS = (
    "headers only",  # The connection closes after the headers.
    "cut",  # It closes at the end of a line in the middle of the body.
    "short",  # The body and its Content-Length both end at that line, and the other headers do not.
    "page",  # The reply is a 200 with a maintenance page.
    "plain page",  # The same page comes as plain text.
    "wrong range",  # The range that is sent begins a byte late, and says so.
    "no ranges",  # The whole file is sent, as by a server without ranges.
    "dropped",  # The connection is reset before any reply.
    "stall",  # Half of the body is sent, and then nothing.
    503,
    403,
)


@dataclass
class Request:
    """A request as the server received it."""

    method: str
    path: str
    query: str
    headers: object
    body: bytes = b""

    @property
    def range(self):
        """The first byte and the one after the last, or None."""
        match = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        return match and (int(match[1]), int(match[2]) + 1)


@dataclass
class Reply:
    """A reply before any fault has broken it off."""

    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


class FaultyServer(ThreadingHTTPServer):
    """Serves `files`, by path. `fault` is asked about each request, and gives a fault or None."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, files=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = dict(files)
        self.fault = lambda request: None
        self.has_ranges = True
        self.has_etags = True
        self.framing = "length"  # It may be "chunked", or "close" for a body that ends with its connection.
        self.query = None  # If set, it is a signature: only a GET with this very query is served.
        self.requests = []
        self.faults = Counter()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Stays silent, since clients hang up and are killed."""

    def reply_to(self, request):
        """Returns the reply of a healthy server."""
        if self.query is not None and (request.method, request.query) != ("GET", self.query):
            return Reply(403)
        content = self.files.get(unquote(request.path).lstrip("/"))
        if content is None:
            return Reply(404, PAGE, {"Content-Type": "text/html"})
        headers = {"ETag": f'"{zlib.crc32(content):x}"'} if self.has_etags else {}
        if not (request.range and self.has_ranges):
            return Reply(200, content, headers)
        start, end = request.range
        end = min(end, len(content))
        if start >= len(content):
            return Reply(416, b"", {"Content-Range": f"bytes */{len(content)}"})
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(content)}"
        return Reply(206, content[start:end], headers)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, path, query, self.headers, body)
        self.server.requests.append(request)
        fault = self.server.fault(request)
        if fault:
            self.server.faults[fault] += 1
        if fault == "dropped":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
        else:
            self._send(self._reply(request, fault), fault)

    do_HEAD = do_POST = do_PUT = do_GET

    def _reply(self, request, fault):
        if isinstance(fault, int):
            return Reply(fault)
        if fault == "page":
            return Reply(200, PAGE, {"Content-Type": "text/html"})
        if fault == "plain page":
            return Reply(200, b"Back soon.\n", {"Content-Type": "text/plain"})
        if fault == "wrong range" and request.range:
            request.headers.replace_header("Range", f"bytes={request.range[0] + 1}-{request.range[1]}")
        if fault == "no ranges":
            del request.headers["Range"]
        reply = self.server.reply_to(request)
        if fault == "short":
            reply.body = _first_half(reply.body)
        return reply

    def _send(self, reply, fault):
        framing = self.server.framing
        self.send_response(reply.status)
        headers = {
            "length": {"Content-Length": len(reply.body)},
            "chunked": {"Transfer-Encoding": "chunked"},
            "close": {"Connection": "close"},
        }[framing]
        for name, value in (headers | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        is_broken_off = fault in ("headers only", "cut", "stall")
        body = _first_half(reply.body) if is_broken_off else reply.body
        if fault == "headers only":
            body = b""
        if framing == "chunked":
            body = b"%x\r\n%b\r\n" % (len(body), body) if body else b""
            if not is_broken_off:
                body += b"0\r\n\r\n"
        self.wfile.write(body)
        if fault == "stall":
            with suppress(OSError):
                self.connection.recv(1)  # It returns when the client hangs up.
        self.close_connection |= is_broken_off

    def log_message(self, *_):
        pass


def _first_half(body):
    """Cuts after a whole line, where there is one, so that no malformed record gives the cut away."""
    half = body[: len(body) // 2]
    return half[: half.rfind(b"\n") + 1] or half


def in_turn(*faults, when=lambda request: True):
    """Returns a `fault` for the server, by which these befall the next requests for which `when` holds."""
    left = iter(faults)
    return lambda request: next(left, None) if when(request) else None
