"""What went wrong with a request, whichever library made it."""

import ftplib
import json
from collections.abc import Iterator
from http.client import responses
from typing import Any, NamedTuple

from ....errors import InputError, cause_of
from ...records import UnreadableError
from .urls import redacted

_PRECONDITION_FAILED = 412
_PASSING_STATUSES = {408, 425, 429, *range(500, 600)} - {501, 505}
_LASTING_ERRORS = (
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
    ftplib.error_perm,
    ImportError,
    NotImplementedError,
    TypeError,
    ValueError,  # An invalid certificate is one.
)


class BadStatus(Exception):
    def __init__(self, status: int, explanation: str = "") -> None:
        super().__init__(explanation)
        self.status = status


class BadReply(Exception):
    """The server answered, but not with the bytes that were asked for."""


class Replaced(Exception):
    def __init__(self) -> None:
        super().__init__("it has been replaced since the run began")


class Fault(NamedTuple):
    cause: str  # for a message, so without the URL's secrets
    lasting: bool  # Waiting will not mend it.
    answered: bool  # There is a server at the address.
    missing: bool = False


class RequestFailed(UnreadableError, InputError):
    """A request has been given up. That is no damage to the file: a later run asks again."""

    def __init__(self, message: str, fault: Fault) -> None:
        super().__init__(message)
        self.fault = fault


def fault_of(error: BaseException, url: str) -> Fault:
    """Each file system has error classes of its own, so an unknown one counts as passing."""
    status = next(filter(None, map(_status_of, _causes(error))), None)
    if isinstance(error, Replaced) or status == _PRECONDITION_FAILED:
        return Fault(str(Replaced()), lasting=True, answered=True)
    missing = isinstance(error, FileNotFoundError) or status == 404
    detail = cause_of(Exception(redacted(str(error), url) or type(error).__name__))
    if status:
        cause = f"the server answered {status} {responses.get(status, '')}".rstrip()
        if str(error):
            cause += f" ({detail})"
        return Fault(cause, lasting=status not in _PASSING_STATUSES, answered=True, missing=missing)
    if missing:
        return Fault("it is not there", lasting=True, answered=True, missing=True)
    if isinstance(error, TimeoutError):
        return Fault("the server did not answer in time", lasting=False, answered=False)
    if isinstance(error, BadReply | json.JSONDecodeError):  # The second is a page in place of a listing.
        return Fault(detail, lasting=False, answered=True)
    return Fault(detail, lasting=isinstance(error, _LASTING_ERRORS), answered=False)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status_of(error: BaseException) -> int | None:
    """The HTTP status of a failure, from where aiohttp, gcsfs, httpx, requests or botocore keeps it."""
    response: Any = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    elif response is not None:
        status = getattr(response, "status_code", None)
    else:
        status = getattr(error, "status", None) or vars(error).get("code")
    return status if isinstance(status, int) and 400 <= status < 600 else None
