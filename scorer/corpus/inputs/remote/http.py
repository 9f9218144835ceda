"""Probes a file over HTTP, and checks each later reply against that before any of its bytes is used."""

import logging
import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from ....errors import InputError
from ...formats import format_of, is_code
from ...io.cancellation import wait_for
from ..urls import location_of
from .clients import Reply, web_get
from .file import RUN_BLOCK, require_length
from .retries import BadReplyError, ReplacedError, StatusError, host_of

_NO_ENCODING = {"Accept-Encoding": "identity"}
_HEAD_BYTES = 1024
_PAGE_BYTES = 1 << 20  # A reply of up to this size may be a page that stands in for the file.
_HTML = re.compile(rb"\W*<(!doctype html|html|head|body|title|h1)\b", re.IGNORECASE)
_READ_FROM_THE_END = (b"PAR1", b"ARROW1", b"PK\3\4")  # Parquet, Arrow files and zip archives begin so.
_NOT_THE_FILE = "the server sent something other than the file"
_WEB_PAGE = "the server sent a web page in place of the file"

log = logging.getLogger("fastppl")


@dataclass(repr=False)  # Its URL may hold a secret.
class HttpFile:
    """What is known of a file on a web server."""

    get: Callable[[dict[str, str]], Reply]  # It makes a GET with these headers.
    size: int
    etag: str | None = None
    modified: str | None = None
    head: bytes = b""  # The file's first bytes tell it from a page of the same status.
    is_html: bool = False  # Its Content-Type says so.
    has_ranges: bool = True
    asks_ranges: bool = True  # Ranges of a body that must be decoded are of no use.

    @property
    def is_one_block(self) -> bool:
        """Whether it must be fetched at once, since it is read from its end and its server has no ranges."""
        return not self.has_ranges and self.head.startswith(_READ_FROM_THE_END)


def probe(url: str) -> HttpFile:
    """Finds out what lies at a URL. It uses GET alone, since a signature is valid for one method."""
    seen: set[tuple[int, bytes]] = set()

    def probe_until_certain() -> HttpFile:
        # Where one reply may be a page, or cut short without a sign, a second must agree with it.
        for _ in range(2):
            file, is_certain = _probe_range(url) or _probe_by_download(url)
            if is_certain or (file.size, file.head) in seen:
                return file
            seen.add((file.size, file.head))
        raise BadReplyError("the server sends other content each time")

    file = host_of(url).request(partial(wait_for, probe_until_certain), url)
    if file.is_one_block and file.size > RUN_BLOCK:
        raise InputError(
            f"{location_of(url)} must be read from its end, and its server sends no ranges. Download it."
        )
    return file


def _probe_range(url: str) -> tuple[HttpFile, bool] | None:
    """Returns the file and whether one reply is proof of it, or None if the reply does not tell its size."""
    get_raw = partial(web_get, url, decode=False)
    with closing(get_raw(_NO_ENCODING | {"Range": f"bytes=0-{_HEAD_BYTES - 1}"})) as reply:
        if reply.status == 416:
            return HttpFile(get_raw, size=0), False
        if reply.status not in (200, 206):
            raise StatusError(reply.status)
        sent = reply.range
        if sent and sent.start:
            raise BadReplyError("the server sent another range than was asked for")
        if sent and _is_stored_as_gzip(url, reply, sent.end):  # It is unpacked like any other gzip file.
            return replace(_describe(url, reply, sent.size, _read_head(reply, sent.end)), get=get_raw), True
        if sent and reply.encoding == "identity":
            file = _describe(url, reply, sent.size, _read_head(reply, sent.end))
            return file, not file.is_html or file.size > _PAGE_BYTES
        if reply.status == 200 and reply.length is not None:
            file = _describe(url, reply, reply.length, _read_head(reply, reply.length))
            return replace(file, has_ranges=False), False  # A cache may ignore a range once.
    return None


def _probe_by_download(url: str) -> tuple[HttpFile, bool]:
    """Reads the file through once, to count its bytes."""
    with closing(web_get(url, _NO_ENCODING)) as reply:
        if reply.status != 200:
            raise StatusError(reply.status)
        head = reply.read(_HEAD_BYTES)
        size = len(head) + len(reply.read(RUN_BLOCK))
        if size > RUN_BLOCK:
            log.info("The server does not tell the size of %s, so it is read to find out.", location_of(url))
        size += sum(map(len, iter(partial(reply.read, RUN_BLOCK), b"")))
    file = replace(_describe(url, reply, size, head), has_ranges=False, asks_ranges=False)
    would_show_a_cut = "Content-Length" in reply.headers or "Transfer-Encoding" in reply.headers
    return file, would_show_a_cut and size > _PAGE_BYTES


