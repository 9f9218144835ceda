"""Finds out what lies at an HTTP URL. It uses GET alone, since a signature is valid for one method."""

import logging
import re
from contextlib import closing
from dataclasses import replace
from functools import partial

from ....errors import InputError
from ...io.cancellation import wait_for
from ...io.suffixes import format_of, is_code
from .clients import Reply, WebReply
from .faults import BadReply, BadStatus
from .file import RUN_BLOCK, check_length
from .http import PLAIN, ContentRange, HttpSource, content_range, encoding_of, etag_of, is_html, length_of
from .retries import host_at
from .urls import location_of

_HEAD_BYTES = 1024
_PAGE_BYTES = 1 << 20  # A reply of up to this size may be a page that stands in for the file.
_HTML = re.compile(rb"\W*<(!doctype html|html|head|body|title|h1)\b", re.IGNORECASE)
_READ_FROM_THE_END = (b"PAR1", b"ARROW1", b"PK\3\4")  # Parquet, Arrow files and zip archives begin so.

log = logging.getLogger("fastppl")


def probe(url: str) -> HttpSource:
    seen: set[tuple[int, bytes]] = set()

    def confirmed_look() -> HttpSource:
        """Where one reply may be a page or cut short without a sign, a second must agree with it."""
        for _ in range(2):
            source, is_certain = _look(url)
            if is_certain or (source.size, source.head) in seen:
                return source
            seen.add((source.size, source.head))
        raise BadReply("the server sends other content each time")

    source = host_at(url).request(partial(wait_for, confirmed_look), url)
    if not source.has_ranges and source.head.startswith(_READ_FROM_THE_END):
        if source.size > RUN_BLOCK:
            raise InputError(
                f"{location_of(url)} must be read from its end, and its server sends no ranges. Download it."
            )
        source.is_one_block = True
    return source


def _look(url: str) -> tuple[HttpSource, bool]:
    """The file, and whether one reply is proof of it."""
    get_raw = partial(WebReply, url, decode=False)
    with closing(get_raw(PLAIN | {"Range": f"bytes=0-{_HEAD_BYTES - 1}"})) as reply:
        if reply.status == 416:
            return HttpSource(url, get_raw, size=0), False
        if reply.status not in (200, 206):
            raise BadStatus(reply.status)
        sent = content_range(reply.headers)
        if sent and sent.start:
            raise BadReply("the server sent another range than was asked for")
        if sent and _is_stored_as_gzip(url, reply, sent):  # It is unpacked like any other gzip file.
            return replace(_described(url, reply, sent.size, _head(reply, sent.end)), get=get_raw), True
        if sent and encoding_of(reply.headers) == "identity":
            source = _described(url, reply, sent.size, _head(reply, sent.end))
            return source, not source.is_html or source.size > _PAGE_BYTES
        length = length_of(reply.headers)
        if reply.status == 200 and length is not None:
            source = replace(_described(url, reply, length, _head(reply, length)), has_ranges=False)
            return source, False  # A cache may ignore a range once.
    return _measured(url)


def _measured(url: str) -> tuple[HttpSource, bool]:
    """A file whose size the server does not tell is read through once, to count its bytes."""
    with closing(WebReply(url, PLAIN)) as reply:
        if reply.status != 200:
            raise BadStatus(reply.status)
        head = reply.read(_HEAD_BYTES)
        size = len(head) + len(reply.read(RUN_BLOCK))
        if size > RUN_BLOCK:
            log.info("The server does not tell the size of %s, so it is read to find out.", location_of(url))
        while block := reply.read(RUN_BLOCK):
            size += len(block)
    source = replace(_described(url, reply, size, head), has_ranges=False, asks_ranges=False)
    has_end_mark = "Content-Length" in reply.headers or "Transfer-Encoding" in reply.headers
    return source, has_end_mark and size > _PAGE_BYTES


def _head(reply: Reply, length: int) -> bytes:
    head = reply.read(min(length, _HEAD_BYTES))
    check_length(head, min(length, _HEAD_BYTES))
    return head


def _described(url: str, reply: Reply, size: int, head: bytes) -> HttpSource:
    name = location_of(url)
    if format_of(name) and not is_code(name) and is_html(reply.headers) and _HTML.match(head):
        raise BadReply("the server sent a web page in place of the file")
    return HttpSource(
        url,
        partial(WebReply, url),
        size,
        etag=etag_of(reply.headers),
        modified=reply.headers.get("Last-Modified"),
        head=head,
        is_html=is_html(reply.headers),
    )


def _is_stored_as_gzip(url: str, reply: Reply, sent: ContentRange) -> bool:
    """Then the range is one of the compressed bytes, and was not compressed on its way."""
    return (
        encoding_of(reply.headers) == "gzip"
        and reply.headers.get("Content-Length") == str(sent.end)
        and format_of(location_of(url)) not in ("parquet", "arrow")
    )
