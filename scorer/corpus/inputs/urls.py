"""Strips URLs of their passwords and signed queries, which must not reach a message or the run folder."""

import re
from urllib.parse import unquote

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
# The first form is for a password with a slash in it, which only the lack of a port tells from a path.
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/:@\[]*:(?!\d*(?:[/?#]|$))[^@]*@(?:[^/?]*@)?|[^/?]*@)")
_CHAIN = re.compile(r"::(?=\w+://)")  # fsspec joins URLs so, as for a file within an archive.
_HTTP_QUERY = re.compile(r"(https?://[^?]*)\?.*", re.IGNORECASE | re.DOTALL)
_PARAMETERS = re.compile(r"\?[\w.%-]+=\S*")  # Outside HTTP, a question mark alone is a wildcard.


def is_url(pattern: str) -> bool:
    """Tells whether a pattern is a URL of any protocol, and not a local path."""
    return bool(_URL.match(pattern))


def is_http(url: str) -> bool:
    """Tells whether a URL is one of HTTP or HTTPS."""
    return url.lower().startswith(("http://", "https://"))


def location_of(url: str) -> str:
    """Returns the address by which a run knows a file."""
    links = (_HTTP_QUERY.sub(r"\1", _CREDENTIALS.sub("", link)) for link in _CHAIN.split(url))
    return "::".join(links)


def without_secrets(url: str) -> str:
    """Returns a URL, or a URL's glob, in a form that a message may show."""
    return _PARAMETERS.sub("", location_of(url))


def redacted(message: str, url: str) -> str:
    """Removes the secrets from a library's message, which may quote `url`, a part of it, or a redirect."""
    secrets = []
    for link in _CHAIN.split(url):
        if is_http(link) or _PARAMETERS.search(link):
            secrets.append(_CREDENTIALS.sub("", link).partition("?")[2])
        for credentials in _CREDENTIALS.findall(link):
            password = credentials.removesuffix("@").split(":", 1)[-1]
            secrets += [password, *re.split("[/?#@]", password)]  # A parser may have cut it at one of these.
    message = " ".join(without_secrets(word) for word in message.split())
    for secret in filter(None, secrets):
        for spelling in (secret, unquote(secret)):
            message = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", "...", message)
    return message
