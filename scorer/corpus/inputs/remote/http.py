"""A file over HTTP: each reply is checked against what is known of the file before a byte of it is used."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ...io.cancellation import wait_for
from .clients import Reply
from .faults import BadReply, BadStatus, Replaced
from .file import RUN_BLOCK, check_length

PLAIN = {"Accept-Encoding": "identity"}

_CONTENT_RANGE = re.compile(r"bytes[ =](\d+)-(\d+)/(\d+)")
_NOT_THE_FILE = "the server sent something other than the file"


class ContentRange(NamedTuple):
    start: int
    end: int  # one past the last byte
    size: int  # of the whole file


@dataclass(repr=False)  # The URL may hold a secret.
class HttpSource:
    url: str
    get: Callable[[dict[str, str]], Reply]  # Makes a GET with these headers.
    size: int
    etag: str | None = None
    modified: str | None = None
    head: bytes = b""  # the file's first bytes, which tell it from a page of the same status
    is_html: bool = False  # by its Content-Type
    has_ranges: bool = True
    asks_ranges: bool = True  # Ranges of a body that must be decoded are of no use.
    is_one_block: bool = False

    def connect(self, whole: bool) -> "_HttpConnection":
        return _HttpConnection(self)


class _HttpConnection:
    """A server without ranges sends the whole file, and that reply then serves the next reads too."""

    def __init__(self, source: HttpSource) -> None:
        self._source = source
        self._reply: Reply | None = None
        self._position = 0  # in the file, of the reply's next byte
        self._end = 0  # in the file, of the reply

    def read(self, start: int, end: int) -> bytes:
        return wait_for(partial(self._read, start, end))  # The client itself notices a stall.

    def _read(self, start: int, end: int) -> bytes:
        try:
            chunks = []
            while start < end:  # A server may send a shorter range than it was asked for.
                if not self._position <= start < self._end:
                    self._request(start, end)
                while self._position < start:
                    self._take(min(start - self._position, RUN_BLOCK))
                chunks.append(self._take(min(end, self._end) - start))
                start = self._position
            return b"".join(chunks)
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        if self._reply:
            self._reply.close()
        self._reply = None

    def _request(self, start: int, end: int) -> None:
        self.close()
        source = self._source
        self._reply = source.get(
            PLAIN | ({"Range": f"bytes={start}-{end - 1}"} if source.asks_ranges else {})
        )
        self._position, self._end = _checked_span(self._reply, source, start)

    def _take(self, count: int) -> bytes:
        assert self._reply
        source = self._source
        content = self._reply.read(count)
        check_length(content, count)
        if not content.startswith(source.head[self._position :][:count]):
            raise Replaced if self._reply.status == 206 else BadReply(_NOT_THE_FILE)
        self._position += count
        if self._position == self._end and self._reply.read(1):
            raise BadReply("the server sent more bytes than it should")
        source.etag = source.etag or etag_of(self._reply.headers)
        return content


def _checked_span(reply: Reply, source: HttpSource, start: int) -> tuple[int, int]:
    """Where the reply's body begins and ends in the file."""
    headers = reply.headers
    if reply.status >= 400 and reply.status != 416:
        raise BadStatus(reply.status, headers.get("X-Error-Message", ""))  # The Hub explains itself there.
    if is_html(headers) and not source.is_html and not _is_vouched_for(reply, source):
        raise BadReply("the server sent a web page in place of the file")
    if reply.status == 416:
        raise Replaced
    if reply.status == 200 and "Content-Range" not in headers:
        is_other_size = length_of(headers) not in (None, source.size)
        if is_other_size or _is_other_version(headers, source):
            # A page that stands in for the file ignores ranges, and seldom has an ETag or a time stamp.
            is_a_file = "ETag" in headers or "Last-Modified" in headers
            raise Replaced if is_a_file and not source.has_ranges else BadReply(_NOT_THE_FILE)
        return 0, source.size
    sent = content_range(headers)
    if sent is None or not sent.start <= start < sent.end <= sent.size:
        raise BadReply(f"the server answered {reply.status}, without the range that was asked for")
    if sent.size != source.size or _is_other_version(headers, source):
        raise Replaced
    if length_of(headers) not in (None, sent.end - sent.start):
        raise BadReply("the length of the reply is not that of its range")
    return sent.start, sent.end


def _is_vouched_for(reply: Reply, source: HttpSource) -> bool:
    """Whether the reply is a range of a file of the right size, whatever type it claims."""
    sent = content_range(reply.headers)
    return sent is not None and sent.size == source.size


def _is_other_version(headers: Mapping[str, str], source: HttpSource) -> bool:
    if source.etag:
        return etag_of(headers) not in (None, source.etag)
    # A server that makes its replies on demand may give the present time for the file's.
    harmless = (None, source.modified, headers.get("Date"))
    return source.modified is not None and headers.get("Last-Modified") not in harmless


def content_range(headers: Mapping[str, str]) -> ContentRange | None:
    match = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
    return ContentRange(int(match[1]), int(match[2]) + 1, int(match[3])) if match else None


def length_of(headers: Mapping[str, str]) -> int | None:
    """The length of the body, unless an encoding hides it."""
    if "Content-Length" in headers and encoding_of(headers) == "identity":
        return int(headers["Content-Length"])
    return None


def encoding_of(headers: Mapping[str, str]) -> str:
    return headers.get("Content-Encoding", "").lower() or "identity"


def etag_of(headers: Mapping[str, str]) -> str | None:
    """A proxy may mark the same ETag as weak in some replies."""
    return headers.get("ETag", "").removeprefix("W/").strip('"') or None


def is_html(headers: Mapping[str, str]) -> bool:
    return headers.get("Content-Type", "").lower().startswith("text/html")
