"""Makes HTTP requests whose status and headers can be checked, which fsspec's own files do not allow."""

import io
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from string import punctuation
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import aiohttp
import fsspec
from fsspec.asyn import sync
from yarl import URL

from .retries import BadReplyError

STALL_SECONDS = 20.0
_CONNECT_SECONDS = 10.0


class ContentRange(NamedTuple):
    """The bytes from `start` up to `end`, in a file of `size` bytes."""

    start: int
    end: int
    size: int


@dataclass
class Reply:
    """The reply to a GET."""

    status: int
    headers: Mapping[str, str]
    read: Callable[[int], bytes]  # It returns so many bytes of the body, or fewer at its end.
    close: Callable[[], None]

    def __post_init__(self) -> None:
        headers = self.headers
        span = re.fullmatch(r"bytes[ =](\d+)-(\d+)/(\d+)", headers.get("Content-Range", ""))
        self.range = ContentRange(int(span[1]), int(span[2]) + 1, int(span[3])) if span else None
        self.encoding = headers.get("Content-Encoding", "").lower() or "identity"
        # A proxy may call the same ETag weak in some replies.
        self.etag = headers.get("ETag", "").removeprefix("W/").strip('"') or None
        self.is_html = headers.get("Content-Type", "").lower().startswith("text/html")

    @property
    def length(self) -> int | None:
        """The length of the body, unless it is not given or an encoding hides it."""
        is_known = "Content-Length" in self.headers and self.encoding == "identity"
        return int(self.headers["Content-Length"]) if is_known else None


def web_get(url: str, headers: dict[str, str], decode: bool = True) -> Reply:
    """Makes a GET through fsspec's session, so that fsspec's configuration for HTTP holds."""
    configured = fsspec.filesystem("http").client_kwargs
    system = fsspec.filesystem("http", client_kwargs={"requote_redirect_url": False} | configured)
    options = system.kwargs | {
        "headers": system.kwargs.get("headers", {}) | headers,
        "timeout": aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=STALL_SECONDS),
        "auto_decompress": decode,
    }

    async def get() -> Any:
        session = await system.set_session()
        try:
            return await session.get(_verbatim_url(url), **options)
        except aiohttp.ClientResponseError:  # Its status is made up, and not the server's.
            raise BadReplyError("the reply was not valid HTTP, or was redirected without end") from None

    def close() -> None:
        with suppress(RuntimeError):  # The loop is closed as Python exits.
            system.loop.call_soon_threadsafe(response.release)

    response = sync(system.loop, get)
    return Reply(response.status, response.headers, partial(sync, system.loop, _read_body, response), close)


def hub_get(system: Any, path: str, headers: dict[str, str]) -> Reply:
    """Makes a GET through huggingface_hub's session, with its token, proxy and certificates."""
    from huggingface_hub import constants, get_session, utils

    headers = utils.build_hf_headers(token=system.token) | headers  # type: ignore[attr-defined]
    response = get_session().get(system.url(path), headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
    body = io.BytesIO(response.content)
    return Reply(response.status_code, response.headers, body.read, body.close)


async def _read_body(response: aiohttp.ClientResponse, count: int) -> bytes:
    chunks = []
    try:
        while count and (chunk := await response.content.read(min(count, 1 << 20))):
            chunks.append(chunk)
            count -= len(chunk)
    except aiohttp.ClientPayloadError:
        raise BadReplyError("the reply ended early") from None
    return b"".join(chunks)


def _verbatim_url(url: str) -> URL:
    """Keeps aiohttp from changing escapes such as %2F, which would break a signature."""
    parts = urlsplit(url)
    origin = str(URL(f"{parts.scheme}://{parts.netloc}"))
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    return URL(origin.rstrip("/") + quote(target, safe=punctuation), encoded=True)