def _read_head(reply: Reply, length: int) -> bytes:
    return require_length(reply.read(min(length, _HEAD_BYTES)), min(length, _HEAD_BYTES))


def _describe(url: str, reply: Reply, size: int, head: bytes) -> HttpFile:
    name = location_of(url)
    if format_of(name) and not is_code(name) and reply.is_html and _HTML.match(head):
        raise BadReplyError(_WEB_PAGE)
    modified = reply.headers.get("Last-Modified")
    return HttpFile(partial(web_get, url), size, reply.etag, modified, head, reply.is_html)


def _is_stored_as_gzip(url: str, reply: Reply, range_bytes: int) -> bool:
    """Tells whether the reply is a range of compressed bytes, and not one that was compressed on its way."""
    is_gzip_range = reply.encoding == "gzip" and reply.headers.get("Content-Length") == str(range_bytes)
    return is_gzip_range and format_of(location_of(url)) not in ("parquet", "arrow")


class HttpConnection:
    """A `Connection` over HTTP. A server without ranges sends the whole file, which serves the next reads."""

    def __init__(self, file: HttpFile, whole: bool) -> None:
        self._file = file
        self._reply: Reply | None = None
        self._position = self._end = 0  # The rest of the reply lies between these offsets in the file.

    def read(self, start: int, end: int) -> bytes:
        """Returns these bytes of the file. It needs no timeout, since the client itself notices a stall."""
        return wait_for(partial(self._read, start, end))

    def close(self) -> None:
        """Closes the current reply."""
        if self._reply:
            self._reply.close()
        self._reply = None

    def _read(self, start: int, end: int) -> bytes:
        chunks = []
        try:
            while start < end:  # A server may send a shorter range than it was asked for.
                if not self._position <= start < self._end:
                    self.close()
                    wanted = {"Range": f"bytes={start}-{end - 1}"} if self._file.asks_ranges else {}
                    self._reply = self._file.get(_NO_ENCODING | wanted)
                    self._position, self._end = _checked_span(self._reply, self._file, start)
                while self._position < start:
                    self._take(min(start - self._position, RUN_BLOCK))
                chunks.append(self._take(min(end, self._end) - start))
                start = self._position
        except Exception:
            self.close()
            raise
        return b"".join(chunks)

    def _take(self, count: int) -> bytes:
        assert self._reply
        content = require_length(self._reply.read(count), count)
        if not content.startswith(self._file.head[self._position :][:count]):
            raise ReplacedError if self._reply.status == 206 else BadReplyError(_NOT_THE_FILE)
        self._position += count
        if self._position == self._end and self._reply.read(1):
            raise BadReplyError("the server sent more bytes than it should")
        self._file.etag = self._file.etag or self._reply.etag
        return content


def _checked_span(reply: Reply, file: HttpFile, start: int) -> tuple[int, int]:
    """Returns where a reply's body begins and ends in the file. Raises an error if it is no part of that."""
    headers = reply.headers
    sent = reply.range
    if reply.status >= 400 and reply.status != 416:
        raise StatusError(reply.status, headers.get("X-Error-Message", ""))  # The Hub explains itself there.
    # A range of a file of the right size is believed, whatever type it claims.
    if reply.is_html and not file.is_html and not (sent and sent.size == file.size):
        raise BadReplyError(_WEB_PAGE)
    if reply.status == 416:
        raise ReplacedError
    if reply.status == 200 and "Content-Range" not in headers:
        if reply.length not in (None, file.size) or _is_other_version(reply, file):
            # A page that stands in for the file ignores ranges, and seldom has an ETag or a time stamp.
            is_a_file = "ETag" in headers or "Last-Modified" in headers
            raise ReplacedError if is_a_file and not file.has_ranges else BadReplyError(_NOT_THE_FILE)
        return 0, file.size
    if sent is None or not sent.start <= start < sent.end <= sent.size:
        raise BadReplyError(f"the server answered {reply.status}, without the range that was asked for")
    if sent.size != file.size or _is_other_version(reply, file):
        raise ReplacedError
    if reply.length not in (None, sent.end - sent.start):
        raise BadReplyError("the length of the reply is not that of its range")
    return sent.start, sent.end


def _is_other_version(reply: Reply, file: HttpFile) -> bool:
    if file.etag:
        return reply.etag not in (None, file.etag)
    # A server that makes its replies on demand may give the present time for the file's.
    harmless = (None, file.modified, reply.headers.get("Date"))
    return file.modified is not None and reply.headers.get("Last-Modified") not in harmless
