"""HTTP requests whose status and headers can be checked, which fsspec's own files do not allow."""

import io
from collections.abc import Mapping
from contextlib import suppress
from string import punctuation
from typing import Any, Protocol
from urllib.parse import quote, urlsplit

import aiohttp
import fsspec
from fsspec.asyn import sync
from yarl import URL

from .faults import BadReply

STALL_SECONDS = 20.0
_CONNECT_SECONDS = 10.0


class Reply(Protocol):
    status: int
    headers: Mapping[str, str]

    def read(self, count: int) -> bytes:
        """So many bytes of the body, or fewer at its end."""

    def close(self) -> None: ...


class WebReply:
    """The reply to a GET through fsspec's session, so that fsspec's configuration for HTTP holds."""

    def __init__(self, url: str, headers: dict[str, str], decode: bool = True) -> None:
        configured = fsspec.filesystem("http").client_kwargs
        system = fsspec.filesystem("http", client_kwargs={"requote_redirect_url": False} | configured)
        options = system.kwargs | {
            "headers": system.kwargs.get("headers", {}) | headers,
            "timeout": aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=STALL_SECONDS),
            "auto_decompress": decode,
        }

        async def get() -> aiohttp.ClientResponse:
            session: aiohttp.ClientSession = await system.set_session()
            try:
                return await session.get(_as_given(url), **options)
            except aiohttp.ClientResponseError:  # Its status is made up, and not the server's.
                raise BadReply("the reply was not valid HTTP, or was redirected without end") from None

        self._loop = system.loop
        self._response: aiohttp.ClientResponse = sync(self._loop, get)
        self.status = self._response.status
        self.headers: Mapping[str, str] = self._response.headers

    def read(self, count: int) -> bytes:
        async def read() -> bytes:
            chunks = []
            left = count
            while left:
                try:
                    chunk = await self._response.content.read(min(left, 1 << 20))
                except aiohttp.ClientPayloadError:
                    raise BadReply("the reply ended early") from None
                if not chunk:
                    break
                chunks.append(chunk)
                left -= len(chunk)
            return b"".join(chunks)

        content: bytes = sync(self._loop, read)
        return content

    def close(self) -> None:
        with suppress(RuntimeError):  # The loop is closed as Python exits.
            self._loop.call_soon_threadsafe(self._response.release)


class HubReply:
    """The reply to a GET through huggingface_hub's session, with its token, proxy and certificates."""

    def __init__(self, system: Any, path: str, headers: dict[str, str]) -> None:
        from huggingface_hub import constants, get_session, utils

        headers = utils.build_hf_headers(token=system.token) | headers  # type: ignore[attr-defined]
        response = get_session().get(
            system.url(path), headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
        )
        self.status: int = response.status_code
        self.headers: Mapping[str, str] = response.headers
        self._body = io.BytesIO(response.content)

    def read(self, count: int) -> bytes:
        return self._body.read(count)

    def close(self) -> None:
        self._body.close()


def _as_given(url: str) -> URL:
    """aiohttp would change escapes such as %2F, and so break a signature."""
    parts = urlsplit(url)
    origin = str(URL(f"{parts.scheme}://{parts.netloc}"))
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    return URL(origin.rstrip("/") + quote(target, safe=punctuation), encoded=True)
